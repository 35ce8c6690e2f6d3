"""One pass of some images through a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from skincaption.data.images import ImageLike
from skincaption.stages.captioner import Caption, Captioner
from skincaption.stages.concepts import Concepts
from skincaption.stages.familiarity import Familiarity
from skincaption.stages.latent import LatentSpace
from skincaption.stages.segmenter import Segmenter
from skincaption.stages.vqgan import VQGAN, Codes, FineCodes, finest_codes

if TYPE_CHECKING:
    from skincaption.stages import StagedModel


@dataclass(eq=False)
class Batch:
    """What several stages need of the same images is computed once, when first asked for."""

    model: StagedModel
    pixels: np.ndarray
    sources: Sequence[ImageLike]

    @cached_property
    def features(self) -> np.ndarray:
        return self.model.image_features.of_batch(self)

    @cached_property
    def codes(self) -> np.ndarray:
        return np.asarray(self.model.stage(VQGAN).quantize(self.features))

    @cached_property
    def captioner_inputs(self) -> np.ndarray:
        return self.model.image_features.captioner_inputs(self)

    @cached_property
    def w(self) -> np.ndarray:
        return self.model.image_features.w(self.features)

    @cached_property
    def masks(self) -> np.ndarray:
        return np.asarray(self.model.stage(Segmenter).masks(self.pixels))

    @cached_property
    def flags(self) -> list[str | None]:
        if "familiarity" not in self.model.stages:
            return [None] * len(self.pixels)
        return self.model.stage(Familiarity).flags(self.pixels)

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """For each concept, if the model has any."""
        return {name: self.model.stage(Concepts)[name].scores(self.w) for name in self.model.concept_names}

    def captions(
        self, method: str | None = None, decoding: str | None = None, beams: int = 4
    ) -> list[Caption]:
        reader = self.model.reader(method)
        captions = reader.caption(reader.inputs(self), decoding, beams)
        return [replace(caption, flag=flag) for caption, flag in zip(captions, self.flags, strict=True)]

    def attention(self, captions: Sequence[Caption]) -> list[list[tuple[str, np.ndarray]]]:
        maps = self.model.stage(Captioner).attention(self.captioner_inputs, captions)
        is_mirrored = np.asarray(self.model.image_features.is_mirrored(self.pixels))
        return [
            [(sentence, np.fliplr(one) if mirrored else one) for sentence, one in own]
            for own, mirrored in zip(maps, is_mirrored, strict=True)
        ]

    def reconstructions(self) -> np.ndarray:
        """uint8 images, through the finest codes that the model has."""
        stage = finest_codes(self.model)
        return stage.pictures(stage.encode(self.pixels))

    def routes(self) -> dict[str, tuple[Codes, np.ndarray]]:
        """By stage, each way in which the model can rebuild the images: what decodes the codes, and those codes."""
        model, routes = self.model, dict[str, tuple[Codes, np.ndarray]]()
        if "fine" in model.stages:
            routes["fine"] = model.stage(FineCodes), np.asarray(model.stage(FineCodes).encode(self.pixels))
        routes["vqgan"] = model.stage(VQGAN), self.codes
        if "features" in model.stages:
            routes["features"] = model.stage(VQGAN), model.stage(LatentSpace).codes(self.w)
        return routes
