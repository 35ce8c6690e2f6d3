"""The black that a stitching program leaves where nothing was scanned."""

import numpy as np

BLACK_LEVEL = 12


def is_black(pixels: np.ndarray, level: int = BLACK_LEVEL) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.maximum(np.maximum(red, green), blue) <= level


def unscanned(pixels: np.ndarray, widest_ink: int | None = None) -> np.ndarray:
    """A mask (height, width) of the black in uint8 RGB `pixels` that reaches the edge.

    With `widest_ink`, in pixels, also of black that holds a square of that width.
    """
    black = is_black(pixels)
    if not black.any():
        return black

    from scipy import ndimage

    seeds = np.zeros_like(black) if widest_ink is None else ndimage.minimum_filter(black, widest_ink)
    seeds[[0, -1]], seeds[:, [0, -1]] = black[[0, -1]], black[:, [0, -1]]
    return ndimage.binary_propagation(seeds, mask=black)
