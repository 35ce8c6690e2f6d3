"""Frozen image networks, each fed as its own files say. Random weights never stand in for missing ones."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.images import to_network
from skincaption.layers._backend import Tensor, in_graph, through

_VGG = {"vgg16": keras.applications.VGG16, "vgg19": keras.applications.VGG19}
_VGG_MEAN_BGR = np.array([103.939, 116.779, 123.68], np.float32)
_HUB_FILES = ["*.json", "*.safetensors", "*.weights.h5"]


@dataclass(frozen=True)
class Preprocessing:
    """A square image is resized to `resized` px, cropped to `size`, and standardised from a range of 0 to 1."""

    mean: Any = (0.485, 0.456, 0.406)  # ImageNet's
    deviation: Any = (0.229, 0.224, 0.225)
    size: int | None = None
    resized: int | None = None
    resampling: Image.Resampling = Image.Resampling.BILINEAR

    def cropped(self, images: np.ndarray) -> np.ndarray:
        """Of uint8 images, with Pillow, as transformers and timm do it."""
        if self.size is None:
            return images
        side = self.resized or self.size
        start = (side - self.size) // 2
        box = start, start, start + self.size, start + self.size
        resized = (Image.fromarray(image).resize((side, side), self.resampling) for image in images)
        return np.stack([np.asarray(picture.crop(box)) for picture in resized])

    def standardised(self, images: Tensor) -> Tensor:
        """Of images in [-1, 1]."""
        return ((images + 1) / 2 - np.float32(self.mean)) / np.float32(self.deviation)


class Preset:
    """The files of a network from transformers, timm or keras-hub: a folder, or hf://OWNER/NAME[@REVISION]."""

    def __init__(self, name: str) -> None:
        if not name.startswith("hf://") and not Path(name).is_dir():
            raise InputError(f"'{name}' is not vgg16, vgg19, an hf:// name or a keras-hub preset folder.")
        progress.note(f"Loading {name}" + (" (downloaded on first use)" if name.startswith("hf://") else ""))
        self.name, self.folder = name, _download(name) if name.startswith("hf://") else Path(name)

    def preprocessing(self) -> Preprocessing | None:
        """None if the files do not state it."""
        try:
            if config := self._json("preprocessor_config.json"):
                return _from_transformers(config)
            if config := self._json("config.json").get("pretrained_cfg", {}):
                return _from_timm(config)
            if config := self._json("image_converter.json").get("config", {}):
                return _from_keras_hub(config)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"Cannot tell from the files of {self.name} how to prepare its images: {error!r}"
            ) from error
        return None

    def backbone(self, size: int | None = None) -> keras.Model:
        """A DINOv2 is built for images of `size`. Other networks take one size only, or any."""
        import keras_nlp

        try:
            config = self._json("config.json")
            is_dino = config.get("model_type", config.get("class_name", "")).lower().startswith("dinov2")
            options = {"image_shape": (size, size, 3)} if size and is_dino else {}
            # Absolute, or keras-hub would take a folder called "dinov2_small" for its own download.
            return keras_nlp.models.Backbone.from_preset(str(self.folder.absolute()), **options)
        except Exception as error:  # each converter has errors of its own
            raise InputError(f"Keras cannot load {self.name}: {error}") from error

    def _json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}


def _download(name: str) -> Path:
    import huggingface_hub

    repository, _, revision = name.removeprefix("hf://").partition("@")
    try:
        folder = huggingface_hub.snapshot_download(
            repository, revision=revision or None, allow_patterns=_HUB_FILES
        )
    except Exception as error:  # the hub's client passes on the errors of its HTTP library
        raise InputError(
            f"Cannot download {name}: {error}\nCheck the name. If this machine is offline, run `hf download "
            f"{repository} --local-dir {Path(repository).name}` on another, copy that folder here, and name it."
        ) from error
    return Path(folder)


def _from_transformers(config: dict[str, Any]) -> Preprocessing:
    def side(size: int | dict[str, int]) -> int:
        return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)

    resized = side(config["size"])
    size = side(config["crop_size"]) if config.get("do_center_crop") else resized
    mean, deviation = (
        (config["image_mean"], config["image_std"]) if config.get("do_normalize", True) else (0, 1)
    )
    brightest = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    resampling = Image.Resampling(config.get("resample", Image.Resampling.BILINEAR))
    return Preprocessing(
        np.divide(mean, brightest), np.divide(deviation, brightest), size, resized, resampling
    )


