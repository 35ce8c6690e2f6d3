"""The report: one file that holds its own pictures, style and script, or an index of such files."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from skincaption.core import files
from skincaption.data.findings import MODEL
from skincaption.data.images import data_url
from skincaption.slides.patches.chart import whole
from skincaption.study.description import Row, column_name, paragraph
from skincaption.study.folder import APART, Patch, Slide, Study
from skincaption.study.lesions import lesion_grading
from skincaption.study.records import AMOUNTS, Pictures, Reading
from skincaption.study.viewer import finding_colours, render, templates
from skincaption.text.vocabulary import TissueLayer

_SCRIPTS = ("findings.js", "plot.js", "lengths.js", "patch.js", "edits.js", "print.js", "page.js")
# Up to 500 patches share the first, which is 10 MB as text. More patches add to that.
_PATCH_BYTES, _SLIDE_BYTES, _MOST_SHARING = 7_500_000, 600_000, 500
# Past either, slides no longer share a page.
_MOST_SLIDES, _MOST_BYTES = 10, 25_000_000
_DATA = re.compile(r'<script id="data" type="application/json">([^<]*)')
_SHOWN_PROBABILITY = 0.001
_LONGEST_WEBP = 16383
_GLOW = (255, 235, 0)
_BRIGHTEST_ATTENTION = 5  # times the average


def report_file(name: str) -> str:
    return f"reports/{name}.html"


def write_reports(
    study: Study,
    slides: Sequence[Slide],
    table: pd.DataFrame,
    summary: pd.DataFrame,
    changed: Collection[str],
) -> None:
    """`report.html`, and the own page of each slide that has `changed`. `table` is slides.csv."""
    for slide, row in zip(slides, table.to_dict("records"), strict=True):
        if slide.name in changed:
            _write_page(study, report_file(slide.name), [_slide(study, slide, row, summary)])
    reports = [study.path / report_file(slide.name) for slide in slides if not slide.error]
    size = sum(path.stat().st_size for path in reports)
    if len(reports) == 1 or (len(reports) <= _MOST_SLIDES and size <= _MOST_BYTES):
        own = [json.loads(_DATA.findall(path.read_text("utf-8"))[0])["slides"][0] for path in reports]
        _write_page(study, "report.html", own)
    else:
        _write_index(study, table)


def _write_page(study: Study, name: str, slides: list[dict[str, Any]]) -> None:
    layers = [
        {"name": layer.name, "colours": finding_colours(layer) | APART} for layer in _graded_first(study)
    ]
    data = {"slides": slides, "layers": layers, "concepts": study.concepts, "amounts": AMOUNTS}
    page = render(__package__, _SCRIPTS, data | {"isInSubfolder": "/" in name}, notice=study.notice)
    files.write_text(study.path / name, page)


def _graded_first(study: Study) -> list[TissueLayer]:
    return sorted(study.layers, key=lambda layer: not layer.graded)


def _slide(study: Study, slide: Slide, row: Row, summary: pd.DataFrame) -> dict[str, Any]:
    chart, pictures, each = (
        slide.chart,
        slide.pictures(),
        _PATCH_BYTES / min(len(slide.patches), _MOST_SHARING),
    )
    pieces, grading = len(chart.sections_um), lesion_grading(slide, study.layers)
    added = [f"the tables below add up all {pieces} pieces of tissue. For serial sections, use slides.csv."]
    return {
        "name": slide.name,
        "description": paragraph(slide, row, study.layers, grading),
        "worst": grading.worst_place if grading else 0,
        "highGrade": grading.high_grade_mm if grading else 0,
        "picture": _within(slide.picture(), _SLIDE_BYTES),
        "warnings": slide.warnings + (added if slide.is_serial else []),
        "summary": summary[summary["slide"] == slide.name].to_dict("records"),
        "size": chart.size_um,
        "length": chart.length_um,
        "lines": [whole(line) for line in chart.lines],
        "gaps": [whole(gap.points) for gap in chart.gaps],
        "patches": [_patch(study, one, pictures.get(one.image, Pictures()), each) for one in slide.patches],
    }


def _patch(study: Study, patch: Patch, pictures: Pictures, most_bytes: float) -> dict[str, Any]:
    path = study.path / patch.image
    with Image.open(path) if path.exists() else Image.new("RGB", (8, 8), "white") as picture:
        image = _within(picture, most_bytes)
    row, place = patch.row, patch.place
    reading = patch.reading or Reading(text="", findings={}, probabilities={})
    attention = [(sentence, np.array(weights)) for sentence, weights in pictures.attention]
    return {
        "file": row["image"],
        "image": image,
        "line": int(float(row["line"])),
        "angle": float(row["angle"]),
        "along": round(place.along_um),
        "length": round(place.length_um, 1),
        "stretch": whole(place.stretch),
        "corners": place.corners.round(1).tolist(),
        "text": patch.caption,
        "byPerson": [layer for layer in patch.whose if patch.is_persons(layer)],
        "flag": patch.flag,
        "unsure": [layer for layer in reading.unsure if patch.whose.get(layer) == MODEL],
        "findings": {layer: finding for layer, finding in patch.findings.items() if finding},
        "counted": patch.counted,
        "probabilities": {
            layer: [(name, round(share, 3)) for name, share in shares.items() if share >= _SHOWN_PROBABILITY]
            for layer, shares in reading.probabilities.items()
        },
        "scores": [round(reading.scores.get(name, 0), 2) for name in study.concepts],
        "attention": [
            (sentence, data_url(_glow(weights), "png"), round(float(weights.max() / weights.mean()), 1))
            for sentence, weights in attention
        ],
        "measurements": reading.measurements,
        "outlines": pictures.outlines,
        "edits": pictures.edits,
        "editCaptions": pictures.edit_captions,
    }


def _glow(weights: np.ndarray) -> Image.Image:
    """Yellow, which the stain lacks, wherever attention is above its average. All patches share one scale."""
    strength = np.interp(weights / weights.mean(), (1, _BRIGHTEST_ATTENTION), (0, 190))
    opacity = Image.fromarray(np.rint(strength).astype(np.uint8))
    glow = Image.new("RGB", opacity.size, _GLOW)
    glow.putalpha(opacity)
    return glow


def _within(picture: Image.Image, most_bytes: float) -> str:
    """As a good JPEG if that fits; else as WebP, at a size that does."""
    url, scale = data_url(picture, "jpeg", quality=80), min(_LONGEST_WEBP / max(picture.size), 1)
    scale *= min(3 * most_bytes / (0.75 * len(url)), 1) ** 0.4
    while 0.75 * len(url) > most_bytes and min(picture.size) * scale >= 8:
        shrunk = picture.resize([round(side * scale) for side in picture.size], Image.Resampling.BICUBIC)
        url = data_url(shrunk, "webp", quality=45, method=2)
        scale *= 0.95 * (most_bytes / (0.75 * len(url))) ** 0.4
    return url


def _write_index(study: Study, slides: pd.DataFrame) -> None:
    """The first page of a large cohort: each row of slides.csv leads to its report. It runs no script."""
    colours = {
        layer.name: {
            finding: colour
            for finding, colour in (finding_colours(layer) | APART).items()
            if (column := f"{column_name(layer.name, finding)}_mm") in slides and slides[column].sum() > 0
        }
        for layer in _graded_first(study)
    }
    rows = slides.astype(object).fillna("").to_dict("records")
    page = templates(__package__).get_template("index.html")
    graded = [layer.name for layer in study.layers if layer.graded]
    names = {"column_name": column_name, "report_file": report_file, "notice": study.notice}
    files.write_text(
        study.path / "report.html", page.render(names, rows=rows, colours=colours, graded=graded)
    )
