"""`slides.csv` and `patients.csv`: one wide row for each, ready for statistics.

Serial sections show the same skin again. So the findings of a slide's sections are pooled, and scaled to the length
of the longest; likewise the slides of one block. Only blocks add up.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.data.manifest import is_rejected
from skincaption.slides.patches.cohort import SERIAL
from skincaption.study import lengths
from skincaption.study.receipt import is_replaceable, write_signed
from skincaption.text.vocabulary import TissueLayer

_RECORD = ".slides/cohort.json"


class Member(BaseModel):
    """A slide of a cohort. `columns` is its row in the user's table. One with an `error` has no figures."""

    name: str
    file: str
    columns: dict[str, str] = {}
    sections_um: list[float] = []
    error: str = ""

    @property
    def length_um(self) -> float:
        return sum(self.sections_um) if self.columns.get(SERIAL) == "no" else max(self.sections_um, default=0)


class Cohort(BaseModel):
    """All that the two tables need beside the manifest, kept so that they can follow a person's corrections."""

    format_version: Literal[1] = 1
    members: list[Member]
    concepts: list[str]


def write_tables(
    folder: Path,
    cohort: Cohort,
    rows: pd.DataFrame,
    counted: Sequence[Mapping[str, str]],
    layers: Sequence[TissueLayer],
) -> pd.DataFrame:
    """`counted` says, for each of the manifest's `rows`, what it counts as in each layer. Returns the slides' table."""
    slides, patients = wide_tables(cohort, rows, counted, layers)
    files.write_text(folder / _RECORD, cohort.model_dump_json())
    write_signed(slides, folder / "slides.csv")
    write_signed(patients, folder / "patients.csv")
    return slides


def renew_tables(
    folder: Path, rows: pd.DataFrame, counted: Sequence[Mapping[str, str]], layers: Sequence[TissueLayer]
) -> None:
    try:
        cohort = Cohort.model_validate_json((folder / _RECORD).read_bytes())
    except (FileNotFoundError, ValidationError):
        return
    for name in (name for name in ("slides.csv", "patients.csv") if not is_replaceable(folder / name)):
        raise InputError(f"{name} has been edited, so it and its twin no longer follow your corrections.")
    write_tables(folder, cohort, rows, counted, layers)


