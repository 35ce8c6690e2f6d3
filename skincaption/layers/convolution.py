"""The convolutional layers of the VQ-GAN. All take (batch, height, width, channels)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from skincaption.layers._backend import Shape, Tensor, build_chain, register, resized
from skincaption.layers.normalization import group_norm, normed_swish

# After doubling, the three taps of a kernel fall on the original pixels like these four.
_DOUBLED_TAPS = np.array([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]], np.float32)
_GRAIN_SIDE = 64


@register
class ResidualBlock(keras.Layer):
    """swish(GN(conv(dropout(swish(GN(conv(x))))) + conv1x1(x))), as Thomas et al. built it.

    Args:
        filters: Output channels, a multiple of `groups`.
        groups: Groups of each GroupNormalization. None leaves them out.
        dropout: Rate before the second convolution.

    Example:
        >>> ResidualBlock(64)(keras.ops.ones((2, 16, 16, 3))).shape
        TensorShape([2, 16, 16, 64])
    """

    def __init__(self, filters: int, groups: int | None = 32, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if groups and filters % groups:
            raise ValueError(f"filters ({filters}) must be a multiple of groups ({groups}). Change either.")
        self.filters = filters
        policy = self.dtype_policy

        def conv(side: int) -> keras.Layer:
            # Without normalisation, the default would let the signal fade from block to block.
            initial = "glorot_uniform" if groups else keras.initializers.VarianceScaling(1.8)
            return keras.layers.Conv2D(
                filters, side, padding="same", kernel_initializer=initial, dtype=policy
            )

        self.shortcut = conv(1)
        self.first_conv = conv(3)
        self.first_norm = group_norm(groups, policy)
        self.dropout = keras.layers.Dropout(dropout, dtype=policy)
        self.second_conv = conv(3)
        self.second_norm = group_norm(groups, policy)

    def build(self, input_shape: Shape) -> None:
        self.shortcut.build(input_shape)
        build_chain([self.first_conv, self.first_norm, self.second_conv, self.second_norm], input_shape)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training and keras.backend.backend() == "tensorflow":
            hidden = normed_swish(self.first_norm, self.first_conv(inputs))
            hidden = self.second_conv(self.dropout(hidden, training=True))
            return normed_swish(self.second_norm, hidden + self.shortcut(inputs))
        hidden = self.dropout(ops.silu(self.first_norm(self.first_conv(inputs))), training=training)
        return ops.silu(self.second_norm(self.second_conv(hidden) + self.shortcut(inputs)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return resized(input_shape, 1, self.filters)


@register
class SpatialAttention(keras.Layer):
    """Every position attends to every other: x + project(softmax(q kT / sqrt(channels)) v), after GN.

    The output has the input's shape. Memory grows with the square of height x width.

    Args:
        groups: Groups of the GroupNormalization; the channels must be a multiple.

    Example:
        >>> SpatialAttention(groups=4)(keras.ops.ones((2, 8, 8, 16))).shape
        TensorShape([2, 8, 8, 16])
    """

    def __init__(self, groups: int | None = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm = group_norm(groups, self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        self.query, self.key, self.value, self.projection = (
            keras.layers.Conv2D(input_shape[-1], 1, dtype=self.dtype_policy) for _ in range(4)
        )
        build_chain([self.norm, self.query, self.key, self.value, self.projection], input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        batch, height, width, channels = ops.shape(inputs)
        normed = self.norm(inputs)
        query, key, value = (
            ops.reshape(conv(normed), (batch, height * width, channels))
            for conv in (self.query, self.key, self.value)
        )
        scores = ops.cast(ops.einsum("bqc,bkc->bqk", query * channels**-0.5, key), "float32")
        attended = ops.matmul(ops.cast(ops.softmax(scores), self.compute_dtype), value)
        return inputs + self.projection(ops.reshape(attended, (batch, height, width, channels)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class Downsample(keras.Layer):
    """Halves height and width by 2x2 average pooling.

    Args:
        **kwargs: Those of any Keras layer, such as `name`.

    Example:
        >>> Downsample()(keras.ops.ones((2, 16, 16, 3))).shape
        TensorShape([2, 8, 8, 3])
    """

    def call(self, inputs: Tensor) -> Tensor:
        return ops.average_pool(inputs, 2, 2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return resized(input_shape, 0.5, input_shape[-1])


@register
class Upsample(keras.Layer):
    """Nearest-neighbour doubling, a 3x3 convolution, and swish.

    The first two are computed as one transposed convolution: the same result for 4/9 of the arithmetic.

    Args:
        filters: Output channels.

    Example:
        >>> Upsample(8)(keras.ops.ones((2, 16, 16, 3))).shape
        TensorShape([2, 32, 32, 8])
    """

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((3, 3, input_shape[-1], self.filters), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        taps = ops.cast(_DOUBLED_TAPS, self.compute_dtype)
        kernel = ops.einsum("yh,hwio->ywio", taps, self.kernel)
        kernel = ops.einsum("xw,ywio->yxoi", taps, kernel)
        return ops.silu(ops.conv_transpose(inputs, kernel, strides=2, padding="same") + self.bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return resized(input_shape, 2, self.filters)


@register
class Grain(keras.Layer):
    """Adds a learnt mixture of fixed noise, from which a small decoder can make texture that does not repeat.

    The noise is a saved weight, tiled over the input, so the same input always gives the same output.
    """

    def build(self, input_shape: Shape) -> None:
        noise = keras.initializers.RandomNormal(stddev=1)
        self.noise = self.add_weight((_GRAIN_SIDE, _GRAIN_SIDE, 8), noise, trainable=False, name="noise")
        self.kernel = self.add_weight((8, input_shape[-1]), "random_normal", name="kernel")

    def call(self, inputs: Tensor) -> Tensor:
        noise = ops.convert_to_tensor(self.noise, self.compute_dtype)
        for axis in (0, 1):
            noise = ops.take(noise, ops.arange(ops.shape(inputs)[axis + 1]) % _GRAIN_SIDE, axis)
        return inputs + ops.matmul(noise, self.kernel)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def fold_blocks(grid: Tensor, side: int) -> Tensor:
    """Move each `side` x `side` square of positions into the channels of one."""
    if side == 1:
        return grid
    batch, height, width, channels = ops.shape(grid)
    blocks = ops.reshape(grid, (batch, height // side, side, width // side, side * channels))
    folded = ops.transpose(blocks, (0, 1, 3, 2, 4))
    return ops.reshape(folded, (batch, height // side, width // side, side * side * channels))


def unfold_blocks(grid: Tensor, side: int) -> Tensor:
    if side == 1:
        return grid
    batch, height, width, channels = ops.shape(grid)
    blocks = ops.transpose(ops.reshape(grid, (batch, height, width, side, channels // side)), (0, 1, 3, 2, 4))
    return ops.reshape(blocks, (batch, height * side, width * side, channels // side**2))
