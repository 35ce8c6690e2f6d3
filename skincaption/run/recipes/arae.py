"""The text autoencoder of Spinks & Moens."""

from dataclasses import replace

import keras
import numpy as np

from skincaption.core.errors import InputError
from skincaption.models import ARAE
from skincaption.run.job import SPLITS, Job, steps_per_epoch
from skincaption.settings.config import Settings
from skincaption.stages import networks
from skincaption.store.bundle import Stage
from skincaption.text.tokenizer import WordTokenizer
from skincaption.text.tokens import END
from skincaption.training import ARAETrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import learning_rate, new_optimizer

_LONGEST_FITTED, _CLOSING_RATE = 40, 2e-3


def train(job: Job) -> Stage:
    settings, captions = job.settings.arae, job.data.manifest.clean_captions
    texts = [list(captions[job.data.rows(split, captioned=True).index]) for split in SPLITS]
    if job.start:
        tokenizer, length = WordTokenizer(job.start.details["tokens"]), job.start.details["length"]
    else:
        tokenizer = WordTokenizer.count(texts[0], settings.min_count, settings.vocabulary_size)
        length = settings.length or tokenizer.encode(texts[0], _LONGEST_FITTED).shape[1]
    corpus, validation = (tokenizer.rows(split, length) for split in texts)
    if corpus.max() <= END:
        raise InputError(
            f"No word occurs {settings.min_count} times in the training captions. Lower arae.min_count."
        )
    examples = [Examples([corpus]), Examples([validation])]
    steps = steps_per_epoch(examples, settings)
    shared = {"batch_size", "noise", "noise_decay", "word_swap", "critic_steps", "more_rounds_from"}
    shared |= {"weight_clip", "gradient_penalty", "encoder_weight"}
    with job.scope():
        arae = job.started(networks.new_arae(job.settings, len(tokenizer.tokens), length))
        trainer = ARAETrainer(arae, corpus, **settings.model_dump(include=shared), seed=job.settings.seed)
        is_plain = settings.optimizer == "sgd"
        trainer.compile(
            keras.optimizers.SGD(learning_rate(settings, steps))
            if is_plain
            else new_optimizer(settings, steps),
            keras.optimizers.Adam(settings.critic_learning_rate, *settings.betas, epsilon=1e-8),
            keras.optimizers.Adam(settings.generator_learning_rate, *settings.betas, epsilon=1e-8),
            keras.optimizers.SGD(float(settings.encoder_learning_rate)),
        )
    result = job.loop(trainer, arae, examples, settings).run()
    if settings.closing_rounds:
        network = networks.restored(result, networks.new_arae, job.settings, len(tokenizer.tokens), length)
        result = replace(result, weights=_with_trained_generator(network, corpus, job.settings))
    return replace(result, details={**result.details, "tokens": tokenizer.tokens, "length": length})


def _with_trained_generator(arae: ARAE, corpus: np.ndarray, settings: Settings) -> list[np.ndarray]:
    """In training the generator chases codes that keep moving, and a small corpus gives it few steps."""
    limits = settings.arae.model_dump(include={"weight_clip", "gradient_penalty"})
    trainer, rounds = ARAETrainer(arae, corpus, **limits, seed=settings.seed), settings.arae.closing_rounds
    rate = keras.optimizers.schedules.CosineDecay(_CLOSING_RATE, rounds, 0.02)
    trainer.compile(None, *(keras.optimizers.Adam(rate, 0.5, 0.9) for _ in range(2)))
    trainer.train_generator(rounds)
    return arae.get_weights()
