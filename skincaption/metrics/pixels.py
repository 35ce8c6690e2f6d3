"""How faithful reconstructions are: image by image, and as distances between two sets of feature vectors."""

import numpy as np
from scipy import linalg
from skimage.metrics import structural_similarity

from skincaption.core.errors import InputError

BANDS = 4
SCALES = 4
_KERNEL_BLOCK = 1000


def fidelity(originals: np.ndarray, copies: np.ndarray) -> dict[str, np.ndarray]:
    """Per image: mean absolute error on a scale of 0 to 1, PSNR in dB, and SSIM (Wang et al. 2004)."""
    errors = (originals.astype(np.float32) - copies) / 255
    # A perfect copy is given the error of one level in one value, to keep its PSNR finite.
    squared = np.maximum(np.mean(errors**2, axis=(1, 2, 3), dtype=float), 1 / 255**2 / errors[0].size)
    options = {
        "channel_axis": -1,
        "gaussian_weights": True,
        "use_sample_covariance": False,
        "data_range": 255,
    }
    pairs = zip(originals.astype(np.float32), copies.astype(np.float32), strict=True)
    return {
        "l1": np.abs(errors).mean(axis=(1, 2, 3), dtype=float),
        "psnr": -10 * np.log10(squared),
        "ssim": np.array([structural_similarity(*pair, **options) for pair in pairs], float),
    }


def texture_statistics(images: np.ndarray) -> np.ndarray:
    """108 features that need no network: in each of four horizontal bands and per channel, the mean colour,
    and the mean difference between neighbouring pixels, across and down, at four scales."""
    return np.concatenate(colour_and_texture(images), axis=1)


def colour_and_texture(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two parts of `texture_statistics`."""
    pixels = images.astype(np.int16, order="C")

    def by_band(values: np.ndarray) -> list[np.ndarray]:
        bands = np.array_split(values, BANDS, axis=1)
        return [
            band.sum(axis=1, dtype=np.int32).mean(axis=1) / (32 * max(band.shape[1], 1)) for band in bands
        ]

    texture = []
    for step in 2 ** np.arange(SCALES):
        texture += by_band(np.abs(pixels[:, step:] - pixels[:, :-step]))
        texture += by_band(np.abs(pixels[:, :, step:] - pixels[:, :, :-step]))
    return np.concatenate(by_band(pixels), axis=1), np.concatenate(texture, axis=1)


def code_usage(counts: np.ndarray) -> dict[str, float]:
    """From how often each code was chosen: the number used, and exp(entropy)."""
    shares = counts[counts > 0] / counts.sum()
    return {"codes_used": len(shares), "perplexity": float(np.exp(-np.sum(shares * np.log(shares))))}


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """|m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^1/2) between the Gaussians fitted to the sets (Heusel et al. 2017).

    It is "FID" only on Inception features. It is biased upward, the more so the fewer the rows.

    Args:
        first, second: Feature vectors, (n, features) and (m, features).

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(50, 4))
        >>> round(frechet_distance(rows, rows + 1), 3)
        4.0
    """
    first, second = _checked(first, second)
    # With C = R'R, the root's trace is the sum of the singular values of R1 R2': real even when n < features.
    centred = ((rows - rows.mean(0)) / np.sqrt(len(rows) - 1) for rows in (first, second))
    roots = [linalg.qr(rows, mode="r")[0][: rows.shape[1]] for rows in centred]
    shared = linalg.svdvals(roots[0] @ roots[1].T).sum()
    distance = (
        np.sum((first.mean(0) - second.mean(0)) ** 2) + sum(np.sum(root**2) for root in roots) - 2 * shared
    )
    return max(float(distance), 0.0)


def kernel_distance(first: np.ndarray, second: np.ndarray, paired: bool = False) -> float:
    """Unbiased squared MMD with the kernel (x.y / features + 1)^3 (Binkowski et al. 2018). It can be negative.

    Args:
        first, second: Feature vectors, (n, features) and (m, features).
        paired: Row i of one set comes from row i of the other, as reconstructions do. Those pairs are then left
            out, since they would pull the distance down.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(50, 4))
        >>> round(abs(kernel_distance(rows, rows, paired=True)), 3), kernel_distance(rows, rows + 1) > 1
        (0.0, True)
    """
    first, second = _checked(first, second)
    if paired and len(first) != len(second):
        raise InputError("Paired sets must have the same number of rows.")
    within = _mean_kernel(first, first, True) + _mean_kernel(second, second, True)
    return within - 2 * _mean_kernel(first, second, paired)


def _mean_kernel(first: np.ndarray, second: np.ndarray, skip_diagonal: bool) -> float:
    total = 0.0
    for start in range(0, len(first), _KERNEL_BLOCK):
        kernel = (first[start : start + _KERNEL_BLOCK] @ second.T / first.shape[1] + 1) ** 3
        total += kernel.sum() - (np.trace(kernel, start) if skip_diagonal else 0)
    return float(total / (len(first) * (len(second) - 1 if skip_diagonal else len(second))))


def _checked(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.ndim != 2 or first.shape[1:] != second.shape[1:] or min(len(first), len(second)) < 2:
        raise InputError(
            f"Each set needs at least 2 rows of the same length; the shapes are {first.shape} and {second.shape}."
        )
    return first, second
