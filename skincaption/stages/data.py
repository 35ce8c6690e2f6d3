"""The training and validation data of a run, decoded or encoded once and cached on disk."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from skincaption import progress
from skincaption.config import DataSettings
from skincaption.datasets import ArrayFile, WithFlips
from skincaption.images import read_batches
from skincaption.manifest import Manifest
from skincaption.training.workers import Workers

_BATCH = 32


class RunData:
    """`rows` is always a selection from `RunData.rows`. With `flips`, training data is followed by its mirror
    image, if the settings allow that."""

    def __init__(self, manifest: Manifest, settings: DataSettings, cache: Path, workers: Workers) -> None:
        self.manifest, self._settings, self._cache, self._workers = manifest, settings, cache, workers

    def rows(self, split: str, captioned: bool = False) -> pd.DataFrame:
        """Sorted by name, so that sorting the spreadsheet does not change a run."""
        rows = self.manifest.rows
        return rows[(rows["split"] == split) & ((rows["caption"] != "") | (not captioned))].sort_values(
            "image"
        )

    def images(
        self, rows: pd.DataFrame, size: int | None = None, flips: bool = True
    ) -> ArrayFile | WithFlips:
        size = size or self._settings.image_size
        images = self._cached(
            "images", rows, str(size), len(rows), read_batches(list(rows["path"]), size, _BATCH)
        )
        return WithFlips(images) if flips and self._copies(rows) == 2 else images

    def labels(self, rows: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """One value for each row, repeated to match `images`."""
        return np.concatenate([values] * self._copies(rows))

    def derived(
        self,
        name: str,
        rows: pd.DataFrame,
        digest: str,
        function: Callable[..., np.ndarray],
        flips: bool = True,
    ) -> ArrayFile:
        """`function` of each batch of `images`. `digest` identifies the weights behind it."""
        images = self.images(rows, flips=flips)
        count = len(images)
        batches = (function(images[np.arange(at, min(at + _BATCH, count))]) for at in range(0, count, _BATCH))
        return self._cached(name, rows, f"{digest} {count}", count, batches)

    def _copies(self, rows: pd.DataFrame) -> int:
        return 2 if self._settings.flips and (rows["split"] == "train").all() else 1

    def _cached(
        self, name: str, rows: pd.DataFrame, salt: str, count: int, batches: Iterable[np.ndarray]
    ) -> ArrayFile:
        key = hashlib.sha256(f"{salt} {''.join(rows['digest'])}".encode()).hexdigest()
        path = self._cache / f"{name}-{key[:16]}.npy"
        tracked = progress.track(batches, f"Preparing {name}", -(-count // _BATCH))
        self._workers.by_chief(lambda: path.exists() or ArrayFile.write(path, count, tracked))
        return ArrayFile(path)
