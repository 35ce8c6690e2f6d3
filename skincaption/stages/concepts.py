"""The stage "concepts": directions in the latent space, each with a score."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.settings.sections import ConceptDefinition
from skincaption.stages.image_features import image_features
from skincaption.stages.stage import Stage
from skincaption.text.vocabulary import TissueLayer, Vocabulary

if TYPE_CHECKING:
    from skincaption.stages import StagedModel
    from skincaption.stages.job import Job

NEITHER = -1
_STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
_DEFAULT_STRENGTH = 1.0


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


class Concepts(Stage, Mapping[str, Concept]):
    """Its weights are the normal, the offset and the direction of each concept in turn."""

    name = "concepts"
    needs_captions = True
    learns_from = ("caption", "content")

    class Record(Stage.Record):
        """The concepts that are not `from_findings` came from lists of images."""

        names: list[str] = []
        from_findings: list[str] = []

    record: Record

    @classmethod
    def of(cls, model: StagedModel, concepts: Mapping[str, Concept], record: Record) -> Self:
        return cls(model, record.model_copy(update={"names": list(concepts)}), concept_weights(concepts))

    @classmethod
    def parents(cls, settings: Settings) -> list[str]:
        return [image_features(settings).w_stage]

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return manifest.is_controlled

    @classmethod
    def check(cls, settings: Settings, manifest: Manifest) -> None:
        """The presets' concepts are for skin. Another vocabulary skips them, and only a mistyped one is refused."""
        for name, definition in settings.concepts.define.items():
            fault = _fault_in(definition, manifest.vocabulary)
            if fault and _fault_in(definition, Vocabulary.load()):
                raise InputError(f"Cannot use concepts.define.{name}: {fault}.")

    @classmethod
    def train(cls, job: Job) -> Self:
        settings, features, start = job.settings.concepts, job.model.image_features, job.start(cls)
        splits = [
            (
                job.in_memory(features.w, features.for_training(job, rows, settings)),
                job.manifest.findings.loc[rows.index],
            )
            for rows in map(job.data.rows, ("train", "validation"))
        ]
        w_digest = job.model.bundle.stages[features.w_stage].digest
        fitted = dict(start) if start and start.model.bundle.stages[cls.name].trained_on == w_digest else {}
        for name, definition in settings.define.items():
            try:
                fitted[name] = _fit_to_findings(job, definition, splits)
            except InputError as reason:
                action = "Keeping the parent model's" if name in fitted else "Skipping the"
                progress.note(f"{action} concept '{name}': {reason}.")
        defined = [name for name in fitted if name in settings.define]
        return cls.of(
            job.model, fitted, cls.Record(vocabulary=job.manifest.vocabulary, from_findings=defined)
        )

    @cached_property
    def _concepts(self) -> dict[str, Concept]:
        arrays = zip(
            self.record.names, self.weights[::3], self.weights[1::3], self.weights[2::3], strict=True
        )
        return {name: Concept(normal, float(offset), direction) for name, normal, offset, direction in arrays}

    def __getitem__(self, name: str) -> Concept:
        return self._concepts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._concepts)

    def __len__(self) -> int:
        return len(self._concepts)

    def __repr__(self) -> str:
        return f"<concepts: {', '.join(self)}>"

    @property
    def definitions(self) -> dict[str, ConceptDefinition]:
        defined = self.settings.concepts.define
        return {name: defined[name] for name in self.record.from_findings if name in defined}

    def definitions_in(self, vocabulary: Vocabulary) -> dict[str, ConceptDefinition]:
        """Those that it can state. A concept may have been kept while the captioner learnt another vocabulary."""
        return {name: one for name, one in self.definitions.items() if not _fault_in(one, vocabulary)}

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


def concept_weights(concepts: Mapping[str, Concept]) -> list[np.ndarray]:
    return [np.asarray(part, np.float32) for concept in concepts.values() for part in astuple(concept)]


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


def _fault_in(definition: ConceptDefinition, vocabulary: Vocabulary) -> str:
    try:
        class_findings(definition, vocabulary)
    except InputError as fault:
        return str(fault)
    return ""


def concept_classes(
    definition: ConceptDefinition, findings: pd.DataFrame, vocabulary: Vocabulary
) -> np.ndarray:
    """For each row of findings: 1 if it is positive, 0 if negative, else NEITHER."""
    classes = class_findings(definition, vocabulary)
    return np.select([findings[definition.layer].isin(names) for names in classes], [0, 1], NEITHER)


def refusal_of(
    definition: ConceptDefinition, findings: pd.DataFrame, vocabulary: Vocabulary, least: int
) -> str:
    """Why a concept cannot be fitted to these training findings, or ""."""
    if fault := _fault_in(definition, vocabulary):
        return fault
    classes = concept_classes(definition, findings, vocabulary)
    negative, positive = (np.sum(classes == label) for label in (0, 1))
    if min(negative, positive) >= least:
        return ""
    return (
        f"{positive} positive and {negative} negative training images, and concepts.min_examples is {least}"
    )


def grades_of(layer: TissueLayer, findings: pd.Series) -> np.ndarray:
    """The place of each finding's term among the layer's, or NEITHER."""
    terms = list(layer.terms)
    return np.array([terms.index(layer.findings[one][-1]) if one else NEITHER for one in findings])


