"""`report.html`: one file that holds its own pictures, style and script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from skincaption.core import files
from skincaption.data.images import data_url
from skincaption.slides.patches.chart import Place, SlideChart
from skincaption.slides.patches.maps import whole
from skincaption.workflows.viewer.template import render

# The stops of each slider, in standard deviations.
AMOUNTS = (-3, -1.5, 0, 1.5, 3)
_SCRIPTS = ("findings.js", "plot.js", "lengths.js", "patch.js", "edits.js", "print.js", "page.js")
_PATCH_BYTES, _SLIDE_BYTES, _MOST_SHARING = 15_000_000, 1_000_000, 500
_SHOWN_PROBABILITY = 0.001
_LONGEST_WEBP = 16383
_GLOW = (255, 235, 0)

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
    reconstruction: str | None = None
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


def write_page(
    path: Path,
    patches: Sequence[Described],
    charts: Mapping[str, SlideChart],
    warnings: Mapping[str, list[str]],
    summary: pd.DataFrame,
    colours: Colours,
    notice: str,
    budget: PictureBudget,
) -> None:
    captions: dict[str, int] = {}
    slides: dict[str, dict[str, Any]] = {
        name: {
            "name": name,
            "picture": budget.slide(chart.picture),
            "size": chart.size_um,
            "length": chart.length_um,
            "lines": [whole(line) for line in chart.lines],
            "warnings": warnings[name],
            "summary": summary[summary["slide"] == name].to_dict("records"),
            "patches": [],
        }
        for name, chart in charts.items()
    }
    for patch in patches:
        slides[patch.row["slide"]]["patches"].append(_patch(patch, captions))
    data = {
        "slides": list(slides.values()),
        "layers": [{"name": layer, "colours": shades} for layer, shades in colours.items()],
        "concepts": list(patches[0].reading.scores),
        "amounts": AMOUNTS,
        "captions": list(captions),
    }
    files.write_text(path, render(__package__, _SCRIPTS, data, title=", ".join(charts), notice=notice))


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
        "reconstruction": reading.reconstruction,
        "attention": [
            (sentence, data_url(_glow(weights), "png"), round(float(weights.max() / weights.mean()), 1))
            for sentence, weights in reading.attention
        ],
        "edits": reading.edits,
        "editCaptions": [captions.setdefault(text, len(captions)) for text in reading.edit_captions],
    }


def _glow(weights: np.ndarray) -> Image.Image:
    """Yellow, which the stain lacks, wherever attention is above its average."""
    excess = np.maximum(weights - weights.mean(), 0)
    opacity = Image.fromarray(np.rint(190 * excess / max(excess.max(), 1e-9)).astype(np.uint8))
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
