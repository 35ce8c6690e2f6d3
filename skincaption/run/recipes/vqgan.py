"""The VQ-GAN of Thomas et al.: images to codes and back."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from skincaption.core import files
from skincaption.data.images import from_network, tile, to_network
from skincaption.layers._backend import in_graph
from skincaption.losses import PerceptualLoss, TextureLoss
from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.settings.sections import VQGANSettings
from skincaption.stages import networks
from skincaption.store.bundle import Stage
from skincaption.training import VQGANTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer

_PICTURED = 8


def train(job: Job) -> Stage:
    settings = job.settings.vqgan
    with job.scope(settings.precision):
        perceptual = _perceptual_loss(settings)
    training, validation = (job.data.images(job.data.rows(split), settings) for split in SPLITS)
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
            xla=job.settings.runtime.xla,
        )
        muon = settings.optimizer == "muon"
        trainer.compile(*(new_optimizer(settings, steps, decays, muon) for decays in (True, False)))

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
