"""One patch as another laboratory might have made it, or with a fault that the flag must catch."""

import math
from itertools import pairwise

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

# Optical densities of haematoxylin, eosin and what neither explains (Ruifrok & Johnston 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.33, -0.08, 0.94]])
_SAFFRON = np.array([0.05, 0.45, 0.89])
_UNMIXING = np.linalg.inv(_STAINS)
_STRIPS = 16
# The mean optical density of H&E tissue in green, and in red and blue as shares of that, from pale to dark slides.
_LEAST_STAIN, _MOST_STAIN = np.array([0.28, 0.3, 0.33]), np.array([1.25, 0.9, 0.7])


def augmented(
    image: np.ndarray, rng: np.random.Generator, window: tuple[slice, slice] = np.s_[:, :], kind: str = "mild"
) -> np.ndarray:
    """`window` of a square uint8 image with other stain, focus, scale and position. Up stays up.

    Scale changes by at most 10%, because captions grade layers by their thickness. `kind` is the setting
    `augmentation`.
    """
    moved = _moved(image, window, rng)
    if kind == "shape":
        return moved
    sample, glass, densities = _light_of(image)
    if kind == "wide":
        return _from_another_laboratory(_rescanned(moved, len(image), rng), sample, densities, rng)
    if rng.random() < 0.3:
        moved = _blurred(moved, rng.uniform(0.3, 1.1) * len(image) / 256)
    return _restained(moved, glass, densities, rng)


