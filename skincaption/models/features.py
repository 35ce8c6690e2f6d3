from typing import Any

import keras
from keras import ops

from skincaption.layers import Downsample, Upsample
from skincaption.layers._backend import Shape, Tensor, build_chain, register, through
from skincaption.layers.normalization import GroupNorm
from skincaption.models.network import Network


@register
class FeatureAutoencoder(Network):
    """Takes z_e to a flat vector w and back (Thomas et al. 2022, figure 2).

    Two blocks of convolution, GroupNorm, swish and halving lead to a dense layer; the decoder mirrors them.
    With the defaults: 16x16x256, 8x8x512, 4x4x1024, 512.

    Args:
        grid: Height and width of z_e, a multiple of 4.
        code_width: Channels of z_e.
        filters: Channels after the second block, a multiple of 2 x `groups`; the first has half as many.
        latent_width: Length of w.
        groups: Groups of each GroupNormalization.

    Example:
        >>> autoencoder = FeatureAutoencoder(grid=8, code_width=4, filters=16, groups=4)
        >>> w = autoencoder.encode(keras.ops.zeros((2, 8, 8, 4)))
        >>> w.shape, autoencoder.decode(w).shape
        (TensorShape([2, 512]), TensorShape([2, 8, 8, 4]))
    """

    def __init__(
        self,
        grid: int = 16,
        code_width: int = 256,
        filters: int = 1024,
        latent_width: int = 512,
        groups: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if grid % 4:
            raise ValueError(f"z_e is halved twice, so grid must be a multiple of 4, not {grid}.")
        policy, layers, bottom = self.dtype_policy, keras.layers, (grid // 4, grid // 4, filters)
        self.feature_shape, self.latent_width = (None, grid, grid, code_width), latent_width
        encoding: list[keras.Layer] = []
        decoding: list[keras.Layer] = []
        for width in (filters // 2, filters):
            encoding += [
                layers.Conv2D(width, 3, padding="same", dtype=policy),
                GroupNorm(groups, dtype=policy),
            ]
            encoding += [layers.Activation("silu", dtype=policy), Downsample(dtype=policy)]
            decoding += [GroupNorm(groups, dtype=policy), Upsample(filters // 2, dtype=policy)]
        self.encoding = [*encoding, layers.Flatten(dtype=policy), layers.Dense(latent_width, dtype=policy)]
        self.decoding: list[keras.Layer] = [
            layers.Dense(bottom[0] * bottom[1] * filters, activation="silu", dtype=policy),
            layers.Reshape(bottom, dtype=policy),
            *decoding,
            layers.Conv2D(code_width, 3, padding="same", dtype=policy),
        ]
        self.build(self.feature_shape)

    def build(self, input_shape: Shape) -> None:
        build_chain([*self.encoding, *self.decoding], self.feature_shape)

    def call(self, features: Tensor) -> Tensor:
        return self.decode(self.encode(features))

    def encode(self, features: Tensor) -> Tensor:
        """w, (batch, latent_width).

        Args:
            features: z_e, (batch, grid, grid, code_width).
        """
        if tuple(features.shape[1:]) != tuple(self.feature_shape[1:]):
            raise ValueError(
                f"This autoencoder takes features of shape {tuple(self.feature_shape)}, not "
                f"{tuple(features.shape)}. Set grid and code_width to match."
            )
        return ops.cast(through(self.encoding, features), "float32")

    def decode(self, latents: Tensor) -> Tensor:
        """z_e, (batch, grid, grid, code_width).

        Args:
            latents: w, (batch, latent_width).
        """
        return ops.cast(through(self.decoding, latents), "float32")
