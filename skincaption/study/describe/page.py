"""The report: one file that holds its own pictures, style and script, or an index of such files."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import Image

from skincaption.core import files
from skincaption.data.images import data_url
from skincaption.slides.patches.chart import Place, SlideChart
from skincaption.slides.patches.maps import whole
from skincaption.study import lengths
from skincaption.study.cohort_tables import column_name
from skincaption.study.viewer import finding_colours, render, templates
from skincaption.text.vocabulary import TissueLayer

# The stops of each slider, in standard deviations.
AMOUNTS = (-3, -1.5, 0, 1.5, 3)
_SCRIPTS = ("findings.js", "plot.js", "lengths.js", "patch.js", "edits.js", "print.js", "page.js")
_PATCH_BYTES, _SLIDE_BYTES, _MOST_SHARING = 15_000_000, 600_000, 500
# Past either, slides no longer share a page.
_MOST_SLIDES, _MOST_BYTES = 10, 25_000_000
_DATA = re.compile(r'<script id="data" type="application/json">([^<]*)')
_SHOWN_PROBABILITY = 0.001
_LONGEST_WEBP = 16383
_GLOW = (255, 235, 0)
_BRIGHTEST_ATTENTION = 5  # times the average

Colours = Mapping[str, Mapping[str, str]]


@dataclass
class Reading:
    """What a model says of one patch. Pictures are data URLs.

    `edits` is a strip of frames and `edit_captions` has a caption for each: first the unedited patch, then
    each concept at each of `AMOUNTS` but 0. `unsure` names the layers whose finding is not sure.
    """

    text: str
    findings: dict[str, str]
    probabilities: dict[str, dict[str, float]]
    flag: str | None
    image: str
    attention: list[tuple[str, np.ndarray]] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    edits: str | None = None
    edit_captions: list[str] = field(default_factory=list)
    unsure: tuple[str, ...] = ()

    @property
    def confidence(self) -> dict[str, float]:
        return {
            layer: self.probabilities[layer][finding]
            for layer, finding in self.findings.items()
            if layer in self.probabilities
        }


class PictureBudget:
    """Compresses pictures so that up to 500 patches share 15 MB, or 20 MB as text. More patches add to that."""

    def __init__(self, patches: int) -> None:
        self._each = _PATCH_BYTES / min(patches, _MOST_SHARING)

    def slide(self, picture: Image.Image) -> str:
        return _within(picture, _SLIDE_BYTES)

    def patch(self, path: Path) -> str:
        with Image.open(path) as picture:
            return _within(picture, 0.33 * self._each)

    def edits(self, images: np.ndarray, shares: float) -> str:
        """`shares` is the number of patches for each one that has edits."""
        return _within(Image.fromarray(np.hstack(list(images))), 0.55 * self._each * shares)


@dataclass(frozen=True)
class Described:
    """One patch: its row of the manifest, and what it is counted as in each layer."""

    row: dict[str, Any]
    reading: Reading
    place: Place
    counted: dict[str, str]


def report_file(name: str) -> str:
    return f"reports/{name}.html"


def write_page(
    path: Path,
    slide: dict[str, Any],
    chart: SlideChart,
    patches: Sequence[Described],
    colours: Colours,
    notice: str,
) -> None:
    """`slide` has its name, picture, warnings and summary."""
    captions: dict[str, int] = {}
    drawn = {
        "size": chart.size_um,
        "length": chart.length_um,
        "lines": [whole(line) for line in chart.lines],
        "patches": [_patch(patch, captions) for patch in patches],
    }
    data = {
        "slides": [slide | drawn],
        "layers": [{"name": layer, "colours": shades} for layer, shades in colours.items()],
        "concepts": list(patches[0].reading.scores),
        "amounts": AMOUNTS,
        "captions": list(captions),
    }
    _write(path, data | {"isInSubfolder": True}, notice)


def fit_on_one_page(reports: Sequence[Path]) -> bool:
    size = sum(path.stat().st_size for path in reports)
    return len(reports) == 1 or (len(reports) <= _MOST_SLIDES and size <= _MOST_BYTES)


def join_pages(path: Path, reports: Sequence[Path], notice: str) -> None:
    first, *others = (json.loads(_DATA.findall(report.read_text("utf-8"))[0]) for report in reports)
    for other in others:
        for patch in other["slides"][0]["patches"]:
            patch["editCaptions"] = [len(first["captions"]) + number for number in patch["editCaptions"]]
        first["slides"] += other["slides"]
        first["captions"] += other["captions"]
    _write(path, first | {"isInSubfolder": False}, notice)


def _write(path: Path, data: dict[str, Any], notice: str) -> None:
    files.write_text(path, render(__package__, _SCRIPTS, data, notice=notice))


def _patch(patch: Described, captions: dict[str, int]) -> dict[str, Any]:
    row, reading, place = patch.row, patch.reading, patch.place
    return {
        "file": row["image"],
        "line": row["line"],
        "angle": row["angle"],
        "along": round(place.along_um),
        "length": round(place.length_um, 1),
        "stretch": whole(place.stretch),
        "corners": place.corners.round(1).tolist(),
        "text": reading.text,
        "flag": row["flag"],
        "unsure": reading.unsure,
        "findings": reading.findings,
        "counted": patch.counted,
        "probabilities": {
            layer: [(name, round(share, 3)) for name, share in shares.items() if share >= _SHOWN_PROBABILITY]
            for layer, shares in reading.probabilities.items()
        },
        "scores": [round(score, 2) for score in reading.scores.values()],
        "image": reading.image,
        "attention": [
            (sentence, data_url(_glow(weights), "png"), round(float(weights.max() / weights.mean()), 1))
            for sentence, weights in reading.attention
        ],
        "edits": reading.edits,
        "editCaptions": [captions.setdefault(text, len(captions)) for text in reading.edit_captions],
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


def write_index(path: Path, slides: pd.DataFrame, layers: Sequence[TissueLayer], notice: str) -> None:
    """The first page of a large cohort: each row of slides.csv leads to its report. It runs no script."""
    layers = sorted(layers, key=lambda layer: not layer.graded)
    colours = {
        layer.name: {
            finding: colour
            for finding, colour in (finding_colours(layer) | lengths.APART).items()
            if (column := f"{column_name(layer.name, finding)}_mm") in slides and slides[column].sum() > 0
        }
        for layer in layers
    }
    rows = [_row(row, colours) for row in slides.astype(object).fillna("").to_dict("records")]
    page = templates(__package__).get_template("index.html")
    graded = [layer.name for layer in layers if layer.graded]
    files.write_text(path, page.render(rows=rows, colours=colours, graded=graded, notice=notice))


def _row(row: dict[str, Any], colours: dict[str, dict[str, str]]) -> dict[str, Any]:
    bars = {
        layer: [
            (finding, colour, length)
            for finding, colour in shades.items()
            if (length := row[f"{column_name(layer, finding)}_mm"])
        ]
        for layer, shades in colours.items()
    }
    return {"cells": row, "link": quote(report_file(row["slide"])), "bars": bars}
