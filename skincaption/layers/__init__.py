"""Keras layers, each usable alone. They use `keras.ops` only, so they run on any back end."""

from skincaption.layers.convolution import Downsample, ResidualBlock, SpatialAttention, Upsample
from skincaption.layers.quantizer import VectorQuantizer
from skincaption.layers.transformer import (
    SingleHeadAttention,
    TransformerDecoderBlock,
    TransformerEncoderBlock,
)

__all__ = [
    "Downsample",
    "ResidualBlock",
    "SingleHeadAttention",
    "SpatialAttention",
    "TransformerDecoderBlock",
    "TransformerEncoderBlock",
    "Upsample",
    "VectorQuantizer",
]
