"""The method of Spinks & Moens: the stage "arae" gives sentences codes, and "alignment" gives images the same."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.data.images import read_batches, to_network
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.stages.captioner import Caption, teacher_forced_accuracy
from skincaption.stages.stage import Stage, Tensor, stored_words_remark, traced
from skincaption.text import END
from skincaption.text.tokenizer import WordTokenizer

if TYPE_CHECKING:
    import keras

    from skincaption.stages.batch import Batch
    from skincaption.stages.job import Column, Job

_SAMPLING_PASSES, _BATCH = 3, 64
_LONGEST_FITTED, _CLOSING_RATE = 40, 2e-3


class TextSpace:
    """Sentences as unit vectors, from `Model.text_space`. Rare words and words past the length are lost.

    Args:
        network: The ARAE.
        tokenizer: Its words.

    Example:
        >>> space = sc.load("run/model").text_space
        >>> codes = space.encode(["The dermis appears normal.", "The dermis shows inflammation."])
        >>> np.linalg.norm(codes, axis=1).round(3)
        array([1., 1.], dtype=float32)
        >>> len(space.decode(codes)), len(space.sample(3)), len(space.interpolate("Thin.", "Thick.", steps=4))
        (2, 3, 4)
    """

    def __init__(self, network: keras.Model, tokenizer: WordTokenizer) -> None:
        from skincaption.layers._backend import in_graph

        self.network, self.tokenizer = network, tokenizer
        self._encode, self._generate = in_graph(network.encode), in_graph(network.generate)

    def encode(self, sentences: Sequence[str] | str) -> np.ndarray:
        """Codes of length 1, (n, width).

        Args:
            sentences: One text, or n of them.
        """
        if not len(sentences):
            raise InputError("No sentences were given.")
        tokens = self.tokens([sentences] if isinstance(sentences, str) else sentences)
        return map_batches(self._encode, tokens, size=_BATCH)

    def decode(self, codes: np.ndarray) -> list[str]:
        """A sentence for each code.

        Args:
            codes: (n, width). Only their directions count.
        """
        codes = np.asarray(codes, np.float32)
        if codes.ndim != 2 or not len(codes) or codes.shape[1] != self.network.width:
            raise InputError(f"Codes must have the shape (n, {self.network.width}), not {codes.shape}.")
        return [self.tokenizer.decode(row) for row in map_batches(self._generate, codes, size=_BATCH)]

    def sample(self, count: int, seed: int = 0) -> list[str]:
        """Sentences from the generator.

        The paper's generator is conditioned on a sentence. A model holds none of its training text, so it is
        conditioned on its own previous output, starting from an empty one; its samples vary little. With
        `arae.plain_gan`, the noise alone decides.

        Args:
            count: How many.
            seed: The same one gives the same sentences.
        """
        noise = np.random.default_rng(seed).standard_normal((count, self.network.noise_width), np.float32)
        tokens = self.tokens([""] * count)
        for _ in range(_SAMPLING_PASSES):
            tokens = map_batches(self._generate, np.asarray(self.network.invent(noise, tokens)), size=_BATCH)
        return [self.tokenizer.decode(row) for row in tokens]

    def interpolate(self, first: str, second: str, steps: int = 8) -> list[str]:
        """Sentences on the straight way from one to another.

        Args:
            first, second: The sentences at its ends.
            steps: How many, ends included.
        """
        start, end = self.encode([first, second])
        return self.decode(np.linspace(start, end, steps))

    def tokens(self, sentences: Sequence[str]) -> np.ndarray:
        """Internal: rows of the network's length."""
        return self.tokenizer.rows(list(sentences), self.network.length)


class TextAutoencoder(Stage):
    name = "arae"
    needs_captions = True
    needs_patches = False
    learns_from = ("caption",)

    class Record(Stage.Record):
        tokens: list[str]
        length: int

    record: Record

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return False

    def new_network(self) -> keras.Model:
        from skincaption.models import ARAE

        keys = {"width", "noise_width", "temperature", "code_gain", "reverse_input", "copy_bias"}
        sizes = self.settings.arae.model_dump(include=keys | {"stack_start", "plain_gan"})
        return ARAE(len(self.record.tokens), self.record.length, **sizes)

    def remarks(self) -> Iterator[str]:
        return stored_words_remark(self.name, self.record.tokens, self.model.vocabulary)

    @cached_property
    def space(self) -> TextSpace:
        return TextSpace(self.network, WordTokenizer(self.record.tokens))

    @classmethod
    def train(cls, job: Job) -> Self:
        from keras.optimizers import SGD, Adam

        from skincaption.training import ARAETrainer
        from skincaption.training.loop import learning_rate

        settings, captions = job.settings.arae, job.data.captions
        texts = list(captions[job.data.rows("train", captioned=True).index])
        if start := job.start(cls):
            tokenizer, length = WordTokenizer(start.record.tokens), start.record.length
        else:
            tokenizer = WordTokenizer.count(texts, settings.min_count, settings.vocabulary_size)
            length = settings.length or tokenizer.encode(texts, _LONGEST_FITTED).shape[1]
        stage, corpus = (
            cls(job.model, cls.Record(tokens=tokenizer.tokens, length=length)),
            tokenizer.rows(texts, length),
        )
        if corpus.max() <= END:
            raise InputError(
                f"No word occurs {settings.min_count} times in the training captions. Lower arae.min_count."
            )
        examples = job.examples(lambda rows: [tokenizer.rows(list(captions[rows.index]), length)])
        keys = {"batch_size", "noise", "noise_decay", "word_swap", "critic_steps", "more_rounds_from"}
        keys |= {"weight_clip", "gradient_penalty", "encoder_weight"}
        with job.scope():
            arae = job.started(stage.new_network())
            trainer = ARAETrainer(arae, corpus, **settings.model_dump(include=keys), seed=job.settings.seed)
            rate = learning_rate(settings, job.steps_per_epoch(examples))
            trainer.compile(
                SGD(rate) if settings.optimizer == "sgd" else job.optimizer(examples),
                Adam(settings.critic_learning_rate, *settings.betas, epsilon=1e-8),
                Adam(settings.generator_learning_rate, *settings.betas, epsilon=1e-8),
                SGD(1.0),
            )
        stage = job.fit(stage, trainer, arae, examples)
        return stage.with_trained_generator(corpus) if settings.closing_rounds else stage

    def with_trained_generator(self, corpus: np.ndarray) -> Self:
        """In training the generator chases codes that keep moving, and a small corpus gives it few steps."""
        from keras import optimizers

        from skincaption.training import ARAETrainer

        limits = self.settings.arae.model_dump(include={"weight_clip", "gradient_penalty"})
        trainer = ARAETrainer(self.network, corpus, **limits, seed=self.settings.seed)
        rate = optimizers.schedules.CosineDecay(_CLOSING_RATE, self.settings.arae.closing_rounds, 0.02)
        trainer.compile(None, *(optimizers.Adam(rate, 0.5, 0.9) for _ in range(2)))
        trainer.train_generator(self.settings.arae.closing_rounds)
        return type(self)(self.model, self.record, self.network.get_weights())


