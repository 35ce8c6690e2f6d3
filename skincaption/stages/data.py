"""The training and validation data of a run, decoded or encoded once and cached on disk."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from skincaption import progress
from skincaption.config import DataSettings
from skincaption.datasets import ArrayFile, WithFlips
from skincaption.images import read_batches
from skincaption.manifest import Manifest

_BATCH = 32


class RunData:
    """`rows` is always a selection from `RunData.rows`."""

    def __init__(self, manifest: Manifest, settings: DataSettings, cache: Path) -> None:
        self.manifest, self._settings, self._cache = manifest, settings, cache

    def rows(self, split: str, captioned: bool = False) -> pd.DataFrame:
        """Sorted by name, so that sorting the spreadsheet does not change a run."""
        rows = self.manifest.rows
        return rows[(rows["split"] == split) & ((rows["caption"] != "") | (not captioned))].sort_values(
            "image"
        )

    def images(self, rows: pd.DataFrame) -> ArrayFile | WithFlips:
        """The rows' images and then, for training with flips, the same again mirrored."""
        batches = read_batches(list(rows["path"]), self._settings.image_size, _BATCH)
        images = self._cached("images", rows, "", len(rows), batches)
        return WithFlips(images) if self._copies(rows) == 2 else images

    def labels(self, rows: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """One value for each row, repeated to match `images`."""
        return np.concatenate([values] * self._copies(rows))

    def derived(
        self, name: str, rows: pd.DataFrame, digest: str, function: Callable[..., np.ndarray]
    ) -> ArrayFile:
        """`function` of each batch of `images`. `digest` identifies the weights behind it."""
        count = len(rows) * self._copies(rows)

        def batches() -> Iterator[np.ndarray]:
            images = self.images(rows)
            for start in range(0, count, _BATCH):
                yield function(images[np.arange(start, min(start + _BATCH, count))])

        return self._cached(name, rows, f"{digest} {count}", count, batches())

    def _copies(self, rows: pd.DataFrame) -> int:
        return 2 if self._settings.flips and (rows["split"] == "train").all() else 1

    def _cached(
        self, name: str, rows: pd.DataFrame, salt: str, count: int, batches: Iterable[np.ndarray]
    ) -> ArrayFile:
        key = hashlib.sha256(
            f"{salt} {self._settings.image_size} {''.join(rows['digest'])}".encode()
        ).hexdigest()
        tracked = progress.track(batches, f"Preparing {name}", -(-count // _BATCH))
        return ArrayFile.cached(self._cache / f"{name}-{key[:16]}.npy", count, tracked)
