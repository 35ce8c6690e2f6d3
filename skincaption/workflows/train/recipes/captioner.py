"""The transformer from codes to captions."""

from dataclasses import replace

import numpy as np

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.inference import networks
from skincaption.inference.captioning import sentence_tokens
from skincaption.store.bundle import Stage
from skincaption.text.tokenizer import Tokenizer, padded
from skincaption.training import CaptionTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer
from skincaption.workflows.train.data import for_each_copy
from skincaption.workflows.train.job import SPLITS, Job, steps_per_epoch


def train(job: Job) -> Stage:
    settings, manifest = job.settings.captioner, job.data.manifest
    captions, layers = manifest.clean_captions, manifest.vocabulary.layers if manifest.is_controlled else ()
    sentences = [[layer.sentence(finding) for finding in layer.findings] for layer in layers]
    tokenizer = (
        Tokenizer(job.start.details["tokens"])
        if job.start
        else Tokenizer.learn(
            captions[job.data.rows("train", captioned=True).index],
            settings.vocabulary_size,
            whole_words=(sentence for layer in sentences for sentence in layer),
        )
    )
    spelt = sentence_tokens(tokenizer, manifest.vocabulary) if layers else []
    if spelt is None:
        raise InputError(
            "The model to start from has no tokens for some words of this vocabulary. Train afresh."
        )
    examples = []
    for split in SPLITS:
        rows = job.data.rows(split, captioned=True)
        pieces, most = tokenizer.split(list(captions[rows.index])), settings.max_tokens - 2
        tokens = padded([row[:most] for row in pieces])
        if cut := sum(len(row) > most for row in pieces):
            progress.note(f"{cut} {split} captions are cut at captioner.max_tokens = {settings.max_tokens}")
        codes = job.from_features(job.parts.codes.quantize, rows, settings.augmented_copies)
        examples.append(Examples([codes, for_each_copy(tokens, codes)]))

    codebook = job.parts.codes.network.quantizer.lookup(np.arange(job.settings.vqgan.codebook_size))
    with job.scope():
        trainer = CaptionTrainer(
            job.started(networks.new_captioner(job.settings, len(tokenizer.tokens))), seed=job.settings.seed
        )
        if settings.embed_codebook:
            trainer.captioner.set_codebook(codebook)
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings)))
    result = job.loop(trainer, trainer.captioner, examples, settings).run()
    text = {
        "tokens": tokenizer.tokens,
        "vocabulary": manifest.vocabulary.model_dump(mode="json"),
        "sentences": spelt,
    }
    return replace(result, details={**result.details, **text})
