"""The stage "encoder": a frozen network of the user's choice, in place of the VQ-GAN."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skincaption.core.errors import InputError, ModelError
from skincaption.core.files import PathLike
from skincaption.data.feature_files import SUFFIXES, FeatureFile
from skincaption.data.images import ImageLike
from skincaption.settings.config import Settings
from skincaption.store.bundle import Stage

EncoderLike = PathLike | Callable[[np.ndarray], Any]
_MOST_VALUES = 2**24
_FILE_SAMPLE = 200
# Other hardware or half precision moves features by far less than this share of their length.
_SAME_WITHIN = 0.05


class Encoder:
    """A function, a keras-hub name or folder, or a file of features. `features` gives (n, side, side, width)."""

    def __init__(self, given: EncoderLike, settings: Settings) -> None:
        self._given, self._size, self._side = given, settings.data.image_size, settings.encoder.largest_grid
        self.file: FeatureFile | None = None
        if callable(given):
            self.kind, self.name = "function", getattr(given, "__name__", type(given).__name__)
        elif (text := os.fspath(given)).startswith("hf://") or Path(text).is_dir():
            self.kind, self.name = "hub", text if text.startswith("hf://") else Path(text).resolve().name
        elif Path(text).suffix.lower() in SUFFIXES:
            self.kind, self.name, self.file = "file", Path(text).name, FeatureFile(Path(text))
        else:
            raise InputError(
                f"The encoder '{text}' is no hf://OWNER/NAME, keras-hub preset folder, or .npz or .h5 file of features."
            )

    def features(self, pixels: np.ndarray | None, sources: Sequence[ImageLike]) -> np.ndarray:
        if self.file is None:
            return self._as_grids(self._function(pixels), len(np.asarray(pixels)))
        paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
        if len(paths) < len(sources):
            raise InputError(f"{self.name} has features by file name, so give images as paths.")
        return self._as_grids(self.file.of(paths), len(paths))

    @cached_property
    def probe(self) -> np.ndarray:
        """What it makes of two fixed pictures, or the mean of a file's rows. That tells it from other encoders."""
        if self.file is not None:
            sample = self.file.sample(_FILE_SAMPLE)
            return self._as_grids(sample, len(sample)).mean(axis=(0, 1, 2))
        y, x = np.mgrid[: self._size, : self._size] / self._size
        waves = np.stack([np.sin(rate * (x**2 + y) + 7 * y**2) for rate in (9, 23, 57)], axis=-1)
        pictures = np.stack([160 + 90 * waves, 200 + 50 * waves[::-1, :, ::-1]]).astype(np.uint8)
        return self.features(pictures, []).mean(axis=(1, 2))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        if callable(self._given):
            return self._given
        from skincaption.layers._backend import in_graph
        from skincaption.losses.backbones import image_grids
        from skincaption.training.trainer import network_pixels

        grids = image_grids(os.fspath(self._given))
        return in_graph(lambda pixels: grids(network_pixels(pixels)))

    def _as_grids(self, result: Any, count: int) -> np.ndarray:
        try:
            values = np.asarray(result, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The encoder {self.name} must give an array of numbers: {error}") from error
        shape = values.shape
        if values.ndim == 3 and (side := math.isqrt(shape[1])) and shape[1] - side**2 in (0, 1, 5, 9):
            values = values[:, -(side**2) :].reshape(
                shape[0], side, side, -1
            )  # class and register tokens come first
        values = values[:, None, None] if values.ndim == 2 else values
        if values.ndim != 4 or len(values) != count or values.shape[1] != values.shape[2] or not values.size:
            raise InputError(
                f"For {count} images the encoder {self.name} gave the shape {shape}. Each needs a vector, a square "
                "grid of vectors with channels last, or a transformer's tokens."
            )
        if values[0].size > _MOST_VALUES or not np.isfinite(values).all():
            raise InputError(
                f"The features from {self.name} must be finite, and at most {_MOST_VALUES:,} an image."
            )
        if (side := values.shape[1]) <= self._side:
            return values
        shares = (
            np.repeat(np.eye(side, dtype=np.float32), self._side, 0).reshape(self._side, side, side).mean(1)
        )
        return np.einsum("yr,nrcw,xc->nyxw", shares, values, shares, optimize=True)


class FittedEncoder:
    """The encoder that a model was trained on. Without one `given`, it looks for it on this machine only."""

    def __init__(self, stage: Stage, settings: Settings, given: Encoder | None) -> None:
        self._settings, self._encoder = settings, given
        self.kind, self.name, self.shape = (stage.details[key] for key in ("kind", "name", "shape"))
        self._mean, self._deviation, self._probe = stage.weights
        if given is not None:
            self._refuse_another(given)

    def features(self, pixels: np.ndarray, sources: Sequence[ImageLike]) -> np.ndarray:
        if self._encoder is None:
            self._refuse_another(found := Encoder(self._find(sources[0]), self._settings))
            self._encoder = found
        return self.standardised(self._encoder.features(pixels, sources))

    def standardised(self, grids: np.ndarray) -> np.ndarray:
        if list(grids.shape[1:]) != self.shape:
            raise ModelError(
                f"The model needs the encoder {self.name}, whose features are {tuple(self.shape)}, "
                f"not {grids.shape[1:]}."
            )
        return (grids - self._mean) / self._deviation

    def _find(self, image: ImageLike) -> Path:
        """A download, or a file beside the images or a little above them."""
        if self.kind == "hub" and self.name.startswith("hf://"):
            import huggingface_hub

            if isinstance(
                cached := huggingface_hub.try_to_load_from_cache(self.name[5:], "config.json"), str
            ):
                return Path(cached).parent
        if self.kind == "file" and isinstance(image, str | os.PathLike):
            for folder in Path(image).absolute().parents[:3]:
                if (path := folder / Path(self.name).name).is_file():
                    return path
        how = {
            "hub": "Name it with --encoder, or `load(model, encoder=...)`, which downloads an hf:// name.",
            "file": "Name a file with the features of these images by --encoder, or `load(model, encoder=FILE)`.",
            "function": "A model holds no code, so pass that function: `load(model, encoder=function)`.",
        }
        raise ModelError(f"This model needs the encoder {self.name}. {how.get(self.kind, '')}")

    def _refuse_another(self, given: Encoder) -> None:
        probe = given.probe
        if probe.shape[-1] != len(self._mean):
            is_same = False
        elif given.kind == "file":
            is_same = self._has_our_mean(probe)
        else:
            is_same = probe.shape == self._probe.shape and np.linalg.norm(
                probe - self._probe
            ) <= _SAME_WITHIN * np.linalg.norm(self._probe)
        if not is_same:
            raise ModelError(
                f"The model was trained on the encoder {self.name}, and {given.name} gives other features. "
                "Use that encoder, with the same weights and preprocessing, or train a new model."
            )

    def _has_our_mean(self, mean: np.ndarray) -> bool:
        """A file cannot be shown a picture. Features that were centred, or are few, have no telling mean."""
        ours, theirs = self._mean - self._mean.mean(), mean - mean.mean()
        if len(ours) < 16 or np.linalg.norm(ours) < 0.5 * np.linalg.norm(self._deviation):
            return True
        return bool(ours @ theirs > 0.5 * np.linalg.norm(ours) * np.linalg.norm(theirs))


def as_w(grids: np.ndarray) -> np.ndarray:
    return grids.mean(axis=(1, 2))