def _from_timm(config: dict[str, Any]) -> Preprocessing:
    size, resampling = config["input_size"][-1], Image.Resampling[config["interpolation"].upper()]
    return Preprocessing(config["mean"], config["std"], size, int(size / config["crop_pct"]), resampling)


def _from_keras_hub(config: dict[str, Any]) -> Preprocessing:
    """Its converter gives pixels * scale + offset."""
    deviation = 1 / (255 * np.asarray(config["scale"] or 1.0))
    size = config["image_size"][0] if config["image_size"] else None
    resampling = Image.Resampling[config["interpolation"].upper()]
    return Preprocessing(-np.asarray(config["offset"] or 0.0) * deviation, deviation, size, size, resampling)


def image_grids(name: str) -> Callable[[np.ndarray], Tensor]:
    """From uint8 images to a backbone's last features: a transformer's tokens, or a convolutional network's grid."""
    preset = Preset(name)
    preprocessing = preset.preprocessing()
    network = preset.backbone(preprocessing.size if preprocessing else None)
    if preprocessing is None:
        raise InputError(
            f"{name} does not say how to prepare its images. Put a preprocessor_config.json in its folder, with the "
            'values that its authors give, such as {"size": 224, "image_mean": [0.5, 0.5, 0.5], '
            '"image_std": [0.5, 0.5, 0.5]}.'
        )
    if (side := _input_side(network, name)) and side != preprocessing.size:
        raise InputError(f"{name} takes images of {side} px, but its files ask for {preprocessing.size} px.")
    grids = in_graph(lambda images: _features(network, preprocessing.standardised(_floats(images))))
    return lambda images: grids(preprocessing.cropped(images))


def guessed_image_grids(name: str, dino_size: int | None) -> Callable[[np.ndarray], Tensor]:
    """As `image_grids`, for a stored model that learnt from uncropped images, standardised by the network's class."""
    network = Preset(name).backbone(dino_size)
    side, is_vit = _input_side(network, name), type(network).__name__ == "ViTBackbone"

    def grids(pixels: Tensor) -> Tensor:
        images = ops.image.resize(_floats(pixels), (side, side), antialias=True) if side else _floats(pixels)
        return _features(network, images if is_vit else Preprocessing().standardised(images))

    return in_graph(grids)


def _floats(pixels: Tensor) -> Tensor:
    return to_network(ops.cast(pixels, "float32"))


def _input_side(network: keras.Model, name: str) -> int | None:
    inputs = keras.tree.flatten(network.input)
    if len(inputs) != 1 or len(inputs[0].shape) != 4:
        raise InputError(f"{name} does not take images alone. Choose a ResNet, a ViT or a DINOv2.")
    return inputs[0].shape[1]


def _features(network: keras.Model, images: Tensor) -> Tensor:
    return through([lambda batch: network(keras.tree.pack_sequence_as(network.input, [batch]))], images)


def feature_pyramid(
    name: str, weights_file: PathLike | None, blocks: int | None, with_stem: bool = False
) -> tuple[keras.Model, Callable[[Tensor], Tensor]]:
    """A network that returns a list of feature maps, fine to coarse, and what prepares pixels in [-1, 1] for it."""
    normalise: Callable[[Tensor], Tensor]
    if name in _VGG:
        network, normalise = keras_application(_VGG[name], name, weights_file), _for_keras_vgg
    elif weights_file is not None:
        raise InputError(f"A weights file is for vgg16 or vgg19. For '{name}', name a preset folder instead.")
    else:
        preset = Preset(name)
        network, normalise = preset.backbone(), (preset.preprocessing() or Preprocessing()).standardised
    outputs = {layer.name: layer.output for layer in network.layers}
    if "block5_conv2" in outputs:  # a VGG
        maps = [outputs[f"block{block}_conv2"] for block in range(1, 6)]
    else:
        maps = list((getattr(network, "pyramid_outputs", None) or {}).values())
    if not maps or len(maps[0].shape) != 4:
        raise InputError(
            f"{name} has no pyramid of feature maps. Choose a convolutional network, such as a ResNet."
        )
    stem = [outputs["conv1_relu"]] if with_stem and "conv1_relu" in outputs else []
    pyramid = keras.Model(network.input, stem + maps[:blocks])
    pyramid.trainable = False
    return pyramid, normalise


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


def _for_keras_vgg(images: Tensor) -> Tensor:
    return ops.flip(images + 1, axis=-1) * 127.5 - _VGG_MEAN_BGR
