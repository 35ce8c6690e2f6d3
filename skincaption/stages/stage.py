"""What every stage has: a stored record, a network, a way to train it, and rules for when it is trained.

A stage's file imports Keras only inside its functions, so that models can be opened and runs planned without it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from skincaption.core.errors import ModelError
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.store.bundle import StoredStage
from skincaption.text import END
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import keras

    from skincaption.stages import StagedModel
    from skincaption.stages.job import Job

Tensor = Any


class Stage:
    """One stage of `model`. It reaches those that it learnt from by `self.model.stage(Kind)`.

    Attributes:
        name: In `--stages`, in the model folder, and of its section of the settings.
        needs_captions: It learns from captions.
        needs_patches: It learns from images at `data.image_size`, and from their mirror images.
        needs_vqgan: It makes or serves pictures, which a frozen encoder cannot.
        is_implied: It is trained without being named, if another stage learns from it and the run lacks it.
        is_replaceable: Its output means the same whatever its weights, so what learnt from it outlasts its training.
        is_tunable: If not, a run keeps that of the model that it starts from.
        learns_from: The facts of each image that may not change while a run lasts. See `run.folder.stage_inputs`.
    """

    name: ClassVar[str]
    needs_captions = False
    needs_patches = True
    needs_vqgan = False
    is_implied = False
    is_replaceable = False
    is_tunable = True
    learns_from: tuple[str, ...] = ("content",)

    class Record(BaseModel):
        """What `model.json` holds of a stage."""

        epoch: int | None = None
        validation: dict[str, float] = {}
        vocabulary: Vocabulary | None = None

    record: Record

    def __init__(
        self, model: StagedModel, record: Record | None = None, weights: Sequence[np.ndarray] = ()
    ) -> None:
        self.model, self.settings, self.weights = model, model.settings, weights
        self.record = record or self.Record()

    @classmethod
    def parents(cls, settings: Settings) -> list[str]:
        """The stages whose output it learns from."""
        return []

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        """Whether it is trained when no stages are named."""
        return not cls.needs_captions or bool((manifest.rows["caption"] != "").any())

    @classmethod
    def check(cls, settings: Settings, manifest: Manifest) -> None:
        """Raise an `InputError` now for what would make its training fail hours later."""

    @classmethod
    def train(cls, job: Job) -> Self:
        raise NotImplementedError

    def new_network(self) -> keras.Model:
        """With fresh weights, as the settings and the record describe it."""
        raise NotImplementedError

    @cached_property
    def network(self) -> keras.Model:
        """With the stage's weights, which it has at once even while a graph is being traced."""
        from skincaption.layers._backend import outside_graphs

        with outside_graphs(), precision("float32"):
            network = self.new_network()
            try:
                network.set_weights(self.weights)
            except ValueError as error:
                raise ModelError(
                    f"The saved weights do not fit the {type(network).__name__} that the model's settings describe. "
                    "Was model.json edited? Copy it again."
                ) from error
        # `Model.from_parts` brings along what belongs with a network. Keras must not track this.
        vars(network)["taken_from"] = self.model.bundle
        return network

    def present_weights(self) -> Sequence[np.ndarray]:
        """A user may have trained the network further. If not, weights in half precision stay so."""
        weights = self.network.get_weights() if "network" in vars(self) else self.weights
        return self.weights if all(map(np.array_equal, weights, self.weights)) else weights

    def stored(self) -> StoredStage:
        return StoredStage(self.weights, self.record.model_dump(mode="json", exclude_none=True))

    def remarks(self) -> Iterator[str]:
        """What whoever is given the model must know of this stage. The model card says it, and so does `save`."""
        yield from ()


def training_captions(manifest: Manifest) -> pd.Series:
    """With a vocabulary, only each caption's findings. Other text may be a name, which a model must not learn."""
    if not manifest.is_controlled:
        return manifest.clean_captions
    stated = (
        {layer: one for layer, one in row.items() if one} for row in manifest.findings.to_dict("records")
    )
    return pd.Series([manifest.vocabulary.format(findings) for findings in stated], manifest.rows.index)


def stored_words_remark(name: str, tokens: Sequence[str], vocabulary: Vocabulary) -> Iterator[str]:
    """For a stage whose tokens spell more than its vocabulary does."""
    known = " ".join(
        layer.sentence(finding) for layer in vocabulary.layers for finding in layer.findings
    ).lower()
    if any(token.removeprefix("##") not in known for token in tokens[END + 1 :]):
        yield (
            f"The model's '{name}' holds words of its training captions, which anyone can read in model.json. "
            "Check them for names before you share it."
        )


def traced(method: Callable[..., Tensor]) -> cached_property[Callable[..., Tensor]]:
    """Marks a method that takes one batch, and runs as a graph. Other graphs can call it too."""

    def graph(self: object) -> Callable[..., Tensor]:
        from skincaption.layers._backend import in_graph

        if isinstance(self, Stage):
            _ = self.network  # or TensorFlow would see variables being made, and trace the method twice
        return in_graph(partial(method, self))

    return cached_property(graph)


@contextmanager
def precision(name: str) -> Iterator[None]:
    """Networks made in here have this precision, whatever the program has chosen for its own."""
    import keras

    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
