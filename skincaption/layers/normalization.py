"""Group normalisation, with a gradient for TensorFlow that gives the same values in less memory."""

from collections.abc import Callable

import keras
from keras import ops

from skincaption.layers._backend import Tensor, register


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


Backward = Callable[[Tensor], tuple[Tensor, ...]]


def normed_swish(norm: keras.Layer, inputs: Tensor) -> Tensor:
    """swish(norm(inputs)). Its gradient keeps only `inputs`, where the automatic one keeps twice as much."""
    import tensorflow as tf

    if not isinstance(norm, GroupNorm):
        return tf.nn.silu(norm(inputs))

    @tf.custom_gradient
    def apply(inputs: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Backward]:
        mean, centred, inverse = norm.statistics(inputs)
        scale = inverse * gamma

        def backward(upstream: Tensor) -> tuple[Tensor, ...]:
            # TensorFlow would start this as early as it can, and hold the result.
            with tf.control_dependencies([upstream]):
                centred = tf.cast(inputs, tf.float32) - mean
            normed = centred * scale + beta
            gate = tf.sigmoid(normed)
            pull = tf.cast(upstream, tf.float32) * (gate + tf.raw_ops.SigmoidGrad(y=gate, dy=normed))
            on_beta = tf.reduce_mean(pull, (1, 2), keepdims=True)
            on_gamma = tf.reduce_mean(pull * centred, (1, 2), keepdims=True) * inverse
            shift = inverse * norm.group_means(on_beta * gamma)
            stretch = inverse**2 * norm.group_means(on_gamma * gamma)
            positions = tf.cast(tf.reduce_prod(tf.shape(upstream)[1:3]), tf.float32)
            return (
                tf.cast(pull * scale - shift - centred * stretch, inputs.dtype),
                *(positions * tf.reduce_sum(means, (0, 1, 2)) for means in (on_gamma, on_beta)),
            )

        return tf.nn.silu(tf.cast(centred * scale + beta, inputs.dtype)), backward

    return apply(inputs, *(tf.convert_to_tensor(weight, tf.float32) for weight in (norm.gamma, norm.beta)))