def wide_tables(
    cohort: Cohort, rows: pd.DataFrame, counted: Sequence[Mapping[str, str]], layers: Sequence[TissueLayer]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    members = cohort.members
    is_read = pd.Series([not one.error for one in members])
    length = pd.Series([one.length_um for one in members], dtype=float)
    traced = pd.Series([sum(one.sections_um) for one in members], dtype=float)
    numbers = rows["slide"].map({one.name: number for number, one in enumerate(members) if not one.error})
    sums = _sums(rows, numbers, counted, layers, cohort.concepts).reindex(length.index, fill_value=0)
    sums = sums.mul((length / traced).fillna(0), axis=0)
    own = pd.DataFrame([one.columns for one in members], index=length.index, dtype=str).fillna("")
    names = pd.Series([one.name for one in members])
    patient, block = (own.pop(name) if name in own else names.str[:0] for name in ("patient", "block"))
    patches = numbers.value_counts().reindex(length.index, fill_value=0)

    sections = pd.Series([len(one.sections_um) for one in members])
    counts = pd.DataFrame({"patches": patches, "sections": sections}).astype("Int64")
    figures = [
        counts,
        _millimetres(traced).rename("traced_mm"),
        _figures(sums, length, layers, cohort.concepts),
    ]
    heading = {"slide": names, "patient": patient, "block": block, "file": [one.file for one in members]}
    slides = _side_by_side(
        pd.DataFrame(heading | {"error": [one.error for one in members]}),
        own,
        pd.concat(figures, axis=1)[is_read].reindex(length.index),
    )

    # A slide with no patient is nobody else's, and one with no block is a block of its own.
    people = _groups(patient.str.casefold())
    blocks = _groups((people.astype(str) + " " + block.str.casefold()).where(block != "", ""))
    share = (length.groupby(blocks).transform("max") / length.groupby(blocks).transform("sum")).fillna(0)
    heading = {
        "patient": patient.groupby(people).first(),
        "slide_names": names.groupby(people).agg("; ".join),
        "slides": is_read.groupby(people).sum(),
        "failed_slides": (~is_read).groupby(people).sum(),
        "blocks": blocks.where(is_read).groupby(people).nunique(),
    }
    added = sums.mul(share, axis=0).groupby(people).sum(), (length * share).groupby(people).sum()
    figures = [counts["patches"].groupby(people).sum(), _figures(*added, layers, cohort.concepts)]
    patients = _side_by_side(
        pd.DataFrame(heading),
        pd.DataFrame({name: own[name].groupby(people).agg(_distinct) for name in own}),
        pd.concat(figures, axis=1)[heading["slides"] > 0].reindex(heading["slides"].index),
    )
    return slides, patients


def column_name(layer: str, finding: str) -> str:
    return re.sub(r" |(?<=\w)-(?=\w)", "_", f"{layer} {finding}")


def renamed_apart(columns: Collection[str], ours: Collection[str]) -> dict[str, str]:
    """New names for a user's columns, where we write one of the same name."""
    renamed: dict[str, str] = {}
    for column in (column for column in columns if column in ours):
        name = column
        while name in ours or name in columns or name in renamed.values():
            name = f"given_{name}"
        renamed[column] = name
    return renamed


def _sums(
    rows: pd.DataFrame,
    slides: pd.Series,
    counted: Sequence[Mapping[str, str]],
    layers: Sequence[TissueLayer],
    concepts: Sequence[str],
) -> pd.DataFrame:
    """For each slide, what can be scaled and added: microns by layer and finding, and scores times microns."""
    microns = lengths.numbers(rows, "length_um").fillna(0)
    parts: dict[tuple[str, str], pd.Series | int] = {}
    for layer in layers:
        counts_as = pd.Series([one[layer.name] for one in counted], index=rows.index, dtype=str)
        found = microns.groupby([slides, counts_as]).sum().unstack(fill_value=0)
        plain = [name for name, words in layer.findings.items() if len(words) == 1 or name in found]
        parts |= {(layer.name, name): found.get(name, 0) for name in (*plain, *lengths.APART)}
        if layer.graded:
            likeliest = rows.get(layer.name, counts_as).where(counts_as == lengths.UNSURE)
            for name in layer.findings:
                parts[f"Unsure {layer.name}", name] = (microns * (likeliest == name)).groupby(slides).sum()
    is_trusted = ~is_rejected(rows) & (rows.get("flag", "") == "")
    for name in concepts:
        scores = lengths.numbers(rows, name).where(is_trusted)
        parts["Score", name] = (scores * microns).groupby(slides).sum()
        parts["Scored", name] = (scores.notna() * microns).groupby(slides).sum()
    return pd.DataFrame({("All", "read"): microns.groupby(slides).sum()} | parts)


def _figures(
    sums: pd.DataFrame, length: pd.Series, layers: Sequence[TissueLayer], concepts: Sequence[str]
) -> pd.DataFrame:
    columns = {"length_mm": _millimetres(length)}
    for layer in layers:
        own = sums[layer.name].assign(**{lengths.NO_PATCH: (length - sums["All", "read"]).clip(lower=0)})
        sure = own[[name for name in own if name not in lengths.APART]]
        total = sure.sum(axis=1)
        if layer.graded:
            worst, terms = _worst_grade(sure, layer), dict(enumerate(layer.terms))
            columns[f"{layer.name}_worst"] = worst.map(terms)
            columns[f"{layer.name}_worst_grade"] = worst.where(worst >= 0).astype("Int64")
            columns[f"{layer.name}_worst_unsure"] = _worst_grade(sums[f"Unsure {layer.name}"], layer).map(
                terms
            )
        columns[f"{layer.name}_sure_mm"] = _millimetres(total)
        columns |= {f"{column_name(layer.name, name)}_mm": _millimetres(own[name]) for name in own}
        columns |= {f"{column_name(layer.name, name)}_share": (sure[name] / total).round(4) for name in sure}
    columns |= {f"{name}_mean": (sums["Score", name] / sums["Scored", name]).round(3) for name in concepts}
    return pd.DataFrame(columns)


def _worst_grade(microns: pd.DataFrame, layer: TissueLayer) -> pd.Series:
    """Of the findings that have any length, or else -1."""
    grades = [list(layer.terms).index(layer.findings[name][-1]) for name in microns]
    return pd.Series(np.where(microns > 0, grades, -1).max(axis=1), index=microns.index)


def _millimetres(microns: pd.Series) -> pd.Series:
    return (microns / 1000).round(3)


def _groups(keys: pd.Series) -> pd.Series:
    """A number for each key, in order of appearance. Each empty one is alone."""
    return pd.Series(pd.factorize(keys.astype(object).where(keys != "", keys.index.to_series()))[0])


def _distinct(cells: pd.Series) -> str:
    return "; ".join(dict.fromkeys(cell for cell in cells if cell))


def _side_by_side(heading: pd.DataFrame, own: pd.DataFrame, figures: pd.DataFrame) -> pd.DataFrame:
    own = own.rename(columns=renamed_apart(list(own), {*heading, *figures}))
    return pd.concat([heading, own, figures], axis=1)
