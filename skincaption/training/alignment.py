from typing import Any

import keras
import tensorflow as tf

from skincaption.layers._backend import Tensor, gather_over_replicas
from skincaption.layers._building import register
from skincaption.models import ARAE, ImageToTextCode
from skincaption.text.tokens import PADDING
from skincaption.training.replicas import example_count, own_rows
from skincaption.training.trainer import Trainer, network_pixels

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
