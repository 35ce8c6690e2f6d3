import keras
from keras import ops

from skincaption.layers._backend import Tensor
from skincaption.layers._building import register


@register
class GroupNorm(keras.layers.GroupNormalization):
    """Keras's GroupNormalization for (batch, height, width, channels), with the same weights and results.

    It averages over positions first and over each group's channels second, which spares a CPU from
    five-dimensional reductions.
    """

    def call(self, inputs: Tensor) -> Tensor:
        _, centred, inverse = self.statistics(inputs)
        return ops.cast(centred * (inverse * self.gamma) + self.beta, self.compute_dtype)

    def statistics(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In float32: each group's mean, the inputs less that, and one over the standard deviation."""
        values = ops.cast(inputs, "float32")
        mean = self.group_means(values)
        centred = values - mean
        return mean, centred, ops.rsqrt(self.group_means(ops.square(centred)) + self.epsilon)

    def group_means(self, values: Tensor) -> Tensor:
        channels = values.shape[-1]
        grouped = ops.reshape(ops.mean(values, axis=(1, 2)), (-1, self.groups, channels // self.groups))
        means = ops.mean(grouped, axis=-1, keepdims=True) + ops.zeros_like(grouped)
        return ops.reshape(means, (-1, 1, 1, channels))


def group_norm(groups: int | None, policy: keras.DTypePolicy) -> keras.Layer:
    return GroupNorm(groups, dtype=policy) if groups else keras.layers.Identity(dtype=policy)


def unit_length(vectors: Tensor) -> Tensor:
    vectors = ops.cast(vectors, "float32")
    return vectors * ops.rsqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-12)
