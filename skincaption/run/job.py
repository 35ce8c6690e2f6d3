"""What a recipe is given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import keras
import numpy as np
import pandas as pd

from skincaption.core.batches import batches, map_batches
from skincaption.core.errors import InputError
from skincaption.layers._backend import Tensor
from skincaption.run.data import Column, Copying, Rows, RunData
from skincaption.settings.config import Settings
from skincaption.settings.sections import Schedule
from skincaption.stages import networks
from skincaption.stages.encoders import Encoder, as_w
from skincaption.stages.networks import Network
from skincaption.stages.parts import Parts
from skincaption.store.bundle import Stage
from skincaption.training.examples import Examples
from skincaption.training.loop import Loop
from skincaption.training.trainer import Trainer
from skincaption.training.workers import Workers

SPLITS = ("train", "validation")
_BATCH = 32


@dataclass(frozen=True)
class Job:
    """`parts` has the earlier stages, and `start` is the same stage of the model that is being fine-tuned."""

    settings: Settings
    data: RunData
    parts: Parts
    start: Stage | None
    workers: Workers
    folder: Path
    encoder: Encoder | None = None

    @contextmanager
    def scope(self, precision: str = "float32") -> Iterator[None]:
        """Networks made in here are seeded, and are mirrored on every device."""
        keras.utils.set_random_seed(self.settings.seed)
        with networks.precision(precision), self.workers.strategy.scope():
            yield

    def features(self, rows: pd.DataFrame, copies: Copying | None = None, flips: bool = True) -> Column:
        """z_e of `RunData.images`. All stages share them, so each copy of an image is encoded once in a run."""
        digest = self.parts.bundle.stage("vqgan").digest
        return self.data.derived("features", rows, digest, self.parts.codes.features, copies, flips)

    def raw_encoded(self, rows: pd.DataFrame, copies: Copying | None, flips: bool = True) -> Column:
        """The frozen encoder's features. A file has none for mirrored or augmented copies."""
        encoder = cast(Encoder, self.parts.encoder.given if "encoder" in self.parts else self.encoder)
        paths = rows["path"].to_numpy(str)
        if encoder.kind == "file":
            return Rows(paths, np.arange(len(paths)), lambda some: encoder.features(None, list(some)))
        digest = f"{encoder.probe.round(2).tolist()} {self.settings.encoder}"
        return self.data.derived(
            "encoded", rows, digest, lambda pixels: encoder.features(pixels, []), copies, flips
        )

    def encoded(self, rows: pd.DataFrame, copies: Copying | None, flips: bool = True) -> Column:
        raw = self.raw_encoded(rows, copies, flips)
        return Rows(raw, np.arange(len(raw)), self.parts.encoder.standardised)

    def latents(self, rows: pd.DataFrame, copies: Copying) -> np.ndarray:
        """w of `RunData.images`."""
        if not self.settings.encoder.enabled:
            return self.from_features(self.parts.latent_space.embed, rows, copies)
        return self.mean_encoded(rows, copies)

    def mean_encoded(self, rows: pd.DataFrame, copies: Copying | None, flips: bool = True) -> np.ndarray:
        grids = self.encoded(rows, copies, flips)
        return map_batches(lambda part: as_w(grids[part]), np.arange(len(grids)), size=_BATCH)

    def fine_codes(self, rows: pd.DataFrame, copies: Copying) -> Column:
        digest, encode = self.parts.bundle.stage("fine").digest, self.parts.fine.encode
        return self.data.derived("fine codes", rows, digest, encode, copies)

    def from_features(
        self, function: Callable[..., Tensor], rows: pd.DataFrame, copies: Copying | None
    ) -> np.ndarray:
        """What is small enough to hold in memory, such as codes or w."""
        features = self.features(rows, copies)
        return np.concatenate(
            [function(features[part]) for part in batches(np.arange(len(features)), _BATCH)]
        )

    def started(self, network: Network, added: keras.Layer | None = None) -> Network:
        """`added` is the network's last layer, which the model to start from may lack."""
        if self.start is not None:
            weights = list(self.start.weights)
            if added and len(weights) < len(network.weights):
                weights += added.get_weights()
            if [array.shape for array in weights] != [tuple(w.shape) for w in network.weights]:
                raise InputError(
                    f"The settings give '{self.folder.name}' other sizes than the model to start from has. "
                    "Leave out the preset and any settings that change the network."
                )
            network.set_weights(weights)
        return network

    def loop(
        self, trainer: Trainer, network: keras.Model, examples: list[Examples], schedule: Schedule
    ) -> Loop:
        training, validation = examples
        return Loop(
            trainer, network, training, validation, schedule, self.settings.runtime, self.folder, self.workers
        )


def steps_per_epoch(examples: list[Examples], schedule: Schedule) -> int:
    return examples[0].steps(schedule.batch_size, schedule.max_steps_per_epoch)
