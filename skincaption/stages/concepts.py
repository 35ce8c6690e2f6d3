"""The stage "concepts": directions in the latent space, each with a score."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from numbers import Real

import numpy as np
import pandas as pd

from skincaption.core.errors import InputError
from skincaption.settings.sections import ConceptDefinition
from skincaption.store.bundle import Stage
from skincaption.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Concept:
    """A direction in the latent space, from `Model.concepts`.

    Args:
        normal, offset: `w @ normal + offset` is the score: 0 at the classifier's boundary, in standard
            deviations of the training images' scores.
        direction: Adding it to w raises the score by 1. Like `normal`, it has the shape of one w: (512,).

    Example:
        >>> model = sc.load()
        >>> dysplasia, w = model.concepts["dysplasia"], model.embed("patch.png")
        >>> (dysplasia.scores(w + 2 * dysplasia.direction) - dysplasia.scores(w)).round(2)
        array([2.], dtype=float32)
    """

    normal: np.ndarray
    offset: float
    direction: np.ndarray

    def scores(self, w: np.ndarray) -> np.ndarray:
        """Higher means more of the concept: (n,).

        Args:
            w: Latent vectors, (n, 512).
        """
        return w @ self.normal + self.offset


class Concepts(Mapping[str, Concept]):
    """The stage "concepts". `definitions` has those that came from findings, not from lists of images."""

    def __init__(
        self, concepts: Mapping[str, Concept], definitions: Mapping[str, ConceptDefinition] | None = None
    ) -> None:
        self._concepts, self.definitions = dict(concepts), dict(definitions or {})

    @classmethod
    def from_stage(cls, stage: Stage, defined: Mapping[str, ConceptDefinition]) -> "Concepts":
        arrays = stage.weights
        concepts = [
            Concept(arrays[at], float(arrays[at + 1]), arrays[at + 2]) for at in range(0, len(arrays), 3)
        ]
        definitions = {
            name: defined[name] for name in stage.details.get("from_findings", []) if name in defined
        }
        return cls(dict(zip(stage.details["names"], concepts, strict=True)), definitions)

    def __getitem__(self, name: str) -> Concept:
        return self._concepts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._concepts)

    def __len__(self) -> int:
        return len(self._concepts)

    def __repr__(self) -> str:
        return f"<concepts: {', '.join(self)}>"

    @property
    def weights(self) -> list[np.ndarray]:
        return [np.asarray(part, np.float32) for one in self.values() for part in astuple(one)]

    def definitions_in(self, vocabulary: Vocabulary) -> dict[str, ConceptDefinition]:
        """Those that it can state. A concept may have been kept while the captioner learnt another vocabulary."""
        stated = {}
        for name, definition in self.definitions.items():
            with suppress(InputError):
                class_findings(definition, vocabulary)
                stated[name] = definition
        return stated

    def scores(self, w: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({name: one.scores(w) for name, one in self.items()}, index=range(len(w)))

    def move(self, amounts: Mapping[str, float]) -> np.ndarray:
        """What to add to w, to go along each named concept by its amount."""
        for name, amount in amounts.items():
            if name not in self:
                raise InputError(f"There is no concept '{name}'. The model has: {', '.join(self) or 'none'}.")
            if not isinstance(amount, Real) or not np.isfinite(amount):
                raise InputError(f"The amount of '{name}' must be a finite number, not {amount!r}.")
        if not amounts:
            raise InputError("Name at least one concept to move along.")
        return np.sum([amount * self[name].direction for name, amount in amounts.items()], axis=0)


def class_findings(definition: ConceptDefinition, vocabulary: Vocabulary) -> tuple[set[str], set[str]]:
    """The findings that are only negative, and those that are only positive."""
    layer = next((layer for layer in vocabulary.layers if layer.name == definition.layer), None)
    if layer is None:
        names = ", ".join(layer.name for layer in vocabulary.layers)
        raise InputError(f"the vocabulary has no layer '{definition.layer}', only {names}")

    def matching(phrases: Sequence[str]) -> set[str]:
        matched = set()
        for phrase in phrases:
            found = {name for name, parts in layer.findings.items() if phrase in (name, *parts)}
            if not found:
                raise InputError(
                    f"'{phrase}' is no {layer.name} finding; the nearest is '{layer.nearest(phrase)}'"
                )
            matched |= found
        return matched

    negative, positive = matching(definition.negative), matching(definition.positive)
    return negative - positive, positive - negative
