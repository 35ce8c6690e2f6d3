from collections.abc import Callable
from functools import cached_property
from typing import Any

import keras
import tensorflow as tf

from skincaption import losses
from skincaption.layers._backend import Tensor, through
from skincaption.models import VQVAE, PatchGAN
from skincaption.training.replicas import dense, example_count, sum_over_replicas
from skincaption.training.trainer import Trainer, network_pixels
from skincaption.training.usage import CodeUsage

_LOGGED = ("loss", "l1", "perceptual", "embedding", "discriminator", "generator", "adversarial_weight")


class VQGANTrainer(Trainer):
    """Trains a `VQVAE` against a `PatchGAN` on batches of images: uint8, or floats in [-1, 1].

    A step updates the discriminator, and then the rest against the updated discriminator. The logged `loss`
    is L1 + weighted perceptual: unlike the adversarial terms, it can be compared between epochs.

    Args:
        perceptual: A `PerceptualLoss` or a `TextureLoss`, or None to leave that term out.
        l1_pooling: Average squares of this side before the L1 term, which then does not punish texture.
        adversarial_loss: "non_saturating" or "hinge".
        adaptive_weight: Also scale the adversarial term by `losses.adaptive_weight`.
        warmup_steps: Steps before the discriminator takes part.
        ramp_steps: Steps after those, over which the adversarial weight rises from 0.
        micro_batch_size: Accumulate gradients over parts of at most this many images on each device. The
            update is the same, in less memory, for one more forward pass.
        seed: Decides dropout.

    >>> trainer = VQGANTrainer(VQVAE(), PatchGAN(), PerceptualLoss("vgg16"), warmup_steps=5000)
    >>> trainer.compile(keras.optimizers.Adam(2e-5, 0.5, 0.9), keras.optimizers.Adam(2e-5, 0.5, 0.9))
    >>> trainer.fit(dataset_of_images, epochs=130)
    """

    def __init__(
        self,
        vqvae: VQVAE,
        discriminator: PatchGAN,
        perceptual: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        perceptual_weight: float = 1.0,
        l1_pooling: int = 1,
        adversarial_loss: str = "non_saturating",
        adversarial_weight: float = 1.0,
        adaptive_weight: bool = False,
        warmup_steps: int = 0,
        ramp_steps: int = 0,
        micro_batch_size: int | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(_LOGGED, seed, **kwargs)
        self.vqvae, self.discriminator, self.perceptual = vqvae, discriminator, perceptual
        self.perceptual_weight, self.adversarial_loss = perceptual_weight, adversarial_loss
        self.adversarial_weight, self.adaptive_weight = adversarial_weight, adaptive_weight
        self.warmup_steps, self.ramp_steps = warmup_steps, ramp_steps
        self.micro_batch_size, self.l1_pooling = micro_batch_size, l1_pooling
        self.usage = CodeUsage(vqvae.quantizer.codebook_size)

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, self.usage]

    @property
    def optimizers(self) -> list[keras.Optimizer]:
        return [self.optimizer, self.discriminator_optimizer]

    def compile(
        self,
        optimizer: keras.Optimizer | str = "adam",
        discriminator_optimizer: keras.Optimizer | None = None,
        **kwargs: Any,
    ) -> None:
        """Call this inside the strategy's scope. The second optimizer defaults to a copy of the first."""
        optimizer = keras.optimizers.get(optimizer)
        super().compile(optimizer, **kwargs)
        second = discriminator_optimizer or type(optimizer).from_config(optimizer.get_config())
        scaler = keras.optimizers.LossScaleOptimizer
        if isinstance(self.optimizer, scaler) and not isinstance(second, scaler):
            second = scaler(second)
        if not second.built:
            second.build(self.discriminator.trainable_weights)
        self.discriminator_optimizer = second

    def call(self, images: Tensor) -> Tensor:
        return self.vqvae(network_pixels(images))

    def train_step(self, data: Any) -> dict[str, Tensor]:
        real = network_pixels(keras.utils.unpack_x_y_sample_weight(data)[0])
        count, weight = example_count(real), self._scheduled_weight()
        is_judged = weight > 0
        summed = self._over_parts(real, lambda part: _Pass(self, part, count, is_judged, training=True))

        judged, gradients = summed(lambda one: one.discriminator_gradients())
        self._update_discriminator(gradients, is_judged)
        if self.adaptive_weight:
            weight *= losses.adaptive_weight(
                *sum_over_replicas(summed(lambda one: one.last_layer_gradients()))
            )
        sums, gradients, features = summed(lambda one: one.generator_gradients(weight), keeps_rows=True)
        codes = self.vqvae.quantizer.encode(features)
        self.usage.update_state(codes)
        self.optimizer.apply(gradients, self._optimized_weights())
        self.vqvae.quantizer.update_codebook(features, codes)

        # In half precision an overflow skips the update, which must not read as a diverged run.
        weights = tf.where(tf.math.is_finite(weight), weight, 0.0) * tf.cast(tf.shape(real)[0], tf.float32)
        logs = self._log(count, **sums, discriminator=judged, adversarial_weight=weights)
        return {name: logs[name] for name in _LOGGED} | self.usage.result()

    def test_step(self, data: Any) -> dict[str, Tensor]:
        real = network_pixels(keras.utils.unpack_x_y_sample_weight(data)[0])
        count = example_count(real)
        summed = self._over_parts(real, lambda part: _Pass(self, part, count, False, training=False))
        sums, codes = summed(lambda one: (one.reconstruction_sums(), one.codes), keeps_rows=True)
        self.usage.update_state(codes)
        return self._log(count, **sums) | self.usage.result()

    def _optimized_weights(self) -> list[keras.Variable]:
        return self.vqvae.trainable_weights

    def _scheduled_weight(self) -> Tensor:
        steps_in = tf.cast(self.optimizer.iterations, tf.float32) + 1 - self.warmup_steps
        return self.adversarial_weight * tf.clip_by_value(steps_in / max(self.ramp_steps, 1), 0, 1)

    def _update_discriminator(self, gradients: list[Tensor], is_judged: Tensor) -> None:
        # An update cannot be skipped on several devices. In warm-up it is zero and is not counted, so that
        # Adam's bias correction starts when the discriminator does.
        optimizer = self.discriminator_optimizer
        optimizer.apply(gradients, self.discriminator.trainable_weights)
        optimizer.iterations.assign(optimizer.iterations * tf.cast(is_judged, optimizer.iterations.dtype))

    def _over_parts(self, real: Tensor, start: Callable[[Tensor], "_Pass"]) -> Callable[..., Any]:
        """A function that sums a measure over the micro-batches; `keeps_rows` joins its last result instead."""
        size, length = self.micro_batch_size, tf.shape(real)[0]
        if size is None:
            self._reseed()
            whole = start(real)
            return lambda measure, keeps_rows=False: measure(whole)

        def summed(measure: Callable[[_Pass], Any], keeps_rows: bool = False) -> Any:
            def part(first: Tensor) -> Any:
                results = measure(start(real[first : first + size]))
                if not keeps_rows:
                    return results
                *sums, rows = results
                margins = [[first, length - first - tf.shape(rows)[0]]] + [[0, 0]] * (rows.shape.rank - 1)
                return *sums, tf.ensure_shape(tf.pad(rows, margins), (None, *rows.shape[1:]))

            def add_part(first: Tensor, totals: Any) -> tuple[Tensor, Any]:
                return first + size, tf.nest.map_structure(tf.add, totals, part(first))

            self._reseed()  # each sweep must see the same dropout
            begun = tf.constant(size), part(tf.constant(0))
            return tf.while_loop(lambda first, _: first < length, add_part, begun, parallel_iterations=1)[1]

        return summed


