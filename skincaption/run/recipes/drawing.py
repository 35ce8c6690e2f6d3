"""The prior that draws the VQ-GAN's codes from a caption."""

from dataclasses import replace

from skincaption.run.data import for_each_copy
from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.stages import networks
from skincaption.stages.drawing import as_context
from skincaption.store.bundle import Stage
from skincaption.training import PriorTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer


def train(job: Job) -> Stage:
    settings, manifest = job.settings.drawing, job.data.manifest
    splits = [job.data.rows(split, captioned=True) for split in SPLITS]
    findings = [manifest.findings.loc[rows.index] for rows in splits]
    words = {
        layer.name: sorted(
            {word for stated in findings[0][layer.name] for word in layer.findings.get(stated, ())}
        )
        for layer in manifest.vocabulary.layers
    }
    examples = []
    for rows, stated in zip(splits, findings, strict=True):
        codes = job.from_features(job.parts.codes.quantize, rows, settings)
        context = as_context(stated.to_dict("records"), words, manifest.vocabulary)
        examples.append(Examples([for_each_copy(context, codes), codes]))

    groups, codebook = tuple(map(len, words.values())), job.parts.codes.vectors
    # A channel of the context means one word, so weights that learnt other words are no start.
    job = job if job.start and job.start.details["words"] == words else replace(job, start=None)
    with job.scope(settings.precision):
        network = job.started(networks.new_drawing_prior(job.settings, sum(groups)))
        network.set_codebook(codebook)
        trainer = PriorTrainer(network, context_groups=groups, seed=job.settings.seed)
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings), muon=True))
    result = job.loop(trainer, network, examples, settings).run()
    text = {"words": words, "vocabulary": manifest.vocabulary.model_dump(mode="json")}
    return replace(result, details={**result.details, **text})
