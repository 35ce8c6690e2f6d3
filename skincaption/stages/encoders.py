"""The stage "encoder": a frozen network of the user's choice, in place of the VQ-GAN."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from skincaption.core.batches import batches
from skincaption.core.errors import InputError, ModelError
from skincaption.core.files import PathLike
from skincaption.data.feature_files import MOST_VALUES, SUFFIXES, FeatureFile
from skincaption.data.images import ImageLike
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.stages.stage import Stage

if TYPE_CHECKING:
    from skincaption.stages.job import Column, Copying, Job

EncoderLike = PathLike | Callable[[np.ndarray], Any]
_BATCH, _FILE_SAMPLE, _AXES_SAMPLE, _MOST_AXES = 32, 200, 2000, 8
# Other hardware or half precision moves features by far less than this share of their length.
_SAME_WITHIN = 0.05
_OTHER_WAYS = (
    "Any encoder can also be run by your own code: pass a function as `encoder=`, or save its features of the "
    "patches in an .npz or .h5 file and name that."
)


class Encoder:
    """A function, a keras-hub name or folder, or a file of features. `features` gives (n, side, side, width)."""

    def __init__(self, given: EncoderLike, settings: Settings, open_network: Callable | None = None) -> None:
        self._given, self._settings, self._open_network = given, settings, open_network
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
        return np.concatenate([self._as_grids(self.file.of(path)[None], 1) for path in paths])

    @cached_property
    def probe(self) -> np.ndarray:
        """What tells it from other encoders: its w of two fixed pictures, or of a sample of a file's rows."""
        if self.file is not None:
            if rows := [as_w(self._as_grids(row[None], 1)) for row in self.file.sample(_FILE_SAMPLE)]:
                return np.concatenate(rows)
            raise InputError(f"The features in {self.file.path} hold NaNs or infinities throughout.")
        size = self._settings.data.image_size
        y, x = np.mgrid[:size, :size] / size
        waves = np.stack([np.sin(rate * (x**2 + y) + 7 * y**2) for rate in (9, 23, 57)], axis=-1)
        pictures = np.stack([160 + 90 * waves, 200 + 50 * waves[::-1, :, ::-1]]).astype(np.uint8)
        return as_w(self.features(pictures, []))

    @property
    def digest(self) -> str:
        """A key for what was computed from its features. That of a network can differ between machines."""
        return self.file.digest if self.file else hashlib.sha256(self.probe.tobytes()).hexdigest()

    def as_once_guessed(self) -> Iterator[Encoder]:
        """Each way in which a hub's network was fed for a stored model that does not say "preprocessing"."""
        from skincaption.losses.backbones import guessed_image_grids

        for dino_size in (224, None):
            yield Encoder(self._given, self._settings, partial(guessed_image_grids, dino_size=dino_size))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        if callable(self._given):
            return self._given
        from skincaption.losses.backbones import image_grids

        try:
            return (self._open_network or image_grids)(os.fspath(self._given))
        except InputError as error:
            raise InputError(f"{error}\n{_OTHER_WAYS}") from error

    def _as_grids(self, result: Any, count: int) -> np.ndarray:
        try:
            values = np.asarray(result, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The encoder {self.name} must give an array of numbers: {error}") from error
        shape, largest = values.shape, self._settings.encoder.largest_grid
        # Class and register tokens come first.
        if values.ndim == 3 and (side := math.isqrt(shape[1])) and shape[1] - side**2 in (0, 1, 5, 9):
            values = values[:, -(side**2) :].reshape(shape[0], side, side, -1)
        values = values[:, None, None] if values.ndim == 2 else values
        if values.ndim != 4 or len(values) != count or values.shape[1] != values.shape[2] or not values.size:
            raise InputError(
                f"For {count} images the encoder {self.name} gave the shape {shape}. Each needs a vector, a square "
                "grid of vectors with channels last, or a transformer's tokens."
            )
        if values[0].size > MOST_VALUES or not np.isfinite(values).all():
            raise InputError(
                f"The features from {self.name} must be finite, and at most {MOST_VALUES:,} an image."
            )
        if (side := values.shape[1]) <= largest:
            return values
        shares = np.repeat(np.eye(side, dtype=np.float32), largest, 0).reshape(largest, side, side).mean(1)
        return np.einsum("yr,nrcw,xc->nyxw", shares, values, shares, optimize=True)


class FrozenEncoder(Stage):
    """What a model keeps of an `Encoder`: how to standardise its features, and how to know it again.

    Its weights are the features' mean and deviation, the probe, and the axes along which they vary most. If the
    model is given no encoder, it looks for its own on this machine only.
    """

    name = "encoder"
    is_implied = True
    is_tunable = False

    class Record(Stage.Record):
        """Without `preprocessing`, a hub's network was fed in a way that was guessed, and not as its files say."""

        kind: str
        name: str
        shape: list[int]
        preprocessing: str | None = None
        file_digest: str | None = None
        share_on_axes: float | None = None

    record: Record

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return settings.encoder.enabled

    @classmethod
    def train(cls, job: Job) -> Self:
        encoder, captioned = cast(Encoder, job.model.given_encoder), job.data.rows("train", captioned=True)
        rows = captioned if len(captioned) else job.data.rows("train")
        return cls(job.model, *cls.fitted(encoder, _raw_features(job, encoder, rows, None, flips=False)))

    @classmethod
    def fitted(cls, encoder: Encoder, grids: Column) -> tuple[Record, list[np.ndarray]]:
        """The record and the weights, from the encoder's features of the training images."""
        means, square = [], 0.0
        for part in batches(np.arange(len(grids)), _BATCH):
            values = grids[part].astype(float)
            means.append(as_w(values))
            square += as_w(np.square(values)).sum(axis=0) / len(grids)
        w = np.concatenate(means)
        mean = w.mean(axis=0)
        variance = np.maximum(square - mean**2, 0)
        # A channel that hardly varied in training must not swamp the rest when it does.
        deviation = np.sqrt(
            variance + 0.05 * np.median(variance[variance > 0]) if variance.any() else 1 + variance
        )

        sample = (w[:: math.ceil(len(w) / _AXES_SAMPLE)] - mean) / deviation
        first_half, second_half = np.array_split(sample, 2)
        axes = np.linalg.svd(first_half, full_matrices=False)[2][: min(_MOST_AXES, len(mean) // 8)]
        record = cls.Record(
            kind=encoder.kind,
            name=encoder.name,
            shape=list(values.shape[1:]),
            preprocessing="stated",
            file_digest=encoder.file.digest if encoder.file else None,
            share_on_axes=_share_on(axes, second_half),
        )
        # The rows of a file are patients' data, and their mean is enough.
        probe = encoder.probe.mean(axis=0) if encoder.file else encoder.probe
        return record, [array.astype(np.float32) for array in (mean, deviation, probe, axes)]

    def remarks(self) -> Iterator[str]:
        yield f"The model needs the encoder `{self.record.name}`, which is not in its folder."

    @property
    def _mean(self) -> np.ndarray:
        return self.weights[0]

    @property
    def _deviation(self) -> np.ndarray:
        return self.weights[1]

    @cached_property
    def given(self) -> Encoder | None:
        return self.model.given_encoder and self.recognised(self.model.given_encoder)

    @cached_property
    def _found(self) -> dict[Path, Encoder]:
        return {}

    def training_features(self, job: Job, rows: pd.DataFrame, copies: Copying | None, flips: bool) -> Column:
        return job.mapped(
            self.standardised, _raw_features(job, cast(Encoder, self.given), rows, copies, flips)
        )

    def features(self, pixels: np.ndarray, sources: Sequence[ImageLike]) -> np.ndarray:
        encoders = [self.encoder_of(source) for source in sources]
        if len(set(encoders)) == 1:
            return self.standardised(encoders[0].features(pixels, sources))
        pairs = zip(encoders, sources, strict=True)
        return np.concatenate([self.standardised(file.features(None, [source])) for file, source in pairs])

    def standardised(self, grids: np.ndarray) -> np.ndarray:
        if list(grids.shape[1:]) != self.record.shape:
            raise ModelError(
                f"The model needs the encoder {self.record.name}, whose features are {tuple(self.record.shape)}, "
                f"not {grids.shape[1:]}."
            )
        return (grids - self._mean) / self._deviation

    def encoder_of(self, image: ImageLike) -> Encoder:
        """Each slide's folder may have a file of features of its own."""
        if self.given:
            return self.given
        if (path := self._find(image)) not in self._found:
            self._found[path] = self.recognised(Encoder(path, self.settings))
        return self._found[path]

    def _find(self, image: ImageLike) -> Path:
        """A download, or a file beside the image or a little above it."""
        if self.record.kind == "hub" and self.record.name.startswith("hf://"):
            import huggingface_hub

            repository, _, revision = self.record.name.removeprefix("hf://").partition("@")
            cached = huggingface_hub.try_to_load_from_cache(
                repository, "config.json", revision=revision or None
            )
            if isinstance(cached, str):
                return Path(cached).parent
        if self.record.kind == "file" and isinstance(image, str | os.PathLike):
            for folder in Path(image).absolute().parents[:3]:
                if (path := folder / Path(self.record.name).name).is_file():
                    return path
        how = {
            "hub": "Name it with --encoder, or `load(model, encoder=...)`, which downloads an hf:// name.",
            "file": "Name a file with the features of these images by --encoder, or `load(model, encoder=FILE)`.",
            "function": "A model holds no code, so pass that function: `load(model, encoder=function)`.",
        }
        raise ModelError(f"This model needs the encoder {self.record.name}. {how.get(self.record.kind, '')}")

    def recognised(self, given: Encoder) -> Encoder:
        """`given`, fed as it was in training. Another encoder is refused."""
        was_guessed = given.kind == self.record.kind == "hub" and self.record.preprocessing is None
        for encoder in given.as_once_guessed() if was_guessed else [given]:
            if self._could_be_our_file(encoder) if encoder.file else self._has_our_probe(encoder):
                return encoder
        raise ModelError(
            f"The model was trained on the encoder {self.record.name}, and {given.name} gives other features. "
            "Use that encoder, with the same weights and preprocessing, or train a new model."
        )

    def _has_our_probe(self, encoder: Encoder) -> bool:
        if encoder.probe.shape != self.weights[2].shape:
            return False
        return bool(
            np.linalg.norm(encoder.probe - self.weights[2]) <= _SAME_WITHIN * np.linalg.norm(self.weights[2])
        )

    def _could_be_our_file(self, encoder: Encoder) -> bool:
        """A file cannot be shown a picture, so its rows must look like those that the model learnt from."""
        w = encoder.probe
        if w.shape[1] != len(self._mean):
            return False
        standardised = (w - self._mean) / self._deviation
        has_our_scale = np.square(standardised).mean() < 5**2
        if has_our_scale and self._has_our_mean(w.mean(axis=0)) and self._has_our_axes(standardised):
            return True
        return encoder.digest == self.record.file_digest

    def _has_our_mean(self, mean: np.ndarray) -> bool:
        """Features that were centred, or are few, have no telling mean."""
        ours, theirs = self._mean - self._mean.mean(), mean - mean.mean()
        if len(ours) < 16 or np.linalg.norm(ours) < 0.5 * np.linalg.norm(self._deviation):
            return True
        return bool(ours @ theirs > 0.5 * np.linalg.norm(ours) * np.linalg.norm(theirs))

    def _has_our_axes(self, standardised: np.ndarray) -> bool:
        """An encoder's features vary mostly along a few axes. Noise, or another's features, lie on those by chance."""
        if len(self.weights) < 4 or len(standardised) < 8:
            return True
        axes = self.weights[3]
        ours, by_chance = self.record.share_on_axes or 0.0, len(axes) / len(self._mean)
        return ours <= 2 * by_chance or _share_on(axes, standardised) > math.sqrt(ours * by_chance)


def as_w(grids: np.ndarray) -> np.ndarray:
    return grids.mean(axis=(1, 2))


def _share_on(axes: np.ndarray, rows: np.ndarray) -> float:
    """How much of the rows' squared length lies along the axes."""
    return float(np.square(rows @ axes.T).sum() / max(np.square(rows).sum(), 1e-12))


def _raw_features(
    job: Job, encoder: Encoder, rows: pd.DataFrame, copies: Copying | None, flips: bool
) -> Column:
    """A file has no features for mirrored or augmented copies."""
    if encoder.file:
        return job.mapped(lambda paths: encoder.features(None, list(paths)), rows["path"].to_numpy(str))
    digest = (
        f"{encoder.probe.round(2).tolist()} {job.settings.encoder}"  # rounded, to be the same on every worker
    )
    return job.data.derived(
        "encoded", rows, digest, lambda pixels: encoder.features(pixels, []), copies, flips
    )
