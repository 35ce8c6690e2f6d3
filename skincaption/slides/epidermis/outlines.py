"""From the outline of a region to lines along the skin's surface, and the piece of tissue that each lies on."""

from collections.abc import Callable, Iterator

import numpy as np
import shapely
from PIL import Image, ImageDraw
from scipy import ndimage, signal, spatial
from scipy.cluster.hierarchy import DisjointSet
from shapely.geometry.base import BaseGeometry
from skimage.measure import find_contours

from skincaption.slides.epidermis import curves
from skincaption.slides.reading.overview import Grid, Overview, closed

SHORTEST_UM = 100.0
GAP_UM = 200.0
_ARM = round(150 / curves.SPACING)
CORNER_DEGREES = 55.0


def outlines(mask: Grid, sigma: float) -> Iterator[np.ndarray]:
    """Smooth outlines with the region below them. One that meets the grid's edge ends there."""
    if min(mask.values.shape) < 2:
        return
    soft = ndimage.gaussian_filter(mask.values.astype(np.float32), 1.0, mode="nearest")
    for cells in find_contours(soft, 0.5):
        points = mask.places(cells)
        if curves.length(points) > 3 * SHORTEST_UM:
            yield curves.resample(curves.smooth(curves.resample(points), sigma))


def corners(points: np.ndarray) -> np.ndarray:
    """The points at which the curve turns sharply down, as it does round the end of a specimen."""
    index = np.arange(len(points))
    before = (points - points[np.maximum(index - _ARM, 0)]) @ [1, 1j]
    after = (points[np.minimum(index + _ARM, len(points) - 1)] - points) @ [1, 1j]
    turn = np.angle(after * before.conj(), deg=True)
    return signal.find_peaks(turn, height=CORNER_DEGREES, distance=_ARM)[0]


def without_hooks(stretch: np.ndarray, reach_um: float) -> np.ndarray:
    """Cut off ends of up to `reach_um` that turn down the specimen's side, along the cut face of the epidermis."""
    found = corners(stretch[:, :2])
    reach = min(reach_um / curves.SPACING, len(stretch) / 3)
    start = max(found[found < reach], default=0)
    stop = min(found[found > len(stretch) - reach], default=len(stretch))
    return stretch[start:stop]


def join(
    stretches: list[np.ndarray],
    fits: Callable[[np.ndarray, np.ndarray], bool] = lambda *_: True,
    gap_um: float = GAP_UM,
) -> list[np.ndarray]:
    """Chain stretches (rows of x, y and measurements) where one starts within `gap_um` of another's end and `fits`."""
    if not stretches:
        return []
    ends, starts = (spatial.KDTree([stretch[side, :2] for stretch in stretches]) for side in (-1, 0))
    pairs = np.sort(ends.sparse_distance_matrix(starts, gap_um, output_type="ndarray"), order="v")
    chains = {number: [number] for number in range(len(stretches))}  # by their first stretch
    first_of = {number: number for number in chains}  # by their last
    for last, first, _ in pairs:
        if (
            last in first_of
            and first in chains
            and first_of[last] != first
            and fits(stretches[last], stretches[first])
        ):
            head = first_of.pop(last)
            chains[head] += chains.pop(first)
            first_of[chains[head][-1]] = head
    joined = [np.concatenate([stretches[number] for number in chain]) for chain in chains.values()]
    return [curves.resample(stretch[:, :2], stretch) for stretch in joined]


def middle_line(top: np.ndarray, thickness: np.ndarray) -> curves.Line:
    """The line halfway down an epidermis, steadied against its rete ridges and kept near the top of a tumour."""
    rise = curves.average(np.minimum(thickness / 2, 120), 150)
    points = curves.smooth(curves.smooth(top, 25) - curves.ups(top, 120) * rise[:, None], 15)
    return curves.Line(curves.simplified(points), rise)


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
    for outline in outlines(solid, 20):
        ups = curves.ups(outline, 60)
        has_left = (solid.sample(curves.across(outline, ups, -_DEPTHS), order=0) == 0) & (
            2 * region.mpp < _DEPTHS
        )
        has_left[:, -1] = True
        thickness = _DEPTHS[has_left.argmax(axis=1)]
        is_surface = curves.average(facing(outline, outline - ups * thickness[:, None], ups), 50) > 0.05
        measured = np.column_stack([outline, ndimage.median_filter(thickness, 31)])
        parts += [measured[run] for run in curves.runs(is_surface) if curves.length(outline[run]) > 50]
    stretches = [without_hooks(one, np.percentile(one[:, 2], 75) + 100) for one in join(parts)]
    return [
        middle_line(stretch[:, :2], stretch[:, 2])
        for stretch in stretches
        if curves.length(stretch[:, :2]) > 3 * SHORTEST_UM
    ]


def facing_by_class(outside: Grid, if_tied: Facing) -> Facing:
    """For a mask that shows keratin and glass: the surface borders them, and more so than the base does."""

    def facing(top: np.ndarray, base: np.ndarray, ups: np.ndarray) -> np.ndarray:
        heights = outside.mpp * np.array([1.5, 2.5, 3.5])
        above = outside.sample(curves.across(top, ups, heights), order=0).max(axis=1)
        below = outside.sample(curves.across(base, -ups, heights - outside.mpp), order=0).max(axis=1)
        return np.select([above <= 0, above == below], [-0.5, if_tied(top, base, ups) / 2], above - below)

    return facing


# Pieces that touch only by loose keratin or a thread are separate.
_NARROWEST_UM = 150.0


def section_numbers(overview: Overview, lines: list[np.ndarray]) -> list[int]:
    """From 1, from left to right, or from top to bottom if the pieces are spread more that way."""
    tissue, stained = overview.tissue, overview.stained.values
    width = round(_NARROWEST_UM / tissue.mpp) | 1
    is_solid = tissue.values & (ndimage.uniform_filter(stained, width, np.float32) > 0.6)
    labels, _ = ndimage.label(ndimage.minimum_filter(is_solid, width))
    rims = np.argwhere((labels > 0) & (ndimage.minimum_filter(labels, 3, mode="constant") == 0))
    if not len(rims):
        return [1] * len(lines)
    tree, rim_labels = spatial.KDTree(tissue.places(rims)), labels[tuple(rims.T)]
    # A line that crosses from one part to another, as under a marker's stroke, makes them one piece.
    same = DisjointSet(np.unique(rim_labels))
    firsts = []
    for line in lines:
        under = line[::5] - _NARROWEST_UM * curves.ups(line, 100)[::5]
        found, counts = np.unique(rim_labels[tree.query(under)[1]], return_counts=True)
        firsts.append(found[counts.argmax()])
        for label in found[counts > 0.15 * counts.sum()]:
            same.merge(firsts[-1], label)
    pieces = np.array([same[label] for label in firsts])
    middles = np.array([line.mean(axis=0) for line in lines])
    centres = {piece: middles[pieces == piece].mean(axis=0) for piece in pieces}
    axis = np.ptp(list(centres.values()), axis=0).argmax()
    order = sorted(centres, key=lambda piece: centres[piece][axis])
    return [order.index(piece) + 1 for piece in pieces]
