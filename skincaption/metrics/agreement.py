"""Agreement between true and predicted labels, and how sure a mean is."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_RESAMPLES = 2000


def grouped_mean(scores: np.ndarray, groups: Sequence[str] | np.ndarray) -> dict[str, float | None]:
    """The mean of the scores that are not NaN, with a 95% interval from resampling whole groups.

    Patches of one slide are far from independent, so resampling patches would give too narrow an interval.
    With a column for each layer, the result is the mean of the layers' means.
    """
    table = pd.DataFrame(np.asarray(scores, float)).dropna(axis=1, how="all")
    if table.empty:
        return {"value": None, "low": None, "high": None}
    grouped = table.groupby(np.asarray(groups))
    sums, counts = grouped.sum().to_numpy(), grouped.count().to_numpy()
    sums, counts = sums[counts.any(axis=1)], counts[counts.any(axis=1)]
    value = float(np.mean(sums.sum(0) / counts.sum(0)))
    if len(sums) < 2:
        return {"value": value, "low": None, "high": None}
    rng, means = np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        drawn = rng.integers(len(sums), size=len(sums))
        if (total := counts[drawn].sum(0)).all():
            means.append(np.mean(sums[drawn].sum(0) / total))
    if len(means) < _RESAMPLES / 10:  # nearly every resample lacks some column
        return {"value": value, "low": None, "high": None}
    low, high = np.quantile(means, [0.025, 0.975])
    return {"value": value, "low": float(low), "high": float(high)}


def weighted_kappa(truth: np.ndarray, predicted: np.ndarray, grades: int) -> float | None:
    """Cohen's kappa with quadratic weights on grades 0 to `grades` - 1.

    A prediction of -1 gave no grade. It counts as the grade farthest from the truth.
    """
    predicted = np.where(predicted >= 0, predicted, np.where(2 * truth < grades, grades - 1, 0))
    if not len(truth) or not (
        by_chance := truth.var() + predicted.var() + (truth.mean() - predicted.mean()) ** 2
    ):
        return None
    return float(1 - np.mean((truth - predicted) ** 2) / by_chance)


def calibration(confidence: np.ndarray, is_right: np.ndarray) -> dict[str, float]:
    """`error` is the expected calibration error, in ten bins of equal width."""
    gaps = np.bincount(np.minimum(confidence * 10, 9).astype(int), confidence - is_right)
    return {
        "confidence": float(confidence.mean()),
        "accuracy": float(is_right.mean()),
        "error": float(np.abs(gaps).sum() / len(confidence)),
    }


def binary_scores(is_positive: np.ndarray, called_positive: np.ndarray) -> dict[str, float | None]:
    """The columns of the paper's Table 1."""
    is_right = is_positive == called_positive

    def share(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    return {
        "positive": int(is_positive.sum()),
        "negative": int((~is_positive).sum()),
        "accuracy": share(is_right),
        "sensitivity": share(is_right[is_positive]),
        "specificity": share(is_right[~is_positive]),
    }
