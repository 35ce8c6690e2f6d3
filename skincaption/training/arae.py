"""Trains an `ARAE`, and then the map from images to its codes."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from skincaption.core import progress
from skincaption.core.batches import map_batches
from skincaption.layers._backend import Tensor, gather_over_replicas, in_graph, register
from skincaption.losses import caption_loss
from skincaption.models import ARAE, ImageToTextCode
from skincaption.text import END, PADDING, UNKNOWN
from skincaption.training.trainer import (
    Trainer,
    apply_whole,
    dense,
    example_count,
    network_pixels,
    own_rows,
    sum_over_replicas,
    token_count,
)

_LOGGED = ("loss", "teacher_forced_token_accuracy", "wasserstein")
_NOISE_STEPS, _ENCODED_AT_ONCE = 100, 256
# Streams of random numbers that must not repeat one another.
_CODE_NOISE, _SWAPPED, _SWAPS, _CRITIC_ROWS, _CRITIC_NOISE, _MIXTURE, _GENERATOR_ROWS, _GENERATOR_NOISE = (
    range(8)
)


@register
class ARAETrainer(Trainer):
    """A step is one reconstruction update, then one adversarial round: `critic_steps` updates of the critic
    and the encoder, and one of the generator.

    With C the critic's mean, the critic lowers C(real) - C(generated), the generator lowers C(generated), and
    the encoder raises C(real). Generator and critic are small, so each replica runs them on the whole batch.
    The logged accuracy never counts an unknown word as right.

    Args:
        arae: The networks. Batches are token ids, (batch, length).
        corpus: All training rows of ids, from which the adversarial updates draw batches of `batch_size`.
        noise, noise_decay: Deviation of the noise on the code, and its multiplier per 100 steps.
        word_swap: Share of words replaced by other words of the corpus, in input and target alike. On a small
            corpus this makes the autoencoder copy sentences rather than learn them by heart.
        critic_steps: 0 trains a plain autoencoder.
        weight_clip: Bound on the critic's weights, unless there is a `gradient_penalty`.
        gradient_penalty: Its weight. The encoder then has one update a round, and no matching of lengths.
        encoder_weight: Length of the critic's gradient on a code, as a share of the reconstruction's;
            with a gradient penalty, simply its weight.
        more_rounds_from: Epochs from which a step has one more round. `fit` always runs one.
        seed: Decides all random numbers.

    Example:
        >>> from skincaption.models import ARAE
        >>> tokens = np.array([[2, 5, 6, 3], [2, 7, 3, 0]], np.int32)
        >>> trainer = ARAETrainer(ARAE(vocabulary_size=8, length=4, width=6), corpus=tokens, batch_size=2)
        >>> trainer.compile()
        >>> trainer(tokens).shape
        TensorShape([2, 3, 8])
    """

    OPTIMIZERS = ("optimizer", "encoder_optimizer", "critic_optimizer", "generator_optimizer")

    def __init__(
        self,
        arae: ARAE,
        corpus: np.ndarray,
        *,
        batch_size: int = 64,
        noise: float = 0.2,
        noise_decay: float = 0.995,
        word_swap: float = 0.0,
        critic_steps: int = 5,
        weight_clip: float = 0.01,
        gradient_penalty: float | None = None,
        encoder_weight: float = 0.01,
        more_rounds_from: Sequence[int] = (2, 4, 6),
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(_LOGGED, seed, **kwargs)
        self.arae, self.batch_size, self.more_rounds_from = arae, batch_size, tuple(more_rounds_from)
        self.noise, self.noise_decay, self.word_swap = noise, noise_decay, word_swap
        self.critic_steps, self.encoder_weight = critic_steps, encoder_weight
        self.weight_clip, self.gradient_penalty = weight_clip, gradient_penalty
        self.corpus = corpus
        self._corpus, self._words = tf.constant(corpus, tf.int32), tf.constant(corpus[corpus > END], tf.int32)
        self.reconstruction_pull = self.add_weight((), "zeros", trainable=False, aggregation="mean")

    def compile(
        self,
        optimizer: keras.Optimizer | str | None = None,
        critic_optimizer: keras.Optimizer | None = None,
        generator_optimizer: keras.Optimizer | None = None,
        encoder_optimizer: keras.Optimizer | None = None,
        **kwargs: Any,
    ) -> None:
        """Call this inside the strategy's scope. The defaults are the reference's.

        Args:
            optimizer: For reconstruction.
            critic_optimizer, generator_optimizer, encoder_optimizer: For the three adversarial updates.
        """
        super().compile(optimizer or keras.optimizers.SGD(1.0), auto_scale_loss=False, **kwargs)
        self.encoder_optimizer = encoder_optimizer or keras.optimizers.SGD(1.0)
        self.critic_optimizer = critic_optimizer or keras.optimizers.Adam(1e-5, epsilon=1e-8)
        self.generator_optimizer = generator_optimizer or keras.optimizers.Adam(5e-5, epsilon=1e-8)
        self.encoder_optimizer.build(_weights(self.arae.encoder))
        self.critic_optimizer.build(self.arae.critic.trainable_weights)
        self.generator_optimizer.build(self.arae.generator.trainable_weights)

    def call(self, tokens: Tensor) -> Tensor:
        return self.arae(tokens)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        logs = self._reconstruct(keras.utils.unpack_x_y_sample_weight(data)[0])
        return logs | self._adversarial_round(data) if self.critic_steps else logs

    def test_step(self, data: Any) -> dict[str, Tensor]:
        tokens = keras.utils.unpack_x_y_sample_weight(data)[0]
        return self._log(token_count(tokens), **self._sums(self.arae.encode(tokens), tokens))

    def steps_of_epoch(self, epoch: int) -> list[Callable[[Any], dict[str, Tensor]]]:
        """Internal: later epochs have more adversarial rounds."""
        further = sum(epoch >= start for start in self.more_rounds_from) if self.critic_steps else 0
        return [self.train_step, *[self._adversarial_round] * further]

    def _optimized_weights(self) -> list[keras.Variable]:
        return _weights([*self.arae.encoder, *self.arae.decoder])

    def _reconstruct(self, tokens: Tensor) -> dict[str, Tensor]:
        (total, own), count, weights = own_rows(tokens), token_count(tokens), self._optimized_weights()
        if self.word_swap:
            shape = (total, self.arae.length)
            is_swapped = tf.random.stateless_uniform(shape, self._key(_SWAPPED))[own] < self.word_swap
            drawn = tf.random.stateless_uniform(shape, self._key(_SWAPS), 0, len(self._words), tf.int32)[own]
            tokens = tf.where(
                is_swapped & (tokens > END), tf.gather(self._words, drawn), tf.cast(tokens, tf.int32)
            )
        deviation = self.noise * self.noise_decay ** tf.cast(
            self.optimizer.iterations // _NOISE_STEPS, tf.float32
        )
        noise = deviation * tf.random.stateless_normal((total, self.arae.width), self._key(_CODE_NOISE))[own]
        with tf.GradientTape() as tape:
            codes = self.arae.encode(tokens)
            sums = self._sums(codes + noise, tokens)
            loss = tf.reduce_sum(sums["loss"]) / count
        on_codes, *gradients = tape.gradient(loss, [codes, *weights])
        _apply_clipped(self.optimizer, gradients, weights)
        pull = sum_over_replicas(tf.reduce_sum(tf.norm(on_codes, axis=1))) / tf.cast(total, tf.float32)
        self.reconstruction_pull.assign(pull)
        return self._log(count, **sums)

    def _adversarial_round(self, _: Any) -> dict[str, Tensor]:
        for step in range(self.critic_steps):
            gap = self._update_critic(self.gradient_penalty is None or step == self.critic_steps - 1)
        self._update_generator()
        return self._log(sum_over_replicas(1.0), wasserstein=-gap)

    def train_generator(self, rounds: int) -> None:
        """Internal: updates of critic and generator in turn, on one device, while the codes stand still."""
        codes = tf.constant(map_batches(in_graph(self.arae.encode), self.corpus, size=_ENCODED_AT_ONCE))

        @tf.function(autograph=False)
        def one_round() -> None:
            rows, tokens, fake = self._draw(self.critic_optimizer, _CRITIC_ROWS, _CRITIC_NOISE)
            self._descend_gap(tf.gather(codes, rows), fake, tokens)
            self._update_generator()

        for _ in progress.track(range(rounds), "Training the generator"):
            one_round()

    def _update_critic(self, moves_encoder: bool) -> Tensor:
        _, tokens, fake = self._draw(self.critic_optimizer, _CRITIC_ROWS, _CRITIC_NOISE)
        context = tf.distribute.get_replica_context()
        first, end = (
            (context.replica_id_in_sync_group + side) * self.batch_size // context.num_replicas_in_sync
            for side in (0, 1)
        )
        with tf.GradientTape() as encoder_tape:
            own_codes = self.arae.encode(tokens[first:end])
        real = tf.ensure_shape(gather_over_replicas(own_codes), fake.shape)
        gap, on_codes = self._descend_gap(real, fake, tokens)
        if moves_encoder:
            scale = self.encoder_weight
            if self.gradient_penalty is None:
                length = tf.reduce_mean(tf.norm(on_codes, axis=1))
                scale *= tf.math.divide_no_nan(self.reconstruction_pull.value, length)
            encoder = _weights(self.arae.encoder)
            gradients = encoder_tape.gradient(own_codes, encoder, -scale * on_codes[first:end])
            _apply_clipped(self.encoder_optimizer, gradients, encoder)
        return gap

    def _descend_gap(self, real: Tensor, fake: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """One update of the critic. Gives the gap before it, and its gradient on the real codes."""
        weights = self.arae.critic.trainable_weights
        if self.gradient_penalty is None:
            for weight in weights:
                weight.assign(tf.clip_by_value(weight, -self.weight_clip, self.weight_clip))
        with tf.GradientTape() as tape:
            tape.watch(real)
            gap = tf.reduce_mean(self.arae.criticise(real, tokens) - self.arae.criticise(fake, tokens))
            loss = gap + self._penalty(tf.stop_gradient(real), fake, tokens)
        on_codes, *gradients = tape.gradient(loss, [real, *weights])
        apply_whole(self.critic_optimizer, gradients, weights)
        return gap, on_codes

    def _penalty(self, real: Tensor, fake: Tensor, tokens: Tensor) -> Tensor:
        """Gulrajani et al. 2017: each code's gradient should have length 1 between real and generated."""
        if self.gradient_penalty is None:
            return 0.0
        share = tf.random.stateless_uniform((self.batch_size, 1), self._key(_MIXTURE, self.critic_optimizer))
        mixed = share * real + (1 - share) * fake
        with tf.GradientTape() as tape:
            tape.watch(mixed)
            values = self.arae.criticise(mixed, tokens)
        lengths = tf.sqrt(tf.reduce_sum(tape.gradient(values, mixed) ** 2, axis=1) + 1e-12)
        return self.gradient_penalty * tf.reduce_mean((lengths - 1) ** 2)

    def _update_generator(self) -> None:
        optimizer, weights = self.generator_optimizer, self.arae.generator.trainable_weights
        with tf.GradientTape() as tape:
            _, tokens, fake = self._draw(optimizer, _GENERATOR_ROWS, _GENERATOR_NOISE)
            loss = tf.reduce_mean(self.arae.criticise(fake, tokens))
        apply_whole(optimizer, tape.gradient(loss, weights), weights)

    def _draw(self, optimizer: keras.Optimizer, rows: int, noise: int) -> tuple[Tensor, Tensor, Tensor]:
        """Random rows of the corpus, their sentences, and generated codes conditioned on them."""
        size = self.batch_size
        chosen = tf.random.stateless_uniform(
            (size,), self._key(rows, optimizer), 0, len(self._corpus), tf.int32
        )
        tokens = tf.gather(self._corpus, chosen)
        seeds = tf.random.stateless_normal((size, self.arae.noise_width), self._key(noise, optimizer))
        return chosen, tokens, self.arae.invent(seeds, tokens, training=True)

    def _sums(self, codes: Tensor, tokens: Tensor) -> dict[str, Tensor]:
        logits, targets = self.arae.logits(codes, tokens[:, :-1]), tokens[:, 1:]
        is_right = (tf.argmax(logits, -1, targets.dtype) == targets) & (targets > UNKNOWN)
        return {
            "loss": caption_loss(targets, logits),
            "teacher_forced_token_accuracy": tf.cast(is_right, tf.float32),
        }


