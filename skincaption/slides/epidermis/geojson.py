"""Writing lines as GeoJSON that QuPath imports, and telling whether such a file has been edited since."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from skincaption.slides.epidermis.curves import Line

# QuPath refuses a whole file in which a classification has no colour.
_CLASSIFICATION = {"name": "Epidermis", "color": [0, 230, 80]}


def lines_geojson(lines: Sequence[Line], mpp: float, offset: np.ndarray) -> str:
    """The text of a FeatureCollection, in level-0 pixels of `mpp` microns, less `offset` (x, y)."""
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "LineString",
                "coordinates": np.round(line.vertices / mpp - offset, 2).tolist(),
            },
            "properties": {
                "objectType": "annotation",
                "classification": _CLASSIFICATION,
                "measurements": {"Section": line.section, "Confidence": round(line.confidence, 2)},
            },
        }
        for line in lines
    ]
    collection = {"type": "FeatureCollection", "features": features, "checksum": _checksum(features)}
    return json.dumps(collection) + "\n"


def is_as_written(content: bytes) -> bool:
    """Whether `content` is what `lines_geojson` gave, with no edits."""
    try:
        collection = json.loads(content)
        return collection["checksum"] == _checksum(collection["features"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return False


def _checksum(features: Any) -> str:
    return hashlib.sha256(json.dumps(features).encode()).hexdigest()[:16]
