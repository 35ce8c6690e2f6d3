"""`maps/SLIDE.json`: a picture of a slide and where each patch lies on it, for pages that never open the slide."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skincaption.core import files
from skincaption.data.images import data_url
from skincaption.slides.patches.chart import SlideChart
from skincaption.slides.patches.placement import Placement

FORMAT_VERSION = 1


def write_map(folder: Path, name: str, chart: SlideChart, kept: Sequence[Placement]) -> None:
    """Places go by the manifest's `x` and `y`. All else is in microns from the picture's corner."""
    places = {
        "{},{}".format(*whole(placement.point)): {
            "stretch": whole(place.stretch),
            "corners": whole(place.corners),
        }
        for placement, place in zip(kept, chart.places, strict=True)
    }
    content = {
        "format_version": FORMAT_VERSION,
        "picture": data_url(chart.picture, "jpeg", quality=85),
        "size": chart.size_um,
        "lines": [whole(line) for line in chart.lines],
        "places": places,
    }
    files.write_text(folder / "maps" / f"{name}.json", json.dumps(content, separators=(",", ":")))


def whole(points: np.ndarray) -> list[Any]:
    return np.rint(points).astype(int).tolist()
