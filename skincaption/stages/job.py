"""What a stage is given to train with: the run's data, cached on disk, and the one training loop."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.batches import batches, map_batches
from skincaption.core.errors import InputError
from skincaption.data.images import read_batches
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.settings.sections import Schedule
from skincaption.stages import Kind, StagedModel
from skincaption.stages.stage import Stage, precision, training_captions
from skincaption.training.examples import ArrayFile, Examples, Stacked, Variants
from skincaption.training.loop import Loop, new_optimizer
from skincaption.training.trainer import Trainer
from skincaption.training.workers import Workers

_BATCH, _FEATURES_BATCH = 8, 32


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


@dataclass
class RunData:
    """Images and what is derived from them, each decoded or encoded once in a run.

    Training rows are followed by their mirror images, if `flips` and the settings allow that, and then by the
    augmented `copies` that a stage's settings ask for. If the cache `is_shared` by runs that split one manifest
    differently, each result is derived for all its rows.
    """

    manifest: Manifest
    settings: Settings
    cache: Path
    workers: Workers
    is_shared: bool = False

    @cached_property
    def captions(self) -> pd.Series:
        return training_captions(self.manifest)

    def rows(self, split: str, captioned: bool = False) -> pd.DataFrame:
        """Sorted by name, so that sorting the spreadsheet does not change a run."""
        rows = self.manifest.rows[self.manifest.rows["split"] == split].sort_values("image")
        return rows[self.captions[rows.index] != ""] if captioned else rows

    def images(
        self, rows: pd.DataFrame, copies: Copying | None = None, flips: bool = True, size: int | None = None
    ) -> Variants:
        size = size or self.settings.data.image_size
        images = self.cached("images", rows, str(size), read_batches(list(rows["path"]), size, _BATCH))
        if not (rows["split"] == "train").all():
            return Variants(images, flips=False)
        variants = Variants(images, flips and self.settings.data.flips, seed=self.settings.seed)
        if copies is None:
            return variants
        return replace(variants, augmented=copies.augmented_copies, kind=copies.augmentation)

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
        every = rows
        if self.is_shared:
            every = self.manifest.rows.assign(split="train").sort_values("image")
            every = every if (rows["caption"] == "").any() else every[every["caption"] != ""]
        images, files = self.images(every, copies, flips), []
        for copy, numbers in enumerate(batches(np.arange(len(images)), len(every))):
            results = (np.asarray(function(images[part])) for part in batches(numbers, _BATCH))
            files.append(self.cached(name, every, f"{digest} {_copy_name(images, copy)}", results))
        count = len(files) if (rows["split"] == "train").all() else 1
        places = len(every) * np.arange(count)[:, None] + every.index.get_indexer(rows.index)
        return Rows(Stacked(files), places.ravel())

    def cached(self, name: str, rows: pd.DataFrame, recipe: str, parts: Iterable[np.ndarray]) -> ArrayFile:
        """`parts` are batches with a result for each row. They are computed only if `recipe` or an image is new."""
        key = hashlib.sha256(f"{recipe} {''.join(rows['digest'])}".encode()).hexdigest()
        path = self.cache / f"{name}-{key[:16]}.npy"
        tracked = progress.track(parts, f"Preparing {name}", -(-len(rows) // _BATCH))
        self.workers.by_chief(lambda: path.exists() or ArrayFile.write(path, len(rows), tracked))
        return ArrayFile(path)


def _copy_name(images: Variants, copy: int) -> str:
    """It names only what decides this copy, so that stages with other augmentation still share the plain ones."""
    if copy <= images.flips:
        return "mirrored" if copy else "original"
    return f"{images.kind} copy {copy}, seed {images.seed}, flips {images.flips}"


@dataclass(frozen=True)
class Job:
    """The training of one stage, in `folder`. `model` has the earlier stages, and `parent` is being fine-tuned."""

    kind: type[Stage]
    data: RunData
    model: StagedModel
    parent: StagedModel | None
    folder: Path

    @property
    def settings(self) -> Settings:
        return self.model.settings

    @property
    def manifest(self) -> Manifest:
        return self.data.manifest

    @property
    def schedule(self) -> Schedule:
        return getattr(self.settings, self.kind.name)

    def start(self, kind: type[Kind]) -> Kind | None:
        """That stage of the model that is being fine-tuned."""
        return self.parent.stage(kind) if self.parent and kind.name in self.parent.stages else None

    def examples(self, columns: Callable[[pd.DataFrame], Sequence[Any]], least: int = 0) -> list[Examples]:
        """The `columns` of the training rows, and those of the validation rows.

        Short columns are repeated, so one label serves each copy of its image. Training gets at `least` so many.
        """
        examples = []
        for split, count in (("train", least), ("validation", 0)):
            made = columns(self.data.rows(split, self.kind.needs_captions))
            numbers = np.arange(max(count, *map(len, made)))
            examples.append(Examples([Rows(column, numbers % len(column)) for column in made]))
        return examples

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], column: Any) -> Column:
        """`function` of the rows, as they are asked for."""
        return Rows(column, np.arange(len(column)), function)

    def in_memory(self, function: Callable[..., Any], column: Column) -> np.ndarray:
        """`function` of all rows, for results as small as codes or w."""
        return map_batches(lambda part: function(column[part]), np.arange(len(column)), size=_FEATURES_BATCH)

    @contextmanager
    def scope(self, policy: str = "float32") -> Iterator[None]:
        """Networks made in here are seeded, and are mirrored on every device."""
        keras.utils.set_random_seed(self.settings.seed)
        with precision(policy), self.data.workers.strategy.scope():
            yield

    def started(self, network: keras.Model, weights: Sequence[np.ndarray] | None = None) -> keras.Model:
        """`network` with the given weights, else with those of the stage that is being fine-tuned, if any."""
        if (start := self.start(self.kind)) is not None:
            weights = weights or start.weights
            if [array.shape for array in weights] != [tuple(variable.shape) for variable in network.weights]:
                raise InputError(
                    f"The settings give '{self.kind.name}' other sizes than the model to start from has. "
                    "Leave out the preset and any settings that change the network."
                )
            network.set_weights(weights)
        return network

    def steps_per_epoch(self, examples: list[Examples]) -> int:
        return examples[0].steps(self.schedule.batch_size, self.schedule.max_steps_per_epoch)

    def optimizer(self, examples: list[Examples], muon: bool = False, **changes: float) -> keras.Optimizer:
        """As the stage's settings say, but for `changes`."""
        return new_optimizer(
            self.schedule.model_copy(update=changes), self.steps_per_epoch(examples), muon=muon
        )

    def fit(
        self,
        stage: Kind,
        trainer: Trainer,
        network: keras.Model,
        examples: list[Examples],
        after_epoch: Callable[[int], None] | None = None,
    ) -> Kind:
        """`stage` with the weights that `network` had in its best epoch."""
        training, validation = examples
        surroundings = self.schedule, self.settings.runtime, self.folder, self.data.workers
        best = Loop(trainer, network, training, validation, *surroundings, after_epoch).run()
        return type(stage)(self.model, stage.record.model_copy(update=best.details), best.weights)
