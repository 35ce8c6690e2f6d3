"""What the training images look like, so that others can be flagged."""

from collections.abc import Iterator

import numpy as np

from skincaption.core import progress
from skincaption.run.job import Job
from skincaption.slides.patches.presence import shows_epidermis
from skincaption.stages.familiarity import Familiarity
from skincaption.store.bundle import Stage
from skincaption.training.examples import Examples

_FAMILIAR_BATCH, _FAMILIAR_BATCHES = 24, 120
# Patches must show an epidermis only if this share of the training images does: they may be of another tissue.
_SKIN_SHARE, _SKIN_SAMPLE = 0.85, 200


def train(job: Job) -> Stage:
    def sample(split: str) -> Iterator[np.ndarray]:
        images = job.data.images(job.data.rows(split), job.settings.familiarity)
        batches = Examples([images]).shuffled(_FAMILIAR_BATCH, _FAMILIAR_BATCHES, (job.settings.seed,))
        return (images[batch] for batch in progress.track(batches, "familiarity"))

    images = job.data.images(job.data.rows("train"), flips=False)
    some = np.unique(np.linspace(0, len(images) - 1, _SKIN_SAMPLE).astype(int))
    return Stage(
        Familiarity.fit(sample("train"), sample("validation"), job.settings.seed).weights,
        {"needs_epidermis": bool(shows_epidermis(images[some]).mean() >= _SKIN_SHARE)},
    )
