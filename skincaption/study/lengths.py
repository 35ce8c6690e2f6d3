"""`summary.csv`: the millimetres of epidermis that show each finding."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from skincaption.text.vocabulary import TissueLayer

COLUMNS = ["slide", "layer", "finding", "millimetres"]
NO_FINDING, UNSURE, FLAGGED, DOUBTFUL, REJECTED = "no finding", "unsure", "flagged", "doubtful", "rejected"
NO_PATCH = "no patch"
# What is counted apart from every finding, and its colour.
APART = {
    NO_FINDING: "#bbbbbb",
    UNSURE: "#94949e",
    FLAGGED: "#555555",
    DOUBTFUL: "#111111",
    REJECTED: "#111111",
    NO_PATCH: "#e4e4e8",
}


def numbers(rows: pd.DataFrame, column: str) -> pd.Series:
    """NaN wherever the column has no number, or is absent."""
    cells = rows[column] if column in rows else pd.Series("", index=rows.index, dtype=str)
    values = pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def counted_as(finding: str, is_doubtful: bool, is_flagged: bool, is_unsure: bool) -> str:
    """Where a model's finding is counted: under its own name only if nothing speaks against it."""
    reasons = {DOUBTFUL: is_doubtful, FLAGGED: is_flagged, NO_FINDING: not finding, UNSURE: is_unsure}
    return next((reason for reason, holds in reasons.items() if holds), finding)


def millimetres(
    patches: Iterable[tuple[str, float, Mapping[str, str]]],
    layers: Sequence[TissueLayer],
    lengths_um: Mapping[str, float],
) -> pd.DataFrame:
    """For each slide and layer, lengths that add up to the slide's whole line in `lengths_um`.

    Each of `patches` is a slide, a length in microns, and what it is counted as in each layer.
    """
    sums: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for slide, length, counted in patches:
        for layer in layers:
            sums[slide, layer.name][counted[layer.name]] += length
    rows = []
    for slide, whole in lengths_um.items():
        for layer in layers:
            found = sums[slide, layer.name]
            lengths = {name: found[name] for name in (*layer.findings, *APART) if name in found}
            rest = {NO_PATCH: max(whole - sum(found.values()), 0)}
            rows += [(slide, layer.name, name, round(um / 1000, 3)) for name, um in (lengths | rest).items()]
    return pd.DataFrame(rows, columns=COLUMNS)
