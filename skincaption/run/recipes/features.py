"""The autoencoder from the VQ-GAN's features to w and back."""

from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.stages import networks
from skincaption.store.bundle import Stage
from skincaption.training import FeatureTrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import new_optimizer


def train(job: Job) -> Stage:
    settings = job.settings.features
    examples = [Examples([job.features(job.data.rows(split), settings)]) for split in SPLITS]
    with job.scope():
        trainer = FeatureTrainer(job.started(networks.new_autoencoder(job.settings)), seed=job.settings.seed)
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings)))
    return job.loop(trainer, trainer.autoencoder, examples, settings).run()
