"""Working through rows a batch at a time, so that memory does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

Rows = TypeVar("Rows", np.ndarray, Sequence[Any])


def batches(rows: Rows, size: int) -> Iterator[Rows]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def map_batches(function: Callable[..., Any], *columns: np.ndarray, size: int) -> np.ndarray:
    """`function` of each batch of the columns' rows, joined again."""
    parts = zip(*(batches(column, size) for column in columns), strict=True)
    return np.concatenate([function(*part) for part in parts])
