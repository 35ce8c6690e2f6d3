"""A small U-Net, run with NumPy, that says where in a strip the middle of an upright epidermis lies, if anywhere.

`scripts/train_epidermis_judge` trains it.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from skincaption.slides.epidermis import strips

WEIGHTS = Path(__file__).with_name("judge.npz")
FEATURES = 25
# The side of a cell of the answer, and what a strip's sides must be a multiple of.
CELL_UM = 20.0
BLOCK_UM = 80.0
_STAIN_WINDOW_UM = 600.0
_STAIN_DEPTH_UM = 480.0
_FAINTEST_STAIN = 0.06
_LOGARITHMS = np.log(np.maximum(np.arange(256), 12), dtype=np.float32)

Maps = TypeVar("Maps")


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
    density = np.maximum(white - _LOGARITHMS.take(blocks), 0)
    means = density.mean(axis=1)

    upper = means[:, : round(_STAIN_DEPTH_UM / (4 * strips.MPP))]
    is_tissue = np.minimum(upper[1] / 0.15, 1) ** 2
    totals = np.vstack([(upper * is_tissue).sum(axis=1), is_tissue.sum(axis=0)])
    totals = ndimage.uniform_filter1d(totals, round(_STAIN_WINDOW_UM / (4 * strips.MPP)), axis=1)
    usual = totals[:3] / np.maximum(totals[3], 1e-3)
    # Eosin alone hardly absorbs red, and dividing by that little would only magnify noise.
    usual = np.maximum(usual, np.maximum(0.25 * usual[1], _FAINTEST_STAIN))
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
    *hidden, (kernel, bias) = _layers(WEIGHTS)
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
def _layers(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    with np.load(path) as stored:
        arrays = [stored[f"arr_{number}"].astype(np.float32) for number in range(len(stored))]
    return list(zip(arrays[::2], arrays[1::2], strict=True))
