"""One stain and one way round for every image, so that neither its laboratory nor a mirror changes what is read."""

import numpy as np

from skincaption.data.masks import EPIDERMIS
from skincaption.stages.stage import Tensor

# Mean optical densities, and the colour of the glass, in the standard stain.
_TISSUE, _EPIDERMIS = np.array([[0.38, 0.7, 0.35], [0.5, 0.85, 0.45]], np.float32)
_GLASS = 243.0
_BRIGHTEST_SHARE, _DARKEST_GLASS = 0.05, 200.0
# A fainter stain counts as this, or its noise would be magnified into cells.
_FAINTEST_TISSUE, _FAINTEST_EPIDERMIS = _TISSUE / 4, 0.08
# What other tissue counts for beside the epidermis. It decides only where there is none.
_OTHER_TISSUE = 0.001


def in_standard_stain(pixels: Tensor, masks: Tensor = None) -> Tensor:
    """uint8 images. Each channel's optical density is scaled, so the contrasts within the tissue stay.

    With `masks` the epidermis sets the scale, and so looks the same over a pale dermis and over a dark tumour.
    """
    from keras import ops

    side = pixels.shape[1]
    if masks is None:
        standard, faintest, sample, weights = _TISSUE, _FAINTEST_TISSUE, ops.cast(pixels, "float32"), 1.0
    else:
        standard, faintest, sample = _EPIDERMIS, _FAINTEST_EPIDERMIS, ops.cast(pixels[:, ::4, ::4], "float32")
        weights = ops.where(ops.equal(masks[:, ::4, ::4, None], EPIDERMIS), 1.0, _OTHER_TISSUE)
    glass = _glass(sample)
    density = ops.log(glass / ops.maximum(sample, 1.0))
    weights *= ops.clip(density[..., 1:2] * 10 - 0.5, 0.0, 1.0)
    own = ops.sum(density * weights, (1, 2), keepdims=True) / (ops.sum(weights, (1, 2), keepdims=True) + 1)
    gain = standard / ops.maximum(own, faintest)

    # TensorFlow is slow to broadcast over three channels, so each row of pixels is taken as one vector.
    glass, gain = (ops.tile(one[:, 0], (1, 1, side)) for one in (glass, gain))
    rows = ops.maximum(ops.cast(ops.reshape(pixels, (-1, side, 3 * side)), "float32"), 1.0)
    stained = ops.clip(ops.round(_GLASS * ops.exp(-ops.log(glass / rows) * gain)), 0.0, 255.0)
    return ops.reshape(ops.cast(stained, "uint8"), (-1, side, side, 3))


def _glass(pixels: Tensor) -> Tensor:
    """The mean of each channel's brightest values: (n, 1, 1, 3)."""
    from keras import ops

    coarse = ops.average_pool(pixels, 2, 2)
    values = ops.transpose(ops.reshape(coarse, (-1, coarse.shape[1] ** 2, 3)), (0, 2, 1))
    brightest = ops.top_k(values, max(int(_BRIGHTEST_SHARE * values.shape[2]), 1), sorted=False)[0]
    return ops.maximum(ops.mean(brightest, axis=2), _DARKEST_GLASS)[:, None, None]


def is_darker_at_right(pixels: Tensor) -> Tensor:
    """For each uint8 image. Of an image and its mirror image, this holds for one."""
    from keras import ops

    columns, half = ops.sum(ops.sum(ops.cast(pixels, "int32"), axis=1), axis=2), pixels.shape[2] // 2
    return ops.sum(columns[:, -half:] - columns[:, :half], axis=1) < 0


def mirrored(images: Tensor, is_chosen: Tensor) -> Tensor:
    """Images or masks, of which the chosen ones are flipped from left to right."""
    from keras import ops

    both, count = ops.concatenate([images, ops.flip(images, axis=2)]), ops.shape(images)[0]
    return ops.take(both, ops.arange(count) + count * ops.cast(is_chosen, "int32"), axis=0)
