"""From findings to two classes, and from those to a linear classifier on w and a direction in which to edit."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skincaption.core.errors import InputError
from skincaption.settings.sections import ConceptDefinition
from skincaption.stages.concepts import Concept, class_findings
from skincaption.text.vocabulary import TissueLayer, Vocabulary

NEITHER = -1
_STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
_DEFAULT_STRENGTH = 1.0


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
    try:
        classes = concept_classes(definition, findings, vocabulary)
    except InputError as fault:
        return str(fault)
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
