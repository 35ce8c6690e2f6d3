"""Pillow's bicubic warp, blur and resizing, to within rounding, but several times as fast and free of Python's lock.

Images are square uint8 RGB. Numba compiles the loops on first use.
"""

import functools
from collections.abc import Callable

import numba
import numpy as np

_compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")
# For each row of a result, the rows that it is made of, and their weights.
Taps = tuple[np.ndarray, np.ndarray]


def warped(image: np.ndarray, x: np.ndarray, tops: np.ndarray, step: float) -> np.ndarray:
    """Column j is read at `x[j]`, from `tops[j]` down by `step`. The image is mirrored at its edges."""
    size, left = len(image), np.floor(x)
    first, last = int(np.floor(tops.min())) - 2, int(tops.max() + step * size) + 4
    columns = _mirrored(left.astype(int)[:, None] + np.arange(-1, 3), size)
    weights = np.stack(_cubic((x - left).astype(np.float32)), axis=1)
    # Since x does not depend on the row, whole columns are mixed at once, and then each is shifted on its own.
    mixed = _mix_rows(_transposed(image.take(_mirrored(np.arange(first, last), size), 0)), columns, weights)
    return _transposed(_shift_rows(mixed, (tops - first).astype(np.float32), np.float32(step)))


def blurred(image: np.ndarray, deviation: float) -> np.ndarray:
    """By three passes of a box with soft ends (Gwosdek et al. 2011), here joined into one."""
    variance, size = deviation**2 / 3, len(image)
    whole = int(((12 * variance + 1) ** 0.5 - 1) / 2)
    end = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    box = np.array([end, *[1] * (2 * whole + 1), end]) / (2 * end + 2 * whole + 1)
    kernel = np.convolve(np.convolve(box, box), box).astype(np.float32)
    # Pillow repeats the edge in every pass, which comes to mirroring it.
    places = np.pad(np.arange(size), len(kernel) // 2, "symmetric")[
        np.arange(size)[:, None] + np.arange(len(kernel))
    ]
    return _filtered(image, (places, np.tile(kernel, (size, 1))))


def enlarged_from(image: np.ndarray, side: int) -> np.ndarray:
    """Shrunk to `side` by a Lanczos filter, and enlarged again by a bicubic one."""
    size = len(image)
    return _filtered(_filtered(image, _resizing(size, side, _lanczos, 3)), _resizing(side, size, _keys, 2))


@_compiled
def recoloured(image: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each channel of a pixel becomes a product of three `factors[channel read, its value, channel written]`."""
    result = np.empty(image.shape, np.uint8)
    pixels, written = image.reshape(-1), result.reshape(-1)
    reds, greens, blues = factors[0], factors[1], factors[2]
    for at in range(len(pixels) // 3):
        red, green, blue = pixels[3 * at], pixels[3 * at + 1], pixels[3 * at + 2]
        for channel in range(3):
            value = reds[red, channel] * greens[green, channel] * blues[blue, channel]
            written[3 * at + channel] = np.int32(min(value + np.float32(0.5), np.float32(255)))
    return result


def _filtered(image: np.ndarray, taps: Taps) -> np.ndarray:
    for _ in range(2):
        image = _rounded(_mix_rows(_transposed(image), *taps))
    return image


@functools.lru_cache(1024)
def _resizing(size: int, side: int, kernel: Callable[[np.ndarray], np.ndarray], reach: int) -> Taps:
    centres, width = (np.arange(side)[:, None] + 0.5) * size / side, max(size / side, 1)
    places = np.floor(centres - reach * width + 0.5).astype(int) + np.arange(int(np.ceil(2 * reach * width)))
    distances = np.abs(places + 0.5 - centres) / width
    weights = kernel(distances) * (distances < reach) * (places >= 0) * (places < size)
    return places.clip(0, size - 1), (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _lanczos(x: np.ndarray) -> np.ndarray:
    return np.sinc(x) * np.sinc(x / 3)


def _keys(x: np.ndarray) -> np.ndarray:
    """With a = -0.5, as Pillow resizes."""
    return np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, -0.5 * (((x - 5) * x + 8) * x - 4))


def _cubic(t: np.ndarray) -> tuple[np.ndarray, ...]:
    """Keys's kernel with a = -1, as Pillow warps, for the pixels at -1, 0, 1 and 2 from a point at `t`."""
    rest = np.float32(1) - t
    before, after = -t * rest * rest, -t * t * rest
    return before, rest - before, t - after, after


_cubic_at = _compiled(_cubic)


def _mirrored(places: np.ndarray, size: int) -> np.ndarray:
    return size - 1 - np.abs(places % (2 * size - 2) - (size - 1))


@_compiled
def _transposed(image: np.ndarray) -> np.ndarray:
    height, width, _ = image.shape
    result = np.empty((width, height, 3), np.uint8)
    pixels = image.reshape(-1)
    for x in range(width):
        row = result[x].reshape(-1)
        for y in range(height):
            at = np.uint64(3 * (y * width + x))
            for channel in range(3):
                row[3 * y + channel] = pixels[at + np.uint64(channel)]
    return result


@_compiled
def _mix_rows(image: np.ndarray, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    result = np.zeros((len(places), image.shape[1], 3), np.float32)
    for y in range(len(places)):
        row = result[y].reshape(-1)
        for tap in range(places.shape[1]):
            source, weight = image[places[y, tap]].reshape(-1), weights[y, tap]
            for at in range(len(row)):
                row[at] += weight * np.float32(source[at])
    return result


@_compiled
def _rounded(values: np.ndarray) -> np.ndarray:
    result = np.empty(values.shape, np.uint8)
    flat, written = values.reshape(-1), result.reshape(-1)
    for at in range(len(flat)):
        written[at] = np.int32(min(max(flat[at] + np.float32(0.5), np.float32(0)), np.float32(255)))
    return result


@_compiled
def _shift_rows(rows: np.ndarray, starts: np.ndarray, step: np.float32) -> np.ndarray:
    """Truncated, as Pillow does it. The nudge keeps a flat area from losing a grey level to rounding."""
    size = len(rows)
    result = np.empty((size, size, 3), np.uint8)
    weights, places = np.empty((4, size), np.float32), np.empty(size, np.uint32)
    values = np.empty(3 * size, np.float32)
    for y in range(size):
        for x in range(size):
            place = starts[y] + step * np.float32(x)
            whole = np.int32(place)
            places[x] = 3 * (whole - 1)
            weights[0, x], weights[1, x], weights[2, x], weights[3, x] = _cubic_at(place - np.float32(whole))
        row, written = rows[y].reshape(-1), result[y].reshape(-1)
        for x in range(size):
            a, b, c, d = weights[0, x], weights[1, x], weights[2, x], weights[3, x]
            first = int(np.int64(places[x]))
            for channel in range(3):
                at = first + channel
                values[3 * x + channel] = a * row[at] + b * row[at + 3] + c * row[at + 6] + d * row[at + 9]
        for at in range(3 * size):
            written[at] = np.int32(min(max(values[at] + np.float32(1e-3), np.float32(0)), np.float32(255)))
    return result
