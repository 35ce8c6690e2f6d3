"""The tissue under a curve, straightened into a picture with the curve's upper side on top."""

import math
from itertools import pairwise

import numpy as np
from PIL import Image

from skincaption.slides.epidermis import curves
from skincaption.slides.reading.overview import Grid, Overview
from skincaption.slides.reading.reader import Slide

MPP = 2.5
PIXELS_PER_POINT = round(curves.SPACING / MPP)
_POINTS_PER_QUAD = 4
_POINTS_PER_READ = 64


def has_finer(slide: Slide, overview: Overview) -> bool:
    """Whether the slide can show a strip more than its overview does."""
    return max(slide.mpp, MPP) < 0.75 * overview.picture.mpp


def straightened(
    source: Slide | Grid, points: np.ndarray, ups: np.ndarray, above: float, below: float
) -> np.ndarray:
    """uint8 RGB at `MPP`, from `above` microns over the points to `below` under them, and from first to last."""
    rays = curves.across(points, ups, np.array([above, -below]))
    height = round((above + below) / MPP)
    parts = [
        _part(source, rays[start : start + _POINTS_PER_READ + 1], height)
        for start in range(0, len(rays) - 1, _POINTS_PER_READ)
    ]
    return np.concatenate(parts, axis=1)


def _part(source: Slide | Grid, rays: np.ndarray, height: int) -> np.ndarray:
    picture, corner, mpp = _around(source, rays.reshape(-1, 2))
    cells = (rays - corner) / mpp
    edges = [*range(0, len(rays) - 1, _POINTS_PER_QUAD), len(rays) - 1]
    mesh = [
        (
            (left * PIXELS_PER_POINT, 0, right * PIXELS_PER_POINT, height),
            np.concatenate([cells[left], cells[right, ::-1]]).ravel().tolist(),
        )
        for left, right in pairwise(edges)
    ]
    size = edges[-1] * PIXELS_PER_POINT, height
    return np.asarray(picture.transform(size, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR))


def _around(source: Slide | Grid, places: np.ndarray) -> tuple[Image.Image, np.ndarray, float]:
    """A picture that holds `places`, with its corner and scale. Past the image's edge, the tissue is mirrored."""
    if isinstance(source, Grid):
        mpp, origin, size, factor = source.mpp, np.array(source.origin), source.values.shape[1::-1], 1
    else:
        level = source.level_for(1.2 * MPP)
        factor = max(1, math.floor(1.2 * MPP / source.level_mpp(level)))
        mpp, origin = source.level_mpp(level) * factor, np.zeros(2)
        size = tuple(max(1, side // factor) for side in source.pyramid.sizes[level])
    wanted = (places - origin) / mpp
    low, high = np.floor(wanted.min(axis=0)).astype(int) - 1, np.ceil(wanted.max(axis=0)).astype(int) + 1
    start = np.clip(low, 0, np.subtract(size, 1))
    stop = np.clip(high, start + 1, size)
    if isinstance(source, Grid):
        pixels = source.values[start[1] : stop[1], start[0] : stop[0]]
    else:
        left, top, right, bottom = (factor * np.concatenate([start, stop])).tolist()
        pixels = np.asarray(source.read(level, (left, top, right, bottom)).reduce(factor))
    before, after = np.maximum(start - low, 0), np.maximum(high - stop, 0)
    if before.any() or after.any():
        pixels = np.pad(pixels, [(before[1], after[1]), (before[0], after[0]), (0, 0)], mode="symmetric")
    return Image.fromarray(pixels), origin + (start - before) * mpp, mpp
