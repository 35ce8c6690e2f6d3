import numpy as np
from keras import ops

from skincaption.layers._backend import Tensor
from skincaption.layers._building import register
from skincaption.losses.basic import per_example

_WINDOW = np.exp(-(np.arange(-3, 4) ** 2) / (2 * 1.5**2)).astype(np.float32)
_LUMINANCE_FLOOR, _CONTRAST_FLOOR = 0.01**2, 0.03**2


@register
def ssim_loss(target: Tensor, prediction: Tensor) -> Tensor:
    """1 - the structural similarity of Wang et al. 2004, equation 13, in a Gaussian window of 7 px: (batch,).

    Unlike L1, it prefers a nucleus of the right contrast to a safe blur.

    Args:
        target, prediction: Images in [-1, 1], (batch, height, width, 3), at least 7 px on each side.

    Example:
        >>> images = np.random.default_rng(0).uniform(-1, 1, (1, 16, 16, 3)).astype("float32")
        >>> float(ssim_loss(images, images)[0]) < 0.001, float(ssim_loss(images, 0 * images)[0]) > 0.9
        (True, True)
    """
    one, other = ((ops.cast(images, "float32") + 1) / 2 for images in (target, prediction))
    # Centred first: recent GPUs round products to 10 bits, which would swamp the variance of flat glass.
    centre = ops.stop_gradient(ops.mean(one, axis=(1, 2), keepdims=True))
    one, other = one - centre, other - centre
    moments = _blurred(ops.concatenate([one, other, (one + other) ** 2, (one - other) ** 2], axis=-1))
    mean_one, mean_other, of_sum, of_difference = ops.split(moments, 4, axis=-1)
    together = ops.relu(of_sum - (mean_one + mean_other) ** 2)
    apart = ops.relu(of_difference - (mean_one - mean_other) ** 2)
    structure = (together - apart + 2 * _CONTRAST_FLOOR) / (together + apart + 2 * _CONTRAST_FLOOR)
    mean_one, mean_other = mean_one + centre, mean_other + centre
    luminance = (2 * mean_one * mean_other + _LUMINANCE_FLOOR) / (
        mean_one**2 + mean_other**2 + _LUMINANCE_FLOOR
    )
    return 1 - per_example(luminance * structure)


def _blurred(grid: Tensor) -> Tensor:
    """By two matrix products, which a CPU differentiates far faster than a depthwise convolution."""
    rows, columns = (
        np.stack([np.pad(_WINDOW / _WINDOW.sum(), (at, side - 7 - at)) for at in range(side - 6)], axis=1)
        for side in grid.shape[1:3]
    )
    across = ops.matmul(ops.transpose(grid, (0, 3, 1, 2)), columns)
    return ops.transpose(ops.matmul(ops.transpose(across, (0, 1, 3, 2)), rows), (0, 3, 2, 1))
