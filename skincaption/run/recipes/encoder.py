"""What a model keeps of a frozen encoder: how to know it again, and the mean and deviation of its features."""

from typing import cast

import numpy as np

from skincaption.core.batches import batches
from skincaption.run.job import Job
from skincaption.stages.encoders import Encoder
from skincaption.store.bundle import Stage

_BATCH = 32


def train(job: Job) -> Stage:
    encoder, captioned = cast(Encoder, job.encoder), job.data.rows("train", captioned=True)
    grids = job.raw_encoded(captioned if len(captioned) else job.data.rows("train"), None, flips=False)
    shape = grids[np.zeros(1, int)].shape[1:]
    mean, square = np.zeros((2, shape[-1]))
    for part in batches(np.arange(len(grids)), _BATCH):
        values = grids[part].astype(float)
        mean += values.mean(axis=(1, 2)).sum(axis=0) / len(grids)
        square += np.square(values).mean(axis=(1, 2)).sum(axis=0) / len(grids)
    variance = np.maximum(square - mean**2, 0)
    # A channel that hardly varied in training must not swamp the rest when it does.
    deviation = np.sqrt(
        variance + 0.05 * np.median(variance[variance > 0]) if variance.any() else 1 + variance
    )
    weights = [array.astype(np.float32) for array in (mean, deviation, encoder.probe)]
    return Stage(weights, {"kind": encoder.kind, "name": encoder.name, "shape": list(shape)})
