"""Patches as GeoJSON that QuPath imports, with a class and measurements."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import ImageColor

from skincaption.core import files
from skincaption.workflows.describe.page import Colours, Described


def write_geojson(folder: Path, patches: Sequence[Described], colours: Colours) -> None:
    """Of several slides, each also gets a file of its own: QuPath would put all of a file on one slide."""
    by_slide: dict[str, list[dict[str, Any]]] = {}
    for patch in patches:
        by_slide.setdefault(patch.row["slide"], []).append(_feature(patch, colours))
    contents = {"patches": [feature for features in by_slide.values() for feature in features]}
    for slide, features in by_slide.items():
        if len(by_slide) > 1 or (folder / f"{slide}.patches.geojson").exists():
            contents[f"{slide}.patches"] = features
    for name, features in contents.items():
        collection = {"type": "FeatureCollection", "features": features}
        files.write_text(folder / f"{name}.geojson", json.dumps(collection, allow_nan=False))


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
