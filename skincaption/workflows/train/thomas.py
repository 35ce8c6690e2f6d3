"""The stages of Thomas et al.: VQ-GAN, captioner, feature autoencoder and concepts; and our flag."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.data.images import from_network, tile, to_network
from skincaption.inference import concepts, networks
from skincaption.inference.familiarity import Familiarity
from skincaption.layers._backend import in_graph
from skincaption.losses import PerceptualLoss, TextureLoss
from skincaption.settings.config import VQGANSettings
from skincaption.store.bundle import Stage
from skincaption.text.tokenizer import Tokenizer
from skincaption.text.tokens import UNKNOWN
from skincaption.training import CaptionTrainer, FeatureTrainer, VQGANTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer
from skincaption.workflows.train.data import for_each_copy
from skincaption.workflows.train.job import SPLITS, Job, steps_per_epoch

_PICTURED = 8
_FAMILIAR_BATCH, _FAMILIAR_BATCHES = 24, 150


def train_vqgan(job: Job) -> Stage:
    settings = job.settings.vqgan
    with job.scope(settings.precision):
        perceptual = _perceptual_loss(settings)
    training, validation = (
        job.data.images(job.data.rows(split), settings.augmented_copies) for split in SPLITS
    )
    examples = [Examples([replace(training, crop=settings.crop_size)]), Examples([validation])]
    steps = steps_per_epoch(examples, settings)
    with job.scope(settings.precision):
        trainer = VQGANTrainer(
            job.started(networks.new_vqvae(job.settings)),
            networks.new_discriminator(job.settings),
            perceptual,
            perceptual_weight=settings.perceptual_weight,
            l1_pooling=settings.l1_pooling,
            adversarial_loss=settings.adversarial_loss,
            adversarial_weight=settings.adversarial_weight,
            adaptive_weight=settings.adaptive_weight,
            warmup_steps=round(settings.warmup_epochs * steps),
            ramp_steps=round(settings.ramp_epochs * steps),
            micro_batch_size=job.settings.runtime.micro_batch_size,
            seed=job.settings.seed,
        )
        trainer.compile(new_optimizer(settings, steps), new_optimizer(settings, steps, decays=False))

    (originals,) = examples[1].take(examples[1].shuffled(_PICTURED, 1, (0,))[0])
    reconstruct = in_graph(lambda images: trainer.vqvae.decode(trainer.vqvae.encode(images)))

    def draw(epoch: int) -> None:
        picture = tile([originals, from_network(reconstruct(to_network(originals.astype(np.float32))))])
        with files.replacing(job.folder / "reconstructions" / f"epoch-{epoch:04d}.png") as scratch:
            picture.save(scratch)
        tf.summary.image("vqgan/reconstructions", np.asarray(picture)[None])

    return replace(job.loop(trainer, trainer.vqvae, examples, settings), after_epoch=draw).run()


def _perceptual_loss(settings: VQGANSettings) -> PerceptualLoss | TextureLoss | None:
    network, blocks = (settings.perceptual, settings.perceptual_weights_file), settings.perceptual_blocks
    if not settings.perceptual_weight:
        return None
    if settings.perceptual_compares == "texture":
        return TextureLoss(*network, blocks)
    return PerceptualLoss(*network, settings.perceptual_channel_weights_file, blocks)


def train_captioner(job: Job) -> Stage:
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
    sentence_tokens = [tokenizer.split(layer) for layer in sentences]
    if any(UNKNOWN in sentence for layer in sentence_tokens for sentence in layer):
        raise InputError(
            "The model to start from has no tokens for some words of this vocabulary. Train afresh."
        )
    examples = []
    for split in SPLITS:
        rows = job.data.rows(split, captioned=True)
        tokens, cut = tokenizer.encode(list(captions[rows.index]), settings.max_tokens)
        if cut:
            progress.note(f"{cut} {split} captions are cut at captioner.max_tokens = {settings.max_tokens}")
        codes = job.data.derived("codes", rows, job.lineage, job.model.encode, settings.augmented_copies)
        examples.append(Examples([codes, for_each_copy(tokens, codes)]))

    codebook = job.model.vqvae.quantizer.lookup(np.arange(job.settings.vqgan.codebook_size))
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
        "sentences": sentence_tokens,
    }
    return replace(result, details={**result.details, **text})


def train_features(job: Job) -> Stage:
    settings = job.settings.features
    examples = [
        Examples(
            [job.data.derived("z_e", rows, job.lineage, job.model._all_features, settings.augmented_copies)]
        )
        for rows in map(job.data.rows, SPLITS)
    ]
    with job.scope():
        trainer = FeatureTrainer(job.started(networks.new_autoencoder(job.settings)), seed=job.settings.seed)
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings)))
    return job.loop(trainer, trainer.autoencoder, examples, settings).run()


def train_concepts(job: Job) -> Stage:
    settings, manifest = job.settings.concepts, job.data.manifest
    splits = [job.data.rows(split) for split in SPLITS]
    cached = [
        job.data.derived("w", rows, job.lineage, job.model.embed, settings.augmented_copies)
        for rows in splits
    ]
    training, validation = (latents[np.arange(len(latents))] for latents in cached)
    fitted = {}
    for name, definition in settings.define.items():
        try:
            classes = [
                concepts.concept_classes(definition, manifest.findings.loc[rows.index], manifest.vocabulary)
                for rows in splits
            ]
            negative, positive = (np.sum(classes[0] == label) for label in (0, 1))
            if min(negative, positive) < settings.min_examples:
                raise InputError(
                    f"{positive} positive and {negative} negative training images, "
                    f"and concepts.min_examples is {settings.min_examples}"
                )
            fitted[name] = concepts.fit_concept(
                training, for_each_copy(classes[0], training), settings.direction, (validation, classes[1])
            )
        except InputError as reason:
            progress.note(f"Skipping the concept '{name}': {reason}.")
    return Stage(
        concepts.pack(fitted.values()),
        {
            "names": list(fitted),
            "from_findings": list(fitted),
            "vocabulary": manifest.vocabulary.model_dump(mode="json"),
        },
    )


def fit_familiarity(job: Job) -> Stage:
    def sample(split: str) -> Iterator[np.ndarray]:
        images = job.data.images(job.data.rows(split), job.settings.familiarity.augmented_copies)
        batches = Examples([images]).shuffled(_FAMILIAR_BATCH, _FAMILIAR_BATCHES, (job.settings.seed,))
        return (images[batch] for batch in progress.track(batches, "familiarity"))

    return Stage(Familiarity.fit(*map(sample, SPLITS)).weights)
