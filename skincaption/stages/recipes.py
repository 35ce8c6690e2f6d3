"""How each stage is trained, given the data and the stages before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from skincaption import concepts, files, networks, progress
from skincaption.bundle import Stage
from skincaption.config import Schedule, Settings
from skincaption.datasets import Examples
from skincaption.errors import InputError
from skincaption.images import from_network, tile, to_network
from skincaption.layers._backend import in_graph
from skincaption.losses import PerceptualLoss
from skincaption.pipeline import Model
from skincaption.stages.data import RunData
from skincaption.tokenizer import Tokenizer
from skincaption.training import CaptionTrainer, FeatureTrainer, VQGANTrainer
from skincaption.training.loop import Loop, new_optimizer
from skincaption.training.trainer import Trainer

_SPLITS = ("train", "validation")
_PICTURED = 8


@dataclass(frozen=True)
class Job:
    """`model` has the earlier stages, and `parent` is the digest of the one that this stage learns from."""

    settings: Settings
    data: RunData
    model: Model
    parent: str
    strategy: tf.distribute.Strategy
    folder: Path

    def loop(
        self, trainer: Trainer, network: keras.Model, examples: list[Examples], schedule: Schedule
    ) -> Loop:
        return Loop(trainer, network, examples[0], examples[1], schedule, self.settings.runtime, self.folder)


def train_vqgan(job: Job) -> Stage:
    settings = job.settings.vqgan
    perceptual = None
    with job.strategy.scope():
        if settings.perceptual_weight:
            weights = settings.perceptual_weights_file, settings.perceptual_channel_weights_file
            perceptual = PerceptualLoss(settings.perceptual, *weights)
    examples = [Examples([job.data.images(job.data.rows(split))]) for split in _SPLITS]
    steps = _steps(examples, settings)
    with job.strategy.scope():
        trainer = VQGANTrainer(
            networks.new_vqvae(job.settings),
            networks.new_discriminator(job.settings),
            perceptual,
            perceptual_weight=settings.perceptual_weight,
            adversarial_loss=settings.adversarial_loss,
            adversarial_weight=settings.adversarial_weight,
            adaptive_weight=settings.adaptive_weight,
            warmup_steps=round(settings.warmup_epochs * steps),
            ramp_steps=round(settings.ramp_epochs * steps),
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


def train_captioner(job: Job) -> Stage:
    settings, manifest = job.settings.captioner, job.data.manifest
    captions, layers = manifest.clean_captions, manifest.vocabulary.layers if manifest.is_controlled else ()
    sentences = [[layer.sentence(finding) for finding in layer.findings] for layer in layers]
    tokenizer = Tokenizer.learn(
        captions[job.data.rows("train", captioned=True).index],
        settings.vocabulary_size,
        whole_words=(sentence for layer in sentences for sentence in layer),
    )
    examples = []
    for split in _SPLITS:
        rows = job.data.rows(split, captioned=True)
        tokens, cut = tokenizer.encode(list(captions[rows.index]), settings.max_tokens)
        if cut:
            progress.note(f"{cut} {split} captions are cut at captioner.max_tokens = {settings.max_tokens}")
        codes = job.data.derived("codes", rows, job.parent, job.model.encode)
        examples.append(Examples([codes, job.data.labels(rows, tokens)]))

    codebook = job.model.vqvae.quantizer.lookup(np.arange(job.settings.vqgan.codebook_size))
    with job.strategy.scope():
        keras.utils.set_random_seed(job.settings.seed)
        trainer = CaptionTrainer(
            networks.new_captioner(job.settings, len(tokenizer.tokens)), seed=job.settings.seed
        )
        if settings.embed_codebook:
            trainer.captioner.set_codebook(codebook)
        trainer.compile(new_optimizer(settings, _steps(examples, settings)))
    result = job.loop(trainer, trainer.captioner, examples, settings).run()
    text = {
        "tokens": tokenizer.tokens,
        "vocabulary": manifest.vocabulary.model_dump(mode="json"),
        "sentences": [tokenizer.split(layer) for layer in sentences],
    }
    return replace(result, details={**result.details, **text})


def train_features(job: Job) -> Stage:
    def features(images: np.ndarray) -> np.ndarray:
        return np.concatenate(list(job.model._features(images)))

    settings = job.settings.features
    examples = [
        Examples([job.data.derived("z_e", job.data.rows(split), job.parent, features)]) for split in _SPLITS
    ]
    with job.strategy.scope():
        keras.utils.set_random_seed(job.settings.seed)
        trainer = FeatureTrainer(networks.new_autoencoder(job.settings), seed=job.settings.seed)
        trainer.compile(new_optimizer(settings, _steps(examples, settings)))
    return job.loop(trainer, trainer.autoencoder, examples, settings).run()


def train_concepts(job: Job) -> Stage:
    settings, manifest = job.settings.concepts, job.data.manifest
    splits = [job.data.rows(split) for split in _SPLITS]
    cached = [job.data.derived("w", rows, job.parent, job.model.embed) for rows in splits]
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
                training, job.data.labels(splits[0], classes[0]), settings.direction, (validation, classes[1])
            )
        except InputError as reason:
            progress.note(f"Skipping the concept '{name}': {reason}.")
    return Stage(concepts.pack(fitted.values()), {"names": list(fitted)})


def _steps(examples: list[Examples], schedule: Schedule) -> int:
    return examples[0].steps(schedule.batch_size, schedule.max_steps_per_epoch)


RECIPES: dict[str, Callable[[Job], Stage]] = {
    "vqgan": train_vqgan,
    "captioner": train_captioner,
    "features": train_features,
    "concepts": train_concepts,
}
