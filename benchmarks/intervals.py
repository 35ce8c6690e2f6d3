"""How often the 95% intervals of `evaluate` hold the truth, in a seeded simulation.

python benchmarks/intervals.py [--repeats 1000] [--seed 2]

Groups have log-normal sizes. Each draws its own rate from a beta distribution about the true one, and
`correlation` is that of two patches in one group.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd

from skincaption.metrics.agreement import grouped_mean

GROUPS, RATES, CORRELATIONS = (3, 5, 10, 30), (0.5, 0.8, 0.9, 0.98), (0, 0.1, 0.3, 0.5, 0.9)
MEDIAN_SIZE = 20


def study(rng: np.random.Generator, count: int, rate: float, correlation: float):
    """Each measure's true value and its interval, in one simulated study."""
    groups = np.repeat(np.arange(count), np.ceil(rng.lognormal(np.log(MEDIAN_SIZE), 0.8, count)).astype(int))

    def drawn(mean: float) -> np.ndarray:
        weight = 1 / max(correlation, 1e-6) - 1
        return (rng.random(len(groups)) < rng.beta(mean * weight, (1 - mean) * weight, count)[groups]) * 1.0

    right, is_positive = drawn(rate), drawn(0.4) == 1
    second = drawn(rate - 0.1)  # a worse model, whose errors lie elsewhere
    yield "accuracy", rate, grouped_mean(right, groups)
    yield "sensitivity", rate, grouped_mean(np.where(is_positive, right, np.nan), groups)
    yield "mean of two layers", rate - 0.05, grouped_mean(np.stack([right, second], axis=1), groups)
    yield "paired difference", 0.1, grouped_mean(right - second, groups, worst=-1)


def simulated(cases, repeats: int, seed: int) -> pd.DataFrame:
    """For each case and measure, the coverage and the widths of the intervals that were given."""
    rng, names = np.random.default_rng(seed), ["groups", "rate", "correlation", "measure"]
    rows = [
        (*case, measure, found["low"] <= truth <= found["high"], found["high"] - found["low"])
        for case in cases
        for _ in range(repeats)
        for measure, truth, found in study(rng, *case)
        if found["low"] is not None
    ]
    by_case = pd.DataFrame(rows, columns=[*names, "holds", "width"]).groupby(names)
    return by_case.agg(coverage=("holds", "mean"), width=("width", "mean"), narrowest=("width", "min"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    table = 100 * simulated(product(GROUPS, RATES, CORRELATIONS), arguments.repeats, arguments.seed)
    for column, by, how in (
        ("coverage", "correlation", "min"),
        ("coverage", "correlation", "mean"),
        ("width", "groups", "mean"),
        ("narrowest", "groups", "min"),
    ):
        print(
            f"{column}, %: {how} over cases", table.pivot_table(column, "measure", by, how).round(1), sep="\n"
        )
