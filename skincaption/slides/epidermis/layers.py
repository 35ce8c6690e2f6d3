"""What the stains say of a line: how far up the living epidermis goes, which way it faces, and what covers it.

A section is an array with a row for each ray across the skin, and a column for each `STEP` microns of depth.
"""

import numpy as np
from scipy import ndimage

from skincaption.slides.epidermis import curves
from skincaption.slides.reading.overview import Overview

STEP = 5.0
# A thin living epidermis: three or four cells.
BAND_UM = 35.0
USUAL_RISE = 40.0
_MAX_RISE = 300.0
# The cost of moving the top of the epidermis by one step between neighbouring rays; a full edge gains 1.
_BEND_COST = 0.1


def stains(overview: Overview, places: np.ndarray) -> np.ndarray:
    """The haematoxylin and the whole stain at `places`, on a last axis. Ink has no haematoxylin."""
    red, green, blue = np.moveaxis(overview.density(overview.picture.sample(places)), -1, 0)
    # Both stains absorb green most. Blue, green, yellow and black inks do not, and nor does shade.
    is_foreign = (red > 1.15 * green) | (blue > 1.1 * green) | (np.minimum(red, blue) > 0.85 * green)
    # Where ink blends into pink tissue it passes for haematoxylin, so its fringe goes with it.
    is_ink = ndimage.maximum_filter1d(
        is_foreign & ((np.maximum(red, blue) > green + 0.25) | (green > 1.2)), 5, axis=1
    )
    haematoxylin = np.where(is_foreign | is_ink, 0, np.maximum(red - overview.eosin_redness * green, 0))
    return np.stack([haematoxylin, green], axis=-1)


def steadied(stained: np.ndarray) -> np.ndarray:
    """Medians along and across the skin, which remove lone nuclei, fibres and hairlines of ink."""
    along = ndimage.median_filter(stained, (5, 1, 1), mode="nearest")
    return ndimage.median_filter(along, (1, 5, 1), mode="nearest")


def likeness(stained: np.ndarray, known: np.ndarray) -> np.ndarray:
    """1 where both stains are as strong as in the epidermis that each ray has at its column `known`; else to 0."""
    columns = np.clip(known[:, None] + np.arange(-3, 4), 0, stained.shape[1] - 1)
    sample = np.median(stained[np.arange(len(stained))[:, None], columns], axis=1)
    reference = ndimage.median_filter(sample, (21, 1), mode="reflect")
    share = (stained / np.maximum(reference, 1e-3)[:, None]).min(axis=-1)
    return np.clip((share - 0.25) / 0.55, 0, 1)


def band_below(section: np.ndarray) -> np.ndarray:
    """The mean over `BAND_UM` from each depth downwards."""
    count = round(BAND_UM / STEP)
    return ndimage.uniform_filter1d(section, count, axis=1, mode="nearest", origin=-(count // 2))


def top_edges(section: np.ndarray) -> np.ndarray:
    """The band below each depth, less the band above it."""
    above = band_below(np.pad(section, ((0, 0), (1, 0)), mode="edge")[:, -2::-1])[:, ::-1]
    return band_below(section) - above


def top_of(epidermis: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The column at which the band of `likeness` that holds the column `known` begins."""
    rays = np.arange(len(epidermis))
    # A gap on the way up rules out the top of a crust or of a loose flake.
    lacking = np.cumsum(np.maximum(0.6 - epidermis, 0), axis=1) * STEP
    gap = np.maximum(lacking[rays, known, None] - lacking, 0)
    rise = (known[:, None] - np.arange(epidermis.shape[1])) * STEP
    return curves.best_path(
        top_edges(epidermis) - gap / 30 - np.abs(rise - USUAL_RISE) / 1000 - np.maximum(-rise, 0) / 100,
        _BEND_COST,
    )


def rise_above(overview: Overview, points: np.ndarray) -> np.ndarray:
    """How far above a line drawn in the epidermis its living top lies."""
    heights = np.arange(_MAX_RISE + BAND_UM, -3 * BAND_UM, -STEP)
    stained = steadied(stains(overview, curves.across(points, curves.ups(points, 80), heights)))
    on_line = np.full(len(points), np.abs(heights).argmin())
    return curves.average(heights[top_of(likeness(stained, on_line), on_line)] + STEP / 2, 40)


def facing(overview: Overview, top: np.ndarray, base: np.ndarray, ups: np.ndarray) -> np.ndarray:
    """For each ray, positive if the keratin lies beyond `top` and the dermis beyond `base`; about 1 if plainly.

    The glass is nearer on the keratin's side. In a thin shave it may not be, but keratin lies in sheets.
    """
    return _surface_signs(overview, top, ups) - _surface_signs(overview, base, -ups)


def _surface_signs(overview: Overview, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    heights = np.arange(10, 1500, 20.0)
    weights = np.exp(-heights / 400)
    glass = 1 - overview.tissue.sample(curves.across(points, normals, heights), order=0)
    return glass @ weights / weights.sum() + layering(overview, points, normals)


def layering(overview: Overview, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Up to 1 where the tissue beyond `points` varies across the skin but not along it."""
    places = curves.across(points, normals, np.arange(-20, 100, STEP))
    tangents = (normals[:, ::-1] * [-1, 1])[:, None]
    here, up, along = (
        overview.picture.sample(places + STEP * shift)[..., 1] for shift in (0, normals[:, None], tangents)
    )
    # The outermost cells are left out: any edge against the glass looks like a sheet.
    is_inside = overview.tissue.sample(places + 25 * normals[:, None], order=0)
    across_change, along_change = (
        curves.average((np.abs(other - here) * is_inside).sum(axis=1), 100) for other in (up, along)
    )
    return (across_change - along_change) / (across_change + along_change + 10)


WIDEST_MARK_UM = 3000.0


def usual_density(overview: Overview, lines: list[np.ndarray]) -> np.ndarray:
    """The optical density of this slide's epidermis, in red, green and blue."""
    return np.median(overview.density(overview.picture.sample(np.concatenate(lines))), axis=0)


def is_covered(overview: Overview, usual: np.ndarray, points: np.ndarray) -> np.ndarray:
    """More stain, or a fold, adds density in green most. Grey adds it evenly, and blue and green ink in red."""
    density = overview.density(overview.picture.sample(points))
    red, green, blue = (density - usual).T
    is_grey = np.minimum(red, blue) > np.clip(0.8 * green, 0.7, 1.2)
    return is_grey | ((red > np.maximum(green, 1.0)) & (density[:, 0] > 0.88 * density[:, 1]))


def is_colourless(overview: Overview, line: np.ndarray) -> bool:
    """The edge of a coverslip or a bubble is layered like skin, but has no stain."""
    density = usual_density(overview, [line])
    return bool(np.ptp(density) < 0.1 * density.max() + 0.01)
