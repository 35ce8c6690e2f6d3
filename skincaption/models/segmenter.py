"""A small U-Net that outlines the layers of skin."""

from itertools import pairwise
from typing import Any

import keras
from keras import ops

from skincaption.layers._backend import Shape, Tensor, register, through
from skincaption.layers.convolution import unfold_blocks
from skincaption.models.network import Network

# Each level's channels, as multiples of `filters`. Each level has half the side of the one before.
_WIDTHS = (1, 2, 4, 6, 8)
_CLASSES = 4
_DARKEST_GLASS, _LEAST_DENSITY = 0.7, 0.08


@register
class LayerSegmenter(Network):
    """Gives each pixel of an upright patch four logits: glass, keratin, epidermis and dermis.

    It takes pixels in [-1, 1], (batch, height, width, 3). It reads them as optical
    density over the tissue's mean, so neither tinted glass nor a pale stain changes what it sees.

    Args:
        filters: Channels at half the image's resolution. The four lower levels have 2, 4, 6 and 8 times as many.

    Example:
        >>> LayerSegmenter(filters=4)(keras.ops.zeros((2, 64, 64, 3))).shape
        TensorShape([2, 64, 64, 4])
    """

    def __init__(self, filters: int = 12, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = [filters * factor for factor in _WIDTHS]
        bottom, steps = widths[-1], list(pairwise(widths))

        def conv(channels: int, width: int, side: int, stride: int = 1, initial: str = "he_normal") -> Any:
            layer = keras.layers.Conv2D(
                width, side, stride, "same", kernel_initializer=initial, dtype=self.dtype_policy
            )
            layer.build((None, None, None, channels))
            return layer

        def residuals(width: int, count: int) -> list[keras.Layer]:
            return [conv(width, width, 3, initial="zeros") for _ in range(count)]

        self.entry = conv(3, filters, 4, 2)
        self.downs = [conv(upper, lower, 3, 2) for upper, lower in steps]
        self.down_residuals = [
            residuals(width, count) for width, count in zip(widths[1:], (1, 2, 2, 2), strict=True)
        ]
        self.context = conv(2 * bottom, bottom, 1, initial="zeros")
        self.context_residuals = residuals(bottom, 2)
        self.ups = [conv(lower, 4 * upper, 1, initial="lecun_normal") for upper, lower in steps]
        self.up_residuals = [residuals(width, int(width > filters)) for width in widths[:-1]]
        self.exit = conv(filters, _CLASSES, 3, initial="lecun_normal")
        self.built = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], _CLASSES)

    def call(self, pixels: Tensor) -> Tensor:
        return through([self._u_net], pixels)

    def _u_net(self, pixels: Tensor) -> Tensor:
        hidden, skipped = self.entry(_relative_density(pixels)), []
        for down, residuals in zip(self.downs, self.down_residuals, strict=True):
            skipped.append(hidden)
            hidden = _refined(down(_relu(hidden)), residuals)

        # Layers come in one order, so each place is told what lies above it, and what the whole patch holds.
        seen = _relu(hidden)
        above, whole = ops.cumsum(seen, axis=1) / 8, ops.mean(seen, axis=(1, 2), keepdims=True)
        hidden += self.context(ops.concatenate([above, ops.zeros_like(seen) + whole], axis=-1))
        hidden = _refined(hidden, self.context_residuals)

        for up, residuals, beside in reversed([*zip(self.ups, self.up_residuals, skipped, strict=True)]):
            rows, columns = ops.shape(beside)[1:3]
            hidden = _refined(beside + unfold_blocks(up(_relu(hidden)), 2)[:, :rows, :columns], residuals)
        logits = ops.cast(self.exit(_relu(hidden)), "float32")
        return ops.image.resize(logits, ops.shape(pixels)[1:3], "bilinear")


def _relu(hidden: Tensor) -> Tensor:
    """oneDNN would fuse `ops.relu` with a sum that a shortcut still needs, then print an error and fuse nothing."""
    return ops.maximum(hidden, 0)


def _refined(hidden: Tensor, residuals: list[keras.Layer]) -> Tensor:
    for layer in residuals:
        hidden += layer(_relu(hidden))
    return hidden


def _relative_density(pixels: Tensor) -> Tensor:
    """0 for the tissue's mean in each channel, and -1 for glass."""
    light = ops.maximum(ops.cast(pixels, "float32") / 2 + 0.5, 0.02)
    coarse = ops.average_pool(light, 8, 8, "same")
    glass = ops.maximum(ops.max(coarse, axis=(1, 2), keepdims=True), _DARKEST_GLASS)
    density = ops.log(glass / coarse)
    is_tissue = ops.clip(10 * density[..., 1:2] - 0.7, 0.0, 1.0)
    mean = ops.sum(density * is_tissue, (1, 2), keepdims=True) / (
        ops.sum(is_tissue, (1, 2), keepdims=True) + 1
    )
    return ops.log(glass / light) / ops.maximum(mean, _LEAST_DENSITY) - 1
