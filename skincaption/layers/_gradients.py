"""A hand-written gradient for training on TensorFlow: the same values, in less memory.

The control dependency is what saves memory: TensorFlow would start each operation as early as it can, and hold
the result.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from skincaption.layers._backend import Tensor
from skincaption.layers.normalization import GroupNorm

Backward = Callable[[Tensor], tuple[Tensor, ...]]


def normed_swish(norm: keras.Layer, inputs: Tensor) -> Tensor:
    """swish(norm(inputs)). Its gradient keeps only `inputs`, where the automatic one keeps twice as much."""
    if not isinstance(norm, GroupNorm):
        return tf.nn.silu(norm(inputs))

    @tf.custom_gradient
    def apply(inputs: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Backward]:
        mean, centred, inverse = norm.statistics(inputs)
        scale = inverse * gamma

        def backward(upstream: Tensor) -> tuple[Tensor, ...]:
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
