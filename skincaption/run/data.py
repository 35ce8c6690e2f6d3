"""The training and validation data of a run, decoded or encoded once and cached on disk."""

import hashlib
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.batches import batches
from skincaption.data.images import read_batches
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.training.examples import ArrayFile, Stacked, Variants
from skincaption.training.workers import Workers

_BATCH = 8


class Copying(Protocol):
    """A section of the settings that can ask for augmented copies."""

    @property
    def augmented_copies(self) -> int: ...

    @property
    def augmentation(self) -> str: ...


class Column(Protocol):
    """Rows that are read when an array of row numbers asks for them."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Rows:
    """Those rows of a column that `numbers` lists, after `change`."""

    column: Any
    numbers: np.ndarray
    change: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.change(self.column[self.numbers[indices]])


class RunData:
    """`rows` is always a selection from `RunData.rows`. Training rows are followed by their mirror images, if
    `flips` and the settings allow that, and by the augmented `copies` that a stage's settings ask for.

    If the cache `is_shared` by runs that split one manifest differently, each result is derived for all its rows.
    """

    def __init__(
        self, manifest: Manifest, settings: Settings, cache: Path, workers: Workers, is_shared: bool = False
    ) -> None:
        self._is_shared = is_shared
        self.manifest, self._settings, self._cache, self._workers = manifest, settings, cache, workers

    def rows(self, split: str, captioned: bool = False) -> pd.DataFrame:
        """Sorted by name, so that sorting the spreadsheet does not change a run."""
        rows = self.manifest.rows
        return rows[(rows["split"] == split) & ((rows["caption"] != "") | (not captioned))].sort_values(
            "image"
        )

    def images(
        self, rows: pd.DataFrame, copies: Copying | None = None, flips: bool = True, size: int | None = None
    ) -> Variants:
        size = size or self._settings.data.image_size
        images = self._cached(
            "images", rows, str(size), len(rows), read_batches(list(rows["path"]), size, _BATCH)
        )
        if not (rows["split"] == "train").all():
            return Variants(images, flips=False)
        variants = Variants(images, flips and self._settings.data.flips, seed=self._settings.seed)
        return (
            replace(variants, augmented=copies.augmented_copies, kind=copies.augmentation)
            if copies
            else variants
        )

    def derived(
        self,
        name: str,
        rows: pd.DataFrame,
        digest: str,
        function: Callable[..., np.ndarray],
        copies: Copying | None = None,
        flips: bool = True,
    ) -> Column:
        """`function` of each batch of `images`. `digest` identifies the weights behind it."""
        if not self._is_shared:
            return self._derived(name, rows, digest, function, copies, flips)
        every = self.manifest.rows.assign(split="train").sort_values("image")
        every = every[(every["caption"] != "") | (rows["caption"] == "").any()]
        stacked, places = (
            self._derived(name, every, digest, function, copies, flips),
            every.index.get_indexer(rows.index),
        )
        count = len(stacked.files) if (rows["split"] == "train").all() else 1
        return Rows(stacked, (len(every) * np.arange(count)[:, None] + places).ravel())

    def _derived(
        self,
        name: str,
        rows: pd.DataFrame,
        digest: str,
        function: Callable[..., np.ndarray],
        copies: Copying | None,
        flips: bool,
    ) -> Stacked:
        images, files = self.images(rows, copies, flips), []
        for copy, numbers in enumerate(batches(np.arange(len(images)), len(rows))):
            results = (np.asarray(function(images[part])) for part in batches(numbers, _BATCH))
            # Whatever decides this copy, and no more, so that stages share what they can.
            salt = str(
                (digest, copy, copy and images.flips, copy > images.flips and images.kind, images.seed)
            )
            files.append(self._cached(name, rows, salt, len(rows), results))
        return Stacked(files)

    def _cached(
        self, name: str, rows: pd.DataFrame, salt: str, count: int, parts: Iterable[np.ndarray]
    ) -> ArrayFile:
        key = hashlib.sha256(f"{salt} {''.join(rows['digest'])}".encode()).hexdigest()
        path = self._cache / f"{name}-{key[:16]}.npy"
        tracked = progress.track(parts, f"Preparing {name}", -(-count // _BATCH))
        self._workers.by_chief(lambda: path.exists() or ArrayFile.write(path, count, tracked))
        return ArrayFile(path)


def for_each_copy(labels: np.ndarray, copies: Sized) -> np.ndarray:
    """One label for each row, repeated to match what `images` or `derived` made of the rows."""
    return np.concatenate([labels] * (len(copies) // len(labels)))
