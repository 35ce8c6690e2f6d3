"""Distances between two sets of feature vectors, each of shape (n, features)."""

import numpy as np
from scipy import linalg

from skincaption.core.errors import InputError

_KERNEL_BLOCK = 1000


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
        total += kernel.sum() - skip_diagonal * np.trace(kernel, start)
    return float(total / (len(first) * (len(second) - skip_diagonal)))


def _checked(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.ndim != 2 or first.shape[1:] != second.shape[1:] or min(len(first), len(second)) < 2:
        raise InputError(
            f"Each set needs at least 2 rows of the same length; the shapes are {first.shape} and {second.shape}."
        )
    return first, second
