"""Patches as GeoJSON that QuPath imports, with a class and measurements."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import ImageColor

from skincaption.core import files
from skincaption.slides.patches.chart import Place
from skincaption.workflows.describe.page import FLAGGED, NO_FINDING, Colours, Reading


def write_geojson(
    folder: Path, table: pd.DataFrame, readings: Sequence[Reading], places: Sequence[Place], colours: Colours
) -> None:
    """Of several slides, each also gets a file of its own: QuPath would put all of a file on one slide."""
    by_slide: dict[str, list[dict[str, Any]]] = {}
    for row, reading, place in zip(table.to_dict("records"), readings, places, strict=True):
        by_slide.setdefault(row["slide"], []).append(_feature(row, reading, place, colours))
    contents = {"patches": [feature for features in by_slide.values() for feature in features]}
    for slide, features in by_slide.items():
        if len(by_slide) > 1 or (folder / f"{slide}.patches.geojson").exists():
            contents[f"{slide}.patches"] = features
    for name, features in contents.items():
        collection = {"type": "FeatureCollection", "features": features}
        files.write_text(folder / f"{name}.geojson", json.dumps(collection, allow_nan=False))


def _feature(row: dict[str, Any], reading: Reading, place: Place, colours: Colours) -> dict[str, Any]:
    measurements = {"position_um": row["position_um"], "flagged": int(bool(reading.flag))}
    measurements |= {name: row[name] for name in reading.scores}
    measurements |= {f"{layer}_probability": row[f"{layer}_probability"] for layer in reading.confidence}
    properties: dict[str, Any] = {
        "objectType": "annotation",
        "measurements": measurements,
        "metadata": {"slide": row["slide"], "image": row["image"], "caption": reading.text},
    }
    for layer in list(colours)[:1]:
        finding = FLAGGED if reading.flag else reading.findings.get(layer, NO_FINDING)
        properties["classification"] = {"name": finding, "color": ImageColor.getrgb(colours[layer][finding])}
    ring = place.qupath_corners[[0, 1, 2, 3, 0]].round(1).tolist()
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": properties,
    }
