"""The table of stages, and a model as a set of them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar, cast

from pydantic import ValidationError

from skincaption.core import progress
from skincaption.core.batches import batches
from skincaption.core.errors import InputError, ModelError
from skincaption.data.images import ImageLike, Images, as_sequence, read_batches
from skincaption.settings.config import Settings
from skincaption.stages import (
    arae,
    captioner,
    concepts,
    encoders,
    familiarity,
    latent,
    pictures,
    segmenter,
    vqgan,
)
from skincaption.stages.batch import Batch
from skincaption.stages.image_features import image_features
from skincaption.stages.stage import Stage
from skincaption.store.bundle import Bundle, StoredStage
from skincaption.text.vocabulary import TissueLayer, Vocabulary

_IN_TRAINING_ORDER: tuple[type[Stage], ...] = (
    encoders.FrozenEncoder,
    vqgan.VQGAN,
    vqgan.FineCodes,
    segmenter.Segmenter,
    captioner.Captioner,
    latent.LatentSpace,
    concepts.Concepts,
    familiarity.Familiarity,
    pictures.Prior,
    pictures.Drawing,
    arae.TextAutoencoder,
    arae.Alignment,
)
KINDS = {kind.name: kind for kind in _IN_TRAINING_ORDER}
STAGES = tuple(KINDS)
# The ways to caption, the better first, and the stage behind each.
METHODS = {"transformer": "captioner", "arae": "alignment"}
_BATCH_PIXELS = 8 * 256**2

Kind = TypeVar("Kind", bound=Stage)


def ancestors(names: Iterable[str], settings: Settings) -> set[str]:
    """All the stages that these learn from, directly or not."""
    direct = {parent for name in names for parent in KINDS[name].parents(settings)}
    return direct | ancestors(direct, settings) if direct else direct


def lineage(name: str, settings: Settings, stages: Mapping[str, StoredStage]) -> str | None:
    """What the stage's `trained_on` must be, to belong with `stages`."""
    parents = [parent for parent in KINDS[name].parents(settings) if not KINDS[parent].is_replaceable]
    return " ".join(stages[parent].digest if parent in stages else "?" for parent in parents) or None


def linked(settings: Settings, stages: Mapping[str, StoredStage]) -> dict[str, StoredStage]:
    """`stages` in training order, each recorded as having learnt from those of them that are its parents."""
    return {
        name: replace(stages[name], trained_on=lineage(name, settings, stages))
        for name in STAGES
        if name in stages
    }


