"""One patch as another laboratory might have stained, cut and scanned it."""

import numpy as np
from PIL import Image, ImageFilter

# Optical densities of haematoxylin, eosin and what neither explains (Ruifrok & Johnston 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.33, -0.08, 0.94]])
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
    picture = _moved(image, rng)
    if kind == "shape":
        return np.asarray(picture)[window]
    glass = np.maximum(np.percentile(image[::4, ::4], 97, axis=(0, 1)), 200).astype(np.float32)
    if kind == "wide":
        return _from_another_laboratory(np.asarray(_rescanned(picture, rng))[window], image, glass, rng)
    if rng.random() < 0.3:
        picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.1) * len(image) / 256))
    return _restained(np.asarray(picture)[window], glass, rng)


def _moved(image: np.ndarray, rng: np.random.Generator) -> Image.Image:
    size, margin = len(image), len(image) // 3
    padded = Image.fromarray(np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    scale, right, down, tilt, height, waves, phase = rng.uniform(
        [0.9, -0.1, -0.07, -0.15, 0, 0.5, 0], [1.1, 0.1, 0.07, 0.15, 1, 2.5, 2 * np.pi]
    )
    edges = np.linspace(0, size, _STRIPS + 1).astype(int)
    across = edges / size - 0.5
    lift = down + tilt * across + 0.07 * height**2 * np.sin(2 * np.pi * waves * across + phase)
    x = margin + size * (0.5 + right + scale * across)
    top, bottom = (margin + size * (0.5 + lift + side * scale / 2) for side in (-1, 1))
    mesh = [
        ((edges[a], 0, edges[b], size), (x[a], top[a], x[a], bottom[a], x[b], bottom[b], x[b], top[b]))
        for a, b in enumerate(range(1, _STRIPS + 1))
    ]
    return padded.transform((size, size), Image.Transform.MESH, mesh, Image.Resampling.BICUBIC)


def _restained(image: np.ndarray, glass: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    density = np.log(glass / np.maximum(image, 1, dtype=np.float32))
    strength = rng.random()
    mixing = np.diag(np.exp(strength * rng.uniform([-0.6, -0.6, -0.5], [0.5, 0.6, 0.5])))
    # Some laboratories' eosin colours the cytoplasm that others leave blue.
    mixing[0, 1] = strength * rng.uniform(-0.15, 0.7)
    stains = _STAINS + strength * rng.uniform(-0.08, 0.08, (3, 3))
    density = density @ (np.linalg.inv(_STAINS) @ mixing @ stains).astype(np.float32)
    other_glass = rng.uniform(222, 250) + rng.uniform(-7, 7, 3)
    glass = (glass + rng.random() * (other_glass - glass)).astype(np.float32)
    return np.clip(glass * np.exp(-density) + 0.5, 0, 255).astype(np.uint8)


def _rescanned(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """As it is, sharpened, out of focus, or enlarged from a scan of down to a third of the resolution."""
    kind, amount = rng.random(2).tolist()
    if kind < 0.3:
        return picture
    if kind < 0.55:
        return picture.filter(ImageFilter.UnsharpMask(1, round(30 + 90 * amount), 0))
    if kind < 0.75:
        return picture.filter(ImageFilter.GaussianBlur((0.3 + 1.4 * amount) * picture.width / 256))
    side = max(round(picture.width / (1.3 + 1.7 * amount)), 1)
    return picture.resize((side, side), Image.Resampling.LANCZOS).resize(
        picture.size, Image.Resampling.BICUBIC
    )


def _from_another_laboratory(
    window: np.ndarray, whole: np.ndarray, glass: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The tissue's mean density moves to one drawn for any slide, so that colour cannot tell where it came from."""
    mixing = np.diag(np.exp(rng.uniform([-0.25, -0.35, -0.7], [0.25, 0.35, 0.3])))
    mixing[0, 1] = rng.uniform(-0.15, 0.4)
    remix = (np.linalg.inv(_STAINS) @ mixing @ _STAINS).astype(np.float32)
    power, share, *draws = rng.uniform([0.8, 0.3, 0, 0, 0], [1.25, 1.3, 1, 1, 1])

    def density(pixels: np.ndarray) -> np.ndarray:
        levels = np.log(glass / np.maximum(np.arange(256, dtype=np.float32), 1)[:, None])
        levels = np.where(levels > 0.1, 0.1 * np.abs(levels / 0.1) ** np.float32(power), levels)
        return np.stack([levels[:, channel].take(pixels[..., channel]) for channel in range(3)], -1) @ remix

    sample = density(whole[::4, ::4]).reshape(-1, 3)
    tissue = sample[sample[:, 1] > 0.1]
    green, red, blue = _LEAST_STAIN * (_MOST_STAIN / _LEAST_STAIN) ** draws
    own = np.maximum(tissue.mean(axis=0), 0.03) if len(tissue) else green
    gain = (green * np.array([red, 1, blue]) / own) ** min(share, 1)
    light = np.minimum(rng.uniform(228, 254) + rng.uniform(-7, 7, 3), 255)
    pixels = light.astype(np.float32) * np.exp(-density(window) * gain.astype(np.float32))
    return np.clip(pixels + 0.5, 0, 255).astype(np.uint8)
