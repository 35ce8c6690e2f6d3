"""From the outline of a region to stretches of skin surface: cut at corners, joined over small gaps."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage, signal, spatial
from skimage.measure import find_contours

from skincaption.slides.epidermis import curves
from skincaption.slides.reading.overview import Grid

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