class Labelled(NamedTuple):
    """Vectors w, each with its class and, for a graded concept, its grade. Either may be NEITHER."""

    latents: np.ndarray
    classes: np.ndarray
    grades: np.ndarray | None = None


def _fit_to_findings(
    job: Job, definition: ConceptDefinition, splits: list[tuple[np.ndarray, pd.DataFrame]]
) -> Concept:
    settings, vocabulary = job.settings.concepts, job.manifest.vocabulary
    latents, findings = splits[0]
    if refusal := refusal_of(definition, findings, vocabulary, settings.min_examples):
        raise InputError(refusal)
    (layer,) = (layer for layer in vocabulary.layers if layer.name == definition.layer)

    def labelled(latents: np.ndarray, findings: pd.DataFrame) -> Labelled:
        labels = [concept_classes(definition, findings, vocabulary)]
        labels += [grades_of(layer, findings[layer.name])] if settings.graded and layer.graded else []
        return Labelled(latents, *(_for_each_copy(one, latents) for one in labels))

    others = pd.get_dummies(findings.assign(**{layer.name: ""})).to_numpy()
    training, validation = (labelled(*split) for split in splits)
    return fit_concept(training, settings.direction, validation, _for_each_copy(others, latents))


def _for_each_copy(labels: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """One label for each row, repeated to match the copies of its image."""
    return np.concatenate([labels] * (len(copies) // len(labels)))


def fit_concept(
    training: Labelled, direction: str, validation: Labelled | None = None, others: np.ndarray | None = None
) -> Concept:
    """Validation data, if it has both classes, chooses the penalty. Unlabelled rows only help to set the scale.

    `direction` is the setting of that name. "adjusted" holds the columns of `others` fixed.
    """
    from threadpoolctl import threadpool_limits

    latents, classes, grades = training
    if validation is not None and not {0, 1} <= set(validation.classes):
        validation = None
    # More BLAS threads only slow down a problem this small, and make the result depend on the machine.
    with threadpool_limits(1):
        normal, offset = (_by_class if grades is None else _by_grade)(training, validation)
        if not (spread := np.std(latents @ normal)) > 0:
            raise InputError("the two classes have the same w")
        normal, offset = normal / spread, offset / spread
        labels = classes if grades is None else grades
        # A concept may have the higher grades as its negative class.
        sign = np.sign(_slope(latents, labels, None) @ normal)
        step = (
            normal
            if direction == "coefficients"
            else sign * _slope(latents, labels, others if direction == "adjusted" else None)
        )
        if step @ normal <= 0:  # the other layers' findings tell the classes apart by themselves
            step = sign * _slope(latents, labels, None)
    return Concept(normal.astype(np.float32), float(offset), (step / (step @ normal)).astype(np.float32))


def _scaling(latents: np.ndarray) -> tuple[np.ndarray, float]:
    """One scale for all dimensions, so that coefficients point the same way in w."""
    return latents.mean(axis=0).astype(float), float(np.sqrt(latents.var(axis=0).mean())) + 1e-12


def _by_class(training: Labelled, validation: Labelled | None) -> tuple[np.ndarray, float]:
    """Logistic regression with balanced classes."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.utils.class_weight import compute_sample_weight

    centre, scale = _scaling(training.latents)

    def rows(data: Labelled) -> tuple[np.ndarray, np.ndarray]:
        return (data.latents[data.classes != NEITHER] - centre) / scale, data.classes[data.classes != NEITHER]

    def fit(strength: float) -> LogisticRegression:
        return LogisticRegression(C=strength, class_weight="balanced", max_iter=2000).fit(*rows(training))

    if validation is None:
        classifier = fit(_DEFAULT_STRENGTH)
    else:
        held_out, truth = rows(validation)
        weights = compute_sample_weight("balanced", truth)
        classifier = min(
            map(fit, _STRENGTHS),
            key=lambda one: log_loss(truth, one.predict_proba(held_out), sample_weight=weights),
        )
    normal = classifier.coef_[0] / scale
    return normal, classifier.intercept_[0] - centre @ normal


def _by_grade(training: Labelled, validation: Labelled | None) -> tuple[np.ndarray, float]:
    """Ridge regression on the grade, with 0 where it best parts the two classes."""
    from sklearn.linear_model import Ridge

    centre, scale = _scaling(training.latents)

    def rows(data: Labelled) -> tuple[np.ndarray, np.ndarray]:
        grades = np.asarray(data.grades)
        return (data.latents[grades != NEITHER] - centre) / scale, grades[grades != NEITHER]

    strengths = _STRENGTHS if validation else (_DEFAULT_STRENGTH,)
    fits = [Ridge(1 / strength).fit(*rows(training)) for strength in strengths]
    normal = max(fits, key=lambda one: one.score(*rows(validation or training))).coef_ / scale
    slope, offset = _by_class(Labelled((training.latents @ normal)[:, None], training.classes), None)
    return normal * slope[0], offset


def _slope(latents: np.ndarray, labels: np.ndarray, others: np.ndarray | None) -> np.ndarray:
    """How w changes with the label, by least squares. For two classes alone it is the difference of their means."""
    known = labels != NEITHER
    design = np.column_stack([labels, np.ones(len(labels)), *([] if others is None else [others])])
    return np.linalg.lstsq(design[known].astype(float), latents[known].astype(float), rcond=None)[0][0]
