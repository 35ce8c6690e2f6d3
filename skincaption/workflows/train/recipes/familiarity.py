"""What the training images look like, so that others can be flagged."""

from collections.abc import Iterator

import numpy as np

from skincaption.core import progress
from skincaption.inference.familiarity import Familiarity
from skincaption.store.bundle import Stage
from skincaption.training.examples import Examples
from skincaption.workflows.train.job import Job

_FAMILIAR_BATCH, _FAMILIAR_BATCHES = 24, 120


def train(job: Job) -> Stage:
    def sample(split: str) -> Iterator[np.ndarray]:
        images = job.data.images(job.data.rows(split), job.settings.familiarity)
        batches = Examples([images]).shuffled(_FAMILIAR_BATCH, _FAMILIAR_BATCHES, (job.settings.seed,))
        return (images[batch] for batch in progress.track(batches, "familiarity"))

    return Stage(Familiarity.fit(sample("train"), sample("validation"), job.settings.seed).weights)
