"""The rows of a description's manifest, and how each is counted."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.slides.patches.chart import Place
from skincaption.study.cohort_tables import renamed_apart
from skincaption.study.describe.page import Described, Reading
from skincaption.study.lengths import REJECTED, counted_as
from skincaption.text.vocabulary import TissueLayer

_DOUBTFUL = "may not be epidermis"


def with_readings(
    patches: pd.DataFrame,
    readings: Sequence[Reading],
    places: Sequence[Place],
    layers: Sequence[TissueLayer],
    typed: Sequence[Mapping[str, str]],
) -> pd.DataFrame:
    """`model_caption` repeats the caption, so that one that nobody has corrected can be told.

    `typed` has each patch's cells from the folder that it was copied from, if any.
    """
    names = [layer.name for layer in layers]
    texts, lengths = [reading.text for reading in readings], [place.length_um for place in places]
    patches = patches.assign(doubtful=["yes" * place.is_doubtful for place in places])
    parts = [
        patches.assign(caption=texts, length_um=lengths, model_caption=texts).round({"length_um": 1}),
        pd.DataFrame({"flag": list(map(_flag, readings, places))}),
        pd.DataFrame({"unsure": [" ".join(reading.unsure) for reading in readings]}),
        pd.DataFrame([reading.findings for reading in readings], columns=names, dtype=str).fillna(""),
        pd.DataFrame([reading.confidence for reading in readings], dtype=float)
        .add_suffix("_probability")
        .round(3),
        pd.DataFrame([reading.scores for reading in readings]).round(3),
    ]
    table = pd.concat(parts, axis=1)
    if repeated := list(table.columns[table.columns.duplicated()]):
        raise InputError(
            f"The model has a layer or concept named like the column '{repeated[0]}'. Rename it."
        )
    own = pd.DataFrame(typed, dtype=str).fillna("")
    # `labelled` would make the model's captions pass for a person's.
    return table.join(own.rename(columns=renamed_apart(list(own), {*table, "labelled"})))


def described(
    table: pd.DataFrame, readings: Sequence[Reading], places: Sequence[Place], layers: Sequence[TissueLayer]
) -> list[Described]:
    names = [layer.name for layer in layers]
    return [
        Described(row, reading, place, {name: _counted(name, row, reading, place) for name in names})
        for row, reading, place in zip(table.to_dict("records"), readings, places, strict=True)
    ]


def _counted(layer: str, row: Mapping[str, Any], reading: Reading, place: Place) -> str:
    if row.get(REJECTED):
        return REJECTED
    finding = reading.findings.get(layer, "")
    return counted_as(finding, place.is_doubtful, bool(reading.flag), layer in reading.unsure)


def _flag(reading: Reading, place: Place) -> str:
    return "; ".join(reason for reason in (place.is_doubtful and _DOUBTFUL, reading.flag) if reason)
