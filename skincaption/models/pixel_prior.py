"""A prior over pixels, by diffusion, with the scaling of Karras et al. 2022."""

from typing import Any

import numpy as np
from keras import ops

from skincaption.layers._backend import Shape, Tensor, register, through
from skincaption.layers.convolution import fold_blocks, unfold_blocks
from skincaption.models.context_unet import ContextUNet, built_convolution

# Deviations of the noise, for pixels in [-1, 1]. The network knows those of the first range, and samples in the second.
KNOWN_NOISE, _SAMPLED_NOISE = (0.02, 20.0), (4.0, 0.08)
_WAVES = 8
_LEAST_DEVIATION = 1e-3


@register
class PixelPrior(ContextUNet):
    """Draws a picture that suits a coarse grid of context, by taking noise away step by step.

    It works on components: the main half of the principal components of each small block of pixels. Called on
    (noisy components, the noise's deviation, context), it estimates the clean components. These are
    (batch, rows, columns, `width`), the deviation is (batch, 1, 1, 1), and the context is
    (batch, rows / stride, columns / stride, context_width).

    Args:
        context_width: Channels of the context.
        stride: Blocks along the side of one position of the context: an even number.
        pixel_block: Pixels along the side of a block.
        filters: Channels at the resolution of the blocks. Up to two lower ones have 1.5 and 2 times as many.

    Example:
        >>> prior = PixelPrior(context_width=6, stride=2, pixel_block=4, filters=8)
        >>> context, noise = keras.ops.zeros((2, 3, 3, 6)), keras.random.normal((2, 6, 6, prior.width))
        >>> prior.sample(context, noise, steps=2).shape
        TensorShape([2, 24, 24, 3])
    """

    def __init__(
        self, context_width: int, stride: int, pixel_block: int = 4, filters: int = 64, **kwargs: Any
    ) -> None:
        values = 3 * pixel_block**2
        width = max(values // 2, 3)  # fewer would lose a colour
        super().__init__(width + 1, context_width, stride, filters, **kwargs)
        self.pixel_block, self.width, policy = pixel_block, width, self.dtype_policy
        self.mean, self.axes, self.deviations = (
            self.add_weight(shape, initial, "float32", trainable=False, autocast=False, name=name)
            for name, shape, initial in (
                ("mean", (values,), "zeros"),
                ("axes", (values, self.width), "identity"),
                ("deviations", (self.width,), "ones"),
            )
        )
        self.modulators = [
            built_convolution(_WAVES, 2 * block.width, 1, policy, "zeros")
            for block in (*self.down_blocks, *reversed(self.up_blocks))
        ]
        self.exit = built_convolution(filters, self.width, 1, policy, "zeros")
        self.autocast = False  # half precision would lose the finest noise
        self.built = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0]

    def call(self, inputs: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        return through([self._denoised], tuple(ops.cast(one, "float32") for one in inputs))

    def set_components(self, pixels: np.ndarray) -> None:
        """Find them in some typical pictures. They are not trained.

        Args:
            pixels: (n, height, width, 3), in [-1, 1].
        """
        blocks = ops.convert_to_numpy(fold_blocks(pixels, self.pixel_block)).reshape(-1, self.mean.shape[0])
        variances, axes = np.linalg.eigh(np.cov(blocks.T))
        self.mean.assign(blocks.mean(axis=0))
        self.axes.assign(axes[:, ::-1][:, : self.width])
        self.deviations.assign(np.sqrt(variances[::-1][: self.width].clip(_LEAST_DEVIATION**2)))

    def components(self, pixels: Tensor) -> Tensor:
        """(batch, rows, columns, width).

        Args:
            pixels: (batch, rows * pixel_block, columns * pixel_block, 3), in [-1, 1].
        """
        return ops.matmul(fold_blocks(pixels, self.pixel_block) - self.mean, self.axes)

    def sample(
        self, context: Tensor, noise: Tensor, steps: int = 9, pixels: Tensor = None, freedom: Tensor = None
    ) -> Tensor:
        """Pixels in about [-1, 1], by the second-order steps of Lu et al. 2022. It has no random state.

        Args:
            context: As for a call.
            noise: Standard normal, (batch, rows, columns, width). It decides the picture.
            steps: Passes of the network.
            pixels: A picture to redraw, in [-1, 1].
            freedom: For each of its blocks, the last share of the steps in which it may change: (batch, rows, columns).
        """
        levels = np.array([KNOWN_NOISE[1], *np.geomspace(*_SAMPLED_NOISE, steps - 1), 0], np.float32)
        if pixels is None:
            blocks, own, freedom = self.mean, 0.0, ops.ones_like(noise[..., 0])
        else:
            blocks, own = fold_blocks(pixels, self.pixel_block), self.components(pixels)

        def lessen(step: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            (noisy, earlier), level = state, ops.take(levels, step)
            estimate = self((noisy, level * ops.ones_like(noisy[:, :1, :1, :1]), context))
            is_free = freedom[..., None] * steps + ops.cast(step, "float32") > steps - 1
            estimate = ops.where(is_free, estimate, own)
            # The first step is too long to tell the next where the estimates are heading.
            heading = estimate + ops.cast(step > 1, "float32") * (estimate - earlier) / 2
            noisy = heading + (noisy - heading) * ops.take(levels, step + 1) / level
            return ops.reshape(noisy, ops.shape(noise)), ops.reshape(estimate, ops.shape(noise))

        _, drawn = ops.fori_loop(0, steps, lessen, (levels[0] * noise, noise))
        return unfold_blocks(blocks + ops.matmul(drawn - own, ops.transpose(self.axes)), self.pixel_block)

    def _denoised(self, inputs: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        """What would be best for independent normal components, corrected by the U-Net."""
        noisy, level, context = inputs
        total = ops.sqrt(level**2 + self.deviations**2)
        noisiness = (ops.log(ops.maximum(level, KNOWN_NOISE[0])) + 4) / 7  # about 0 to 1
        waves = ops.cos(noisiness * np.pi * np.arange(1, _WAVES + 1, dtype="float32"))
        grid = ops.concatenate([noisy / total, ops.zeros_like(noisy[..., :1]) + 2 * noisiness - 1], axis=-1)
        hidden = self._u_net(grid, context, [modulator(waves) for modulator in self.modulators])
        correction = ops.cast(self.exit(hidden), "float32")
        return self.deviations / total * (self.deviations / total * noisy + level * correction)
