"""Curves as arrays of (x, y) in microns, y down, with a point every `SPACING` microns."""

from dataclasses import dataclass, field

import numpy as np
import shapely
from scipy import ndimage

SPACING = 10.0


@dataclass(frozen=True)
class Line:
    """A stretch of epidermis. Seen with the keratin up, `vertices` run from left to right, unevenly spaced.

    `rise`, `confidences` and `is_covered` are at even steps from end to end: the distance up to the top of the
    living epidermis, how much it looks like epidermis (0 to 1), and whether a mark hides it.
    A stretch with a confidence under `doubt_below` is doubtful. `section` numbers the piece of tissue, from 1.
    """

    vertices: np.ndarray
    rise: np.ndarray
    section: int = 1
    confidences: np.ndarray = field(default_factory=lambda: np.ones(2))
    is_covered: np.ndarray = field(default_factory=lambda: np.zeros(2, bool))
    doubt_below: float = 0.0

    @property
    def confidence(self) -> float:
        return float(self.confidences.mean())


def distances(points: np.ndarray) -> np.ndarray:
    """The length of the curve up to each of its points."""
    return np.concatenate([[0.0], np.cumsum(np.hypot(*np.diff(points, axis=0).T))])


def length(points: np.ndarray) -> float:
    return float(distances(points)[-1])


def at(points: np.ndarray, positions: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """The points, or their rows of `values`, that lie `positions` microns along the curve."""
    along = distances(points)
    columns = (points if values is None else values).T
    return np.stack([np.interp(positions, along, column) for column in columns], axis=-1)


def resample(points: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    total = length(points)
    return at(points, np.linspace(0, total, max(2, round(total / SPACING) + 1)), values)


def smooth(points: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian average along the curve, which keeps its ends where they are."""
    reach = int(4 * sigma / SPACING) + 1
    extended = np.pad(points, ((reach, reach), (0, 0)), mode="reflect", reflect_type="odd")
    return ndimage.gaussian_filter1d(extended, sigma / SPACING, axis=0)[reach:-reach]


def simplified(points: np.ndarray) -> np.ndarray:
    """Few enough vertices to drag about in QuPath."""
    return shapely.get_coordinates(shapely.LineString(points).simplify(2))


def average(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian average of values that belong to a curve's points."""
    return ndimage.gaussian_filter1d(np.asarray(values, float), sigma / SPACING, axis=0, mode="reflect")


def ups(points: np.ndarray, sigma: float) -> np.ndarray:
    """Unit normals, on the left hand of one who walks the curve, after smoothing by `sigma`."""
    dx, dy = np.gradient(smooth(points, sigma), axis=0).T
    return np.stack([dy, -dx], axis=-1) / np.maximum(np.hypot(dx, dy), 1e-9)[:, None]


def across(points: np.ndarray, normals: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The places at each of `heights` along each normal, of shape (points, heights, 2)."""
    return points[:, None] + normals[:, None] * heights[None, :, None]


def runs(flags: np.ndarray, bridge: float = 0.0) -> list[slice]:
    """The stretches on which `flags` holds, joined over gaps of up to `bridge` microns."""
    found = np.flatnonzero(flags)
    groups = np.split(found, np.flatnonzero(np.diff(found) > 1 + bridge / SPACING) + 1)
    return [slice(group[0], group[-1] + 1) for group in groups if len(group) > 1]


def best_path(gains: np.ndarray, bend_cost: float) -> np.ndarray:
    """One column per point, with the greatest total gain less `bend_cost` for each column moved (Viterbi)."""
    ramp = bend_cost * np.arange(gains.shape[1])
    totals = gains.astype(float)
    for point in range(1, len(totals)):
        from_above = np.maximum.accumulate(totals[point - 1] + ramp) - ramp
        from_below = np.maximum.accumulate((totals[point - 1] - ramp)[::-1])[::-1] + ramp
        totals[point] += np.maximum(from_above, from_below)
    path = np.full(len(totals), totals[-1].argmax())
    for point in range(len(totals) - 2, -1, -1):
        path[point] = (totals[point] - np.abs(ramp - ramp[path[point + 1]])).argmax()
    return path
