from keras import ops

from skincaption.core.files import PathLike
from skincaption.layers._backend import Tensor, through
from skincaption.layers._building import register
from skincaption.layers.convolution import fold_blocks
from skincaption.losses.backbones import feature_pyramid
from skincaption.losses.basic import per_example
from skincaption.losses.saving import SavedByArguments

# In pixels. A decoder's grid repeats within _PERIOD, and so does a backbone's stride.
WINDOW, _PERIOD = 32, 4
_GRID_WEIGHT = 5.0


@register
class TextureLoss(SavedByArguments):
    """Distance between the textures of two batches of images in [-1, 1], per example.

    It compares the mean and covariance of a frozen network's features in each square of 32 px (after Gatys
    et al. 2015), so nuclei of the right kind in the wrong place cost little, where a pixel-aligned loss
    prefers none at all. It also penalises a grid that the target lacks. Sides must be multiples of 32.

    Args:
        backbone, weights_file: As for `PerceptualLoss`.
        blocks: Use this many blocks, from the finest. A ResNet's stem counts in addition.

    Example:
        >>> loss, images = TextureLoss("hf://timm/resnet18.a1_in1k"), np.zeros((2, 32, 32, 3), "float32")
        >>> loss(images, images + 0.5).shape
        TensorShape([2])
    """

    def __init__(self, backbone: str, weights_file: PathLike | None = None, blocks: int | None = 1) -> None:
        self._remember(backbone=backbone, weights_file=weights_file, blocks=blocks)
        self._network, self._normalise = feature_pyramid(backbone, weights_file, blocks, with_stem=True)

    def __call__(self, target: Tensor, prediction: Tensor) -> Tensor:
        target, prediction = (ops.convert_to_tensor(images, "float32") for images in (target, prediction))
        # A fixed offset would let a decoder line its grid up with the network's stride. These depend on the
        # target alone, so that no random state is needed.
        offsets = ops.cast(ops.sum(ops.abs(target[:, 0, :, :2]), axis=1) * 1000, "int32") % _PERIOD
        real, made = (self._statistics(_rolled(images, offsets)) for images in (target, prediction))
        distances = [
            per_example(ops.sqrt(ops.sum(ops.square(one - other), axis=-1) + 1e-8))
            for one, other in zip(real, made, strict=True)
        ]
        return sum(distances) / len(distances) + _GRID_WEIGHT * _grid(target - prediction)

    def _statistics(self, images: Tensor) -> list[Tensor]:
        """For each block: (batch, windows, statistics)."""
        outputs, results = through([self._network], self._normalise(images), training=False), []
        for block in outputs if isinstance(outputs, list) else [outputs]:
            _, height, width, channels = block.shape
            side = max(WINDOW * height // images.shape[1], 1)
            count = (height // side) * (width // side)
            windows = ops.reshape(
                fold_blocks(ops.cast(block, "float32"), side), (-1, count, side**2, channels)
            )
            means = ops.mean(windows, axis=2)
            # Centred first: recent GPUs round products to 10 bits, so E[x^2] - mean^2 can be negative.
            centred = windows - means[:, :, None]
            covariances = ops.einsum("bwpc,bwpd->bwcd", centred, centred) / side**2
            # Over the spread, so that both statistics grow in step with contrast.
            spread = ops.sqrt(ops.sum(covariances * ops.eye(channels), axis=(2, 3)) + 1e-3 * channels)
            flat = ops.reshape(covariances, (-1, count, channels**2)) * (2**0.5 / spread[..., None])
            results.append(ops.concatenate([means, flat], axis=-1) / channels**0.5)
        return results


def _rolled(images: Tensor, offsets: Tensor) -> Tensor:
    rows, columns = (
        ops.one_hot((ops.arange(side) + offsets[:, axis, None]) % side, side)
        for axis, side in enumerate(images.shape[1:3])
    )
    return ops.einsum("bxw,bywc->byxc", columns, ops.einsum("byh,bhwc->bywc", rows, images))


def _grid(errors: Tensor) -> Tensor:
    """How much the mean error depends on a pixel's place within the period."""
    folded = fold_blocks(errors, _PERIOD)
    side = min(2 * WINDOW // _PERIOD, *folded.shape[1:3])
    by_place = through([lambda grid: ops.average_pool(grid, side, side)], folded)
    by_place = ops.reshape(by_place, (-1, by_place.shape[1] * by_place.shape[2], _PERIOD**2, 3))
    return per_example(ops.abs(by_place - ops.mean(by_place, axis=2, keepdims=True)))
