"""`report.html`: one file that holds its own pictures, style and script."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from PIL import Image

from skincaption.core import files
from skincaption.data.images import data_url
from skincaption.slides.patches.chart import Place, SlideChart
from skincaption.text.vocabulary import TissueLayer

# The stops of each slider, in standard deviations.
AMOUNTS = (-3, -1.5, 0, 1.5, 3)
FLAGGED, NO_FINDING = "flagged", "no finding"
_GREYS = {FLAGGED: "#555555", NO_FINDING: "#bbbbbb"}
_GRADES = ("#2c7bb6", "#7fd0c9", "#ffe14d", "#f58220", "#b2001e")
_DISTINCT = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#f0e442",
    "#56b4e9",
    "#d55e00",
    "#000000",
    "#8c6d31",
    "#9be564",
)
_PATCH_BYTES, _SLIDE_BYTES, _MOST_SHARING = 15_000_000, 1_000_000, 500
_SHOWN_PROBABILITY = 0.001
_LONGEST_WEBP = 16383

Colours = Mapping[str, Mapping[str, str]]


@dataclass
class Reading:
    """What a model says of one patch. Pictures are data URLs.

    `edits` is a strip of frames and `edit_captions` has a caption for each: first the unedited patch, then
    each concept at each of `AMOUNTS` but 0.
    """

    text: str
    findings: dict[str, str]
    probabilities: dict[str, dict[str, float]]
    flag: str | None
    image: str
    reconstruction: str | None = None
    attention: list[tuple[str, np.ndarray]] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    edits: str | None = None
    edit_captions: list[str] = field(default_factory=list)

    @property
    def confidence(self) -> dict[str, float]:
        return {
            layer: self.probabilities[layer][finding]
            for layer, finding in self.findings.items()
            if layer in self.probabilities
        }


class PictureBudget:
    """Compresses pictures so that up to 500 patches share 15 MB, or 20 MB as text. More patches add to that."""

    def __init__(self, patches: int, slides: int) -> None:
        self._each, self._each_slide = (
            _PATCH_BYTES / min(patches, _MOST_SHARING),
            _SLIDE_BYTES / min(slides, 20),
        )

    def slide(self, picture: Image.Image) -> str:
        return _within(picture, self._each_slide)

    def patch(self, path: Path) -> str:
        with Image.open(path) as picture:
            return _within(picture, 0.33 * self._each)

    def reconstruction(self, image: np.ndarray) -> str:
        return _within(Image.fromarray(image), 0.12 * self._each)

    def edits(self, images: np.ndarray) -> str:
        return _within(Image.fromarray(np.hstack(list(images))), 0.55 * self._each)


def finding_colours(table: pd.DataFrame, layers: Sequence[TissueLayer]) -> Colours:
    """Graded layers come first, and run from blue to red whichever grades occur."""
    ramp, colours = matplotlib.colors.LinearSegmentedColormap.from_list("", _GRADES), {}
    for layer in sorted(layers, key=lambda layer: not layer.graded):
        present, terms = (
            [name for name in layer.findings if (table[layer.name] == name).any()],
            [*layer.terms],
        )
        grades = [terms.index(layer.findings[name][-1]) / max(len(terms) - 1, 1) for name in present]
        shades = map(matplotlib.colors.to_hex, ramp(grades)) if layer.graded else itertools.cycle(_DISTINCT)
        colours[layer.name] = dict(zip(present, shades, strict=False)) | _GREYS
    return colours


def write_page(
    path: Path,
    table: pd.DataFrame,
    readings: Sequence[Reading],
    charts: Mapping[str, SlideChart],
    summary: pd.DataFrame,
    colours: Colours,
    notice: str,
    budget: PictureBudget,
) -> None:
    captions: dict[str, int] = {}
    described = iter(zip(table.to_dict("records"), readings, strict=True))
    slides = [
        {
            "name": name,
            "picture": budget.slide(chart.picture),
            "size": chart.size_um,
            "length": chart.length_um,
            "lines": [_points(line) for line in chart.lines],
            "summary": summary[summary["slide"] == name].to_dict("records"),
            "patches": [_patch(*next(described), place, captions) for place in chart.places],
        }
        for name, chart in charts.items()
    ]
    data = {
        "slides": slides,
        "layers": [{"name": layer, "colours": shades} for layer, shades in colours.items()],
        "concepts": list(readings[0].scores),
        "amounts": AMOUNTS,
        "captions": list(captions),
    }
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template("page.html").render(title=", ".join(charts), notice=notice, data=data)
    files.write_text(path, page)


def _patch(row: dict[str, Any], reading: Reading, place: Place, captions: dict[str, int]) -> dict[str, Any]:
    return {
        "file": row["image"],
        "line": row["line"],
        "along": round(place.along_um),
        "length": round(place.length_um, 1),
        "stretch": _points(place.stretch),
        "corners": _points(place.corners),
        "text": reading.text,
        "flag": reading.flag,
        "findings": reading.findings,
        "probabilities": {
            layer: [(name, round(share, 3)) for name, share in shares.items() if share >= _SHOWN_PROBABILITY]
            for layer, shares in reading.probabilities.items()
        },
        "scores": [round(score, 2) for score in reading.scores.values()],
        "image": reading.image,
        "reconstruction": reading.reconstruction,
        "attention": [
            (sentence, data_url(_shades(weights), "png")) for sentence, weights in reading.attention
        ],
        "edits": reading.edits,
        "editCaptions": [captions.setdefault(text, len(captions)) for text in reading.edit_captions],
    }


def _points(points: np.ndarray) -> str:
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in points)


def _shades(weights: np.ndarray) -> Image.Image:
    """A veil that is clear where attention is greatest."""
    opacity = np.rint(215 * (1 - weights / weights.max())).astype(np.uint8)
    return Image.fromarray(np.dstack([np.zeros_like(opacity), opacity]))


def _within(picture: Image.Image, most_bytes: float) -> str:
    """As a good JPEG if that fits; else as WebP, at a size that does."""
    url, scale = data_url(picture, "jpeg", quality=80), min(_LONGEST_WEBP / max(picture.size), 1)
    scale *= min(3 * most_bytes / (0.75 * len(url)), 1) ** 0.4
    while 0.75 * len(url) > most_bytes and min(picture.size) * scale >= 8:
        shrunk = picture.resize([round(side * scale) for side in picture.size], Image.Resampling.BICUBIC)
        url = data_url(shrunk, "webp", quality=45, method=2)
        scale *= 0.95 * (most_bytes / (0.75 * len(url))) ** 0.4
    return url
