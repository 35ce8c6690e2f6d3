"""Measurements of an upright patch from its mask, and how well one mask agrees with another."""

import numpy as np
from scipy import ndimage

from skincaption.data.masks import DERMIS, EPIDERMIS, GLASS, KERATIN, LAYERS, UNKNOWN

MEASUREMENTS = ("keratin_um", "epidermis_um", "junction_ratio", "dermis_cellularity")
# A layer runs out of the image if it fills more than this share of an edge.
_MOST_AT_EDGE = 0.05
# The least surface, as a share of the image's width.
_LEAST_SURFACE = 0.5
# Cellularity needs this much dermis, and as much epidermis to compare it with, as a share of a square patch.
_LEAST_AREA = 0.03
# Outlines are smoothed over this many microns, so that their length does not depend on the pixels.
_SMOOTHING_UM = 4.0
_NUCLEUS_UM = 7.0
# A nucleus holds this share of the haematoxylin of the epidermis's darkest tenth, or more.
_NUCLEAR_STAIN = 0.75


def measure(pixels: np.ndarray, mask: np.ndarray, mpp: float) -> dict[str, float]:
    """`MEASUREMENTS` of one uint8 image, which may be taller than wide. What cannot be measured is NaN."""
    is_in_view = all(
        np.sum(mask == layer) >= _LEAST_AREA * mask.shape[1] ** 2 for layer in (EPIDERMIS, DERMIS)
    )
    return thicknesses(mask, mpp) | {
        "dermis_cellularity": _cellularity(pixels, mask, mpp) if is_in_view else np.nan
    }


def thicknesses(mask: np.ndarray, mpp: float) -> dict[str, float]:
    """Each layer's area, and the length of the junction, over the length of the epidermis's surface."""
    values = dict.fromkeys(MEASUREMENTS[:3], np.nan)
    is_epidermis, is_above = surface_epidermis(mask), _above_the_skin(mask)
    above, epidermis, dermis = (_smoothed(one, mpp) for one in (is_above, is_epidermis, mask == DERMIS))
    surface = _border_length(above, epidermis)
    if surface < _LEAST_SURFACE * mask.shape[1] or runs_out(is_epidermis[0]):
        return values
    if not runs_out(mask[0] == KERATIN):
        values["keratin_um"] = mpp * int(np.sum(is_above & (mask == KERATIN))) / surface
    if not runs_out(is_epidermis[-1]):
        values["epidermis_um"] = mpp * int(is_epidermis.sum()) / surface
        values["junction_ratio"] = _border_length(dermis, epidermis) / surface
    return values


def surface_epidermis(mask: np.ndarray) -> np.ndarray:
    """The epidermis that reaches the surface. An island of it is a gland, a follicle or a nest of tumour."""
    return _pieces_at(mask == EPIDERMIS, ndimage.maximum_filter(_above_the_skin(mask), 5))


def runs_out(edge: np.ndarray) -> bool:
    """Whether a layer goes on beyond a row, of which `edge` marks the pixels that it fills."""
    return bool(edge.mean() > _MOST_AT_EDGE)


def dice(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """For each layer, over the known pixels of all the masks together. NaN if neither has the layer."""
    scores = {}
    for name, layer in LAYERS.items():
        said, is_so = (predicted == layer) & (true != UNKNOWN), true == layer
        total = said.sum() + is_so.sum()
        scores[name] = float(2 * np.sum(said & is_so) / total) if total else np.nan
    return scores


def _above_the_skin(mask: np.ndarray) -> np.ndarray:
    """Glass and keratin, without horn cysts and clefts, whose walls are no surface."""
    return _pieces_at((mask == GLASS) | (mask == KERATIN), 0)


def _pieces_at(region: np.ndarray, where: np.ndarray | int) -> np.ndarray:
    """The connected parts of a region that reach into a row, or into another region."""
    pieces, count = ndimage.label(region)
    is_reached = np.bincount(pieces[where], minlength=count + 1) > 0
    return region & is_reached.take(pieces)


def _smoothed(region: np.ndarray, mpp: float) -> np.ndarray:
    """At half the resolution, which is four times as fast."""
    halved = (region[::2, ::2][: len(region) // 2].astype(np.float32) + region[1::2, 1::2]) / 2
    return ndimage.gaussian_filter(halved, max(_SMOOTHING_UM / mpp / 2, 1), mode="nearest")


def _border_length(one: np.ndarray, other: np.ndarray) -> float:
    """In pixels of the mask. Across a border a * grad b - b * grad a sums to 1, and elsewhere it is 0."""
    flux = one * np.array(np.gradient(other)) - other * np.array(np.gradient(one))
    return 2 * float(np.hypot(*flux).sum())


def _cellularity(pixels: np.ndarray, mask: np.ndarray, mpp: float) -> float:
    """Haematoxylin absorbs red and eosin hardly does. The epidermis's own nuclei show how dark this stain is."""
    red = np.log(np.percentile(pixels[::4, ::4, 0], 99) / np.maximum(pixels[..., 0], 1, dtype=np.float32))
    nuclear = np.percentile(red[mask == EPIDERMIS], 90)
    # Dark collagen is no nucleus: a nucleus is also darker than what lies around it.
    around = ndimage.grey_opening(red, round(2 * _NUCLEUS_UM / mpp) | 1)
    is_nucleus = (red > _NUCLEAR_STAIN * nuclear) & (red - around > (1 - _NUCLEAR_STAIN) * nuclear)
    return float(is_nucleus[mask == DERMIS].mean())