def restained_and_rescanned(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As the augmentation "wide", but with every pixel in its place."""
    sample, _, densities = _light_of(image)
    return _from_another_laboratory(_rescanned(image, len(image), rng), sample, densities, rng)


def augmented_by_layer(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The image bent as `bent_mask` bends its mask, with each layer stained more or less, from another laboratory."""
    places = _bent(len(image), rng)
    sample, glass, densities = _light_of(image)
    bent = np.dstack(
        [ndimage.map_coordinates(one, places, order=1, mode="reflect") for one in image.transpose(2, 0, 1)]
    )
    if rng.random() < 0.6:
        layers = ndimage.map_coordinates(mask, places, order=0, mode="reflect")
        gains = np.zeros((256, 3), np.float32)
        gains[1:4] = rng.normal(0, 0.2, (3, 1)) + rng.normal(0, 0.1, (3, 3))
        # Blurred, or the step in the stain would give the outline away.
        gain = np.exp(ndimage.gaussian_filter(gains[layers], (2.5, 2.5, 0)))
        bent = np.clip(glass * (bent / glass) ** gain, 0, 255).astype(np.uint8)
    is_coarse = rng.random() < 0.1
    scanned = (
        _blurred(bent, rng.uniform(1.5, 3.5) * len(image) / 256)
        if is_coarse
        else _rescanned(bent, len(image), rng)
    )
    return _from_another_laboratory(scanned, sample, densities, rng)


def bent_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return ndimage.map_coordinates(mask, _bent(len(mask), rng), order=0, mode="reflect")


def _bent(size: int, rng: np.random.Generator) -> np.ndarray:
    """The row and column from which each pixel is taken. An outline holds at any scale, so this goes further than
    `_moved`, and sometimes lowers the surface to where thick keratin puts it."""
    zoom, turn, right, down, height, waves, phase = rng.uniform(
        [-0.3, -1, -0.15, -0.1, 0, 0.5, 0], [0.3, 1, 0.15, 0.1, 1, 2.5, 2 * np.pi]
    )
    steps = (np.arange(size) + 0.5) / size - 0.5
    x = steps * rng.choice([-1, 1])
    y = (
        steps[:, None]
        - 0.25 * (rng.random() < 0.12)
        + 0.1 * height**2 * np.sin(2 * np.pi * waves * x + phase)
    )
    places = size * ((x + 1j * y) * np.exp(zoom + 0.5j * turn * abs(turn)) + complex(0.5 + right, 0.5 + down))
    # Above the frame only the topmost rows are repeated, since a reflection would turn the layers over.
    rows = np.where(places.imag < 0, np.abs(-places.imag % (size / 8) - size / 16), places.imag)
    return np.stack([rows, places.real]) - 0.5


def _light_of(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each channel: a sample of its values, that of the glass, and the optical density of each value."""
    sample = image[::4, ::4].reshape(-1, 3).T
    glass = np.maximum(np.percentile(sample, 97, axis=1), 200)
    return sample, glass, np.log(glass[:, None] / np.maximum(np.arange(256), 1))


def _blurred(image: np.ndarray, deviation: float) -> np.ndarray:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(float(deviation))))


def _moved(image: np.ndarray, window: tuple[slice, slice], rng: np.random.Generator) -> np.ndarray:
    """Scaled, shifted, tilted and waved, in upright strips. Only the window is computed, as this is the slow part."""
    size, margin = len(image), len(image) // 3
    padded = Image.fromarray(np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    scale, right, down, tilt, height, waves, phase = rng.uniform(
        [0.9, -0.1, -0.07, -0.15, 0, 0.5, 0], [1.1, 0.1, 0.07, 0.15, 1, 2.5, 2 * np.pi]
    )
    edges = np.linspace(0, size, _STRIPS + 1).astype(int)
    across = edges / size - 0.5
    lift = down + tilt * across + 0.07 * height**2 * np.sin(2 * np.pi * waves * across + phase)

    rows, columns = (range(size)[part] for part in window)
    shown = np.unique(edges.clip(columns.start, columns.stop))
    x = margin + size * (0.5 + right - scale / 2) + scale * shown
    top = margin + size * (0.5 + np.interp(shown, edges, lift) - scale / 2) + scale * rows.start
    bottom, place = top + scale * len(rows), shown - columns.start
    mesh = [
        ((place[a], 0, place[b], len(rows)), (x[a], top[a], x[a], bottom[a], x[b], bottom[b], x[b], top[b]))
        for a, b in pairwise(range(len(shown)))
    ]
    return np.asarray(
        padded.transform((len(columns), len(rows)), Image.Transform.MESH, mesh, Image.Resampling.BICUBIC)
    )


def _restained(
    image: np.ndarray, glass: np.ndarray, densities: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    strength = rng.random()
    mixing = np.diag(np.exp(strength * rng.uniform([-0.6, -0.6, -0.5], [0.5, 0.6, 0.5])))
    # Some laboratories' eosin colours the cytoplasm that others leave blue.
    mixing[0, 1] = strength * rng.uniform(-0.15, 0.7)
    stains = _STAINS + strength * rng.uniform(-0.08, 0.08, (3, 3))
    other_glass = rng.uniform(222, 250) + rng.uniform(-7, 7, 3)
    return _lit(image, densities, _UNMIXING @ mixing @ stains, glass + rng.random() * (other_glass - glass))


def _rescanned(image: np.ndarray, patch_size: int, rng: np.random.Generator) -> np.ndarray:
    """As it is, sharpened, out of focus, or enlarged from a scan of down to a third of the resolution."""
    kind, amount = rng.random(2).tolist()
    if kind < 0.3:
        return image
    if kind < 0.55:
        return np.asarray(
            Image.fromarray(image).filter(ImageFilter.UnsharpMask(1, round(30 + 90 * amount), 0))
        )
    if kind < 0.75:
        return _blurred(image, (0.3 + 1.4 * amount) * patch_size / 256)
    picture, factor = Image.fromarray(image), 1.3 + 1.7 * amount
    coarse = picture.resize(
        (math.ceil(picture.width / factor), math.ceil(picture.height / factor)), Image.Resampling.LANCZOS
    )
    return np.asarray(coarse.resize(picture.size, Image.Resampling.BICUBIC))


def _from_another_laboratory(
    image: np.ndarray, sample: np.ndarray, densities: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The tissue's mean density moves to one drawn for any slide, so that colour cannot tell where it came from."""
    mixing = np.diag(np.exp(rng.uniform([-0.25, -0.35, -0.7], [0.25, 0.35, 0.3])))
    mixing[0, 1] = rng.uniform(-0.15, 0.4)
    remix = _UNMIXING @ mixing @ _STAINS
    power, share, *draws = rng.uniform([0.8, 0.3, 0, 0, 0], [1.25, 1.3, 1, 1, 1])
    densities = np.where(densities > 0.1, 0.1 * np.abs(densities / 0.1) ** power, densities)
    sample = remix.T @ [own.take(values) for own, values in zip(densities, sample, strict=True)]
    is_tissue = sample[1] > 0.1
    green, red, blue = _LEAST_STAIN * (_MOST_STAIN / _LEAST_STAIN) ** draws
    own = np.maximum(sample @ is_tissue / is_tissue.sum(), 0.03) if is_tissue.any() else green
    gain = (green * np.array([red, 1, blue]) / own) ** min(share, 1)
    light = np.minimum(rng.uniform(228, 254) + rng.uniform(-7, 7, 3), 255)
    return _lit(image, densities, remix * gain, light)


def _lit(image: np.ndarray, densities: np.ndarray, mixing: np.ndarray, light: np.ndarray) -> np.ndarray:
    """light * exp(-densities @ mixing) for each pixel, which is a product with a factor from each channel."""
    factors = np.exp(-densities[:, :, None] * mixing[:, None]).astype(np.float32)
    red, green, blue = (factors[channel].take(image[..., channel], axis=0) for channel in range(3))
    return np.minimum(np.float32(light) * red * green * blue + 0.5, 255).astype(np.uint8)


FAULTS = ("turn", "colour", "blur", "scale", "layout")


def with_fault(image: np.ndarray, fault: str, rng: np.random.Generator) -> np.ndarray:
    """A square uint8 image with one of `FAULTS`, well beyond what augmentation does."""
    if fault == "turn":
        return np.rot90(image, int(rng.integers(1, 4))) if rng.random() < 0.75 else image[::-1]
    if fault == "blur":
        return _blurred(image, rng.uniform(2.5, 7) * len(image) / 256)
    return {"colour": _recoloured, "scale": _rescaled, "layout": _displaced}[fault](image, rng)


def _recoloured(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another stain, none, a coloured light, or a dark field."""
    kind, grey = rng.integers(9), np.repeat(image[..., 1:2], 3, axis=2)
    if kind >= 5:
        return _without_eosin(image, rng, has_saffron=bool(kind >= 7))
    if kind == 0:
        return image[..., rng.permutation([[1, 0, 2], [0, 2, 1], [1, 2, 0], [2, 0, 1]])[0]]
    if kind == 1:
        return grey
    if kind == 2:
        return (image * rng.permutation([rng.uniform(0.3, 0.6), rng.uniform(0.4, 1), 1])).astype(np.uint8)
    return 255 - (grey if kind == 3 else image)


def _without_eosin(image: np.ndarray, rng: np.random.Generator, has_saffron: bool) -> np.ndarray:
    """Haematoxylin alone, as in immunohistochemistry; or with saffron for the eosin where there are few nuclei."""
    glass = _light_of(image)[1]
    stains = np.log(glass / np.maximum(image, 1)) @ np.linalg.pinv(_STAINS[:2])
    haematoxylin, eosin = np.split(stains.clip(0), 2, axis=-1)
    density = (
        haematoxylin * rng.uniform(0.6, 1.1) * (_STAINS[0] + rng.uniform([0, -0.15, -0.05], [0.12, 0, 0.05]))
    )
    if has_saffron:
        crowding = ndimage.gaussian_filter(haematoxylin, (len(image) / 40, len(image) / 40, 0))
        is_cellular = np.clip(4 * (crowding / np.percentile(crowding, 90).clip(0.01) - 0.55), 0, 1)
        density += eosin * (is_cellular * _STAINS[1] + (1 - is_cellular) * rng.uniform(1, 1.8) * _SAFFRON)
    return np.clip(glass * np.exp(-density), 0, 255).astype(np.uint8)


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
