"""A direction in w for each concept that has enough examples."""

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.inference import concept_fitting
from skincaption.inference.concept_fitting import Labelled, concept_classes, grades_of
from skincaption.inference.concepts import Concept, Concepts
from skincaption.settings.sections import ConceptDefinition
from skincaption.store.bundle import Stage
from skincaption.workflows.train.data import for_each_copy
from skincaption.workflows.train.job import SPLITS, Job


def train(job: Job) -> Stage:
    settings, manifest = job.settings.concepts, job.data.manifest
    splits = [
        (job.from_features(job.parts.latent_space.embed, rows, settings), manifest.findings.loc[rows.index])
        for rows in map(job.data.rows, SPLITS)
    ]
    fitted = {}
    for name, definition in settings.define.items():
        try:
            fitted[name] = _fit(job, definition, splits)
        except InputError as reason:
            progress.note(f"Skipping the concept '{name}': {reason}.")
    vocabulary = manifest.vocabulary.model_dump(mode="json")
    return Stage(
        Concepts(fitted).weights,
        {"names": list(fitted), "from_findings": list(fitted), "vocabulary": vocabulary},
    )


def _fit(job: Job, definition: ConceptDefinition, splits: list[tuple[np.ndarray, pd.DataFrame]]) -> Concept:
    settings, vocabulary = job.settings.concepts, job.data.manifest.vocabulary
    latents, findings = splits[0]
    classes = concept_classes(definition, findings, vocabulary)
    negative, positive = (np.sum(classes == label) for label in (0, 1))
    if min(negative, positive) < settings.min_examples:
        raise InputError(
            f"{positive} positive and {negative} negative training images, "
            f"and concepts.min_examples is {settings.min_examples}"
        )
    (layer,) = (layer for layer in vocabulary.layers if layer.name == definition.layer)

    def labelled(latents: np.ndarray, findings: pd.DataFrame) -> Labelled:
        labels = [concept_classes(definition, findings, vocabulary)]
        labels += [grades_of(layer, findings[layer.name])] if settings.graded and layer.graded else []
        return Labelled(latents, *(for_each_copy(one, latents) for one in labels))

    others = pd.get_dummies(findings.assign(**{layer.name: ""})).to_numpy()
    training, validation = (labelled(*split) for split in splits)
    return concept_fitting.fit_concept(
        training, settings.direction, validation, for_each_copy(others, latents)
    )
