"""One forward pass of the VQ-GAN's generator and each gradient that follows from it, whole or in micro-batches."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

import keras
import tensorflow as tf

from skincaption import losses
from skincaption.layers._backend import Tensor, through
from skincaption.models import Decoder, Encoder, PatchGAN
from skincaption.training.trainer import dense

Pass = TypeVar("Pass")


class Rows(NamedTuple):
    """A result with a row for each example, which is joined over the parts where others are added."""

    values: Tensor


class WholeBatch(Generic[Pass]):
    """One forward pass serves every measure."""

    def __init__(self, forward: Callable[[Tensor], Pass], batch: Tensor, reseed: Callable[[], None]) -> None:
        reseed()
        self._pass = forward(batch)

    def total(self, measure: Callable[..., Any], *arguments: Any) -> Any:
        return measure(self._pass, *arguments)


class MicroBatches(Generic[Pass]):
    """Each measure makes its own forward pass over each part, so only one part's activations are held.

    That also makes a measure one pure function, which `xla` can compile. With no `size`, the batch is one part.
    """

    def __init__(
        self,
        forward: Callable[[Tensor], Pass],
        batch: Tensor,
        reseed: Callable[[], None],
        size: int | None,
        xla: bool,
    ) -> None:
        self._forward, self._batch, self._reseed, self._size = forward, batch, reseed, size
        self._xla = xla

    def total(self, measure: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of `measure(forward(part), *arguments)`, which must be a tuple."""
        size, length = self._size, tf.shape(self._batch)[0]

        def measured(part: Tensor) -> Any:
            return measure(self._forward(part), *arguments)

        if self._xla:
            measured = tf.function(partial(measured), jit_compile=True, autograph=False)
        self._reseed()  # each sweep must see the same dropout
        if size is None:
            return measured(self._batch)

        def of_part(first: Tensor) -> Any:
            results = measured(self._batch[first : first + size])
            return tuple(_placed(one, first, length) if isinstance(one, Rows) else one for one in results)

        def add_part(first: Tensor, totals: Any) -> tuple[Tensor, Any]:
            return first + size, tf.nest.map_structure(tf.add, totals, of_part(first))

        begun = tf.constant(size), of_part(tf.constant(0))
        return tf.while_loop(lambda first, _: first < length, add_part, begun, parallel_iterations=1)[1]


def _placed(rows: Rows, first: Tensor, length: Tensor) -> Rows:
    """Among zeros for the rest of the batch, so that adding the parts joins them."""
    values = rows.values
    margins = [[first, length - first - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
    return Rows(tf.ensure_shape(tf.pad(values, margins), (None, *values.shape[1:])))


if TYPE_CHECKING:
    from skincaption.training.vqgan import VQGANTrainer


def _run(network: keras.Layer, batch: Tensor, training: bool) -> Tensor:
    """A user's own network needs the care that ours take of an empty batch and of half precision."""
    if isinstance(network, Encoder | Decoder):
        return network(batch, training=training)
    return tf.cast(through([network], batch, training=training), tf.float32)


class GeneratorPass:
    """Losses are sums over `real`. Gradients are divided by `count`, the examples on all replicas."""

    def __init__(
        self, trainer: "VQGANTrainer", real: Tensor, count: Tensor, is_judged: Tensor, training: bool
    ) -> None:
        self.trainer, self.real, self.count, self.is_judged = trainer, real, count, is_judged
        vqvae, self.discriminator = trainer.vqvae, cast(PatchGAN, trainer.discriminator)
        with tf.GradientTape(trainer.adaptive_weight, watch_accessed_variables=training) as self.tape:
            self.features = _run(vqvae.encoder, real, training)
            quantized, self.codes, self.embedding = vqvae.quantizer.snap(self.features)
            self.fake = _run(vqvae.decoder, quantized, training)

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
        *_, kernel = (weight for weight in self.trainer.vqvae.decoder.trainable_weights if weight.ndim > 1)
        pulls = self._towards_real, self._towards_fooling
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
