"""Where the epidermis is and which way is up, from an annotation, a mask or the image alone."""

from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import shapely

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.slides.epidermis import annotations, curves, judge, layers, masks, outlines, tracing
from skincaption.slides.epidermis.curves import Line
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import Slide
from skincaption.slides.settings import PatchSettings

SUFFIXES = (*annotations.SUFFIXES, *masks.SUFFIXES)
MAX_LENGTH_UM = 1e6
MAX_LINES = 1000
_COARSEST_TRACED_MPP = 15
_CELL_UM = 10.0
_MAX_CELLS = 12_000_000
_DOUBTFUL_FACING, _PLAIN_FACING = 0.15, 0.7
_DOUBT_BELOW = 0.6
_NO_SIGN = 0.05
_REMEDIES = {
    **dict.fromkeys((".gz", ".zip"), "Unpack it, and give the file that it holds."),
    ".ndpa": "Convert NDP.view's annotations to GeoJSON in level-0 pixels, or draw the line in QuPath.",
    ".qpdata": "Export the annotations from QuPath as GeoJSON.",
}
_LISTED = 10


def find_lines(slide: Slide, overview: Overview, source: Path | None, settings: PatchSettings) -> list[Line]:
    """The epidermis in `source`, or else as traced. Empty if there is none."""
    if source is None:
        lines = _traced(slide, overview)
    elif source.suffix.lower() in annotations.SUFFIXES:
        lines = _from_annotation(slide, overview, source, settings)
    elif source.suffix.lower() in masks.SUFFIXES:
        lines = _from_mask(slide, overview, source)
    else:
        remedy = _REMEDIES.get(source.suffix.lower(), f"Give one of: {' '.join(SUFFIXES)}.")
        raise InputError(f"{source} is not an annotation or a mask that can be read. {remedy}")
    if not lines:
        return []
    lines = _assessed(slide, overview, lines)
    if source is None:
        return [replace(line, doubt_below=_DOUBT_BELOW) for line in lines]
    return _checked_for_epidermis(slide, source, lines)


def geojson_offset(slide: Slide, settings: PatchSettings) -> np.ndarray:
    """QuPath counts pixels from the corner of the scanned area; OpenSlide from the corner of the slide."""
    return np.array(settings.annotation_offset or (slide.pyramid.scanned or (0, 0))[:2], float)


def _traced(slide: Slide, overview: Overview) -> list[Line]:
    _check_traceable(slide, overview)
    # Rounded as in the file that we write, so that the file gives the same patches again.
    traced = [np.round(vertices / slide.mpp, 2) * slide.mpp for vertices in tracing.trace(slide, overview)]
    if traced and (longest := max(map(curves.length, traced))) < tracing.CONVINCING_UM:
        progress.warn(
            f"the longest line traced in {slide.path.name} is only {longest / 1000:.1f} mm. "
            "A follicle or a fold at the margin can look the same, so check the overlay."
        )
    return [Line(vertices, layers.rise_above(overview, curves.resample(vertices))) for vertices in traced]


def _assessed(slide: Slide, overview: Overview, lines: list[Line]) -> list[Line]:
    """The lines in order, each with its section, its confidences and what covers it."""
    evenly = [curves.resample(line.vertices) for line in lines]
    usual = layers.usual_density(overview, evenly)
    assessed = [
        replace(
            line,
            section=section,
            confidences=judge.confidences(slide, overview, points),
            is_covered=layers.is_covered(overview, usual, points),
        )
        for line, points, section in zip(
            lines, evenly, outlines.section_numbers(overview, evenly), strict=True
        )
    ]
    return sorted(assessed, key=lambda line: (line.section, *line.vertices[0]))


def _checked_for_epidermis(slide: Slide, source: Path, lines: list[Line]) -> list[Line]:
    """A line is drawn where tracing fails, so it is doubted only if most of it shows no sign of epidermis."""
    is_astray = [np.median(line.confidences) < _NO_SIGN for line in lines]
    if astray := list(compress(lines, is_astray)):
        progress.warn(
            f"{source.name} seems to lie on no epidermis of {slide.path.name} at "
            f"{progress.first_few([_middle(slide, line.vertices) for line in astray], _LISTED)}, "
            "so patches there are marked as doubtful. Check the overlay; --annotation-offset moves the line."
        )
    return [
        replace(line, doubt_below=_DOUBT_BELOW if doubted else 0.0)
        for line, doubted in zip(lines, is_astray, strict=True)
    ]


def _middle(slide: Slide, vertices: np.ndarray) -> str:
    x, y = curves.at(vertices, np.array(curves.length(vertices) / 2)) / slide.mpp
    return f"({x:.0f}, {y:.0f})"


def _check_traceable(slide: Slide, overview: Overview) -> None:
    remedy = "Draw a line along the epidermis and pass it as --epidermis."
    if slide.mpp > _COARSEST_TRACED_MPP:
        raise InputError(
            f"{slide.path} is too coarse to trace: over {_COARSEST_TRACED_MPP} microns per pixel. {remedy}"
        )
    pixels = overview.coarse.values
    if (pixels == pixels[..., :1]).all() and overview.stained.values.any():
        raise InputError(
            f"Found no epidermis in {slide.path}: it is grey, and tracing needs colour. {remedy}"
        )


