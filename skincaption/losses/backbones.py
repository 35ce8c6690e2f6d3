"""Frozen image networks that take pixels in [-1, 1]. Random weights never stand in for missing ones."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from keras import ops

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.layers._backend import Tensor, through

_VGG = {"vgg16": keras.applications.VGG16, "vgg19": keras.applications.VGG19}
_VGG_MEAN_BGR = np.array([103.939, 116.779, 123.68], np.float32)
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

_DINO_SIZE = (224, 224)

Normalise = Callable[[Tensor], Tensor]


def feature_pyramid(
    name: str, weights_file: PathLike | None, blocks: int | None, with_stem: bool = False
) -> tuple[keras.Model, Normalise]:
    """A network that returns a list of feature maps, fine to coarse, and what prepares its input."""
    if name in _VGG:
        network = keras_application(_VGG[name], name, weights_file)
        outputs = [network.get_layer(f"block{block}_conv2").output for block in range(1, 6)]
    else:
        if weights_file is not None:
            raise InputError(
                f"A weights file is for vgg16 or vgg19. For '{name}', name a preset folder instead."
            )
        network = _hub_backbone(name)
        if not getattr(network, "pyramid_outputs", None):
            raise InputError(
                f"{name} has no pyramid of feature maps. Choose a convolutional network, such as a ResNet."
            )
        outputs = list(network.pyramid_outputs.values())
    stem = [layer.output for layer in network.layers if with_stem and layer.name == "conv1_relu"]
    pyramid = keras.Model(network.input, stem + outputs[:blocks])
    pyramid.trainable = False
    return pyramid, _for_vgg if name in _VGG else _for_hub


def keras_application(
    create: Callable[..., keras.Model], name: str, weights_file: PathLike | None, **options: str
) -> keras.Model:
    try:
        weights = "imagenet" if weights_file is None else str(weights_file)
        return create(include_top=False, weights=weights, **options)
    except Exception as error:  # Keras reports a failed download as a bare Exception
        if weights_file is not None:
            raise InputError(f"Cannot load {name} weights from {weights_file}: {error}") from error
        raise InputError(
            f"Cannot download the ImageNet weights of {name}: {error}\nFetch Keras's 'notop' weights file "
            "elsewhere and name it as the weights file, or choose another network."
        ) from error


def image_vectors(name: str) -> Callable[[Tensor], Tensor]:
    """One vector for each image: a transformer's class token, or the mean of a convolutional network's last block."""
    grids = image_grids(name)

    def vectors(images: Tensor) -> Tensor:
        features = grids(images)
        return features[:, 0] if len(features.shape) == 3 else ops.mean(features, axis=(1, 2))

    return vectors


def image_grids(name: str) -> Callable[[Tensor], Tensor]:
    """A backbone's last features: a transformer's tokens, or a convolutional network's grid."""
    network = _hub_backbone(name, **({"image_shape": (*_DINO_SIZE, 3)} if "dinov2" in name.lower() else {}))
    inputs = keras.tree.flatten(network.input)
    if len(inputs) != 1 or len(inputs[0].shape) != 4:
        raise InputError(f"{name} does not take images alone. Choose a ResNet, a ViT or a DINOv2.")

    def grids(images: Tensor) -> Tensor:
        if inputs[0].shape[1]:
            images = ops.image.resize(images, inputs[0].shape[1:3], antialias=True)
        pixels = images if type(network).__name__ == "ViTBackbone" else _for_hub(images)
        return through([lambda batch: network(keras.tree.pack_sequence_as(network.input, [batch]))], pixels)

    return grids


def _hub_backbone(name: str, **options: object) -> keras.Model:
    if not name.startswith("hf://") and not Path(name).is_dir():
        raise InputError(f"'{name}' is not vgg16, vgg19, an hf:// name or a keras-hub preset folder.")
    import keras_nlp

    progress.note(f"Loading {name}" + (" (downloaded on first use)" if name.startswith("hf://") else ""))
    try:
        return keras_nlp.models.Backbone.from_preset(name, **options)
    except Exception as error:  # the hub client and each converter have errors of their own
        repository = name.removeprefix("hf://")
        raise InputError(
            f"Cannot load {name}: {error}\nCheck the name, or name a local preset folder."
            + (
                f" If this machine is offline, the download is missing: run `hf download {repository} --local-dir "
                f"{Path(repository).name}` on another, copy that folder here, and name it."
            )
            * (repository != name)
        ) from error


def _for_vgg(images: Tensor) -> Tensor:
    return ops.flip(images + 1, axis=-1) * 127.5 - _VGG_MEAN_BGR


def _for_hub(images: Tensor) -> Tensor:
    return ((images + 1) / 2 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
