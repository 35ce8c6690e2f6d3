"""Agreement between true and predicted labels, and how sure a mean is."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from skincaption.text.vocabulary import TissueLayer

FEWEST_GROUPS = 3


def grouped_mean(
    scores: np.ndarray, groups: Sequence[str] | np.ndarray, worst: float = 0
) -> dict[str, float | None]:
    """The mean of the scores that are not NaN, with a 95% interval over groups if there are enough of them.

    Scores lie between `worst` and 1, so a difference of two shares has `worst=-1`. With a column for each layer,
    the result is the mean of the layers' means. `benchmarks/intervals.py` measures the coverage.
    """
    table = np.column_stack([np.asarray(scores, float)])
    is_known = ~np.isnan(table)
    if not is_known.any():
        return {"value": None, "low": None, "high": None}
    rows, columns = is_known.any(axis=1), is_known.any(axis=0)
    table, is_known = table[rows][:, columns], is_known[rows][:, columns]
    names, numbers = np.unique(np.asarray(groups)[rows], return_inverse=True)
    sums, counts = np.zeros((2, len(names), table.shape[1]))
    np.add.at(sums, numbers, np.nan_to_num(table))
    np.add.at(counts, numbers, is_known)
    value = float(np.mean(sums.sum(axis=0) / counts.sum(axis=0)))
    if len(names) < FEWEST_GROUPS:
        return {"value": value, "low": None, "high": None}
    span = 1 - worst
    # Chosen by simulation. A group in which one model is always right and the other never is the rarer thing.
    unseen_share = 0.35 if worst < 0 else 0.6
    low = worst + span * _lower_bound((sums - worst * counts) / span, counts, unseen_share)
    high = 1 - span * _lower_bound((counts - sums) / span, counts, unseen_share)
    return {"value": value, "low": low, "high": high}


def _lower_bound(sums: np.ndarray, counts: np.ndarray, unseen_share: float) -> float:
    """Clopper and Pearson's 97.5% bound of a share, extended to groups. Both arrays are (groups, columns).

    Their bound is a quantile of a beta distribution with the moments of the data plus one failure. Here that
    failure is a further group, `unseen_share` of the usual size, since a few groups can all miss a kind of slide
    on which a model fails. The variance is that between groups, because patches of one slide are much alike.
    """
    usual_size = np.sqrt(np.square(counts).sum(axis=0) / np.count_nonzero(counts, axis=0))
    unseen = 1 + unseen_share * (usual_size - 1)
    sums, counts = np.vstack([sums, np.zeros_like(unseen)]), np.vstack([counts, unseen])
    shares = sums.sum(axis=0) / counts.sum(axis=0)
    if (mean := shares.mean()) <= 0:
        return 0.0
    residuals = ((sums - shares * counts) / counts.sum(axis=0)).mean(axis=1)
    effective_size = mean * (1 - mean) / np.square(residuals).sum()
    return float(betaincinv(mean * effective_size, (1 - mean) * effective_size, 0.025))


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


def between_raters(
    raters: Mapping[str, pd.DataFrame], groups: pd.Series, layers: Sequence[TissueLayer]
) -> list[dict[str, Any]]:
    """For each layer and each two raters, how well they agree on the rows where both gave it a finding.

    Each table has a column for each layer, and "" where the rater gave none. Kappa is None where chance alone
    explains everything, and `weighted_kappa` also where the layer is not graded.
    """
    results = []
    for layer, (first, second) in product(layers, combinations(raters, 2)):
        one, other = raters[first][layer.name], raters[second][layer.name]
        if not (both := (one != "") & (other != "")).any():
            continue
        one, other = one[both], other[both]
        observed = (one == other).to_numpy(float)
        chance = float((one.value_counts(normalize=True) * other.value_counts(normalize=True)).sum())
        grades = {finding: list(layer.terms).index(words[-1]) for finding, words in layer.findings.items()}
        ours, theirs = (np.array([grades.get(finding, -1) for finding in found]) for found in (one, other))
        results.append(
            {
                "layer": layer.name,
                "raters": [first, second],
                "n": len(one),
                "agreement": grouped_mean(observed, list(groups[both])),
                "kappa": float((observed.mean() - chance) / (1 - chance)) if chance < 1 else None,
                "weighted_kappa": weighted_kappa(ours, theirs, len(layer.terms)) if layer.graded else None,
            }
        )
    return results


def raters_table(results: Sequence[Mapping[str, Any]]) -> str:
    """What `between_raters` gives, for reading."""
    rows = {
        (one["layer"], " and ".join(one["raters"])): {
            "n": one["n"],
            "same finding, %": round(100 * one["agreement"]["value"], 1),
            "kappa": one["kappa"],
            "quadratic kappa": one["weighted_kappa"],
        }
        for one in results
    }
    table = pd.DataFrame.from_dict(rows, orient="index").astype({"kappa": float, "quadratic kappa": float})
    return table.round(2).to_string(na_rep="-")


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
