from typing import Any

import keras

from skincaption.layers._backend import Shape, Tensor, through
from skincaption.layers._building import build_chain, register
from skincaption.layers.normalization import unit_length
from skincaption.models.network import Network

_BLOCKS = 8


@register
class ImageToTextCode(Network):
    """The CNN of Spinks & Moens 2018: images in [-1, 1] to unit-length codes of an `ARAE`.

    Eight blocks of convolution, batch norm and LeakyReLU, which halve the image until it is 4x4; then one
    more convolution and two dense layers.

    Args:
        code_width: The ARAE's width.
        image_size: Height and width of the input: a power of 2 from 4 to 1024. With 1, for one vector of a
            pretrained encoder's features, there are only the two dense layers, after dropout.
        channels: Of the input: 3 for pixels, or the width of the features.
        filters: Of the first block. They double with each halving, up to 16 times as many.

    Example:
        >>> ImageToTextCode(code_width=30, image_size=16, filters=4)(keras.ops.zeros((2, 16, 16, 3))).shape
        TensorShape([2, 30])
    """

    def __init__(
        self,
        code_width: int = 300,
        image_size: int = 256,
        channels: int = 3,
        filters: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape = (None, image_size, image_size, channels)
        policy, layers = self.dtype_policy, keras.layers
        if image_size == 1:
            chain, width = [layers.Flatten(dtype=policy), layers.Dropout(0.2, dtype=policy)], 16 * filters
        else:
            chain, width = self._convolutions(image_size, filters)
        self.chain = [
            *chain,
            layers.Dense(width, activation="leaky_relu", dtype=policy),
            layers.Dense(code_width, dtype=policy),
        ]
        self.build(self.image_shape)

    def _convolutions(self, image_size: int, filters: int) -> tuple[list[keras.Layer], int]:
        """The layers, and the width of the vector that they give."""
        halvings = image_size.bit_length() - 3
        if image_size != 4 * 2**halvings or not 0 <= halvings <= _BLOCKS:
            raise ValueError(f"image_size must be 1, or a power of 2 from 4 to 1024, not {image_size}.")
        policy, layers, chain = self.dtype_policy, keras.layers, []
        # Only TensorFlow has replicas whose statistics must be joined; other back ends refuse the option.
        is_tensorflow = keras.backend.backend() == "tensorflow"
        for block in range(_BLOCKS):
            width = filters * 2 ** min(block, max(halvings - 1, 0), 4)
            kernel, stride = (4, 2) if block < halvings else (3, 1)
            chain += [
                layers.Conv2D(width, kernel, stride, "same", use_bias=False, dtype=policy),
                layers.BatchNormalization(
                    momentum=0.9, epsilon=1e-5, synchronized=is_tensorflow, dtype=policy
                ),
                layers.LeakyReLU(0.2, dtype=policy),
            ]
        chain += [layers.Conv2D(width, 4, dtype=policy), layers.Flatten(dtype=policy)]
        return [*chain, layers.LeakyReLU(0.2, dtype=policy)], width

    def build(self, input_shape: Shape) -> None:
        build_chain(self.chain, self.image_shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if tuple(images.shape[1:]) != tuple(self.image_shape[1:]):
            raise ValueError(
                f"This network takes {tuple(self.image_shape)}, not {tuple(images.shape)}. "
                "Set image_size and channels to match."
            )
        for layer in self.chain:
            is_conv = isinstance(layer, keras.layers.Conv2D)
            images = through([layer], images) if is_conv else layer(images, training=training)
        return unit_length(images)
