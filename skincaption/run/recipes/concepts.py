"""A direction in w for each concept that has enough examples."""

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.run.data import for_each_copy
from skincaption.run.job import SPLITS, Job
from skincaption.settings.sections import ConceptDefinition
from skincaption.stages import concept_fitting
from skincaption.stages.concept_fitting import Labelled, concept_classes, grades_of, refusal_of
from skincaption.stages.concepts import Concept, Concepts
from skincaption.store.bundle import Stage, lineage


def train(job: Job) -> Stage:
    settings, manifest = job.settings.concepts, job.data.manifest
    splits = [
        (job.latents(rows, settings), manifest.findings.loc[rows.index])
        for rows in map(job.data.rows, SPLITS)
    ]
    has_same_w = job.start and job.start.trained_on == lineage(
        "concepts", job.settings, job.parts.bundle.stages
    )
    earlier = Concepts.from_stage(job.start, {}) if job.start and has_same_w else Concepts({})
    fitted = dict(earlier)
    for name, definition in settings.define.items():
        try:
            fitted[name] = _fit(job, definition, splits)
        except InputError as reason:
            action = "Keeping the parent model's" if name in earlier else "Skipping the"
            progress.note(f"{action} concept '{name}': {reason}.")
    details = {"names": list(fitted), "from_findings": [name for name in fitted if name in settings.define]}
    return Stage(
        Concepts(fitted).weights, {**details, "vocabulary": manifest.vocabulary.model_dump(mode="json")}
    )


def _fit(job: Job, definition: ConceptDefinition, splits: list[tuple[np.ndarray, pd.DataFrame]]) -> Concept:
    settings, vocabulary = job.settings.concepts, job.data.manifest.vocabulary
    latents, findings = splits[0]
    if refusal := refusal_of(definition, findings, vocabulary, settings.min_examples):
        raise InputError(refusal)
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
