"""The stages of Spinks & Moens: the ARAE, and the alignment of images to its codes."""

from dataclasses import replace

import keras

from skincaption.core.errors import InputError
from skincaption.inference import networks
from skincaption.store.bundle import Stage
from skincaption.text.tokenizer import WordTokenizer
from skincaption.text.tokens import END
from skincaption.training import AlignmentTrainer, ARAETrainer
from skincaption.training.examples import Examples
from skincaption.training.loop import learning_rate, new_optimizer
from skincaption.workflows.train.job import SPLITS, Job, steps_per_epoch

_LONGEST_FITTED = 40


def train_arae(job: Job) -> Stage:
    settings, captions = job.settings.arae, job.data.manifest.clean_captions
    texts = [list(captions[job.data.rows(split, captioned=True).index]) for split in SPLITS]
    if job.start:
        tokenizer, length = WordTokenizer(job.start.details["tokens"]), job.start.details["length"]
    else:
        tokenizer = WordTokenizer.count(texts[0], settings.min_count, settings.vocabulary_size)
        length = settings.length or tokenizer.encode(texts[0], _LONGEST_FITTED)[0].shape[1]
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
            keras.optimizers.SGD(settings.encoder_learning_rate),
        )
    result = job.loop(trainer, arae, examples, settings).run()
    return replace(result, details={**result.details, "tokens": tokenizer.tokens, "length": length})


def train_alignment(job: Job) -> Stage:
    settings, manifest, space = job.settings.alignment, job.data.manifest, job.model.text_space
    captions, examples = manifest.clean_captions, []
    for rows in (job.data.rows(split, captioned=True) for split in SPLITS):
        # No flips: captions can name left and right.
        inputs = (
            job.data.images(rows, flips=False, size=settings.load_size)
            if settings.source == "pixels"
            else job.data.derived("z_e", rows, job.lineage, job.model._all_features, flips=False)
        )
        examples.append(Examples([inputs, space._tokens(list(captions[rows.index]))]))
    with job.scope():
        arae = networks.new_arae(job.settings, space.network.vocabulary_size, space.network.length)
        arae.set_weights(space.network.get_weights())
        trainer = AlignmentTrainer(
            job.started(networks.new_alignment(job.settings)),
            arae,
            method=settings.method,
            temperature=settings.temperature,
            seed=job.settings.seed,
        )
        trainer.compile(new_optimizer(settings, steps_per_epoch(examples, settings)))
    result = job.loop(trainer, trainer.network, examples, settings).run()
    text = {
        "is_controlled": manifest.is_controlled,
        "vocabulary": manifest.vocabulary.model_dump(mode="json"),
    }
    return replace(result, details={**result.details, **text})
