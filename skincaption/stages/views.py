"""An image as a captioner is shown it. These work on a batch of uint8 pixels, also inside a graph."""

import numpy as np
from keras import ops

from skincaption.layers._backend import Tensor
from skincaption.settings.config import Settings

# The mean optical density of the tissue, and the colour of the glass, in the standard stain.
_DENSITY, _GLASS = np.array([0.38, 0.7, 0.35], np.float32), 243.0
_BRIGHTEST_SHARE, _DARKEST_GLASS, _MOST_GAIN = 0.05, 200.0, 4.0


def views(pixels: Tensor, settings: Settings) -> list[Tensor]:
    seen = in_standard_stain(pixels) if settings.captioner.standard_stain else pixels
    return [seen, ops.flip(seen, axis=2)] if settings.captioner.mirror and settings.data.flips else [seen]


def in_standard_stain(pixels: Tensor) -> Tensor:
    """Each channel's optical density is scaled, so the contrasts within the tissue stay."""
    pixels = ops.cast(pixels, "float32")
    side = pixels.shape[1]
    coarse = ops.mean(ops.reshape(pixels, (-1, side // 2, 2, side // 2, 2, 3)), axis=(2, 4))
    sample = ops.transpose(ops.reshape(coarse, (-1, (side // 2) ** 2, 3)), (0, 2, 1))
    brightest = ops.top_k(sample, max(int(_BRIGHTEST_SHARE * sample.shape[2]), 1), sorted=False)[0]
    glass = ops.maximum(ops.mean(brightest, axis=2), _DARKEST_GLASS)[:, None, None]
    density = ops.log(glass / ops.maximum(pixels, 1.0))
    is_tissue = ops.clip(density[..., 1:2] * 10 - 0.5, 0.0, 1.0)
    own = ops.sum(density * is_tissue, (1, 2), keepdims=True) / (
        ops.sum(is_tissue, (1, 2), keepdims=True) + 1
    )
    gain = _DENSITY / ops.maximum(own, _DENSITY / _MOST_GAIN)
    return ops.cast(ops.clip(ops.round(_GLASS * ops.exp(-density * gain)), 0.0, 255.0), "uint8")