def _weights(layers: Sequence[keras.Layer]) -> list[keras.Variable]:
    return [weight for layer in layers for weight in layer.trainable_weights]


def _apply_clipped(
    optimizer: keras.Optimizer, gradients: Sequence[Tensor], weights: Sequence[keras.Variable]
) -> None:
    """The limit of 1 is on the whole batch's gradient. Keras's own would clip each replica's part."""
    apply_whole(optimizer, tf.clip_by_global_norm(sum_over_replicas(dense(gradients)), 1.0)[0], weights)


_METHODS = ("code", "decoded", "contrastive")


@register
class AlignmentTrainer(Trainer):
    """Trains an `ImageToTextCode` against a frozen `ARAE`, on batches of (images, token ids).

    Images are uint8, or floats as the network takes them. Larger ones are cropped: at random in training,
    else in the centre.

    Args:
        network: The CNN, for images of (batch, height, width, channels).
        arae: The text model, for token ids of (batch, length). It does not change.
        method: "code" is the paper's first method, 1 - cosine to the caption's code. "decoded" is its second,
            1 - cosine between the decoder's distributions under both codes. "contrastive" adds to the first
            that each image should pick its own caption from the batch, which a constant answer cannot do.
        temperature: Divides the cosines of the contrastive term.
        seed: Decides the crops and dropout.

    Example:
        >>> from skincaption.models import ARAE, ImageToTextCode
        >>> trainer = AlignmentTrainer(ImageToTextCode(6, image_size=8, filters=2), ARAE(8, length=4, width=6))
        >>> trainer.compile("adam")
        >>> trainer(np.zeros((2, 12, 12, 3), np.uint8)).shape
        TensorShape([2, 6])
    """

    def __init__(
        self,
        network: ImageToTextCode,
        arae: ARAE,
        *,
        method: str = "code",
        temperature: float = 0.1,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(("loss", "cosine"), seed, **kwargs)
        if method not in _METHODS:
            raise ValueError(f"method must be one of {', '.join(_METHODS)}, not '{method}'.")
        self.network, self.arae, self.method, self.temperature = network, arae, method, temperature

    def call(self, images: Tensor) -> Tensor:
        margin, size = (images.shape[1] - self.network.image_shape[1]) // 2, self.network.image_shape[1]
        return self.network(network_pixels(images[:, margin : margin + size, margin : margin + size]))

    def train_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        images, tokens = data
        count, crops, wanted = example_count(tokens), self._random_crops(images), self.arae.encode(tokens)
        self._reseed()
        with tf.GradientTape() as tape:
            sums = self._sums(self.network(network_pixels(crops), training=True), wanted, tokens)
            loss = self.optimizer.scale_loss(tf.reduce_sum(sums["loss"]) / count)
        self.optimizer.apply(tape.gradient(loss, self._optimized_weights()), self._optimized_weights())
        return self._log(count, **sums)

    def test_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        images, tokens = data
        return self._log(example_count(tokens), **self._sums(self(images), self.arae.encode(tokens), tokens))

    def _optimized_weights(self) -> list[keras.Variable]:
        return self.network.trainable_weights

    def _random_crops(self, images: Tensor) -> Tensor:
        size = self.network.image_shape[1]
        if images.shape[1] == size:
            return images
        total, own = own_rows(images)
        corners = tf.random.stateless_uniform(
            (total, 2), self._key(0), 0, images.shape[1] - size + 1, tf.int32
        )
        for axis in (1, 2):
            images = tf.gather(
                images, corners[own][:, axis - 1, None] + tf.range(size), axis=axis, batch_dims=1
            )
        return images

    def _sums(self, given: Tensor, wanted: Tensor, tokens: Tensor) -> dict[str, Tensor]:
        cosine = tf.reduce_sum(given * wanted, axis=1)
        if self.method == "decoded":
            return {"loss": self._decoded_distance(given, wanted, tokens), "cosine": cosine}
        contrast = self._contrast(given, wanted) if self.method == "contrastive" else 0.0
        return {"loss": 1 - cosine + contrast, "cosine": cosine}

    def _decoded_distance(self, given: Tensor, wanted: Tensor, tokens: Tensor) -> Tensor:
        ours, true = (
            tf.math.l2_normalize(tf.nn.softmax(self.arae.logits(codes, tokens[:, :-1])), axis=-1)
            for codes in (given, wanted)
        )
        is_real = tf.cast(tokens[:, 1:] != PADDING, tf.float32)
        distances = 1 - tf.reduce_sum(ours * tf.stop_gradient(true), axis=-1)
        return tf.reduce_sum(distances * is_real, axis=1) / tf.reduce_sum(is_real, axis=1)

    def _contrast(self, given: Tensor, wanted: Tensor) -> Tensor:
        """InfoNCE over the whole batch. Every copy of an image's caption counts as its own."""
        candidates = gather_over_replicas(wanted)
        logits = tf.matmul(given, candidates, transpose_b=True) / self.temperature
        # Not by a dot product, which recent GPUs round to 10 bits.
        is_own = tf.reduce_sum(tf.square(wanted[:, None] - candidates), axis=-1) < 2e-5
        return tf.reduce_logsumexp(logits, axis=1) - tf.reduce_logsumexp(
            tf.where(is_own, logits, -1e9), axis=1
        )
