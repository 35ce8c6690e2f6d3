"""The transformer from codes to captions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.inference import networks
from skincaption.inference.calibration import fit_temperature
from skincaption.inference.captioning import Captioner, sentence_tokens
from skincaption.layers.cells import ABSENT
from skincaption.store.bundle import Stage, lineage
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
        codes = _codes(job, rows)
        examples.append(Examples([codes, for_each_copy(tokens, codes)]))

    codebook = job.parts.codes.vectors
    fine_codebook = job.parts.fine.vectors if job.settings.captions_read_fine_codes else None
    with job.scope():
        network = networks.new_captioner(job.settings, len(tokenizer.tokens))
        trainer = CaptionTrainer(job.started(network, network.cells), seed=job.settings.seed)
        if settings.embed_codebook:
            network.set_codebook(codebook)
        if network.cells:
            network.set_codebook(fine_codebook, fine=True)
        trainer.compile(
            new_optimizer(settings, steps_per_epoch(examples, settings), muon=settings.optimizer == "muon")
        )
    result = job.loop(trainer, trainer.captioner, examples, settings).run()
    text = {
        "temperatures": _temperatures(job, result, tokenizer, spelt) if spelt else {},
        "tokens": tokenizer.tokens,
        "vocabulary": manifest.vocabulary.model_dump(mode="json"),
        "sentences": spelt,
    }
    return replace(result, details={**result.details, **text})


def _codes(job: Job, rows: pd.DataFrame) -> np.ndarray:
    settings, parts = job.settings.captioner, job.parts
    if not settings.standard_stain and not job.settings.captions_read_fine_codes:
        return job.from_features(parts.codes.quantize, rows, settings)
    source = f"{lineage('captioner', job.settings, parts.bundle.stages)} {settings.standard_stain}"
    cached = job.data.derived(
        "codes", rows, source, lambda pixels: parts.caption_codes(parts.views(pixels)[0]), settings
    )
    seen = cached[np.arange(len(cached))]
    if not (rows["split"] == "train").all():
        return seen
    # The images' plain codes too: users give the network what `Model.encode` gives them.
    features = job.features(rows, flips=False)
    plain = map_batches(lambda part: parts.codes.quantize(features[part]), np.arange(len(features)), size=32)
    if seen.ndim == 4:
        plain = np.concatenate([plain[..., None], np.full_like(seen[: len(plain), ..., 1:], ABSENT)], axis=-1)
    return np.concatenate([seen, plain])


def _temperatures(
    job: Job, result: Stage, tokenizer: Tokenizer, sentences: list[list[list[int]]]
) -> dict[str, float]:
    """For each layer that the validation captions describe."""
    manifest, rows = job.data.manifest, job.data.rows("validation", captioned=True)
    network = networks.restored(result, networks.new_captioner, job.settings, len(tokenizer.tokens))
    captioner = Captioner(network, tokenizer, manifest.vocabulary, sentences, job.settings.captioner, {})
    captions = captioner.caption(
        job.parts.collect(list(rows["path"]), lambda batch: batch.view_codes), "vocabulary"
    )
    temperatures = {}
    for layer in manifest.vocabulary.layers:
        truth = pd.Index(list(layer.findings)).get_indexer(manifest.findings.loc[rows.index, layer.name])
        probabilities = np.array([list(caption.probabilities[layer.name].values()) for caption in captions])
        if (is_stated := truth >= 0).any():
            temperatures[layer.name] = fit_temperature(probabilities[is_stated], truth[is_stated])
    return temperatures
