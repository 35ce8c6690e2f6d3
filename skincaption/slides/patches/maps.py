"""`maps/SLIDE.json`: a picture of a slide and where each patch lies on it, for pages that never open the slide."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from skincaption.core import files
from skincaption.data.images import data_url
from skincaption.slides.patches.chart import SlideChart
from skincaption.slides.patches.placement import Placement

FORMAT_VERSION = 1


def map_file(name: str) -> str:
    return f"maps/{name}.json"


def write_map(path: Path, picture: Image.Image, chart: SlideChart, kept: Sequence[Placement]) -> None:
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
        "picture": data_url(picture, "jpeg", quality=85),
        "size": chart.size_um,
        "lines": [whole(line) for line in chart.lines],
        "places": places,
    }
    files.write_text(path, json.dumps(content, separators=(",", ":")))


def read_picture(path: Path) -> Image.Image:
    encoded = json.loads(path.read_bytes())["picture"].partition(",")[2]
    return Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["JPEG"])


def whole(points: np.ndarray) -> list[Any]:
    return np.rint(points).astype(int).tolist()
