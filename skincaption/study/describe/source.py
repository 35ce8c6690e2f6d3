"""A model as `describe` needs it: its facts without TensorFlow, and its networks wherever a slide is read."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from skincaption.core.errors import ModelError
from skincaption.core.files import PathLike
from skincaption.model import Model, as_model
from skincaption.store.bundle import Bundle, write_bundle
from skincaption.store.locations import model_folder
from skincaption.text.vocabulary import TissueLayer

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
            if (model := as_model(self.place)).fingerprint() != self.digest:
                raise ModelError(f"The model in {self.place} has changed since the job began. Run it again.")
            _loaded.model, _loaded.digest = model, self.digest
        return _loaded.model

    @contextmanager
    def within_reach(self, folder: Path) -> Iterator["ModelSource"]:
        """For workers, a model that is only in memory is saved in `folder` for the while."""
        if isinstance(self.place, Path):
            yield self
            return
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".model-", dir=folder) as saved:
            write_bundle(self.place.current(), Path(saved))
            yield replace(self, place=Path(saved).absolute())


def model_source(model: "Model | PathLike | None") -> tuple[ModelSource, Bundle]:
    opened = as_model(model)
    place = model if isinstance(model, Model) else model_folder(model).absolute()
    return ModelSource(
        place, opened.fingerprint(), opened.layers, opened.concept_names, opened.notice
    ), opened.bundle
