"""Losses on pixels, features, logits and tokens. Each returns one float32 value per example."""

import numpy as np
from keras import ops

from skincaption.layers._backend import Tensor, register
from skincaption.text import PADDING


def per_example(values: Tensor) -> Tensor:
    return ops.mean(ops.cast(values, "float32"), axis=tuple(range(1, len(values.shape))))


def l1_loss(target: Tensor, prediction: Tensor) -> Tensor:
    """Mean absolute difference.

    Args:
        target, prediction: (batch, ...), of one shape. The result is (batch,).

    Example:
        >>> np.asarray(l1_loss(np.zeros((2, 3)), np.full((2, 3), 0.5)))
        array([0.5, 0.5], dtype=float32)
    """
    return per_example(ops.abs(ops.subtract(target, prediction)))


def l2_loss(target: Tensor, prediction: Tensor) -> Tensor:
    """Mean squared difference.

    Args:
        target, prediction: (batch, ...), of one shape. The result is (batch,).

    Example:
        >>> np.asarray(l2_loss(np.zeros((2, 3)), np.full((2, 3), 0.5)))
        array([0.25, 0.25], dtype=float32)
    """
    return per_example(ops.square(ops.subtract(target, prediction)))


def discriminator_loss(real_logits: Tensor, fake_logits: Tensor, kind: str = "non_saturating") -> Tensor:
    """softplus(-real) + softplus(fake); or, for "hinge", relu(1 - real) + relu(1 + fake).

    Args:
        real_logits, fake_logits: (batch, ...), as from `PatchGAN`. The result is (batch,).
        kind: "non_saturating" or "hinge".

    Example:
        >>> np.asarray(discriminator_loss(np.ones((1, 4)), np.zeros((1, 4)), "hinge"))
        array([1.], dtype=float32)
    """
    if _is_hinge(kind):
        return per_example(ops.relu(1 - real_logits)) + per_example(ops.relu(1 + fake_logits))
    return per_example(ops.softplus(-real_logits)) + per_example(ops.softplus(fake_logits))


def generator_loss(fake_logits: Tensor, kind: str = "non_saturating") -> Tensor:
    """softplus(-fake); or, for "hinge", -fake.

    Args:
        fake_logits: (batch, ...), as from `PatchGAN`. The result is (batch,).
        kind: "non_saturating" or "hinge".

    Example:
        >>> np.asarray(generator_loss(np.zeros((1, 4)))).round(3)
        array([0.693], dtype=float32)
    """
    return per_example(-fake_logits if _is_hinge(kind) else ops.softplus(-fake_logits))


def adaptive_weight(reconstruction_gradient: Tensor, adversarial_gradient: Tensor) -> Tensor:
    """Lambda of Esser et al. 2021, equation 7: the ratio of the gradients' lengths at the last layer.

    Args:
        reconstruction_gradient, adversarial_gradient: Of the decoder's last kernel. The result is a scalar.

    Example:
        >>> round(float(adaptive_weight(np.array([3.0, 4.0]), np.array([0.0, 10.0]))), 3)
        0.5
    """
    reconstruction, adversarial = (
        ops.sqrt(ops.sum(ops.square(gradient)))
        for gradient in (reconstruction_gradient, adversarial_gradient)
    )
    return ops.stop_gradient(ops.minimum(reconstruction / (adversarial + 1e-6), 1e4))


def caption_loss(targets: Tensor, logits: Tensor) -> Tensor:
    """Cross-entropy summed over each caption's tokens, padding left out. Divide by the token count.

    Args:
        targets: Token ids, (batch, length).
        logits: (batch, length, vocabulary size). The result is (batch,).

    Example:
        >>> np.asarray(caption_loss(np.array([[5, 3, 0]]), np.zeros((1, 3, 8), "float32")) / np.log(8)).round(3)
        array([2.], dtype=float32)
    """
    losses = ops.sparse_categorical_crossentropy(targets, logits, from_logits=True)
    return ops.sum(ops.where(ops.equal(targets, PADDING), 0.0, losses), axis=1)


def mask_loss(masks: Tensor, logits: Tensor) -> Tensor:
    """Cross-entropy per pixel, plus 1 less the classes' mean soft Dice, so that thin keratin counts too: (batch,).

    Args:
        masks: Integers, (batch, height, width). A value that is no class, such as 255, is left out.
        logits: (batch, height, width, classes).

    Example:
        >>> masks = np.array([[[0, 1], [2, 255]]])
        >>> float(mask_loss(masks, 50 * np.eye(4, dtype="float32")[masks % 4])[0]) < 0.001
        True
    """
    truth = ops.cast(ops.equal(ops.cast(masks, "int32")[..., None], ops.arange(logits.shape[-1])), "float32")
    logs = ops.log_softmax(ops.cast(logits, "float32"))
    shares = ops.exp(logs) * ops.sum(truth, axis=-1, keepdims=True)
    overlap, total = (ops.mean(one, axis=(1, 2)) for one in (shares * truth, shares + truth))
    dice = (2 * overlap + _DICE_FLOOR) / (total + _DICE_FLOOR)
    return 1 - ops.mean(dice, axis=-1) - ops.mean(ops.sum(truth * logs, axis=-1), axis=(1, 2))


def _is_hinge(kind: str) -> bool:
    if kind not in ("non_saturating", "hinge"):
        raise ValueError(f"kind must be 'non_saturating' or 'hinge', not '{kind}'.")
    return kind == "hinge"


_WINDOW = np.exp(-(np.arange(-3, 4) ** 2) / (2 * 1.5**2)).astype(np.float32)
# A share of the image. It gives a class that is absent, and said to be so, a Dice of 1.
_DICE_FLOOR = 0.0076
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
