"""A slide in a paragraph. Every number in it is a cell of slides.csv or of lesions.csv."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skincaption.study.folder import DISPUTED, DOUBTFUL, FLAGGED, REJECTED, UNSURE, Slide
from skincaption.study.lesions import Grading
from skincaption.text.vocabulary import FIRST_HIGH_GRADE, TissueLayer

_MOST_LESIONS, _MOST_FINDINGS = 8, 3
_LEFT_OUT = {FLAGGED: "flagged", DOUBTFUL: "may not be epidermis", REJECTED: "rejected"}

Row = Mapping[str, Any]


class Words(NamedTuple):
    """`patch` is the index of the place that they speak of."""

    text: str
    patch: int | None = None


def paragraph(slide: Slide, row: Row, layers: Sequence[TissueLayer], grading: Grading | None) -> list[Words]:
    """`row` is the slide's in slides.csv. What matters most comes first."""
    words = [Words(f"Of {_mm(row['length_mm'])} of epidermis, {_mm(row['read_mm'])} was read")]
    words.append(Words(", with serial sections counted once. " if slide.is_serial else ". "))
    if grading and grading.is_too_coarse:
        words.append(
            Words("The scan is too coarse to show nuclei, so no grade of the model's counts as a lesion. ")
        )
    if grading and grading.is_judged:
        words += _lesions(grading, row)
    if row["gap_mm"]:
        words += [
            Words("The surface has "),
            Words(f"no epidermis over {_mm(row['gap_mm'])}", _at_longest_gap(slide)),
        ]
        words.append(Words(", which may be an ulcer, a tumour or a tear, and was not read. "))
    words += [Words(_findings(row, layer)) for layer in layers]
    if row.get("unmeasured_mm", 0) > 0:
        words.append(Words(f"Thickness could not be measured along {_mm(row['unmeasured_mm'])}. "))
    if layers:
        words += _left_out(slide, row, grading.layer if grading else layers[0])
    return [
        *words,
        Words(f"Only the top {row['depth_mm']:.1f} mm was read, so a deeper lesion would be missed."),
    ]


def column_name(layer: str, finding: str) -> str:
    """Its heading in the wide tables, before the unit."""
    return re.sub(r" |(?<=\w)-(?=\w)", "_", f"{layer} {finding}")


def _lesions(grading: Grading, row: Row) -> Iterator[Words]:
    high = f"{list(grading.layer.terms)[FIRST_HIGH_GRADE]} or worse"
    lesions = sorted(grading.lesions, key=lambda lesion: -lesion.length_mm)
    yield Words(
        f"{_mm(row['high_grade_mm'])} shows {high}. " if lesions else f"No stretch of it shows {high}. "
    )
    for lesion in lesions[:_MOST_LESIONS]:
        section = f" in section {lesion.section}" if row["sections"] > 1 else ""
        yield Words(f"A lesion of {_mm(lesion.length_mm)}{section}, up to {lesion.grade},", lesion.worst)
        yield Words(
            f" lies {_mm(lesion.before_mm)} from one end of the epidermis and {_mm(lesion.after_mm)} from the other. "
        )
    if len(lesions) > _MOST_LESIONS:
        yield Words("Shorter lesions are in lesions.csv. ")
    if lone := grading.lone_patches:
        yield Words("Some lone patches" if len(lone) > 1 else "A lone patch", lone[0])
        yield Words(" read as high grade, over too short a stretch to count as a lesion. ")


def _findings(row: Row, layer: TissueLayer) -> str:
    lengths = {name: row.get(f"{column_name(layer.name, name)}_mm", 0) for name in layer.findings}
    found = sorted((name for name in lengths if lengths[name] > 0), key=lambda name: -lengths[name])
    named = found if layer.graded else found[:_MOST_FINDINGS]
    parts = [f"{name} {_mm(lengths[name])}" for name in named]
    if len(named) < len(found):
        parts.append("less of other findings")
    for doubt in (UNSURE, DISPUTED):
        if length := row[f"{column_name(layer.name, doubt)}_mm"]:
            parts.append(f"{doubt} {_mm(length)}")
    thickness = row.get(f"{layer.name}_um")
    measured = f" (median thickness {thickness:.0f} µm)" if pd.notna(thickness) else ""
    return f"{layer.name.replace('_', ' ').capitalize()}{measured}: {', '.join(parts) or 'no finding'}. "


def _left_out(slide: Slide, row: Row, layer: TissueLayer) -> Iterator[Words]:
    counted = [patch.counted[layer.name] for patch in slide.patches]
    reasons = [reason for reason in _LEFT_OUT if reason in counted]
    for number, reason in enumerate(reasons):
        yield Words(", " if number else "Not in those lengths: ")
        yield Words(f"{_mm(row[f'{layer.name}_{reason}_mm'])} {_LEFT_OUT[reason]}", counted.index(reason))
    if reasons:
        yield Words(". ")


def _at_longest_gap(slide: Slide) -> int:
    start = max(slide.chart.gaps, key=lambda gap: gap.length_um).points[0]
    return int(np.argmin([np.linalg.norm(patch.place.stretch[-1] - start) for patch in slide.patches]))


def _mm(millimetres: float) -> str:
    return f"{millimetres:.2f} mm"
