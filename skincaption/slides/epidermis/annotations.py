"""Reading what was drawn in QuPath, ImageScope or ASAP, and writing lines. Coordinates are the file's own pixels."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree
from shapely.geometry.base import BaseGeometry

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.slides.epidermis import curves
from skincaption.slides.reading.reader import naming_damage

GEOJSON_SUFFIXES = (".geojson", ".json")
SUFFIXES = (*GEOJSON_SUFFIXES, ".xml")
MAX_BYTES = 32 * 2**20
_OVERLAPS_PER_EDGE, _SPARE_OVERLAPS = 16, 100_000
_MAX_COORDINATE = 1e8
_EPIDERMIS = re.compile(r"(epiderm|(epi|iec)(?![a-z]))", re.IGNORECASE)
_KERATIN = re.compile(r"(keratin|ker)(?![a-z])", re.IGNORECASE)
_IMAGESCOPE_FREEHAND, _IMAGESCOPE_RECTANGLE = "0", "1"
# QuPath refuses a whole file in which a classification has no colour.
_CLASSIFICATION = {"name": "Epidermis", "color": [0, 230, 80]}


@dataclass(frozen=True)
class Drawing:
    """`keratin` holds points that settle which side of the nearest line is up."""

    lines: list[np.ndarray]
    area: BaseGeometry
    keratin: np.ndarray


@dataclass(frozen=True)
class _Shape:
    labels: tuple[str, ...]
    geometry: BaseGeometry
    is_hole: bool = False


def read_annotation(path: Path, label: str | None = None) -> Drawing:
    shapes = _read_shapes(path)
    chosen = _choose(path, [shape for shape in shapes if shapely.get_dimensions(shape.geometry) > 0], label)
    lines = [shape.geometry for shape in chosen if isinstance(shape.geometry, shapely.LineString)]
    polygons = [shape for shape in chosen if isinstance(shape.geometry, shapely.Polygon)]
    _refuse_tangles(path, [shape.geometry for shape in polygons])
    area, holes = (
        shapely.union_all([_repaired(shape.geometry) for shape in polygons if shape.is_hole == is_hole])
        for is_hole in (False, True)
    )
    marks = [
        s.geometry
        for s in shapes
        if isinstance(s.geometry, shapely.Point) and any(map(_KERATIN.match, s.labels))
    ]
    return Drawing(
        [shapely.get_coordinates(line) for line in lines], area - holes, shapely.get_coordinates(marks)
    )


def _refuse_tangles(path: Path, polygons: list[BaseGeometry]) -> None:
    """Repair makes a piece of every crossing, and a scribble of n edges has about n² of them."""
    points, rings = shapely.get_coordinates(shapely.get_rings(polygons), return_index=True)
    edges = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1)[np.diff(rings) == 0])
    tree, allowed = shapely.STRtree(edges), _OVERLAPS_PER_EDGE * len(edges) + _SPARE_OVERLAPS
    for start in range(0, len(edges), 16):  # a few at a time, so as to stop early
        allowed -= tree.query(edges[start : start + 16]).shape[1]
        if allowed < 0:
            raise InputError(
                f"The outlines in {path} are too tangled to repair. Draw the epidermis again, or as a line."
            )


def _repaired(polygon: BaseGeometry) -> BaseGeometry:
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def _read_shapes(path: Path) -> list[_Shape]:
    with naming_damage(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over {MAX_BYTES // 2**20} MB. Export only the epidermis's annotations."
            )
        content = path.read_bytes()
    try:
        if path.suffix.lower() in GEOJSON_SUFFIXES:
            return list(_geojson(json.loads(content)))
        root = ElementTree.fromstring(content)
        if root.tag not in ("Annotations", "ASAP_Annotations"):
            raise ValueError(f"it starts with <{root.tag}>")
        return list(_imagescope(root) if root.tag == "Annotations" else _asap(root))
    except RecursionError:
        fault = "it is nested too deeply"
    except KeyError as error:
        fault = f"{error} is missing"
    except DefusedXmlException:
        fault = "it declares XML entities"
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, ParseError) as error:
        fault = str(error)
    raise InputError(f"{path} is not QuPath GeoJSON, ImageScope XML or ASAP XML: {fault}. Export it again.")


def _choose(path: Path, shapes: list[_Shape], label: str | None) -> list[_Shape]:
    if not shapes:
        raise InputError(f"{path} holds no line or polygon. Draw along the epidermis and export again.")
    names = sorted({name for shape in shapes for name in shape.labels})
    if label is not None:
        chosen = [shape for shape in shapes if label.strip().casefold() in map(str.casefold, shape.labels)]
    else:
        chosen = [shape for shape in shapes if any(map(_EPIDERMIS.match, shape.labels))]
        chosen = chosen or [shape for shape in shapes if not shape.labels]
        if not chosen and set.intersection(*(set(shape.labels) for shape in shapes)) == set(names):
            progress.note(f"{path}: taking '{': '.join(names)}' to be the epidermis.")
            chosen = shapes
    if not chosen:
        raise InputError(
            f"{path} has nothing labelled '{label or 'Epidermis'}'. "
            f"Choose with --label; its labels are: {', '.join(names[:20]) or 'none'}."
        )
    if len(chosen) < len(shapes):
        progress.note(
            f"{path}: using {len(chosen)} of {len(shapes)} shapes; the rest have another label or none."
        )
    return chosen


def _labels(*names: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in names if name and name.strip() not in ("", "None"))


def _points(rows: Any) -> np.ndarray:
    points = np.array([[x, y] for x, y, *_ in rows], float).reshape(-1, 2)
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a pixel position")
    return points


def _geojson(item: Any, labels: tuple[str, ...] = ()) -> Iterator[_Shape]:
    if isinstance(item, list):
        for member in item:
            yield from _geojson(member, labels)
    elif not isinstance(item, dict):
        raise ValueError(f"it has {json.dumps(item)[:40]} where an object belongs")
    elif item["type"] in ("FeatureCollection", "GeometryCollection"):
        yield from _geojson(item["features" if item["type"] == "FeatureCollection" else "geometries"], labels)
    elif item["type"] == "Feature":
        properties = item.get("properties") or {}
        if properties.get("objectType") not in ("cell", "detection", "tile"):
            named = properties.get("classification") or {}
            names = [named] if isinstance(named, str) else named.get("names") or [named.get("name")]
            yield from _geojson(item["geometry"] or [], _labels(*names) or _labels(properties.get("name")))
    elif (kind := item["type"].removeprefix("Multi")) not in ("Point", "LineString", "Polygon"):
        raise ValueError(f"'{item['type']}' is not a type that GeoJSON has")
    else:
        for part in item["coordinates"] if kind != item["type"] else [item["coordinates"]]:
            yield from (_Shape(labels, geometry) for geometry in _geometry(kind, part))


def _geometry(kind: str, coordinates: Any) -> Iterator[BaseGeometry]:
    """Nothing for a slip of the mouse: a line of one point, or a polygon of two."""
    if kind == "Point":
        yield shapely.Point(_points([coordinates])[0])
    elif kind == "LineString" and len(coordinates) > 1:
        yield shapely.LineString(_points(coordinates))
    elif kind == "Polygon" and coordinates and len(coordinates[0]) > 2:
        shell, *holes = (_points(ring) for ring in coordinates if len(ring) > 2)
        yield shapely.Polygon(shell, holes)


def _imagescope(root: Element) -> Iterator[_Shape]:
    for layer in root.iterfind("Annotation"):
        for region in layer.iterfind("Regions/Region"):
            kind = region.get("Type", _IMAGESCOPE_FREEHAND)
            if kind in (_IMAGESCOPE_FREEHAND, _IMAGESCOPE_RECTANGLE):
                labels = _labels(layer.get("Name"), region.get("Text"))
                for geometry in _freehand(
                    _vertices(region.findall("Vertices/Vertex")), kind == _IMAGESCOPE_RECTANGLE
                ):
                    yield _Shape(labels, geometry, is_hole=region.get("NegativeROA") == "1")


def _asap(root: Element) -> Iterator[_Shape]:
    for annotation in root.iterfind("Annotations/Annotation"):
        if (kind := annotation.get("Type")) != "Measurement":
            nodes = sorted(
                annotation.iterfind("Coordinates/Coordinate"), key=lambda node: int(node.get("Order", 0))
            )
            for geometry in _freehand(_vertices(nodes), kind == "Rectangle"):
                yield _Shape(_labels(annotation.get("PartOfGroup")), geometry)


def _vertices(nodes: list[Element]) -> np.ndarray:
    return _points([float(node.attrib[axis].replace(",", ".")) for axis in "XY"] for node in nodes)


def _freehand(points: np.ndarray, is_rectangle: bool) -> Iterator[BaseGeometry]:
    """Neither XML format says whether a shape is closed. An outline comes back to near where it began."""
    if len(points) == 1:
        return _geometry("Point", points[0])
    if len(points) > 3:
        along, gap = curves.distances(points), np.hypot(*(points[0] - points[-1]))
        first, last = points[1] - points[0], points[-1] - points[-2]
        is_last_side = first @ last < 0 and gap <= 1.2 * np.diff(along).max()
        if is_rectangle or is_last_side or gap <= 0.1 * along[-1]:
            return _geometry("Polygon", [points])
    return _geometry("LineString", points)


def lines_geojson(lines: Sequence[curves.Line], mpp: float, offset: np.ndarray) -> str:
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
