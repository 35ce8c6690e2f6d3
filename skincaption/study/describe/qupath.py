"""Patches as GeoJSON that QuPath imports, with a class and measurements."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import ImageColor

from skincaption.core import files
from skincaption.study.describe.page import Colours, Described

_OPENING, _CLOSING = '{"type": "FeatureCollection", "features": [', "]}"


def geojson_file(name: str) -> str:
    """Each slide has its own, because QuPath would put all of a file on one slide."""
    return f"{name}.patches.geojson"


def write_geojson(path: Path, patches: Sequence[Described], colours: Colours) -> None:
    features = (json.dumps(_feature(patch, colours), allow_nan=False) for patch in patches)
    files.write_text(path, _OPENING + ", ".join(features) + _CLOSING)


def join_geojson(folder: Path, names: Sequence[str]) -> None:
    with (
        files.replacing(folder / "patches.geojson") as scratch,
        scratch.open("w", encoding="utf-8") as joined,
    ):
        for number, name in enumerate(names):
            text = (folder / geojson_file(name)).read_text("utf-8")
            joined.write((", " if number else _OPENING) + text[len(_OPENING) : -len(_CLOSING)])
        joined.write(_CLOSING)


def _feature(patch: Described, colours: Colours) -> dict[str, Any]:
    row, reading = patch.row, patch.reading
    measurements = {"position_um": row["position_um"], "flagged": int(bool(row["flag"]))}
    measurements |= {name: row[name] for name in reading.scores}
    measurements |= {f"{layer}_probability": row[f"{layer}_probability"] for layer in reading.confidence}
    properties: dict[str, Any] = {
        "objectType": "annotation",
        "measurements": measurements,
        "metadata": {"slide": row["slide"], "image": row["image"], "caption": reading.text},
    }
    for layer in list(colours)[:1]:
        finding = patch.counted[layer]
        properties["classification"] = {"name": finding, "color": ImageColor.getrgb(colours[layer][finding])}
    ring = patch.place.qupath_corners[[0, 1, 2, 3, 0]].round(1).tolist()
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": properties,
    }
