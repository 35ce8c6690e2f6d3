"""From the epidermis as an area to lines along it."""

from collections.abc import Callable

import numpy as np
import shapely
from PIL import Image, ImageDraw
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from skincaption.slides.epidermis import curves, outlines
from skincaption.slides.reading.overview import Grid, closed

_DEPTHS = np.arange(0, 1000.0, 10.0)
_PAPILLA_UM = 40.0

# Takes each ray's top, base and upward normal; positive where that is the right way up.
Facing = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def rasterise(area: BaseGeometry, cell_um: float, extent_um: np.ndarray) -> Grid:
    """The cells that `area`, in microns, covers."""
    picture = Image.new("1", tuple(np.maximum(extent_um // cell_um, 1).astype(int).tolist()))
    pen = ImageDraw.Draw(picture)
    polygons = [part for part in shapely.get_parts(area) if isinstance(part, shapely.Polygon) and part.area]
    # Largest first, so that an island in a hole is drawn after the hole.
    for polygon in sorted(polygons, key=lambda one: -shapely.Polygon(one.exterior).area):
        for ring, colour in [(polygon.exterior, 1), *((hole, 0) for hole in polygon.interiors)]:
            pen.polygon((shapely.get_coordinates(ring) / cell_um).ravel().tolist(), colour)
    return Grid(np.asarray(picture), cell_um)


def lines_along(region: Grid, facing: Facing) -> list[curves.Line]:
    """The middle line under each stretch of the region's outline that faces the keratin."""
    solid = region.holding(closed(region.values, _PAPILLA_UM / region.mpp))
    parts = []
    for outline in outlines.outlines(solid, 20):
        ups = curves.ups(outline, 60)
        has_left = (solid.sample(curves.across(outline, ups, -_DEPTHS), order=0) == 0) & (
            2 * region.mpp < _DEPTHS
        )
        has_left[:, -1] = True
        thickness = _DEPTHS[has_left.argmax(axis=1)]
        is_surface = curves.average(facing(outline, outline - ups * thickness[:, None], ups), 50) > 0.05
        measured = np.column_stack([outline, ndimage.median_filter(thickness, 31)])
        parts += [measured[run] for run in curves.runs(is_surface) if curves.length(outline[run]) > 50]
    stretches = [
        outlines.without_hooks(one, np.percentile(one[:, 2], 75) + 100) for one in outlines.join(parts)
    ]
    return [
        outlines.middle_line(stretch[:, :2], stretch[:, 2])
        for stretch in stretches
        if curves.length(stretch[:, :2]) > 3 * outlines.SHORTEST_UM
    ]


def facing_by_class(outside: Grid, if_tied: Facing) -> Facing:
    """For a mask that shows keratin and glass: the surface borders them, and more so than the base does."""

    def facing(top: np.ndarray, base: np.ndarray, ups: np.ndarray) -> np.ndarray:
        heights = outside.mpp * np.array([1.5, 2.5, 3.5])
        above = outside.sample(curves.across(top, ups, heights), order=0).max(axis=1)
        below = outside.sample(curves.across(base, -ups, heights - outside.mpp), order=0).max(axis=1)
        return np.select([above <= 0, above == below], [-0.5, if_tied(top, base, ups) / 2], above - below)

    return facing
