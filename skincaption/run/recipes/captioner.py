"""The transformer from codes to captions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.batches import map_batches
from skincaption.layers.cells import ABSENT
from skincaption.models import CaptionTransformer
from skincaption.run.data import Rows, for_each_copy
from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.run.sparing import (
    Sentences,
    Spared,
    lacking_findings,
    new_sentences,
    spared_tokens,
)
from skincaption.stages import networks
from skincaption.stages.calibration import fit_temperature
from skincaption.stages.captioning import Captioner, sentence_tokens
from skincaption.store.bundle import Stage, lineage
from skincaption.text.tokenizer import Tokenizer, padded
from skincaption.text.vocabulary import Vocabulary
from skincaption.training import CaptionTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer


def train(job: Job) -> Stage:
    settings, manifest = job.settings.captioner, job.data.manifest
    tokenizer = _tokenizer(job)
    sentences = (sentence_tokens(tokenizer, manifest.vocabulary) or []) if manifest.is_controlled else []
    examples = [_examples(job, split, tokenizer, sentences) for split in SPLITS]
    if sentences and job.start and len(job.start.details["sentences"]) == len(sentences):
        settings = settings.model_copy(
            update={"learning_rate": settings.learning_rate * settings.tuning_share}
        )
    codebook = None if job.parts.feature_width else job.parts.codes.vectors
    fine_codebook = job.parts.fine.vectors if job.settings.captions_read_fine_codes else None
    with job.scope():
        network = networks.new_captioner(job.settings, len(tokenizer.tokens), job.parts.feature_width)
        trainer = CaptionTrainer(_started(job, network), seed=job.settings.seed)
        if settings.embed_codebook and codebook is not None:
            network.set_codebook(codebook)
        if network.cells:
            network.set_codebook(fine_codebook, fine=True)
        trainer.compile(
            new_optimizer(settings, steps_per_epoch(examples, settings), muon=settings.optimizer == "muon")
        )
    result = job.loop(trainer, trainer.captioner, examples, settings).run()
    text = {
        "temperatures": _temperatures(job, result, tokenizer, sentences) if sentences else {},
        "tokens": tokenizer.tokens,
        "vocabulary": manifest.vocabulary.model_dump(mode="json"),
        "sentences": sentences,
    }
    return replace(result, details={**result.details, **text})


def _tokenizer(job: Job) -> Tokenizer:
    manifest, size = job.data.manifest, job.settings.captioner.vocabulary_size
    captions = list(manifest.clean_captions[job.data.rows("train", captioned=True).index])
    layers = manifest.vocabulary.layers if manifest.is_controlled else ()
    sentences = [layer.sentence(finding) for layer in layers for finding in layer.findings]
    if job.start:
        return Tokenizer(job.start.details["tokens"]).grown(captions, size, sentences)
    return Tokenizer.learn(captions, size, sentences)


def _started(job: Job, network: CaptionTransformer) -> CaptionTransformer:
    """New tokens keep their fresh weights."""
    if not job.start:
        return network
    known, weights = len(job.start.details["tokens"]), list(job.start.weights)
    by_token = network.token_embedding.embeddings, network.to_logits.kernel, network.to_logits.bias
    for variable, axis in zip(by_token, (0, -1, -1), strict=True):
        place = next(place for place, one in enumerate(network.weights) if one is variable)
        if place < len(weights) and weights[place].shape[axis] < variable.shape[axis]:
            old, new = (np.moveaxis(one, axis, 0) for one in (weights[place], np.array(variable.numpy())))
            if old.shape[1:] == new.shape[1:]:
                new[:known] = old[:known]
                weights[place] = np.moveaxis(new, 0, axis)
    return replace(job, start=replace(job.start, weights=weights)).started(network, network.cells)


def _examples(job: Job, split: str, tokenizer: Tokenizer, sentences: Sentences) -> Examples:
    settings, manifest, rows = job.settings.captioner, job.data.manifest, job.data.rows(split, captioned=True)
    pieces, most = tokenizer.split(list(manifest.clean_captions[rows.index])), settings.max_tokens - 2
    if cut := sum(len(row) > most for row in pieces):
        progress.note(f"{cut} {split} captions are cut at captioner.max_tokens = {settings.max_tokens}")
    codes = job.encoded(rows, settings) if job.parts.feature_width else _codes(job, rows)
    columns = [codes, tokens := for_each_copy(padded([row[:most] for row in pieces]), codes)]
    if sentences and job.start and job.start.details["sentences"]:
        stated = manifest.findings.loc[job.data.rows("train").index]
        known, vocabulary = Vocabulary.model_validate(job.start.details["vocabulary"]), manifest.vocabulary
        spared = spared_tokens(vocabulary, sentences, lacking_findings(known, vocabulary, stated))
        size, new = (
            max(len(tokenizer.tokens), settings.vocabulary_size),
            new_sentences(known, vocabulary, sentences),
        )
        columns.append(Spared(tokens, spared, new, sentences[0][0][-1], size))
    least = settings.min_steps_per_epoch * settings.batch_size * (split == "train")
    return Examples([Rows(column, np.arange(max(len(codes), least)) % len(codes)) for column in columns])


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
    network = networks.restored(
        result, networks.new_captioner, job.settings, len(tokenizer.tokens), job.parts.feature_width
    )
    captioner = Captioner(network, tokenizer, manifest.vocabulary, sentences, job.settings.captioner, {}, {})
    captions = captioner.caption(
        job.parts.collect(list(rows["path"]), lambda batch: batch.view_codes), "vocabulary"
    )
    temperatures, before = {}, job.start.details.get("temperatures", {}) if job.start else {}
    for layer in manifest.vocabulary.layers:
        truth = pd.Index(list(layer.findings)).get_indexer(manifest.findings.loc[rows.index, layer.name])
        probabilities = np.array([list(caption.probabilities[layer.name].values()) for caption in captions])
        if (is_stated := truth >= 0).any():
            temperatures[layer.name] = fit_temperature(
                probabilities[is_stated], truth[is_stated], before.get(layer.name, 1)
            )
    return temperatures
