from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from skincaption import losses
from skincaption.images import to_network
from skincaption.layers._backend import Tensor
from skincaption.models import VQVAE, PatchGAN
from skincaption.training.trainer import Trainer, dense, example_count, sum_over_replicas

_LOGGED = ("loss", "l1", "perceptual", "embedding", "discriminator", "generator", "adversarial_weight")


class VQGANTrainer(Trainer):
    """Trains a `VQVAE` against a `PatchGAN` on batches of images: uint8, or floats in [-1, 1].

    A step updates the discriminator, and then the rest against the updated discriminator. The logged `loss`
    is L1 + weighted perceptual: unlike the adversarial terms, it can be compared between epochs.

    Args:
        perceptual: A `PerceptualLoss`, or None to leave that term out.
        adversarial_loss: "non_saturating" or "hinge".
        adaptive_weight: Also scale the adversarial term by `losses.adaptive_weight`.
        warmup_steps: Steps before the discriminator takes part.
        ramp_steps: Steps after those, over which the adversarial weight rises from 0.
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
        adversarial_loss: str = "non_saturating",
        adversarial_weight: float = 1.0,
        adaptive_weight: bool = False,
        warmup_steps: int = 0,
        ramp_steps: int = 0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(_LOGGED, seed, **kwargs)
        self.vqvae, self.discriminator, self.perceptual = vqvae, discriminator, perceptual
        self.perceptual_weight, self.adversarial_loss = perceptual_weight, adversarial_loss
        self.adversarial_weight, self.adaptive_weight = adversarial_weight, adaptive_weight
        self.warmup_steps, self.ramp_steps = warmup_steps, ramp_steps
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
        if not second.built:
            second.build(self.discriminator.trainable_weights)
        self.discriminator_optimizer = second

    def call(self, images: Tensor) -> Tensor:
        return self.vqvae(_network_pixels(images))

    def train_step(self, data: Any) -> dict[str, Tensor]:
        real = _network_pixels(keras.utils.unpack_x_y_sample_weight(data)[0])
        count, weight = example_count(real), self._scheduled_weight()
        self._reseed()
        with tf.GradientTape(persistent=self.adaptive_weight) as tape:
            features = self.vqvae.encoder(real, training=True)
            quantized, codes, embedding = self.vqvae.quantizer.snap(features)
            fake = self.vqvae.decoder(quantized, training=True)

        judged = self._update_discriminator(real, fake, count, weight > 0)
        scale = self.optimizer.scale_loss(1 / count)
        terms, towards_real = self._reconstruction_gradient(real, fake, scale)
        fooled, towards_fooling = self._adversarial_gradient(fake, scale, weight > 0)
        if self.adaptive_weight:
            last_kernel = self.vqvae.decoder.chain[-1].kernel
            pulls = [tape.gradient(fake, last_kernel, pull) for pull in (towards_real, towards_fooling)]
            weight *= losses.adaptive_weight(*map(sum_over_replicas, pulls))

        pulls = [towards_real + weight * towards_fooling, scale * tf.ones_like(embedding)]
        gradients = tape.gradient([fake, embedding], self._optimized_weights(), pulls)
        self.optimizer.apply(dense(gradients), self._optimized_weights())
        self.vqvae.quantizer.update_codebook(features, codes)

        self.usage.update_state(codes)
        adversarial = {"discriminator": judged, "generator": fooled}
        weights = weight * tf.ones_like(embedding)
        logs = self._log(count, **terms, embedding=embedding, **adversarial, adversarial_weight=weights)
        return logs | self.usage.result()

    def test_step(self, data: Any) -> dict[str, Tensor]:
        real = _network_pixels(keras.utils.unpack_x_y_sample_weight(data)[0])
        quantized, codes, embedding = self.vqvae.quantizer.snap(self.vqvae.encoder(real))
        terms = self._reconstruction_terms(real, self.vqvae.decoder(quantized))
        self.usage.update_state(codes)
        return self._log(example_count(real), **terms, embedding=embedding) | self.usage.result()

    def _optimized_weights(self) -> list[keras.Variable]:
        return self.vqvae.trainable_weights

    def _scheduled_weight(self) -> Tensor:
        steps_in = tf.cast(self.optimizer.iterations, tf.float32) + 1 - self.warmup_steps
        return self.adversarial_weight * tf.clip_by_value(steps_in / max(self.ramp_steps, 1), 0, 1)

    def _reconstruction_terms(self, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
        l1 = losses.l1_loss(real, fake)
        perceptual = tf.zeros_like(l1) if self.perceptual is None else self.perceptual(real, fake)
        return {"loss": l1 + self.perceptual_weight * perceptual, "l1": l1, "perceptual": perceptual}

    def _reconstruction_gradient(self, real: Tensor, fake: Tensor, scale: Tensor) -> tuple[dict, Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(fake)
            terms = self._reconstruction_terms(real, fake)
            loss = scale * tf.reduce_sum(terms["loss"])
        return terms, tape.gradient(loss, fake)

    def _adversarial_gradient(self, fake: Tensor, scale: Tensor, is_active: Tensor) -> tuple[Tensor, Tensor]:
        def measure() -> tuple[Tensor, Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(fake)
                total = tf.reduce_sum(losses.generator_loss(self.discriminator(fake), self.adversarial_loss))
            return total, tape.gradient(total, fake, scale)

        return tf.cond(is_active, measure, lambda: (0.0, tf.zeros_like(fake)))

    def _update_discriminator(self, real: Tensor, fake: Tensor, count: Tensor, is_active: Tensor) -> Tensor:
        optimizer, weights = self.discriminator_optimizer, self.discriminator.trainable_weights

        def measure() -> tuple[Tensor, list[Tensor]]:
            with tf.GradientTape() as tape:
                logits = self.discriminator(real), self.discriminator(fake)
                total = tf.reduce_sum(losses.discriminator_loss(*logits, self.adversarial_loss))
            return total, tape.gradient(total, weights, optimizer.scale_loss(1 / count))

        # An update cannot be skipped on several devices. In warm-up it is zero and is not counted, so that
        # Adam's bias correction starts when the discriminator does.
        total, gradients = tf.cond(is_active, measure, lambda: (0.0, [tf.zeros(w.shape) for w in weights]))
        optimizer.apply(gradients, weights)
        optimizer.iterations.assign(optimizer.iterations * tf.cast(is_active, optimizer.iterations.dtype))
        return total


class CodeUsage(keras.Metric):
    """How many codes were chosen at all, and the perplexity: how many would do if chosen equally often."""

    def __init__(self, codebook_size: int) -> None:
        super().__init__(name="code_usage")
        self.counts = self.add_variable((codebook_size,), "zeros", name="counts")

    def update_state(self, codes: Tensor) -> None:
        counts = tf.math.unsorted_segment_sum(tf.ones_like(codes, tf.float32), codes, self.counts.shape[0])
        self.counts.assign_add(sum_over_replicas(counts))

    def result(self) -> dict[str, Tensor]:
        shares = tf.math.divide_no_nan(self.counts.value, tf.reduce_sum(self.counts.value))
        return {
            "codes_used": tf.math.count_nonzero(shares, dtype=tf.float32),
            "perplexity": tf.exp(-tf.reduce_sum(tf.math.xlogy(shares, shares))),
        }


def _network_pixels(images: Tensor) -> Tensor:
    floats = tf.cast(images, tf.float32)
    return to_network(floats) if images.dtype.is_integer else floats
