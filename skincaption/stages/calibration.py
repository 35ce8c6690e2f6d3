"""Temperature scaling (Guo et al. 2017): one number for each layer, which changes no finding."""

import numpy as np

_CANDIDATES = np.exp(np.linspace(-1.5, 2.5, 81))
# Of the logarithm. Without this prior, a few validation images that are all right would ask for certainty.
_PRIOR_DEVIATION = 0.35
_TINY = 1e-30


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    powers = np.maximum(probabilities.astype(float), _TINY) ** (1 / temperature)
    return powers / powers.sum(axis=-1, keepdims=True)


def fit_temperature(probabilities: np.ndarray, truth: np.ndarray, expected: float = 1) -> float:
    """That which gives the true findings, by their column in `probabilities`, the highest likelihood."""

    def cost(temperature: float) -> float:
        of_truth = tempered(probabilities, temperature)[np.arange(len(truth)), truth]
        return -np.log(of_truth + 1e-4).sum() + np.log(temperature / expected) ** 2 / (
            2 * _PRIOR_DEVIATION**2
        )

    return float(min(_CANDIDATES, key=cost))
