"""Curves as arrays of (x, y) in microns, y down, with a point every `SPACING` microns."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

SPACING = 10.0


@dataclass(frozen=True)
class Line:
    """A stretch of epidermis. Seen with the keratin up, `vertices` run from left to right, unevenly spaced.

    `rise` is the distance up to the top of the living epidermis, at even steps from end to end.
    `section` numbers the piece of tissue, from 1. `confidence`, from 0 to 1, says how much it looks like epidermis.
    """

    vertices: np.ndarray
    rise: np.ndarray
    section: int = 1
    confidence: float = 1.0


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
