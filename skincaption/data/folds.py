"""Folds for cross-validation, which never part a patient or a slide."""

import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from skincaption.core.errors import InputError
from skincaption.data.manifest import Manifest

_VALIDATION_PARTS = 5


def folds_of(manifest: Manifest, count: int, seed: int) -> pd.Series:
    """Each row's fold, from 1. A group without any caption is in none, and gets 0."""
    rows = manifest.rows[manifest.rows["caption"] != ""]
    groups = rows["group"].nunique()
    if not isinstance(count, int | np.integer) or count < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {count}.")
    if groups < max(count, 4 if count == 2 else 3):
        raise InputError(
            f"{manifest.path} has captions of {groups} independent patients or slides, too few for {count} folds. "
            "Each fold needs one to test on, and two more to train and validate on."
        )
    return manifest.rows["group"].map(_dealt(manifest, rows, count, seed)).fillna(0).astype(int)


def splits_for(manifest: Manifest, folds: pd.Series, fold: int, seed: int) -> pd.Series:
    """The fold is the test split. About a fifth of the other folds' groups is for validation."""
    rest = manifest.rows[(folds != fold) & (manifest.rows["caption"] != "")]
    parts = rest["group"].map(_dealt(manifest, rest, min(_VALIDATION_PARTS, rest["group"].nunique()), seed))
    sizes = parts.value_counts().sort_index()
    chosen = (sizes - len(rest) / _VALIDATION_PARTS).abs().idxmin()
    is_validation = manifest.rows["group"].isin(rest["group"][parts == chosen])
    return pd.Series(np.select([folds == fold, is_validation], ["test", "validation"], "train"), folds.index)


def _dealt(manifest: Manifest, rows: pd.DataFrame, count: int, seed: int) -> pd.Series:
    """By group, its part from 1. Each row counts once for each layer, so that every finding is spread."""
    stated = (
        manifest.findings.loc[rows.index]
        .assign(_group=rows["group"], _any="")
        .melt("_group")
        .sort_values(["_group", "variable", "value"])
    )
    labels, groups = stated["variable"] + " " + stated["value"], stated["_group"].to_numpy()
    dealt = pd.Series(0, np.unique(groups))
    with warnings.catch_warnings(action="ignore"):  # of findings that are rarer than the folds
        for part, (_, held) in enumerate(
            StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(labels, labels, groups), 1
        ):
            dealt[np.unique(groups[held])] = part
    # Balancing can leave a part empty, or one with nearly all of a few groups.
    while np.ptp(sizes := np.bincount(dealt, minlength=count + 1)[1:]) > 1 and sizes.min() < min(
        2, len(dealt) // count
    ):
        dealt[dealt.index[dealt == sizes.argmax() + 1][0]] = sizes.argmin() + 1
    return dealt
