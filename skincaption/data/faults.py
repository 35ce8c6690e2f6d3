"""One patch with a fault that makes its caption untrustworthy, for a flag to learn from."""

import numpy as np
from PIL import Image, ImageFilter

FAULTS = ("turn", "colour", "blur", "scale", "layout")


def with_fault(image: np.ndarray, fault: str, rng: np.random.Generator) -> np.ndarray:
    """A square uint8 image with one of `FAULTS`, well beyond what augmentation does."""
    if fault == "turn":
        return np.rot90(image, int(rng.integers(1, 4))) if rng.random() < 0.75 else image[::-1]
    if fault == "blur":
        radius = float(rng.uniform(2.5, 7)) * len(image) / 256
        return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(radius)))
    return {"colour": _recoloured, "scale": _rescaled, "layout": _displaced}[fault](image, rng)


def _recoloured(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another stain, none, a coloured light, or a dark field."""
    kind, grey = rng.integers(5), np.repeat(image[..., 1:2], 3, axis=2)
    if kind == 0:
        return image[..., rng.permutation([[1, 0, 2], [0, 2, 1], [1, 2, 0], [2, 0, 1]])[0]]
    if kind == 1:
        return grey
    if kind == 2:
        return (image * rng.permutation([rng.uniform(0.3, 0.6), rng.uniform(0.4, 1), 1])).astype(np.uint8)
    return 255 - (grey if kind == 3 else image)


def _rescaled(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two to four times too large or too small, about the point where a patch's surface lies."""
    size, factor = len(image), rng.uniform(2, 4)
    if rng.random() < 0.5:
        side = size / factor
        box = (size - side) / 2, (size - side) / 3, (size + side) / 2, (size - side) / 3 + side
        enlarged = Image.fromarray(image).resize((size, size), Image.Resampling.LANCZOS, box)
        # A real scan at that scale would be sharp.
        return np.asarray(enlarged.filter(ImageFilter.UnsharpMask(2 * size / 256, int(rng.integers(250)), 0)))
    side = max(round(size / factor), 3)
    small = np.asarray(Image.fromarray(image).resize((side, side), Image.Resampling.LANCZOS))
    return np.pad(_extended(small, (size - side) // 3, size), ((0, 0), (0, size - side), (0, 0)), "symmetric")


def _displaced(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Nearly all glass, or tissue with no surface."""
    size = len(image)
    if rng.random() < 0.5:
        return _extended(image, round(size * rng.uniform(0.5, 1)), size)
    return np.pad(
        image[(first := round(size * rng.uniform(0.5, 0.7))) :], ((0, first), (0, 0), (0, 0)), "symmetric"
    )


def _extended(image: np.ndarray, above: int, height: int) -> np.ndarray:
    """With glass above, and its lowest third repeated below."""
    glass = np.full((above, *image.shape[1:]), np.percentile(image, 97, axis=(0, 1)), np.uint8)
    first = 2 * len(image) // 3
    return np.vstack(
        [glass, image[:first], np.pad(image[first:], ((0, height), (0, 0), (0, 0)), "symmetric")]
    )[:height]
