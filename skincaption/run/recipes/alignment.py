"""The CNN of Spinks & Moens, from images to the ARAE's codes."""

from dataclasses import replace

import pandas as pd

from skincaption.run.data import Column
from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.stages import networks
from skincaption.store.bundle import Stage
from skincaption.training import AlignmentTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer


def _inputs(job: Job, rows: pd.DataFrame) -> Column:
    """No flips: captions can name left and right."""
    settings = job.settings.alignment
    if settings.source == "pixels":
        return job.data.images(rows, flips=False, size=settings.load_size)
    if settings.source == "vqgan":
        return job.features(rows, flips=False)
    return job.mean_encoded(rows, None, flips=False)[:, None, None]


def train(job: Job) -> Stage:
    settings, manifest, space = job.settings.alignment, job.data.manifest, job.parts.text_space
    captions, examples = manifest.clean_captions, []
    for rows in (job.data.rows(split, captioned=True) for split in SPLITS):
        tokens = space.tokenizer.rows(list(captions[rows.index]), space.network.length)
        examples.append(Examples([_inputs(job, rows), tokens]))
    with job.scope():
        arae = networks.new_arae(job.settings, space.network.vocabulary_size, space.network.length)
        arae.set_weights(space.network.get_weights())
        trainer = AlignmentTrainer(
            job.started(networks.new_alignment(job.settings, job.parts.feature_width)),
            arae,
            method=settings.method,
            temperature=settings.temperature,
            seed=job.settings.seed,
        )
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings)))
    result = job.loop(trainer, trainer.network, examples, settings).run()
    text = {
        "is_controlled": manifest.is_controlled,
        "vocabulary": manifest.vocabulary.model_dump(mode="json"),
    }
    return replace(result, details={**result.details, **text})
