"""One forward pass of the VQ-GAN's generator, and each gradient that follows from it."""

from functools import cached_property
from typing import TYPE_CHECKING, cast

import tensorflow as tf

from skincaption import losses
from skincaption.layers._backend import Tensor, through
from skincaption.models import PatchGAN
from skincaption.training.accumulation import Rows
from skincaption.training.replicas import dense

if TYPE_CHECKING:
    from skincaption.training.vqgan import VQGANTrainer


class GeneratorPass:
    """Losses are sums over `real`. Gradients are divided by `count`, the examples on all replicas."""

    def __init__(
        self, trainer: "VQGANTrainer", real: Tensor, count: Tensor, is_judged: Tensor, training: bool
    ) -> None:
        self.trainer, self.real, self.count, self.is_judged = trainer, real, count, is_judged
        vqvae, self.discriminator = trainer.vqvae, cast(PatchGAN, trainer.discriminator)
        with tf.GradientTape(trainer.adaptive_weight, watch_accessed_variables=training) as self.tape:
            self.features = vqvae.encoder(real, training=training)
            quantized, self.codes, self.embedding = vqvae.quantizer.snap(self.features)
            self.fake = vqvae.decoder(quantized, training=training)

    def validation(self) -> tuple[dict[str, Tensor], Rows]:
        return self._reconstruction_sums(), Rows(self.codes)

    def _reconstruction_sums(self) -> dict[str, Tensor]:
        trainer = self.trainer
        errors, side = self.real - self.fake, trainer.l1_pooling
        if side > 1:
            errors = through([lambda pixels: tf.nn.avg_pool2d(pixels, side, side, "VALID")], errors)
        l1 = tf.reduce_sum(losses.l1_loss(errors, 0.0))
        perceptual = tf.reduce_sum(trainer.perceptual(self.real, self.fake) if trainer.perceptual else 0.0)
        loss = l1 + trainer.perceptual_weight * perceptual
        return {"loss": loss, "l1": l1, "perceptual": perceptual, "embedding": tf.reduce_sum(self.embedding)}

    def discriminator_gradients(self) -> tuple[Tensor, list[Tensor]]:
        trainer, weights = self.trainer, self.discriminator.trainable_weights

        def measure() -> tuple[Tensor, list[Tensor]]:
            with tf.GradientTape() as tape:
                logits = self.discriminator(self.real), self.discriminator(self.fake)
                total = tf.reduce_sum(losses.discriminator_loss(*logits, trainer.adversarial_loss))
            return total, tape.gradient(
                total, weights, trainer.discriminator_optimizer.scale_loss(1 / self.count)
            )

        return tf.cond(self.is_judged, measure, lambda: (0.0, [tf.zeros(weight.shape) for weight in weights]))

    def last_layer_gradients(self) -> tuple[Tensor, ...]:
        kernel, pulls = (
            self.trainer.vqvae.decoder.chain[-1].kernel,
            (self._towards_real, self._towards_fooling),
        )
        return tuple(self.tape.gradient(self.fake, kernel, pull) for _, pull in pulls)

    def generator_gradients(self, weight: Tensor) -> tuple[dict[str, Tensor], list[Tensor], Rows]:
        (sums, towards_real), (fooled, towards_fooling) = self._towards_real, self._towards_fooling
        pulls = [towards_real + weight * towards_fooling, self._scale * tf.ones_like(self.embedding)]
        gradients = self.tape.gradient(
            [self.fake, self.embedding], self.trainer.vqvae.trainable_weights, pulls
        )
        return sums | {"generator": fooled}, dense(gradients), Rows(self.features)

    @property
    def _scale(self) -> Tensor:
        return self.trainer.optimizer.scale_loss(1 / self.count)

    @cached_property
    def _towards_real(self) -> tuple[dict[str, Tensor], Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.fake)
            sums = self._reconstruction_sums()
        return sums, tape.gradient(sums["loss"], self.fake, self._scale)

    @cached_property
    def _towards_fooling(self) -> tuple[Tensor, Tensor]:
        def measure() -> tuple[Tensor, Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(self.fake)
                logits = self.discriminator(self.fake)
                total = tf.reduce_sum(losses.generator_loss(logits, self.trainer.adversarial_loss))
            return total, tape.gradient(total, self.fake, self._scale)

        def skip() -> tuple[Tensor, Tensor]:
            return tf.constant(0.0), tf.zeros_like(self.fake)

        return skip() if self.discriminator is None else tf.cond(self.is_judged, measure, skip)
