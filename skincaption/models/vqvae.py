"""The VQ-GAN's generator and discriminator (Thomas et al. 2022, figure 1). Pixels are in [-1, 1]."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from skincaption.core.errors import InputError
from skincaption.layers import Downsample, ResidualBlock, SpatialAttention, Upsample, VectorQuantizer
from skincaption.layers._backend import Shape, Tensor, build_chain, register, through
from skincaption.layers.convolution import Grain, fold_blocks, unfold_blocks
from skincaption.layers.normalization import group_norm
from skincaption.layers.quantizer import as_codes
from skincaption.models.network import Network

# Noise or a sharp filter can take a pixel somewhat beyond 1, but not so far.
LARGEST_PIXEL = 4.0
PIXEL_ADVICE = "The networks take float pixels from -1 to 1, not from 0 to 255. Give `images / 127.5 - 1`."


def _refuse_raw_pixels(images: Tensor) -> None:
    """Values are looked at only outside a graph, so a compiled network pays nothing."""
    has_values = isinstance(images, np.ndarray) or hasattr(images, "numpy")
    if not keras.backend.is_float_dtype(images.dtype) or (has_values and ops.any(images > LARGEST_PIXEL)):
        raise InputError(PIXEL_ADVICE)


def _conv(
    filters: int, policy: keras.DTypePolicy, activation: str | None = None, **options: Any
) -> keras.Layer:
    return keras.layers.Conv2D(filters, 3, padding="same", activation=activation, dtype=policy, **options)


@register
class Encoder(Network):
    """Images (batch, height, width, 3) to z_e, `pixel_block * 2**halvings` times smaller on each side.

    Args:
        filters, halvings, code_width, groups, attention, dropout, pixel_block: As for `VQVAE`.

    Example:
        >>> Encoder(filters=8, halvings=2, code_width=4, groups=4)(keras.ops.zeros((2, 32, 32, 3))).shape
        TensorShape([2, 8, 8, 4])
    """

    def __init__(
        self,
        filters: int = 64,
        halvings: int = 4,
        code_width: int = 256,
        groups: int | None = 32,
        attention: bool = True,
        dropout: float = 0.0,
        pixel_block: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        policy = self.dtype_policy
        self.pixel_block, self.stride = pixel_block, pixel_block * 2**halvings
        chain = [_conv(filters, policy, "silu")]
        for level in range(halvings):
            chain += [
                ResidualBlock(filters * 2**level, groups, dropout, dtype=policy),
                Downsample(dtype=policy),
            ]
        for _ in range(2):
            chain += [SpatialAttention(groups, dtype=policy)] if attention else []
            chain += [ResidualBlock(filters * 2 ** max(halvings - 1, 0), groups, dropout, dtype=policy)]
        self.chain = [*chain, _conv(code_width, policy)]
        self.build((None, None, None, 3))

    def build(self, input_shape: Shape) -> None:
        build_chain(self.chain, (None, None, None, 3 * self.pixel_block**2))

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        *batch_and_sides, channels = images.shape
        if (
            len(batch_and_sides) != 3
            or channels != 3
            or any(n and n % self.stride for n in batch_and_sides[1:])
        ):
            raise ValueError(
                f"The encoder takes (batch, height, width, 3) with sides that are multiples of {self.stride}, "
                f"not {tuple(images.shape)}. Resize or crop the images."
            )
        hidden = through(self.chain, fold_blocks(images, self.pixel_block), training=training)
        return ops.cast(hidden, "float32")


@register
class Decoder(Network):
    """z_q (batch, rows, columns, code_width) to images in [-1, 1].

    Args:
        filters, halvings, code_width, groups, attention, dropout, pixel_block, grain: As for `VQVAE`.

    Example:
        >>> Decoder(filters=8, halvings=2, code_width=4, groups=4)(keras.ops.zeros((2, 8, 8, 4))).shape
        TensorShape([2, 32, 32, 3])
    """

    def __init__(
        self,
        filters: int = 64,
        halvings: int = 4,
        code_width: int = 256,
        groups: int | None = 32,
        attention: bool = True,
        dropout: float = 0.0,
        pixel_block: int = 1,
        grain: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        policy, top = self.dtype_policy, filters * 2 ** max(halvings - 1, 0)
        self.pixel_block, self.code_width = pixel_block, code_width
        chain = [_conv(top, policy, "silu"), ResidualBlock(top, groups, dropout, dtype=policy)]
        chain += [SpatialAttention(groups, dtype=policy)] if attention else []
        chain += [ResidualBlock(top, groups, dropout, dtype=policy)]
        for width in (top // 2**level for level in range(halvings)):
            chain += [ResidualBlock(width, groups, dropout, dtype=policy), Upsample(width, dtype=policy)]
            chain += [Grain(dtype=policy)] if grain else []
        chain += [ResidualBlock(filters, groups, dropout, dtype=policy)]
        # Random weights draw a grid, which passes for texture.
        initial = "zeros" if grain else "glorot_uniform"
        self.chain = [*chain, _conv(3 * pixel_block**2, policy, kernel_initializer=initial)]
        self.build((None, None, None, code_width))

    def build(self, input_shape: Shape) -> None:
        build_chain(self.chain, (None, None, None, self.code_width))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        if len(features.shape) != 4 or features.shape[-1] != self.code_width:
            raise ValueError(
                f"The decoder takes (batch, rows, columns, {self.code_width}), not {tuple(features.shape)}. "
                "For integer codes, use `VQVAE.decode`."
            )
        features = through(self.chain, features, training=training)
        return ops.cast(unfold_blocks(features, self.pixel_block), "float32")


@register
class VQVAE(Network):
    """Encoder, quantizer and decoder. Calling it reconstructs images and adds the embedding loss.

    Args:
        filters: Channels at full resolution; they double at each halving but the last.
        halvings: How often the resolution halves, f.
        codebook_size, code_width, commitment, unit_length, decay: See `VectorQuantizer`.
        groups: Groups of each GroupNormalization. None leaves them out: without attention, each code then
            depends only on nearby pixels, and the network can learn from crops.
        attention: Spatial attention at the lowest resolution. The authors' layer never ran.
        dropout: Rate inside each residual block.
        pixel_block: Fold squares of this side into channels first. 4 makes a network that a CPU can train.
        grain: Give the decoder fixed noise after each doubling, to make texture from.
        encoder, decoder: Your own Keras networks, in place of those that the arguments above describe. One maps
            images to (batch, rows, columns, code_width), and the other maps that back.

    Example:
        >>> vqvae = VQVAE(filters=8, halvings=2, codebook_size=64, code_width=4, groups=4)
        >>> codes = vqvae.encode(keras.ops.zeros((2, 32, 32, 3)))
        >>> codes.shape, vqvae.decode(codes).shape
        (TensorShape([2, 8, 8]), TensorShape([2, 32, 32, 3]))
    """

    def __init__(
        self,
        filters: int = 64,
        halvings: int = 4,
        codebook_size: int = 2048,
        code_width: int = 256,
        groups: int | None = 32,
        attention: bool = True,
        dropout: float = 0.0,
        pixel_block: int = 1,
        commitment: float = 1.0,
        unit_length: bool = False,
        decay: float | None = None,
        grain: bool = False,
        *,
        encoder: keras.Layer | None = None,
        decoder: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Keras records the arguments by itself only if none can be a network.
        self._arguments = {
            "filters": filters,
            "halvings": halvings,
            "codebook_size": codebook_size,
            "code_width": code_width,
            "groups": groups,
            "attention": attention,
            "dropout": dropout,
            "pixel_block": pixel_block,
            "commitment": commitment,
            "unit_length": unit_length,
            "decay": decay,
            "grain": grain,
        }
        sizes = filters, halvings, code_width, groups, attention, dropout, pixel_block
        policy = self.dtype_policy
        self._has_own_encoder, self._has_own_decoder = encoder is not None, decoder is not None
        self.encoder = Encoder(*sizes, dtype=policy) if encoder is None else _built(encoder, 3)
        self.quantizer = VectorQuantizer(
            codebook_size, code_width, commitment, unit_length, decay, dtype=policy
        )
        self.decoder = (
            Decoder(*sizes, grain, dtype=policy) if decoder is None else _built(decoder, code_width)
        )
        self.build((None, None, None, 3))

    def build(self, input_shape: Shape) -> None:
        self.quantizer.built = True

    @property
    def last_inputs(self) -> Any:
        """Internal: the trainer calls the parts, and never the whole."""
        return getattr(self.encoder, "last_inputs", super().last_inputs)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | dict(self._arguments)
        if self._has_own_encoder:
            config["encoder"] = keras.saving.serialize_keras_object(self.encoder)
        if self._has_own_decoder:
            config["decoder"] = keras.saving.serialize_keras_object(self.decoder)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        own = {
            name: keras.saving.deserialize_keras_object(config.get(name)) for name in ("encoder", "decoder")
        }
        return super().from_config(config | own)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        _refuse_raw_pixels(images)
        quantized = self.quantizer(self.encoder(images, training=training), training=training)
        return self.decoder(quantized, training=training)

    def encode(self, images: Tensor) -> Tensor:
        """Integer codes, (batch, rows, columns): `encoder`, then `quantizer`.

        Args:
            images: Floats (batch, height, width, 3), in [-1, 1].
        """
        _refuse_raw_pixels(images)
        return self.quantizer.encode(self.encoder(images))

    def decode(self, codes: Tensor) -> Tensor:
        """Images from the codes' vectors, by `decoder`.

        Args:
            codes: Integers, (batch, rows, columns).
        """
        return self.decoder(self.quantizer.lookup(as_codes(codes, rank=3)))


def _built(network: keras.Layer, channels: int) -> keras.Layer:
    """An optimizer needs the weights before the first batch."""
    if not network.built:
        network(keras.Input((None, None, channels)))
    return network


@register
class PatchGAN(Network):
    """Judges overlapping patches of images in [-1, 1] as real (positive logit) or made. 70 px by default.

    Args:
        filters: Channels of the first convolution; each further one doubles them.
        halvings: Convolutions of stride 2.
        groups: Groups of each GroupNormalization. None leaves them out.
        average_logits: Return one logit per image, (batch, 1), as the authors' code does, instead of the
            map (batch, rows, columns, 1).

    Example:
        >>> PatchGAN(filters=8, groups=4)(keras.ops.zeros((2, 64, 64, 3))).shape
        TensorShape([2, 2, 2, 1])
    """

    def __init__(
        self,
        filters: int = 64,
        halvings: int = 3,
        groups: int | None = 32,
        average_logits: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.average_logits = average_logits
        policy = self.dtype_policy

        def conv(width: int, **options: Any) -> keras.Layer:
            initial = keras.initializers.RandomNormal(stddev=0.02) if groups else "he_normal"
            return keras.layers.Conv2D(width, 4, kernel_initializer=initial, dtype=policy, **options)

        chain = []
        for level in range(halvings + 1):
            halving = {"strides": 2, "padding": "same"} if level < halvings else {}
            chain += [
                conv(filters * 2**level, use_bias=False, **halving),
                group_norm(groups, policy),
                keras.layers.LeakyReLU(0.2, dtype=policy),
            ]
        self.chain = [*chain, conv(1)]
        self.build((None, None, None, 3))

    def build(self, input_shape: Shape) -> None:
        build_chain(self.chain, (None, None, None, 3))

    def call(self, images: Tensor) -> Tensor:
        logits = ops.cast(through(self.chain, images), "float32")
        return ops.mean(logits, axis=(1, 2)) if self.average_logits else logits