class Alignment(Stage):
    """The CNN from pixels or image features to the ARAE's codes. It captions by the methods of `Captioner`."""

    name = "alignment"
    needs_captions = True
    needs_patches = False
    learns_from = ("caption", "content")

    class Record(Stage.Record):
        is_controlled: bool

    record: Record

    @classmethod
    def parents(cls, settings: Settings) -> list[str]:
        return ["arae"] if settings.alignment.source == "pixels" else ["arae", settings.alignment.source]

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return False

    @property
    def reads_pixels(self) -> bool:
        return self.settings.alignment.source == "pixels"

    @property
    def is_controlled(self) -> bool:
        return self.record.is_controlled

    @property
    def space(self) -> TextSpace:
        return self.model.stage(TextAutoencoder).space

    def new_network(self) -> keras.Model:
        from skincaption.models import ImageToTextCode

        settings = self.settings.alignment
        shape = (settings.image_size, 3) if self.reads_pixels else self.model.image_features.alignment_shape()
        return ImageToTextCode(self.settings.arae.width, *shape, settings.filters)

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.training import AlignmentTrainer

        settings, manifest, features = job.settings.alignment, job.manifest, job.model.image_features
        stage = cls(
            job.model, cls.Record(vocabulary=manifest.vocabulary, is_controlled=manifest.is_controlled)
        )

        def columns(rows: pd.DataFrame) -> list[Column]:
            """No flips: captions can name left and right."""
            tokens = stage.tokens(list(job.data.captions[rows.index]))
            if stage.reads_pixels:
                return [job.data.images(rows, flips=False, size=settings.load_size), tokens]
            grids = features.for_training(job, rows, None, flips=False)
            return [job.mapped(features.alignment_inputs, grids), tokens]

        examples, text = job.examples(columns), job.model.stage(TextAutoencoder)
        with job.scope():
            arae = text.new_network()
            arae.set_weights(text.weights)
            loss = settings.model_dump(include={"method", "temperature"})
            trainer = AlignmentTrainer(job.started(stage.new_network()), arae, **loss, seed=job.settings.seed)
            trainer.compile(job.optimizer(examples))
        return job.fit(stage, trainer, trainer.network, examples)

    @traced
    def text_codes(self, inputs: Tensor) -> Tensor:
        """From cropped uint8 pixels, or from features."""
        from keras import ops

        return self.network(to_network(ops.cast(inputs, "float32")) if self.reads_pixels else inputs)

    @traced
    def _logits(self, codes: Tensor, tokens: Tensor) -> Tensor:
        return self.space.network.logits(codes, tokens)

    def inputs(self, batch: Batch) -> np.ndarray:
        if not self.reads_pixels:
            return np.asarray(self.text_codes(self.model.image_features.alignment_inputs(batch.features)))
        settings = self.settings.alignment
        (pixels,) = read_batches(batch.sources, settings.load_size, len(batch.pixels))
        return np.asarray(self.text_codes(pixels[:, settings.centre, settings.centre]))

    def caption(self, codes: np.ndarray, decoding: str | None = None, beams: int = 1) -> list[Caption]:
        if decoding not in (None, "greedy"):
            raise InputError(f"The ARAE decodes greedily. '{decoding}' is for the transformer.")
        parse = self.model.vocabulary.parse
        return [
            Caption(text, parse(text).findings if self.is_controlled else {})
            for text in self.space.decode(codes)
        ]

    def tokens(self, captions: Sequence[str]) -> np.ndarray:
        return self.space.tokens(captions)

    def token_accuracy(self, codes: np.ndarray, tokens: np.ndarray) -> float:
        return teacher_forced_accuracy(self._logits, codes, tokens)
