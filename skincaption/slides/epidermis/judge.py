"""A small U-Net, run with NumPy, that says where in a strip the middle of an upright epidermis lies, if anywhere.

Along a curve it looks first at the overview, and then more closely where it is unsure.
`scripts/train_epidermis_judge` trains it.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage, special

from skincaption.data.images import BLACK_LEVEL, is_black
from skincaption.slides.epidermis import curves, strips
from skincaption.slides.reading.overview import Grid, Overview
from skincaption.slides.reading.reader import Slide

WEIGHTS = Path(__file__).with_name("judge.npz")
FEATURES = 25
# The side of a cell of the answer, and what a strip's sides must be a multiple of.
CELL_UM = 20.0
BLOCK_UM = 80.0
STAIN_WINDOW_UM = 600.0
STAIN_DEPTH_UM = 480.0
FAINTEST_STAIN = 0.06
LOGARITHMS = np.log(np.maximum(np.arange(256), 12), dtype=np.float32)

Maps = TypeVar("Maps")
# The default field at the judge's scale.
PATCH_SIDE = 128
PATCH_MARGIN = round(BLOCK_UM / strips.MPP)
CELL_PX = round(CELL_UM / strips.MPP)
# Under thick keratin, a patch may show no glass.
DARKEST_GLASS = 225
# To overturn a probability above this, the mirror image would have to get under 0.1.
PLAIN_CASE = 0.9


def network(
    maps: Maps, layer: Callable[[Maps, int, int, int], Maps], merge: Callable[[Maps, Maps], Maps]
) -> Maps:
    """The hidden layers, for training and for use alike. `layer` takes maps, channels, kernel size and stride."""
    cells = layer(layer(layer(maps, 24, 1, 1), 32, 3, 2), 32, 3, 1)
    wider = layer(layer(cells, 48, 3, 2), 48, 3, 1)
    widest = layer(layer(layer(wider, 48, 3, 2), 48, 3, 1), 48, 3, 1)
    return layer(merge(layer(merge(widest, wider), 32, 3, 1), cells), 16, 3, 1)


def features(strip: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """Darkness, hue and grain for each 4 x 4 pixels, relative to the stain of the tissue nearby.

    `glass` is the colour of empty glass: one, or one for each column of the result.
    """
    rows, columns = strip.shape[0] // 4, strip.shape[1] // 4
    blocks = strip.reshape(rows, 4, columns, 4, 3).transpose(4, 1, 3, 0, 2).reshape(3, 16, rows, columns)
    white = np.log(np.atleast_2d(glass).T, dtype=np.float32)[:, None, None]
    density = np.maximum(white - LOGARITHMS.take(blocks), 0)
    means = density.mean(axis=1)

    upper = means[:, : round(STAIN_DEPTH_UM / (4 * strips.MPP))]
    is_tissue = np.minimum(upper[1] / 0.15, 1) ** 2
    totals = np.vstack([(upper * is_tissue).sum(axis=1), is_tissue.sum(axis=0)])
    totals = ndimage.uniform_filter1d(totals, round(STAIN_WINDOW_UM / (4 * strips.MPP)), axis=1)
    usual = totals[:3] / np.maximum(totals[3], 1e-3)
    # Eosin alone hardly absorbs red, and dividing by that little would only magnify noise.
    usual = np.maximum(usual, np.maximum(0.25 * usual[1], FAINTEST_STAIN))
    red, green, blue = density / usual[:, None, None]

    darkness = (red + green + blue) / 3
    level = darkness.mean(axis=0, keepdims=True)
    hues = [
        hue.reshape(2, 2, 2, 2, rows, columns).mean(axis=(1, 3)).reshape(4, rows, columns)
        for hue in (2 * (red - green), 3 * (blue - green))
    ]
    maps = np.concatenate([level, 3 * (darkness - level), *hues])
    return np.moveaxis(maps.clip(-4, 4), 0, -1)


def log_odds(strip: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """For each column and depth of cells, the log odds of the line being there against the column having none."""
    *hidden, (kernel, bias) = stored_layers(WEIGHTS)
    remaining = iter(hidden)

    def layer(maps: np.ndarray, channels: int, size: int, stride: int) -> np.ndarray:
        return np.maximum(_convolved(maps, *next(remaining), stride), 0)

    def merge(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
        return coarse.repeat(2, axis=0).repeat(2, axis=1) + fine

    return _convolved(network(features(strip, glass), layer, merge), kernel, bias, 1)[..., 0].T


def _convolved(maps: np.ndarray, kernel: np.ndarray, bias: np.ndarray, stride: int) -> np.ndarray:
    """As Keras's `Conv2D` with padding "same", on sides that are multiples of `stride`."""
    size = len(kernel)
    margin = ((size - stride) // 2, (size - stride + 1) // 2)
    padded = np.pad(maps, (margin, margin, (0, 0)))
    windows = sliding_window_view(padded, kernel.shape[:3])[::stride, ::stride, 0]
    flat = windows.reshape(-1, kernel[..., 0].size) @ kernel.reshape(-1, len(bias)) + bias
    return flat.reshape(*windows.shape[:2], -1)


@cache
def stored_layers(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    with np.load(path) as stored:
        arrays = [stored[f"arr_{number}"].astype(np.float32) for number in range(len(stored))]
    return list(zip(arrays[::2], arrays[1::2], strict=True))


_POINTS_PER_CELL = round(CELL_UM / curves.SPACING)
_BLOCK = round(BLOCK_UM / curves.SPACING)
_CONTEXT, _CHUNK = 3 * _BLOCK, 48 * _BLOCK
# Log odds between which a second look may change the verdict.
_UNSURE = -3.0, 3.0
_FINER_WEIGHT = 0.65
# Around a line: what the judge is shown, and where its own line still counts as the same.
_ABOVE_LINE_UM, _BELOW_LINE_UM = 280.0, 280.0
_SAME_LINE_UM = -170.0, 110.0


def along(
    slide: Slide, overview: Overview, points: np.ndarray, ups: np.ndarray, above: float, below: float
) -> np.ndarray:
    """For each point and each of `depths(above, below)`, the log odds that the epidermis's middle is there."""
    odds = _judged(overview.picture, overview, points, ups, np.arange(len(points)), above, below)
    presence = curves.average(special.logsumexp(odds, axis=1), 60)
    is_unsure = ndimage.maximum_filter1d((presence > _UNSURE[0]) & (presence < _UNSURE[1]), 2 * _BLOCK)
    is_finer = strips.has_finer(slide, overview)
    for run in curves.runs(is_unsure, 2 * _CONTEXT * curves.SPACING):
        # Backwards, so that even the same pixels give a second opinion.
        backwards = np.arange(run.start, run.stop)[::-1]
        second = _judged(
            slide if is_finer else overview.picture, overview, points, ups, backwards, above, below
        )
        odds[backwards] += (_FINER_WEIGHT if is_finer else 0.5) * (second - odds[backwards])
    return odds


def depths(above: float, below: float) -> np.ndarray:
    return np.arange(CELL_UM / 2 - above, below, CELL_UM)


def confidences(slide: Slide, overview: Overview, points: np.ndarray) -> np.ndarray:
    """For each point of a line, from 0 to 1: how much it seems to lie in epidermis with the keratin on its left."""
    odds = along(slide, overview, points, curves.ups(points, 100), _ABOVE_LINE_UM, _BELOW_LINE_UM)
    rows = depths(_ABOVE_LINE_UM, _BELOW_LINE_UM)
    is_same = (rows >= _SAME_LINE_UM[0]) & (rows <= _SAME_LINE_UM[1])
    return special.expit(special.logsumexp(odds[:, is_same], axis=1))


def _judged(
    source: Slide | Grid,
    overview: Overview,
    points: np.ndarray,
    ups: np.ndarray,
    chosen: np.ndarray,
    above: float,
    below: float,
) -> np.ndarray:
    """The judge's answer at the points numbered `chosen`, which are consecutive."""
    direction, last = np.sign(chosen[-1] - chosen[0]), len(points) - 1
    answers = []
    for start in range(0, len(chosen), _CHUNK):
        count = min(_CHUNK, len(chosen) - start)
        shown = chosen[start] + direction * np.arange(-_CONTEXT, count + -count % _BLOCK + _CONTEXT + 1)
        shown = last - np.abs(shown % (2 * last) - last)  # past an end, the curve is walked back
        strip = strips.straightened(source, points[shown], ups[shown], above, below)
        if overview.black_border is not None:
            strip[is_black(strip, 4 * BLACK_LEVEL)] = 255
        odds = log_odds(strip, _glass(strip, overview.lighting.sample(points[shown[:-1]])))
        answers.append(odds.repeat(_POINTS_PER_CELL, axis=0)[_CONTEXT : _CONTEXT + count])
    return np.concatenate(answers)


def _glass(strip: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The nearest glass may lie in shade. It is at least as bright as the gaps at the surface itself."""
    green = np.asarray(Image.fromarray(strip[..., 1]).reduce(strips.PIXELS_PER_POINT))
    brightest = ndimage.median_filter(np.where(green < 254, green, 0).max(axis=0), 31)
    return nearest * np.clip(0.98 * brightest / nearest[:, 1], 1, 1.3)[:, None]


def shows_epidermis(pixels: np.ndarray) -> np.ndarray:
    """For each upright uint8 patch (count, size, size, 3) of the default field, whether it shows an epidermis."""
    return np.array([_patch_probability(patch) >= 0.5 for patch in pixels], bool)


def _patch_probability(patch: np.ndarray) -> float:
    """The judge's mean over the patch's width, and over its mirror image unless the case is plain."""
    patch = np.asarray(Image.fromarray(patch).resize((PATCH_SIDE, PATCH_SIDE), Image.Resampling.BICUBIC))
    glass = np.maximum(np.percentile(patch[::2, ::2], 99, axis=(0, 1)), DARKEST_GLASS)
    # The judge has learnt from strips that begin in glass and go deeper than a patch.
    strip = np.vstack(
        [np.full((PATCH_MARGIN, PATCH_SIDE, 3), glass, np.uint8), patch, patch[: -PATCH_MARGIN - 1 : -1]]
    )

    def probability(strip: np.ndarray) -> float:
        inside = log_odds(strip, glass)[:, PATCH_MARGIN // CELL_PX : -PATCH_MARGIN // CELL_PX]
        return float(special.expit(special.logsumexp(inside, axis=1)).mean())

    first = probability(strip)
    return first if first > PLAIN_CASE else (first + probability(strip[:, ::-1])) / 2
