"""Trains the VQ-GAN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from skincaption import losses
from skincaption.core.errors import InputError
from skincaption.layers._backend import Tensor, register
from skincaption.models import VQVAE, PatchGAN
from skincaption.models.vqvae import LARGEST_PIXEL, PIXEL_ADVICE
from skincaption.training.generator_pass import GeneratorPass, MicroBatches, WholeBatch
from skincaption.training.trainer import Trainer, example_count, network_pixels, sum_over_replicas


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


_LOGGED = ("loss", "l1", "perceptual", "embedding", "discriminator", "generator", "adversarial_weight")


def _checked_pixels(data: Any) -> Tensor:
    """Floats from 0 to 255, as `tf.image.resize` gives, would train without a sign of trouble."""
    images = keras.utils.unpack_x_y_sample_weight(data)[0]
    if images.dtype.is_integer:
        return network_pixels(images)
    with tf.control_dependencies([tf.Assert(~tf.reduce_any(images > LARGEST_PIXEL), [PIXEL_ADVICE])]):
        return tf.identity(network_pixels(images))


@register
class VQGANTrainer(Trainer):
    """Trains a `VQVAE` against a `PatchGAN` on batches of images: uint8, or floats in [-1, 1].

    A step updates the discriminator, and then the rest against the updated discriminator. The logged `loss`
    is L1 + weighted perceptual: unlike the adversarial terms, it can be compared between epochs.

    Args:
        vqvae: The generator. Images are (batch, height, width, 3).
        discriminator: None trains on the reconstruction alone.
        perceptual: A `PerceptualLoss`, a `TextureLoss`, `ssim_loss`, or None to leave that term out.
        perceptual_weight, adversarial_weight: Of those terms, beside 1 for L1.
        l1_pooling: Average squares of this side before the L1 term, which then does not punish texture.
        adversarial_loss: "non_saturating" or "hinge".
        adaptive_weight: Also scale the adversarial term by `losses.adaptive_weight`.
        warmup_steps: Steps before the discriminator takes part.
        ramp_steps: Steps after those, over which the adversarial weight rises from 0.
        micro_batch_size: Accumulate gradients over parts of at most this many images on each device. The
            update is the same, in less memory, for one more forward pass.
        seed: Decides dropout.
        xla: Compile the gradients with XLA, also for one more forward pass. Keras's `jit_compile` would compile
            the updates too, which fails on several devices.

    Example:
        >>> from skincaption.models import VQVAE, PatchGAN
        >>> trainer = VQGANTrainer(VQVAE(4, 1, 8, 4, groups=2), PatchGAN(4, 1, 2), warmup_steps=5000)
        >>> trainer.compile(keras.optimizers.Adam(2e-5, 0.5, 0.9))
        >>> sorted(trainer.evaluate(np.zeros((2, 16, 16, 3), np.uint8), verbose=0, return_dict=True))
        ['codes_used', 'embedding', 'l1', 'loss', 'perceptual', 'perplexity']
    """

    OPTIMIZERS = ("optimizer", "discriminator_optimizer")

    def __init__(
        self,
        vqvae: VQVAE,
        discriminator: PatchGAN | None,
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
        xla: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(_LOGGED, seed, **kwargs)
        self.vqvae, self.discriminator, self.perceptual = vqvae, discriminator, perceptual
        self.perceptual_weight, self.adversarial_loss = perceptual_weight, adversarial_loss
        self.adversarial_weight, self.adaptive_weight = adversarial_weight, adaptive_weight
        self.warmup_steps, self.ramp_steps = warmup_steps, ramp_steps
        self.micro_batch_size, self.l1_pooling, self.xla = micro_batch_size, l1_pooling, xla
        self.usage = CodeUsage(vqvae.quantizer.codebook_size)

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, self.usage]

    def compile(
        self,
        optimizer: keras.Optimizer | str = "adam",
        discriminator_optimizer: keras.Optimizer | None = None,
        **kwargs: Any,
    ) -> None:
        """Call this inside the strategy's scope.

        Args:
            optimizer: The generator's.
            discriminator_optimizer: By default a copy of the first.
        """
        optimizer = keras.optimizers.get(optimizer)
        super().compile(optimizer, **kwargs)
        if self.discriminator is None:
            return
        second = discriminator_optimizer or type(optimizer).from_config(optimizer.get_config())
        scaler = keras.optimizers.LossScaleOptimizer
        if isinstance(self.optimizer, scaler) and not isinstance(second, scaler):
            second = scaler(second)
        if not second.built:
            second.build(self.discriminator.trainable_weights)
        self.discriminator_optimizer = second

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Internal: Keras's own, but that wrong pixels get a message in place of a graph's traceback."""
        try:
            return super().fit(*args, **kwargs)
        except tf.errors.InvalidArgumentError as error:
            if PIXEL_ADVICE in error.message:
                raise InputError(f"{PIXEL_ADVICE} This trainer also takes uint8.") from None
            raise

    def call(self, images: Tensor) -> Tensor:
        return self.vqvae(network_pixels(images))

    def train_step(self, data: Any) -> dict[str, Tensor]:
        real = _checked_pixels(data)
        count, weight = example_count(real), self._scheduled_weight()
        is_judged = weight > 0
        batch = self._forward(real, count, is_judged, training=True)

        # The discriminator learns to tell the reconstructions from the images.
        discriminator_loss = 0.0
        if self.discriminator is not None:
            discriminator_loss, gradients = batch.total(GeneratorPass.discriminator_gradients)
            self._update_discriminator(gradients, self.discriminator.trainable_weights, is_judged)

        # The generator learns to reconstruct the images, and to fool the updated discriminator.
        if self.adaptive_weight:
            weight *= losses.adaptive_weight(
                *sum_over_replicas(batch.total(GeneratorPass.last_layer_gradients))
            )
        sums, gradients, (features,) = batch.total(GeneratorPass.generator_gradients, weight)
        codes = self.vqvae.quantizer.encode(features)
        self.optimizer.apply(gradients, self.vqvae.trainable_weights)

        # The codebook follows the features that chose each code.
        self.vqvae.quantizer.update_codebook(features, codes)
        self.usage.update_state(codes)

        # In half precision an overflow skips the update, which must not read as a diverged run.
        weights = tf.where(tf.math.is_finite(weight), weight, 0.0) * tf.cast(tf.shape(real)[0], tf.float32)
        logs = self._log(count, **sums, discriminator=discriminator_loss, adversarial_weight=weights)
        return {name: logs[name] for name in _LOGGED} | self.usage.result()

    def test_step(self, data: Any) -> dict[str, Tensor]:
        real = _checked_pixels(data)
        count = example_count(real)
        sums, (codes,) = self._forward(real, count, False, training=False).total(GeneratorPass.validation)
        self.usage.update_state(codes)
        return self._log(count, **sums) | self.usage.result()

    def _forward(
        self, real: Tensor, count: Tensor, is_judged: Tensor, training: bool
    ) -> WholeBatch | MicroBatches:
        forward = partial(GeneratorPass, self, count=count, is_judged=is_judged, training=training)
        if self.micro_batch_size is None and not self.xla:
            return WholeBatch(forward, real, self._reseed)
        return MicroBatches(forward, real, self._reseed, self.micro_batch_size, self.xla)

    def _optimized_weights(self) -> list[keras.Variable]:
        return self.vqvae.trainable_weights

    def _scheduled_weight(self) -> Tensor:
        steps_in = tf.cast(self.optimizer.iterations, tf.float32) + 1 - self.warmup_steps
        if self.discriminator is None:
            return tf.constant(0.0)
        return self.adversarial_weight * tf.clip_by_value(steps_in / max(self.ramp_steps, 1), 0, 1)

    def _update_discriminator(
        self, gradients: list[Tensor], weights: list[keras.Variable], is_judged: Tensor
    ) -> None:
        # An update cannot be skipped on several devices. In warm-up it is zero and is not counted, so that
        # Adam's bias correction starts when the discriminator does.
        optimizer = self.discriminator_optimizer
        optimizer.apply(gradients, weights)
        optimizer.iterations.assign(optimizer.iterations * tf.cast(is_judged, optimizer.iterations.dtype))
