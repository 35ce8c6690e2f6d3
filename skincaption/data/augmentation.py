"""One patch as another laboratory might have stained, cut and scanned it."""

import numpy as np
from PIL import Image, ImageFilter

# Optical densities of haematoxylin, eosin and what neither explains (Ruifrok & Johnston 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.33, -0.08, 0.94]])
_STRIPS = 16


def augmented(
    image: np.ndarray, rng: np.random.Generator, window: tuple[slice, slice] = np.s_[:, :]
) -> np.ndarray:
    """`window` of a square uint8 image with other stain, focus, scale and position. Up stays up.

    Scale changes by at most 10%, because captions grade layers by their thickness.
    """
    picture = _moved(image, rng)
    if rng.random() < 0.3:
        picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.1) * len(image) / 256))
    glass = np.maximum(np.percentile(image[::4, ::4], 97, axis=(0, 1)), 200).astype(np.float32)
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
