"""Reading a mask of the whole slide: two-coloured, or in the colours of the Queensland data set."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from skincaption.core.errors import InputError
from skincaption.data.images import to_rgb
from skincaption.data.masks import COLOUR_TOLERANCE, QUEENSLAND, nearest_queensland
from skincaption.slides.reading.overview import Grid
from skincaption.slides.reading.pyramids import load_picture
from skincaption.slides.reading.reader import Slide, naming_damage

SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".jpg", ".jpeg")
_EPI, _IEC, _KER, _BKG = range(4)
_HYP = list(QUEENSLAND).index("HYP")


@dataclass(frozen=True)
class Mask:
    """`outside` says how surely each cell lies above the epidermis, if the mask knows: 1 for keratin."""

    epidermis: Grid
    outside: Grid | None = None


def read_mask(path: Path, slide: Slide, cell_um: float) -> Mask:
    with naming_damage(path):
        picture = load_picture(path)
    (width, height), (slide_width, slide_height) = picture.size, slide.size
    if not math.isclose(height, width * slide_height / slide_width, rel_tol=0.01, abs_tol=1 + height / width):
        raise InputError(
            f"The mask {path} is {width} x {height} pixels, not the shape of {slide.path} "
            f"({slide_width} x {slide_height}). A mask covers the whole slide, at any scale."
        )
    cells = [max(1, round(side * slide.mpp / cell_um)) for side in slide.size]
    picture = picture.resize(cells, Image.Resampling.NEAREST)
    # Numbers are labels here, not light: a 16-bit mask of 0 and 1 must not be scaled to black.
    is_numbers = picture.mode.startswith(("I", "F"))
    pixels = np.atleast_3d(np.asarray(picture if is_numbers else to_rgb(picture, (0, 0, 0))))

    if np.ptp(pixels, axis=-1).max() > COLOUR_TOLERANCE:
        misses, classes = nearest_queensland(pixels)
        # White paper is near the colour of fat, and says no more than black does.
        painted = misses[(classes != _BKG) & (classes != _HYP)]
        if 2 * np.sum(painted < COLOUR_TOLERANCE) > painted.size:
            return _from_classes(path, Grid(classes, cell_um))
    return Mask(Grid(_foreground(path, pixels), cell_um))


def _from_classes(path: Path, grid: Grid) -> Mask:
    classes = grid.values
    # Blending purple dermis into black glass gives a thread of the epidermis's colour.
    epidermis = ndimage.binary_opening(np.isin(classes, (_EPI, _IEC)), np.ones((2, 2)))
    if not epidermis.any():
        raise InputError(f"The mask {path} has the Queensland colours, but none of it is EPI or IEC.")
    is_glass = classes == _BKG
    if not (is_glass | (classes == _KER)).any():
        return Mask(grid.holding(epidermis))
    # A pearl or a cyst is keratin too, but does not reach the glass.
    open_to_air = ndimage.binary_propagation(is_glass, mask=is_glass | (classes == _KER), border_value=1)
    outside = np.select(
        [is_glass, open_to_air, epidermis], [np.float32(0.5), np.float32(1), np.float32(0)], np.float32(-0.5)
    )
    return Mask(grid.holding(epidermis), grid.holding(outside))


def _foreground(path: Path, pixels: np.ndarray) -> np.ndarray:
    """The rarer of two colours. Blends of the two are allowed along edges, where resizing leaves them."""
    colours = pixels.reshape(-1, pixels.shape[-1])
    sample, counts = np.unique(colours[:: 1 + len(colours) // 200_000], axis=0, return_counts=True)
    from_common = _distances(pixels, sample[counts.argmax()])
    if not from_common.any():
        raise InputError(f"The mask {path} is blank. Paint the epidermis in it.")
    from_other, span = _distances(pixels, colours[from_common.argmax()]), from_common.max()
    is_neither = np.minimum(from_common, from_other) > 0.2 * span
    is_no_blend = from_common + from_other > 1.5 * span
    # Blending leaves many shades, so one shade between the two is a label, however thin.
    has_third = len(sample) == 3 and counts.min() > 50 and is_neither.any()
    if (
        has_third
        or ndimage.minimum_filter(is_neither, 5).any()
        or ndimage.minimum_filter(is_no_blend, 2).any()
    ):
        raise InputError(
            f"The mask {path} has several labels, and not in the Queensland colours. "
            "Export the epidermis alone, white on black."
        )
    return from_other <= from_common


def _distances(pixels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return np.abs(pixels - colour.astype(np.float32)).max(axis=-1)
