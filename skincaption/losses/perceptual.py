from zipfile import BadZipFile

import keras
import numpy as np
from keras import ops

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.layers._backend import Tensor, through
from skincaption.layers._building import register
from skincaption.losses.backbones import feature_pyramid
from skincaption.losses.basic import per_example
from skincaption.losses.saving import SavedByArguments


@register
class PerceptualLoss(SavedByArguments):
    """Distance between two batches of images in [-1, 1] in a frozen network's features, per example.

    Each position's features are scaled to unit length. The loss is their squared distance, averaged over
    positions and summed over the network's blocks.

    Args:
        backbone: "vgg16", "vgg19", or a keras-hub backbone such as "hf://timm/resnet18.a1_in1k".
            ImageNet weights are downloaded on first use.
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
