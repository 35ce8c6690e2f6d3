"""A second, shallow VQ-VAE, whose small codes keep each nucleus in its place."""

from dataclasses import replace

from skincaption.losses import ssim_loss
from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.stages import networks
from skincaption.store.bundle import Stage
from skincaption.training import VQGANTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer

# SSIM hardly notices a tint on the glass, so L1 must count for more.
_SSIM_WEIGHT = 0.5


def train(job: Job) -> Stage:
    settings = job.settings.fine
    training, validation = (job.data.images(job.data.rows(split), settings) for split in SPLITS)
    crop = min(
        settings.crop_size // settings.pixel_block * settings.pixel_block, job.settings.data.image_size
    )
    examples = [Examples([replace(training, crop=crop)]), Examples([validation])]
    with job.scope():
        network = job.started(networks.new_fine_vqvae(job.settings))
        trainer = VQGANTrainer(
            network,
            None,
            ssim_loss,
            perceptual_weight=_SSIM_WEIGHT,
            seed=job.settings.seed,
            xla=job.settings.runtime.xla,
        )
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings), muon=True))
    return job.loop(trainer, network, examples, settings).run()