class StagedModel:
    """What stages and commands need of a model. `Model` adds what users call.

    Opening it needs no TensorFlow: each stage builds its network when that is first used.
    """

    def __init__(self, bundle: Bundle, encoder: encoders.Encoder | None = None) -> None:
        self.bundle, self.given_encoder = bundle, encoder
        self.batch_size = max(1, _BATCH_PIXELS // bundle.settings.data.image_size**2)
        self.image_features = image_features(bundle.settings)(self)
        self.opened = {name: self._open(name) for name in bundle.stages}

    @property
    def settings(self) -> Settings:
        """What it was trained with, under the keys of a settings file: `settings.data.image_size`, say."""
        return self.bundle.settings

    @property
    def stages(self) -> tuple[str, ...]:
        """The names of those that it has."""
        return tuple(self.bundle.stages)

    @property
    def vocabulary(self) -> Vocabulary:
        """The layers and findings that it was trained with."""
        stored = (stage.record.vocabulary for stage in self.opened.values())
        return next(filter(None, stored), None) or Vocabulary.load()

    @property
    def methods(self) -> list[str]:
        """Internal: the ways in which it can caption."""
        return [method for method, name in METHODS.items() if name in self.stages]

    @property
    def layers(self) -> list[TissueLayer]:
        """Internal: the tissue layers that its captions state. Free text states none."""
        return list(self.vocabulary.layers) if self.reader().is_controlled else []

    @property
    def concept_names(self) -> list[str]:
        """Internal: there are none without the stage, or if the data had too few examples for any."""
        return list(self.stage(concepts.Concepts)) if "concepts" in self.stages else []

    @property
    def has_w(self) -> bool:
        """Internal: whether it can embed images."""
        return self.image_features.w_stage in self.stages

    @property
    def remarks(self) -> list[str]:
        """Internal: what whoever is given the model must know."""
        return [remark for stage in self.opened.values() for remark in stage.remarks()]

    def stage(self, kind: type[Kind]) -> Kind:
        """Internal: that stage, or a `ModelError` that says how to get it."""
        if kind.needs_vqgan:
            self.image_features.require_pictures()
        if kind.name not in self.stages:
            raise ModelError(
                f"This model has no '{kind.name}' stage. Add it with `skincaption train --stages {kind.name}`."
            )
        return cast(Kind, self.opened[kind.name])

    def set_stage(self, stage: Stage) -> None:
        """Internal: add or replace one that no other has learnt from."""
        stages = linked(self.settings, {**self.bundle.stages, stage.name: stage.stored()})
        self.bundle, self.opened[stage.name] = replace(self.bundle, stages=stages), stage

    def reader(self, method: str | None = None) -> captioner.Captioner | arae.Alignment:
        """Internal: the stage that captions by `method`, or else by the first that the model has."""
        method = method or next(iter(self.methods), "transformer")
        if method not in METHODS:
            raise InputError(f"There is no method '{method}'. Choose from {', '.join(METHODS)}.")
        return self.stage(captioner.Captioner) if method == "transformer" else self.stage(arae.Alignment)

    def read(self, images: Images, label: str | None = None) -> Iterator[Batch]:
        """Internal: the images a batch at a time, under a progress bar if that is given a `label`."""
        sources, size = as_sequence(images), self.batch_size
        pixels = read_batches(sources, self.settings.data.image_size, size)
        each = (Batch(self, *pair) for pair in zip(pixels, batches(sources, size), strict=True))
        return progress.track(each, label, -(-len(sources) // size)) if label else each

    def read_one(self, image: ImageLike) -> Batch:
        """Internal."""
        if len(as_sequence(image)) != 1:
            raise InputError("Give one image here, not a batch.")
        return next(self.read(image))

    def current(self) -> Bundle:
        """Internal: the bundle with the weights that the networks have now."""
        bundle = self._with_present_weights()
        for name, stage in bundle.stages.items():
            if stage.trained_on != lineage(name, self.settings, bundle.stages):
                raise ModelError(
                    f"The weights of {' or '.join(KINDS[name].parents(self.settings))} have changed since '{name}' "
                    "learnt from them. Make a model of the parts that still fit with `Model.from_parts`."
                )
        return bundle

    def fingerprint(self) -> str:
        """Internal: it changes with anything that bears on the results, but not when the model is saved."""
        index = self._with_present_weights().index()
        settings = [index["settings"][name] for name in ("data", *self.stages)]
        facts = json.dumps([settings, index["stages"], index["notice"]], sort_keys=True)
        return hashlib.sha256(facts.encode()).hexdigest()

    def _with_present_weights(self) -> Bundle:
        stages = dict(self.bundle.stages)
        for name, stage in self.opened.items():
            if (weights := stage.present_weights()) is not stages[name].weights:
                stages[name] = replace(stages[name], weights=weights)
        return replace(self.bundle, stages=stages)

    def _open(self, name: str) -> Stage:
        if name not in KINDS:
            raise ModelError(f"The model has a stage '{name}' from a newer skincaption. Upgrade.")
        kind, stored = KINDS[name], self.bundle.stages[name]
        if stored.trained_on != lineage(name, self.settings, self.bundle.stages):
            parents = " and ".join(kind.parents(self.settings))
            raise ModelError(f"The model's '{name}' was trained on another {parents}. Train '{name}' again.")
        try:
            return kind(self, kind.Record.model_validate(stored.details), stored.weights)
        except ValidationError as error:
            key = ".".join(map(str, ("stages", name, "details", *error.errors()[0]["loc"])))
            raise ModelError(f"model.json is damaged at {key}. Copy it again.") from error
