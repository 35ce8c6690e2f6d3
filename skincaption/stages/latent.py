"""The stage "features": the autoencoder from the VQ-GAN's features to a vector w and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.settings.config import Settings
from skincaption.stages.stage import Stage, Tensor, traced
from skincaption.stages.vqgan import VQGAN

if TYPE_CHECKING:
    import keras

    from skincaption.stages.job import Column, Job

AUTOENCODER_KEYS = {"filters", "latent_width", "groups"}
_BATCH = 32


class LatentSpace(Stage):
    name = "features"
    needs_vqgan = True

    @classmethod
    def parents(cls, settings: Settings) -> list[str]:
        return ["vqgan"]

    def new_network(self) -> keras.Model:
        from skincaption.models import FeatureAutoencoder

        sizes = self.settings.features.model_dump(include=AUTOENCODER_KEYS)
        return FeatureAutoencoder(self.settings.code_grid, self.settings.vqgan.code_width, **sizes)

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.training import FeatureTrainer

        stage, vqgan, settings = cls(job.model), job.model.stage(VQGAN), job.settings.features
        layers = (
            job.manifest.vocabulary.layers if settings.findings_weight and job.manifest.is_controlled else ()
        )

        def columns(rows: pd.DataFrame) -> list[Column]:
            stated = job.manifest.findings.loc[rows.index]
            findings = [pd.Index(list(layer.findings)).get_indexer(stated[layer.name]) for layer in layers]
            features = vqgan.training_features(job, rows, settings)
            return [features, np.column_stack(findings)] if layers else [features]

        examples = job.examples(columns)
        with job.scope():
            trainer = FeatureTrainer(
                job.started(stage.new_network()),
                finding_counts=[len(layer.findings) for layer in layers],
                findings_weight=settings.findings_weight,
                seed=job.settings.seed,
            )
            trainer.compile(job.optimizer(examples))
        return job.fit(stage, trainer, trainer.autoencoder, examples)

    @traced
    def embed(self, features: Tensor) -> Tensor:
        return self.network.encode(features)

    @traced
    def features(self, w: Tensor) -> Tensor:
        return self.network.decode(w)

    def codes(self, w: np.ndarray) -> np.ndarray:
        w, width = np.asarray(w, np.float32), self.network.latent_width
        if w.ndim != 2 or w.shape[1] != width or not len(w) or not np.isfinite(w).all():
            raise InputError(f"w must be finite numbers of shape (n, {width}); these have shape {w.shape}.")
        quantize = self.model.stage(VQGAN).quantize
        return map_batches(lambda batch: quantize(self.features(batch)), w, size=_BATCH)
