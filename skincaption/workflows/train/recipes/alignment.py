"""The CNN of Spinks & Moens, from images to the ARAE's codes."""

from dataclasses import replace

from skincaption.inference import networks
from skincaption.store.bundle import Stage
from skincaption.training import AlignmentTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer
from skincaption.workflows.train.job import SPLITS, Job, steps_per_epoch


def train(job: Job) -> Stage:
    settings, manifest, space = job.settings.alignment, job.data.manifest, job.parts.text_space
    captions, examples = manifest.clean_captions, []
    for rows in (job.data.rows(split, captioned=True) for split in SPLITS):
        # No flips: captions can name left and right.
        inputs = (
            job.data.images(rows, flips=False, size=settings.load_size)
            if settings.source == "pixels"
            else job.features(rows, flips=False)
        )
        examples.append(
            Examples([inputs, space.tokenizer.rows(list(captions[rows.index]), space.network.length)])
        )
    with job.scope():
        arae = networks.new_arae(job.settings, space.network.vocabulary_size, space.network.length)
        arae.set_weights(space.network.get_weights())
        trainer = AlignmentTrainer(
            job.started(networks.new_alignment(job.settings)),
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