def _from_annotation(slide: Slide, overview: Overview, path: Path, settings: PatchSettings) -> list[Line]:
    drawing = annotations.read_annotation(path, settings.label)
    is_geojson = path.suffix.lower() in annotations.GEOJSON_SUFFIXES
    offset = geojson_offset(slide, settings) if is_geojson else np.array(settings.annotation_offset or (0, 0))
    extent = np.multiply(slide.size, slide.mpp)

    def in_microns(pixels: np.ndarray) -> np.ndarray:
        return (pixels + offset) * slide.mpp

    drawn = shapely.MultiLineString([in_microns(line) for line in drawing.lines])
    area = shapely.transform(drawing.area, in_microns)
    inside = shapely.clip_by_rect(drawn, -1, -1, *(extent + 1))
    area_inside = shapely.make_valid(area) & shapely.box(0, 0, *extent)
    if inside.length + area_inside.length > MAX_LENGTH_UM:
        raise InputError(
            f"{path} marks over {MAX_LENGTH_UM / 1e6:g} m of epidermis. Check --mpp and --label."
        )
    lines = [
        shapely.get_coordinates(part) for part in shapely.get_parts(inside) if part.length > curves.SPACING
    ]
    if len(lines) > MAX_LINES:
        raise InputError(
            f"{path} has {len(lines):,} separate lines, and the limit is {MAX_LINES:,}. "
            "Draw one along each stretch of epidermis, or choose with --label."
        )
    region = outlines.rasterise(area_inside, _cell_um(slide), extent)

    marked = np.concatenate([*map(curves.resample, lines), region.places(np.argwhere(region.values))])
    on_slide = min(
        inside.length / drawn.length if drawn.length else 1, area_inside.area / area.area if area.area else 1
    )
    _check_on_tissue(slide, overview, path, marked, on_slide)
    oriented = _oriented(slide, overview, lines, in_microns(drawing.keratin))
    return oriented + (
        outlines.lines_along(region, partial(layers.facing, overview)) if area_inside.area else []
    )


def _from_mask(slide: Slide, overview: Overview, path: Path) -> list[Line]:
    mask = masks.read_mask(path, slide, _cell_um(slide))
    _check_on_tissue(slide, overview, path, mask.epidermis.places(np.argwhere(mask.epidermis.values)), 1.0)
    facing: outlines.Facing = partial(layers.facing, overview)
    if mask.outside is not None:
        facing = outlines.facing_by_class(mask.outside, if_tied=facing)
    return outlines.lines_along(mask.epidermis, facing)


def _cell_um(slide: Slide) -> float:
    return max(_CELL_UM, slide.mpp * float(np.sqrt(np.prod(slide.size) / _MAX_CELLS)))


def _check_on_tissue(
    slide: Slide, overview: Overview, path: Path, marked: np.ndarray, on_slide: float
) -> None:
    share = on_slide * overview.tissue.sample(marked, order=0).mean() if len(marked) else 0
    advice = "Check that it was drawn on this slide, in full-size pixels; --annotation-offset moves it."
    if not share:
        raise InputError(f"{path} misses the tissue of {slide.path}. {advice}")
    if share < 0.9:
        progress.warn(f"{1 - share:.0%} of {path.name} misses the tissue of {slide.path.name}. {advice}")


def _oriented(slide: Slide, overview: Overview, drawn: list[np.ndarray], keratin: np.ndarray) -> list[Line]:
    """Lines drawn in either direction, turned so that the keratin is on their left."""
    marks = shapely.points(keratin)
    mark_numbers, line_numbers = shapely.STRtree(list(map(shapely.LineString, drawn))).query_nearest(marks)
    lines, doubtful = [], []
    for number, vertices in enumerate(drawn):
        points = curves.resample(vertices)
        ups = curves.ups(points, 80)
        left, right = layers.rise_above(overview, points), layers.rise_above(overview, points[::-1])
        if len(own := keratin[mark_numbers[line_numbers == number]]):
            nearest = np.hypot(*(points - own[0]).T).argmin()
            facing = np.sign((own[0] - points[nearest]) @ ups[nearest])
        else:
            facing = layers.facing(
                overview, points + ups * left[:, None], points - ups * right[::-1, None], ups
            ).mean()
            if abs(facing) < _PLAIN_FACING:
                forwards, backwards = (
                    judge.confidences(slide, overview, way).mean() for way in (points, points[::-1])
                )
                facing += forwards - backwards
        if abs(facing) < _DOUBTFUL_FACING:
            doubtful.append(_middle(slide, vertices))
        lines.append(Line(vertices, left) if facing >= 0 else Line(vertices[::-1], right))
    if doubtful:
        progress.warn(
            f"{slide.path.name} hardly shows which side is keratin for the line at "
            f"{progress.first_few(doubtful, _LISTED)}. "
            "Check the overlay; a point of class 'Keratin' in the annotation settles it."
        )
    return lines
