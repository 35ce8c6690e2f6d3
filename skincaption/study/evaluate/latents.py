"""The paper's Table 1: each concept's classifier on each split."""

from typing import Any

from skincaption.core import progress
from skincaption.metrics.agreement import binary_scores
from skincaption.model import Model
from skincaption.stages.concepts import NEITHER, Concepts, concept_classes
from skincaption.study.evaluate.selection import Selection


def evaluate_concepts(model: Model, selection: Selection) -> dict[str, Any]:
    """Concepts that were defined by lists of images have no truth in a manifest, and are left out."""
    manifest, definitions = (
        selection.manifest,
        model.stage(Concepts).definitions_in(selection.manifest.vocabulary),
    )
    results: dict[str, Any] = {name: {} for name in definitions}
    # Someone who tunes on the validation split must not be shown the test split.
    order = list(selection.splits)
    for split in progress.track(
        order[: order.index(selection.split) + 1] if results else [], "Scoring concepts"
    ):
        rows = selection.splits[split]
        scores = model.concept_scores(list(rows["path"]))
        for name, definition in definitions.items():
            classes = concept_classes(definition, manifest.findings.loc[rows.index], manifest.vocabulary)
            known = classes != NEITHER
            results[name][split] = binary_scores(classes[known] == 1, scores[name].to_numpy()[known] > 0)
    return results
