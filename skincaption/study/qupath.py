"""A slide's patches and layers as GeoJSON that QuPath imports. It refuses a class that has no colour."""

import json
from collections.abc import Sequence
from functools import reduce
from typing import Any

import shapely
from PIL import ImageColor

from skincaption.study.folder import APART, Patch, Slide
from skincaption.study.viewer import finding_colours
from skincaption.text.vocabulary import TissueLayer

# Where neighbouring patches disagree, the first of these wins.
_LAYER_COLOURS = {"epidermis": "#00e650", "keratin": "#ff9000", "dermis": "#0050ff"}
# A patch outlines its own stretch of the line, and this much more, so that no wedge opens on a bend.
_STRIP_WIDTH = 1.6

Feature = dict[str, Any]


def patch_features(slide: Slide, layers: Sequence[TissueLayer]) -> list[Feature]:
    """A square for each patch. Its class is what the first graded layer counts as."""
    shown = sorted(layers, key=lambda layer: not layer.graded)[:1]
    colours = {layer.name: finding_colours(layer) | APART for layer in shown}
    features = []
    for patch in slide.patches:
        measurements = {"position_um": float(patch.row["position_um"]), "flagged": int(bool(patch.flag))}
        if reading := patch.reading:
            measurements |= reading.scores | reading.confidences
            measurements |= {name: value for name, value in reading.measurements.items() if value is not None}
        metadata = {"slide": slide.name, "image": patch.image, "caption": patch.caption}
        metadata |= {f"{layer}_by": whose for layer, whose in patch.whose.items() if whose}
        properties = {"measurements": measurements, "metadata": metadata}
        for layer, shades in colours.items():
            properties["classification"] = _class(patch.counted[layer], shades[patch.counted[layer]])
        features.append(_feature(shapely.Polygon(patch.place.qupath_corners.round(1)), **properties))
    return features


def layer_features(slide: Slide) -> list[Feature]:
    """An area for each layer, joined from the outlines of the patches that are neither doubtful nor rejected."""
    pictures, features, taken = slide.pictures(), [], shapely.Polygon()
    outlined = [
        (patch, pictures[patch.image].outlines)
        for patch in slide.patches
        if patch.measurements and patch.image in pictures
    ]
    for layer, colour in _LAYER_COLOURS.items():
        strips = [_strip(patch, outlines.get(layer, [])) for patch, outlines in outlined]
        area = shapely.set_precision(shapely.union_all(strips) - taken, 0.1)
        if parts := [part for part in shapely.get_parts(area) if part.area]:
            taken |= (area := shapely.MultiPolygon(parts))
            features.append(_feature(area, classification=_class(f"{layer.capitalize()} layer", colour)))
    return features


def collection(features: list[Feature]) -> str:
    return json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False)


def _strip(patch: Patch, rings: list[list[list[int]]]) -> shapely.Geometry:
    """The area within the rings, in the middle of the patch, in the slide's pixels."""
    area = reduce(
        shapely.symmetric_difference, (shapely.Polygon(ring).buffer(0) for ring in rings), shapely.Polygon()
    )
    half = 500 * _STRIP_WIDTH * patch.place.length_um / float(patch.row["field_um"])
    corners = patch.place.qupath_corners
    middle = area & shapely.box(500 - half, -1e5, 500 + half, 1e5)
    return shapely.transform(
        middle, lambda points: corners[0] + points / 1000 @ (corners[[1, 3]] - corners[0])
    ).buffer(0)


def _class(name: str, colour: str) -> dict[str, Any]:
    return {"name": name, "color": ImageColor.getrgb(colour)}


def _feature(area: shapely.Geometry, **properties: Any) -> Feature:
    geometry = shapely.geometry.mapping(area)
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": "annotation", **properties}}
