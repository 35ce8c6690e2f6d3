"""A model as `describe` needs it: its facts without TensorFlow, and its networks wherever a slide is read."""

import json
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike as AnyPath
from pathlib import Path
from typing import TYPE_CHECKING

from skincaption.core.errors import ModelError
from skincaption.core.files import PathLike
from skincaption.slides.patches.records import recipe_of
from skincaption.store.bundle import Bundle, read_bundle, write_bundle
from skincaption.store.locations import model_folder
from skincaption.text.vocabulary import TissueLayer

if TYPE_CHECKING:
    from skincaption.model import Model

# Threads do not share one, because Keras builds networks on first use.
_loaded = threading.local()


@dataclass(frozen=True)
class ModelSource:
    """`layers` are those that its captions state. `place` is the model itself, or its folder."""

    place: "Model | Path"
    digest: str
    layers: list[TissueLayer]
    concepts: list[str]
    notice: str

    def load(self) -> "Model":
        """A worker keeps it for its next slide."""
        if not isinstance(self.place, Path):
            return self.place
        if getattr(_loaded, "digest", None) != self.digest:
            from skincaption.model import Model

            if _digest(bundle := read_bundle(self.place)) != self.digest:
                raise ModelError(f"The model in {self.place} has changed since the job began. Run it again.")
            _loaded.model, _loaded.digest = Model(bundle), self.digest
        return _loaded.model

    @contextmanager
    def within_reach(self, folder: Path) -> Iterator["ModelSource"]:
        """For workers, a model that is only in memory is saved in `folder` for the while."""
        if isinstance(self.place, Path):
            yield self
            return
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".model-", dir=folder) as saved:
            write_bundle(self.place.parts.current(), Path(saved))
            yield replace(self, place=Path(saved).absolute())


def model_source(model: "Model | PathLike | None") -> tuple[ModelSource, Bundle]:
    place: Model | Path
    if model is None or isinstance(model, str | AnyPath):
        digest = _digest(bundle := read_bundle(place := model_folder(model).absolute()))
    else:
        place, bundle = model, model.parts.bundle
        try:
            digest = _digest(model.parts.current())
        except ModelError:  # one part has been trained further than the rest: usable, but like no other model
            digest = secrets.token_hex()
    if "captioner" not in bundle.stages and "alignment" in bundle.stages:
        is_controlled = bundle.stage("alignment").details["is_controlled"]
    else:
        is_controlled = bundle.stage("captioner").details["sentences"]
    layers = list(bundle.vocabulary.layers) if is_controlled else []
    concepts = bundle.stage("concepts").details["names"] if "concepts" in bundle.stages else []
    return ModelSource(place, digest, layers, list(concepts), bundle.notice), bundle


def _digest(bundle: Bundle) -> str:
    """Of all that bears on a description, and the same for a model in memory and once it is saved."""
    used = bundle.settings.model_dump_json(include={"data", *bundle.stages})
    stages = {name: stage.record() for name, stage in bundle.stages.items()}
    return recipe_of(used, json.dumps(stages, sort_keys=True), bundle.notice)
