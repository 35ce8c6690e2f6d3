"""The rows of a description's manifest, and their sums along the epidermis."""

from collections.abc import Mapping, Sequence

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.slides.patches.chart import SlideChart
from skincaption.text.vocabulary import TissueLayer
from skincaption.workflows.describe.page import FLAGGED, NO_FINDING, Reading

_NOT_DESCRIBED = "no patch"


def with_readings(patches: pd.DataFrame, readings: Sequence[Reading], lengths: list[float]) -> pd.DataFrame:
    """`model_caption` repeats the caption, so that one that nobody has corrected can be told."""
    texts = [reading.text for reading in readings]
    parts = [
        patches.assign(caption=texts, length_um=lengths, model_caption=texts).round({"length_um": 1}),
        pd.DataFrame({"flag": [reading.flag or "" for reading in readings]}),
        pd.DataFrame([reading.findings for reading in readings]).fillna(""),
        pd.DataFrame([reading.confidence for reading in readings]).add_suffix("_probability").round(3),
        pd.DataFrame([reading.scores for reading in readings]).round(3),
    ]
    table = pd.concat(parts, axis=1)
    if repeated := list(table.columns[table.columns.duplicated()]):
        raise InputError(
            f"The model has a layer or concept named like the column '{repeated[0]}'. Rename it."
        )
    return table


def millimetres(
    table: pd.DataFrame, layers: Sequence[TissueLayer], charts: Mapping[str, SlideChart]
) -> pd.DataFrame:
    """For each slide and layer, the length that shows each finding. They add up to the whole epidermis."""
    rows = []
    for slide, chart in charts.items():
        patches = table[table["slide"] == slide]
        for layer in layers:
            findings = patches[layer.name].replace("", NO_FINDING).mask(patches["flag"] != "", FLAGGED)
            lengths = patches["length_um"].groupby(findings).sum()
            lengths = lengths.reindex([*layer.findings, NO_FINDING, FLAGGED]).dropna()
            lengths[_NOT_DESCRIBED] = max(chart.length_um - lengths.sum(), 0)
            rows += [(slide, layer.name, name, round(length / 1000, 3)) for name, length in lengths.items()]
    return pd.DataFrame(rows, columns=["slide", "layer", "finding", "millimetres"])
