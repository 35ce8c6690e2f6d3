"""Losses in the features of a frozen network."""

from typing import Any, Self
from zipfile import BadZipFile

import keras
import numpy as np
from keras import ops

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.layers._backend import Tensor, register, through
from skincaption.layers.convolution import fold_blocks
from skincaption.losses.backbones import feature_pyramid
from skincaption.losses.basic import per_example


class SavedByArguments:
    """A loss whose frozen network is left out of a saved trainer, and loaded again from where it came."""

    def _remember(self, **arguments: Any) -> None:
        self._arguments = {
            name: str(value) if name.endswith("_file") and value else value
            for name, value in arguments.items()
        }

    def get_config(self) -> dict[str, Any]:
        return self._arguments

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@register
class PerceptualLoss(SavedByArguments):
    """Distance between two batches of images in [-1, 1] in a frozen network's features, per example.

    Each position's features are scaled to unit length. The loss is their squared distance, averaged over
    positions and summed over the network's blocks.

    Args:
        backbone: "vgg16", "vgg19", or a keras-hub backbone such as "hf://timm/vgg16.tv_in1k" or
            "hf://timm/resnet18.a1_in1k". ImageNet weights are downloaded on first use.
        weights_file: A local Keras weights file for VGG without its top, instead of the download.
        channel_weights_file: An .npz with a vector for each block, "block1" onward. Each block's channels
            are then summed to one map with these weights before comparing, as in the authors' code.
        blocks: Use only this many blocks, from the finest. By default all.

    Example:
        >>> loss = PerceptualLoss("hf://timm/resnet18.a1_in1k", blocks=1)
        >>> images = np.zeros((2, 32, 32, 3), "float32")
        >>> np.asarray(loss(images, images))
        array([0., 0.], dtype=float32)
    """

    def __init__(
        self,
        backbone: str = "vgg16",
        weights_file: PathLike | None = None,
        channel_weights_file: PathLike | None = None,
        blocks: int | None = None,
    ) -> None:
        self._remember(
            backbone=backbone,
            weights_file=weights_file,
            channel_weights_file=channel_weights_file,
            blocks=blocks,
        )
        self._network, self._normalise = feature_pyramid(backbone, weights_file, blocks)
        self._channel_weights = channel_weights_file and _read_weights(channel_weights_file, self._network)

    def __call__(self, target: Tensor, prediction: Tensor) -> Tensor:
        pairs = zip(self._maps(target), self._maps(prediction), strict=True)
        return sum(per_example(ops.sum(ops.square(one - other), axis=-1)) for one, other in pairs)

    def _maps(self, images: Tensor) -> list[Tensor]:
        outputs = keras.tree.flatten(through([self._network], self._normalise(images), training=False))
        maps = [ops.cast(block, "float32") for block in outputs]
        maps = [
            block * ops.rsqrt(ops.sum(ops.square(block), axis=-1, keepdims=True) + 1e-10) for block in maps
        ]
        if not self._channel_weights:
            return maps
        weighted = zip(maps, self._channel_weights, strict=True)
        return [ops.sum(block * weights, axis=-1, keepdims=True) for block, weights in weighted]


def _read_weights(path: PathLike, network: keras.Model) -> list[np.ndarray]:
    sizes = {f"block{number}": output.shape[-1] for number, output in enumerate(network.outputs, start=1)}
    try:
        with np.load(path) as arrays:
            return [arrays[name].astype(np.float32).reshape(size) for name, size in sizes.items()]
    except (OSError, KeyError, ValueError, TypeError, BadZipFile) as error:
        raise InputError(f"{path} must be an .npz of vectors with the lengths {sizes}: {error}") from error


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
