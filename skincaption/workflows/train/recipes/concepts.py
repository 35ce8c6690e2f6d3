"""A direction in w for each concept that has enough examples."""

import numpy as np

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.inference import concepts
from skincaption.store.bundle import Stage
from skincaption.workflows.train.data import for_each_copy
from skincaption.workflows.train.job import SPLITS, Job


def train(job: Job) -> Stage:
    settings, manifest = job.settings.concepts, job.data.manifest
    splits = [job.data.rows(split) for split in SPLITS]
    training, validation = (
        job.from_features(job.parts.latent_space.embed, rows, settings.augmented_copies) for rows in splits
    )
    fitted = {}
    for name, definition in settings.define.items():
        try:
            classes = [
                concepts.concept_classes(definition, manifest.findings.loc[rows.index], manifest.vocabulary)
                for rows in splits
            ]
            negative, positive = (np.sum(classes[0] == label) for label in (0, 1))
            if min(negative, positive) < settings.min_examples:
                raise InputError(
                    f"{positive} positive and {negative} negative training images, "
                    f"and concepts.min_examples is {settings.min_examples}"
                )
            fitted[name] = concepts.fit_concept(
                training, for_each_copy(classes[0], training), settings.direction, (validation, classes[1])
            )
        except InputError as reason:
            progress.note(f"Skipping the concept '{name}': {reason}.")
    return Stage(
        concepts.Concepts(fitted).weights,
        {
            "names": list(fitted),
            "from_findings": list(fitted),
            "vocabulary": manifest.vocabulary.model_dump(mode="json"),
        },
    )
