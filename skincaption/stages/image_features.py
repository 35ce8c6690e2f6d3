"""Where a model's image features come from: its VQ-GAN, or a frozen encoder. Only this file tells them apart."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skincaption.core.errors import InputError, ModelError
from skincaption.settings.config import Settings
from skincaption.stages.encoders import Encoder, EncoderLike, FrozenEncoder, as_w
from skincaption.stages.latent import LatentSpace
from skincaption.stages.segmenter import Segmenter
from skincaption.stages.stage import Stage, Tensor, traced
from skincaption.stages.standard import in_standard_stain, is_darker_at_right, mirrored
from skincaption.stages.vqgan import VQGAN, FineCodes

if TYPE_CHECKING:
    from skincaption.stages import StagedModel
    from skincaption.stages.batch import Batch
    from skincaption.stages.job import Column, Copying, Job


class ImageFeatures(ABC):
    """Features are (n, side, side, width). `w_stage` is the stage that makes w of them."""

    w_stage: str
    makes_pictures: bool

    def __init__(self, model: StagedModel) -> None:
        self.model, self.settings = model, model.settings

    def require_pictures(self) -> None:
        if not self.makes_pictures:
            raise ModelError(
                "This model reads images through a frozen encoder. Codes, pictures, edits and exports need a "
                "VQ-GAN: train a model without --encoder for those."
            )

    def source_of(self, path: str) -> str:
        """Changes with whatever, beside the model and the image, decides the image's features."""
        return ""

    @abstractmethod
    def of_batch(self, batch: Batch) -> np.ndarray: ...

    @abstractmethod
    def for_training(
        self, job: Job, rows: pd.DataFrame, copies: Copying | None, flips: bool = True
    ) -> Column: ...

    @abstractmethod
    def w(self, features: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def alignment_inputs(self, features: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def alignment_shape(self) -> tuple[int, int]:
        """The side and the width of `alignment_inputs`."""

    @staticmethod
    @abstractmethod
    def captioner_parents(settings: Settings) -> list[str]: ...

    @abstractmethod
    def captioner_arguments(self) -> dict[str, Any]:
        """Those with which a `CaptionTransformer` takes `captioner_inputs`."""

    @abstractmethod
    def captioner_inputs(self, batch: Batch) -> np.ndarray:
        """(n, views, side, side, ...)."""

    def is_mirrored(self, pixels: Tensor) -> Tensor:
        """For each image, whether the captioner's first view is its mirror image."""
        return np.zeros(len(pixels), bool)

    def structure(self, batch: Batch) -> np.ndarray:
        """The w by which images are compared."""
        return batch.w

    def captioner_training_inputs(self, job: Job, rows: pd.DataFrame) -> Column:
        """One view in each row."""
        return self.for_training(job, rows, self.settings.captioner)

    def captioner_codebooks(self) -> dict[str, np.ndarray]:
        """By stage, the vectors by which the captioner embeds codes."""
        return {}


class FromEncoder(ImageFeatures):
    w_stage, makes_pictures = "encoder", False

    def source_of(self, path: str) -> str:
        file = self.model.stage(FrozenEncoder).encoder_of(path).file
        return file.digest if file else ""

    def of_batch(self, batch: Batch) -> np.ndarray:
        return self.model.stage(FrozenEncoder).features(batch.pixels, batch.sources)

    def for_training(
        self, job: Job, rows: pd.DataFrame, copies: Copying | None, flips: bool = True
    ) -> Column:
        return self.model.stage(FrozenEncoder).training_features(job, rows, copies, flips)

    def w(self, features: np.ndarray) -> np.ndarray:
        return as_w(features)

    def alignment_inputs(self, features: np.ndarray) -> np.ndarray:
        return self.w(features)[:, None, None]

    def alignment_shape(self) -> tuple[int, int]:
        return 1, self.model.stage(FrozenEncoder).record.shape[-1]

    @staticmethod
    def captioner_parents(settings: Settings) -> list[str]:
        return ["encoder"]

    def captioner_arguments(self) -> dict[str, Any]:
        no_codes = {"codebook_size": 1, "code_width": 1, "mask_code_zero": False, "merge_codes": 1}
        return no_codes | {"feature_width": self.model.stage(FrozenEncoder).record.shape[-1]}

    def captioner_inputs(self, batch: Batch) -> np.ndarray:
        return batch.features[:, None]


class FromVQGAN(ImageFeatures):
    w_stage, makes_pictures = "features", True

    def of_batch(self, batch: Batch) -> np.ndarray:
        return np.asarray(self.model.stage(VQGAN).features(batch.pixels))

    def for_training(
        self, job: Job, rows: pd.DataFrame, copies: Copying | None, flips: bool = True
    ) -> Column:
        return self.model.stage(VQGAN).training_features(job, rows, copies, flips)

    def w(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.stage(LatentSpace).embed(features))

    def structure(self, batch: Batch) -> np.ndarray:
        """In the captioner's stain, or the nearest patches would be those of the same laboratory."""
        stained = self._stained(batch.pixels, batch.masks if self.reads_layers else None)
        return self.w(self.model.stage(VQGAN).features(stained))

    def alignment_inputs(self, features: np.ndarray) -> np.ndarray:
        return features

    def alignment_shape(self) -> tuple[int, int]:
        return self.settings.code_grid, self.settings.vqgan.code_width

    @staticmethod
    def captioner_parents(settings: Settings) -> list[str]:
        if not (settings.captioner.fine_filters and settings.fine_codes_fit):
            return ["vqgan"]
        return ["vqgan", "fine", "segmenter"] if settings.captioner.by_layer else ["vqgan", "fine"]

    @property
    def reads_fine_codes(self) -> bool:
        return "fine" in self.captioner_parents(self.settings)

    @property
    def reads_layers(self) -> bool:
        return "segmenter" in self.captioner_parents(self.settings)

    def captioner_arguments(self) -> dict[str, Any]:
        settings = self.settings
        fine_codes = settings.fine.codebook_size, settings.fine.code_width, settings.fine_ratio
        return {
            "codebook_size": settings.vqgan.codebook_size,
            "code_width": settings.vqgan.code_width if settings.captioner.embed_codebook else None,
            "fine_codes": fine_codes if self.reads_fine_codes else None,
            "fine_filters": settings.captioner.fine_filters or 1,
        }

    def captioner_inputs(self, batch: Batch) -> np.ndarray:
        own = self.settings.captioner
        if not (own.standard_stain or own.mirror or own.one_way_round or self.reads_fine_codes):
            return batch.codes[:, None]
        return np.asarray(self.views(batch.pixels, batch.masks if self.reads_layers else None))

    def captioner_training_inputs(self, job: Job, rows: pd.DataFrame) -> Column:
        from skincaption.layers.cells import ABSENT

        settings, vqgan = self.settings.captioner, self.model.stage(VQGAN)
        if not settings.standard_stain and not self.reads_fine_codes:
            return vqgan.training_codes(job, rows, settings)
        digests = [self.model.bundle.stages[name].digest for name in self.captioner_parents(self.settings)]
        recipe = f"{digests} {settings.standard_stain}"
        cached = job.data.derived(
            "codes", rows, recipe, lambda pixels: self.view(pixels, self.masks(pixels)), settings
        )
        seen = cached[np.arange(len(cached))]
        if not (rows["split"] == "train").all():
            return seen
        # The images' plain codes too: users give the network what `Model.encode` gives them.
        plain = vqgan.training_codes(job, rows, None, flips=False)
        if self.reads_fine_codes:
            plain = np.concatenate(
                [plain[..., None], np.full_like(seen[: len(plain), ..., 1:], ABSENT)], axis=-1
            )
        return np.concatenate([seen, plain])

    def captioner_codebooks(self) -> dict[str, np.ndarray]:
        is_embedded = {VQGAN: self.settings.captioner.embed_codebook, FineCodes: self.reads_fine_codes}
        return {kind.name: self.model.stage(kind).vectors for kind in is_embedded if is_embedded[kind]}

    def masks(self, pixels: Tensor) -> Tensor:
        """None unless the captioner reads them."""
        return self.model.stage(Segmenter).masks(pixels) if self.reads_layers else None

    def views(self, pixels: Tensor, masks: Tensor) -> Tensor:
        """`captioner_inputs`, also inside a graph."""
        from keras import ops

        def turned(is_flipped: Tensor) -> Tensor:
            return self.view(
                mirrored(pixels, is_flipped), None if masks is None else mirrored(masks, is_flipped)
            )

        first = self.is_mirrored(pixels)
        has_two_views = self.settings.captioner.mirror and self.settings.data.flips
        return ops.stack([turned(first), turned(~first)] if has_two_views else [turned(first)], 1)

    @traced
    def is_mirrored(self, pixels: Tensor) -> Tensor:
        from keras import ops

        is_wanted = self.settings.captioner.one_way_round and self.settings.data.flips
        return ops.logical_and(is_darker_at_right(pixels), is_wanted)

    def _stained(self, pixels: Tensor, masks: Tensor) -> Tensor:
        return in_standard_stain(pixels, masks) if self.settings.captioner.standard_stain else pixels

    def view(self, pixels: Tensor, masks: Tensor) -> Tensor:
        """What the captioner reads of images that lie as it is to see them."""
        from keras import ops

        from skincaption.layers.cells import beneath, in_layers

        view, vqgan = self._stained(pixels, masks), self.model.stage(VQGAN)
        if not self.reads_fine_codes:
            return vqgan.encode(view)
        fine, ratio = self.model.stage(FineCodes).encode(view), self.settings.fine_ratio
        if not self.reads_layers:
            return beneath(vqgan.encode(view), fine)
        unread = ops.zeros_like(fine[:, ::ratio, ::ratio])
        return beneath(unread, in_layers(fine, masks, self.settings.fine.codebook_size))


def image_features(settings: Settings) -> type[FromEncoder | FromVQGAN]:
    return FromEncoder if settings.encoder.enabled else FromVQGAN


def give_encoder(model: StagedModel, given: EncoderLike) -> None:
    """Another than the model's own is refused now, and not at the first image."""
    if "encoder" not in model.stages:
        raise InputError("This model was not trained with an encoder, so it cannot use one.")
    model.given_encoder = Encoder(given, model.settings)
    _ = model.stage(FrozenEncoder).given


def encoder_defaults(given: EncoderLike | None, start: StagedModel | None) -> dict[str, Any]:
    """The settings that follow from giving a run an encoder, or none."""
    is_new = given is not None and start is None
    return {"encoder": {"enabled": given is not None}, "alignment": {"source": "encoder"} if is_new else {}}


def encoder_of_run(
    given: EncoderLike | None, settings: Settings, named: Sequence[type[Stage]], start: StagedModel | None
) -> Encoder | None:
    """`given`, opened, if it fits the settings, the `named` stages and the model to start from."""
    known = start.stage(FrozenEncoder) if start and "encoder" in start.stages else None
    if given is None:
        if (
            known
            or settings.encoder.enabled
            or settings.alignment.source == "encoder"
            or FrozenEncoder in named
        ):
            name = f"the encoder {known.record.name}" if known else "an encoder"
            raise InputError(f"This run needs {name}. Name it with --encoder.")
        return None
    if pictured := [kind.name for kind in named if kind.needs_vqgan]:
        raise InputError(
            f"Pictures need a VQ-GAN, so the stage '{pictured[0]}' cannot be trained with --encoder."
        )
    if not settings.encoder.enabled or (start and not known):
        raise InputError(
            "The model to start from, or the settings, have no encoder. Leave out those or --encoder."
        )
    encoder = Encoder(given, settings)
    if start:
        start.given_encoder = encoder
        _ = start.stage(FrozenEncoder).given  # refuses another
    return encoder
