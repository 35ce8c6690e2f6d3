"""One patch as another laboratory might have stained, cut and scanned it."""

import numpy as np

from skincaption.data.resampling import blurred, enlarged_from, recoloured, warped

# Optical densities of haematoxylin, eosin and what neither explains (Ruifrok & Johnston 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.33, -0.08, 0.94]])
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
    moved = _moved(image, rng)
    if kind == "shape":
        return moved[window]
    sample = image[::4, ::4].transpose(2, 0, 1).reshape(3, -1)
    glass = np.maximum([_percentile(channel, 0.97) for channel in sample], 200)
    # For each channel, the optical density of each of its values.
    densities = np.log(glass[:, None] / np.maximum(np.arange(256), 1))
    if kind == "wide":
        return _from_another_laboratory(_rescanned(moved, rng)[window], sample, densities, rng)
    if rng.random() < 0.3:
        moved = blurred(moved, rng.uniform(0.3, 1.1) * len(image) / 256)
    return _restained(moved[window], glass, densities, rng)


def _moved(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = len(image)
    scale, right, down, tilt, height, waves, phase = rng.uniform(
        [0.9, -0.1, -0.07, -0.15, 0, 0.5, 0], [1.1, 0.1, 0.07, 0.15, 1, 2.5, 2 * np.pi]
    )
    edges = np.linspace(0, size, _STRIPS + 1).astype(int)
    across = edges / size - 0.5
    lift = down + tilt * across + 0.07 * height**2 * np.sin(2 * np.pi * waves * across + phase)
    middles = np.arange(size) + 0.5
    x = size * (0.5 + right - scale / 2) + scale * middles
    tops = size * (0.5 + np.interp(middles, edges, lift) - scale / 2) + scale / 2
    return warped(image, x - 0.5, tops - 0.5, scale)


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


def _rescanned(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As it is, sharpened, out of focus, or enlarged from a scan of down to a third of the resolution."""
    kind, amount = rng.random(2).tolist()
    if kind < 0.3:
        return image
    if kind < 0.55:
        detail = np.subtract(image, blurred(image, 1), dtype=np.float32)
        detail *= round(30 + 90 * amount) / 100
        return (image + detail.astype(np.int16)).clip(0, 255).astype(np.uint8)
    if kind < 0.75:
        return blurred(image, (0.3 + 1.4 * amount) * len(image) / 256)
    return enlarged_from(image, max(round(len(image) / (1.3 + 1.7 * amount)), 1))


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
    factors = np.exp(-densities[:, :, None] * mixing[:, None])
    factors[0] *= light
    return recoloured(np.ascontiguousarray(image), factors.astype(np.float32))


def _percentile(values: np.ndarray, share: float) -> float:
    """NumPy's, but by counting."""
    low, part = divmod(share * (len(values) - 1), 1)
    below, above = np.bincount(values).cumsum().searchsorted([low, min(low + 1, len(values) - 1)], "right")
    return below + part * (above - below)