class _Pass:
    """One forward pass of the generator, and the gradients that follow from it."""

    def __init__(
        self, trainer: VQGANTrainer, real: Tensor, count: Tensor, is_judged: Tensor, training: bool
    ) -> None:
        self.trainer, self.real, self.count, self.is_judged = trainer, real, count, is_judged
        vqvae = trainer.vqvae
        with tf.GradientTape(trainer.adaptive_weight, watch_accessed_variables=training) as self.tape:
            self.features = vqvae.encoder(real, training=training)
            quantized, self.codes, self.embedding = vqvae.quantizer.snap(self.features)
            self.fake = vqvae.decoder(quantized, training=training)

    def reconstruction_sums(self) -> dict[str, Tensor]:
        trainer = self.trainer
        errors, side = self.real - self.fake, trainer.l1_pooling
        if side > 1:
            errors = through([lambda pixels: tf.nn.avg_pool2d(pixels, side, side, "VALID")], errors)
        l1 = tf.reduce_sum(losses.l1_loss(errors, 0.0))
        perceptual = tf.reduce_sum(trainer.perceptual(self.real, self.fake) if trainer.perceptual else 0.0)
        loss = l1 + trainer.perceptual_weight * perceptual
        return {"loss": loss, "l1": l1, "perceptual": perceptual, "embedding": tf.reduce_sum(self.embedding)}

    def discriminator_gradients(self) -> tuple[Tensor, list[Tensor]]:
        trainer, weights = self.trainer, self.trainer.discriminator.trainable_weights

        def measure() -> tuple[Tensor, list[Tensor]]:
            with tf.GradientTape() as tape:
                logits = trainer.discriminator(self.real), trainer.discriminator(self.fake)
                total = tf.reduce_sum(losses.discriminator_loss(*logits, trainer.adversarial_loss))
            return total, tape.gradient(
                total, weights, trainer.discriminator_optimizer.scale_loss(1 / self.count)
            )

        return tf.cond(self.is_judged, measure, lambda: (0.0, [tf.zeros(weight.shape) for weight in weights]))

    def last_layer_gradients(self) -> list[Tensor]:
        kernel = self.trainer.vqvae.decoder.chain[-1].kernel
        return [
            self.tape.gradient(self.fake, kernel, pull)
            for _, pull in (self._towards_real, self._towards_fooling)
        ]

    def generator_gradients(self, weight: Tensor) -> tuple[dict[str, Tensor], list[Tensor], Tensor]:
        (sums, towards_real), (fooled, towards_fooling) = self._towards_real, self._towards_fooling
        pulls = [towards_real + weight * towards_fooling, self._scale * tf.ones_like(self.embedding)]
        gradients = self.tape.gradient([self.fake, self.embedding], self.trainer._optimized_weights(), pulls)
        return sums | {"generator": fooled}, dense(gradients), self.features

    @property
    def _scale(self) -> Tensor:
        return self.trainer.optimizer.scale_loss(1 / self.count)

    @cached_property
    def _towards_real(self) -> tuple[dict[str, Tensor], Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.fake)
            sums = self.reconstruction_sums()
        return sums, tape.gradient(sums["loss"], self.fake, self._scale)

    @cached_property
    def _towards_fooling(self) -> tuple[Tensor, Tensor]:
        def measure() -> tuple[Tensor, Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(self.fake)
                logits = self.trainer.discriminator(self.fake)
                total = tf.reduce_sum(losses.generator_loss(logits, self.trainer.adversarial_loss))
            return total, tape.gradient(total, self.fake, self._scale)

        return tf.cond(self.is_judged, measure, lambda: (0.0, tf.zeros_like(self.fake)))
