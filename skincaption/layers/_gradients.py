"""Hand-written gradients for training on TensorFlow: the same values, in less memory or time.

The control dependencies are what saves memory: TensorFlow would start each operation as early as it can, and hold
the result.
"""

from collections.abc import Callable
from itertools import product

import keras
import tensorflow as tf

from skincaption.layers._backend import Tensor, forces_onednn
from skincaption.layers.normalization import GroupNorm

Backward = Callable[[Tensor], tuple[Tensor, ...]]
# Narrower convolutions gain nothing from `_convolve`.
_LEAST_FILTERS = 64


def normed_swish(norm: keras.Layer, inputs: Tensor) -> Tensor:
    """swish(norm(inputs)). Its gradient keeps only `inputs`, where the automatic one keeps twice as much."""
    if not isinstance(norm, GroupNorm):
        return tf.nn.silu(norm(inputs))

    @tf.custom_gradient
    def apply(inputs: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Backward]:
        mean, centred, inverse = norm._statistics(inputs)
        scale = inverse * gamma

        def backward(upstream: Tensor) -> tuple[Tensor, ...]:
            with tf.control_dependencies([upstream]):
                centred = tf.cast(inputs, tf.float32) - mean
            normed = centred * scale + beta
            gate = tf.sigmoid(normed)
            pull = tf.cast(upstream, tf.float32) * (gate + tf.raw_ops.SigmoidGrad(y=gate, dy=normed))
            on_beta = tf.reduce_mean(pull, (1, 2), keepdims=True)
            on_gamma = tf.reduce_mean(pull * centred, (1, 2), keepdims=True) * inverse
            shift = inverse * norm._group_means(on_beta * gamma)
            stretch = inverse**2 * norm._group_means(on_gamma * gamma)
            positions = tf.cast(tf.reduce_prod(tf.shape(upstream)[1:3]), tf.float32)
            return (
                tf.cast(pull * scale - shift - centred * stretch, inputs.dtype),
                *(positions * tf.reduce_sum(means, (0, 1, 2)) for means in (on_gamma, on_beta)),
            )

        return tf.nn.silu(tf.cast(centred * scale + beta, inputs.dtype)), backward

    return apply(inputs, *(tf.convert_to_tensor(weight, tf.float32) for weight in (norm.gamma, norm.beta)))


def convolved(conv: keras.layers.Conv2D, inputs: Tensor) -> Tensor:
    """conv(inputs), for an odd square kernel at stride 1 with "same" padding and no activation."""
    if not forces_onednn() or conv.compute_dtype != "float32" or conv.filters < _LEAST_FILTERS:
        return conv(inputs)
    return tf.nn.bias_add(_convolve(inputs, tf.convert_to_tensor(conv.kernel)), conv.bias)


@tf.custom_gradient
def _convolve(inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Backward]:
    """A matrix product for each tap finds the kernel's gradient faster than oneDNN does."""

    def backward(upstream: Tensor) -> tuple[Tensor, ...]:
        side, reach = kernel.shape[0], kernel.shape[0] // 2
        # Padded to one size and flattened, the two differ for each tap only by an offset, which copies nothing.
        with tf.control_dependencies([upstream]):
            sources, pulls = (
                tf.reshape(tf.pad(grid, [(0, 0), margins, margins, (0, 0)]), (-1, grid.shape[-1]))
                for grid, margins in ((inputs, (reach, reach)), (upstream, (0, 2 * reach)))
            )
        stride = (inputs.shape[2] or tf.shape(inputs)[2]) + 2 * reach
        pulls = pulls[: tf.shape(pulls)[0] - 2 * reach * (stride + 1)]
        size = tf.stack([tf.shape(pulls)[0], -1])
        taps = [
            tf.matmul(tf.slice(sources, (row * stride + column, 0), size), pulls, transpose_a=True)
            for row, column in product(range(side), repeat=2)
        ]
        with tf.control_dependencies(taps):
            on_inputs = tf.nn.conv2d_transpose(upstream, kernel, tf.shape(inputs), 1, "SAME")
        return on_inputs, tf.reshape(tf.stack(taps), kernel.shape)

    return tf.nn.conv2d(inputs, kernel, 1, "SAME"), backward
