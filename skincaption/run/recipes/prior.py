"""The prior that fills in fine codes under the VQ-GAN's."""

from dataclasses import dataclass

import numpy as np

from skincaption.run.data import Column
from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.stages import networks
from skincaption.stages.painter import as_context
from skincaption.store.bundle import Stage
from skincaption.training import PriorTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer

# The prior is local, so it learns from squares of this many coarse codes. Each image gives several.
_CROP, _CROPS = 8, 16


@dataclass(frozen=True, eq=False)
class _Crops:
    """Squares of grids that have `ratio` cells to a coarse code. Their places follow from the row number alone."""

    grids: Column
    ratio: int
    vectors: np.ndarray | None = None

    def __len__(self) -> int:
        return _CROPS * len(self.grids)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        grids = self.grids[indices % len(self.grids)]
        side = min(_CROP * self.ratio, grids.shape[1])
        crops = np.empty((len(grids), side, side), np.int32)
        for crop, grid, index in zip(crops, grids, indices, strict=True):
            top, left = self.ratio * np.random.default_rng(index).integers(
                (len(grid) - side) // self.ratio + 1, size=2
            )
            crop[...] = grid[top : top + side, left : left + side]
        return crops if self.vectors is None else self.vectors[crops]


def train(job: Job) -> Stage:
    settings, contexts = job.settings.prior, as_context(job.parts.codes)
    examples = [
        Examples(
            [
                _Crops(job.from_features(job.parts.codes.quantize, rows, settings), 1, contexts),
                _Crops(job.fine_codes(rows, settings), job.settings.fine_ratio),
            ]
        )
        for rows in map(job.data.rows, SPLITS)
    ]
    codebook = job.parts.fine.vectors
    with job.scope(settings.precision):
        trainer = PriorTrainer(job.started(networks.new_prior(job.settings)), seed=job.settings.seed)
        trainer.prior.set_codebook(codebook)
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings), muon=True))
    return job.loop(trainer, trainer.prior, examples, settings).run()
