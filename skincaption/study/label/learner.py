"""A light classifier that corrects a model's opinion with what a person has confirmed."""

import numpy as np

MIN_EXAMPLES = 3
_PENALTIES = (0.03, 0.3, 3, 30)
_TRUST = (0, 0.5, 1)


def standardised(features: np.ndarray) -> np.ndarray:
    """Centred, and of length 1 on average, so that the same penalties suit any embedding."""
    centred = features - features.mean(axis=0)
    return centred / max(np.sqrt(np.square(centred).sum(axis=1).mean()), 1e-9)


def corrected(features: np.ndarray, prior: np.ndarray, confirmed: np.ndarray) -> np.ndarray:
    """Scores like `prior`, (patches, findings). `confirmed` has each patch's finding, or -1.

    Ridge regression learns what the prior gets wrong. The leave-one-out error decides how much of the prior
    to keep, so a good model is not overruled by a few examples, and a poor one is soon ignored.
    """
    from sklearn.linear_model import RidgeCV

    known = confirmed >= 0
    if known.sum() < MIN_EXAMPLES:
        return prior
    truth = np.eye(prior.shape[1])[confirmed[known]]
    fits = {trust: RidgeCV(_PENALTIES).fit(features[known], truth - trust * prior[known]) for trust in _TRUST}
    trust = max(fits, key=lambda trust: fits[trust].best_score_)
    return fits[trust].predict(features).reshape(prior.shape) + trust * prior
