"""`skincaption.evaluate`: what a model does on a manifest, always beside what no model at all would do."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError, ModelError
from skincaption.core.files import PathLike
from skincaption.data.tables import write_table
from skincaption.metrics.agreement import between_raters, binary_scores
from skincaption.model import Model, as_model
from skincaption.stages.concepts import NEITHER, Concepts, concept_classes
from skincaption.study.evaluate.images import (
    FeatureNetwork,
    evaluate_generated,
    evaluate_images,
    evaluate_layers,
)
from skincaption.study.evaluate.predictions import (
    Predictions,
    add_baselines,
    caption_scores,
    predict,
    prediction_table,
    scorer_for,
)
from skincaption.study.evaluate.selection import Selection, select
from skincaption.study.evaluate.summary import evaluation_text

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` and `crossval` return. Printed, it gives the tables.

    Args:
        results: What `evaluation.json` holds.
        predictions: A row for each captioned image.

    Example:
        >>> evaluation = sc.evaluate("data/manifest.csv", "run/model", split="validation")
        >>> evaluation.results["split"], list(evaluation.predictions)[-3:]
        ('validation', ['dermis_truth', 'dermis_finding', 'dermis_probability'])
    """

    results: dict[str, Any]
    predictions: pd.DataFrame

    def __repr__(self) -> str:
        return evaluation_text(self.results)


def evaluate(
    manifest: PathLike,
    model: Model | PathLike | Sequence[Model | PathLike] | None = None,
    split: str = "test",
    out: PathLike | None = None,
    features: str = "texture",
    features_weights_file: PathLike | None = None,
    include_seen: bool = False,
) -> Evaluation:
    """Measure captions, outlines, reconstructions and concepts.

    Args:
        manifest: The images and their true captions.
        model: A `Model`, or a name for `load`. By default the shipped one. With a list of two, the second's
            captions are scored on the same images, and the paired difference is given.
        split: "test", "validation", "train", or "all" for a manifest of new data.
        out: A folder for the table, the JSON, the predictions and the figures.
        features: What the Fréchet and kernel distances compare: "texture", which needs no download;
            "inception", which makes them FID and KID; or a keras-hub backbone, "hf://...".
        features_weights_file: Keras's InceptionV3 weights without the top, instead of the download.
        include_seen: Also score slides and patients that the model has met, with a note.

    Example:
        >>> print(sc.evaluate("data/manifest.csv", "run/model"))
        Split 'test': ... images in ... independent groups...
    """
    if out is not None and Path(out).is_file():
        raise InputError(f"{out} is a file. Name a folder for the results.")
    given: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if len(given) not in (1, 2):
        raise InputError(f"Give one model, or two to compare, not {len(given)}.")
    models = [*map(as_model, given)]
    if len(models) == 2:
        for one in models:
            one.reader()  # refuses a model with no captioner, before the other has read anything
    if not {"captioner", "alignment", "segmenter", "vqgan", "concepts"} & set(models[0].stages):
        raise ModelError(
            "This model makes nothing of images that could be scored. Add a stage such as 'captioner'."
        )
    model, selection = models[0], select(manifest, models, split, include_seen)
    network = FeatureNetwork(features, features_weights_file)
    captions, comparison, predictions = _captions(models, selection)
    results = {
        "format_version": FORMAT_VERSION,
        "split": selection.split,
        "n": len(selection.rows),
        "groups": selection.rows["group"].nunique(),
        "notes": selection.notes,
        "captions": captions,
        "comparison": comparison,
        "masks": evaluate_layers(model, selection) if "segmenter" in model.stages else None,
        "raters": _raters(model, selection),
        "images": evaluate_images(model, selection, network) if "vqgan" in model.stages else None,
        "generated": evaluate_generated(model, selection, network) if "prior" in model.stages else None,
        "concepts": evaluate_concepts(model, selection) if "concepts" in model.stages else None,
    }
    evaluation = Evaluation(results, predictions)
    if out is not None:
        write_evaluation(evaluation, Path(out))
    return evaluation


def _captions(models: list[Model], selection: Selection) -> tuple[Any, Any, pd.DataFrame]:
    """The first model's scores, the second's beside them, and the table of both."""
    manifest, rows = selection.manifest, selection.captioned
    if rows.empty or not models[0].methods:
        return None, None, prediction_table(manifest, rows, Predictions())
    first, known = predict(models[0], manifest, rows), selection.training.query("caption != ''")
    if known.empty:
        selection.notes.append(
            "with no training captions, the commonest caption is taken from the scored images"
        )
    add_baselines(first, models[0], manifest, rows, known)
    scores, table = caption_scores(manifest, rows, first), prediction_table(manifest, rows, first)
    if len(models) == 1:
        return scores, None, table
    second, scorer = predict(models[1], manifest, rows), scorer_for(manifest, rows)
    ours, theirs = (next(iter(one.methods.values())) for one in (first, second))
    comparison = {
        "first": scorer.scores([ours]),
        "second": scorer.scores([theirs]),
        "difference": scorer.lead(theirs, [ours]),
    }
    other = prediction_table(manifest, rows, second, "_2")
    return scores, comparison, table.join(other.drop(columns=table.columns, errors="ignore"))


def _raters(model: Model, selection: Selection) -> list[dict[str, Any]]:
    """The model against each rater, beside the raters against each other. Disputed patches count here."""
    manifest, rows = selection.manifest, selection.rows
    raters = {name: found.loc[rows.index] for name, found in manifest.raters.items()}
    if not raters:
        return []
    rated_by = sum((found != "").astype(int) for found in raters.values())
    assert isinstance(rated_by, pd.DataFrame)
    if disputed := int(((rated_by > 1) & (manifest.findings.loc[rows.index] == "")).sum(axis=None)):
        selection.notes.append(
            f"{disputed} findings on which the raters disagree count only in the table of raters; "
            "the other tables lack those hard cases until they are settled"
        )
    # So that the figures can be compared, a layer that several have rated is scored only where they have.
    is_compared = rated_by.ge(rated_by.max().clip(1, 2))
    raters = {name: found.where(is_compared, "") for name, found in raters.items()}
    if model.methods and len(read := rows["path"][is_compared.any(axis=1)]):
        said = [manifest.vocabulary.parse(caption.text).findings for caption in model.caption(list(read))]
        raters["the model"] = (
            pd.DataFrame(said, read.index).reindex_like(rated_by).astype(object).fillna("none")
        )
    return between_raters(raters, rows["group"], manifest.vocabulary.layers)


def write_evaluation(evaluation: Evaluation, folder: Path) -> None:
    from skincaption import report
    from skincaption.report.style import save

    files.write_text(folder / "evaluation.json", json.dumps(evaluation.results, indent=1, allow_nan=False))
    files.write_text(folder / "evaluation.txt", f"{evaluation}\n")
    if captions := evaluation.results["captions"]:
        write_table(evaluation.predictions, folder / "predictions.csv")
        save(report.caption_scores(captions["methods"]), folder / "caption_scores.png")
        for method, scores in captions["methods"].items():
            if scores.get("confusion"):
                save(report.confusion_matrices(scores["confusion"]), folder / f"confusion_{method}.png")
    if concepts := evaluation.results["concepts"]:
        save(report.concept_accuracy(concepts), folder / "concept_accuracy.png")


def evaluate_concepts(model: Model, selection: Selection) -> dict[str, Any]:
    """Concepts that were defined by lists of images have no truth in a manifest, and are left out."""
    manifest = selection.manifest
    definitions = model.stage(Concepts).definitions_in(manifest.vocabulary)
    results: dict[str, Any] = {name: {} for name in definitions}
    # Someone who tunes on the validation split must not be shown the test split.
    names = list(selection.splits)
    shown = names[: names.index(selection.split) + 1] if definitions else []
    for split in progress.track(shown, "Scoring concepts"):
        rows = selection.splits[split]
        scores = model.concept_scores(list(rows["path"]))
        for name, definition in definitions.items():
            classes = concept_classes(definition, manifest.findings.loc[rows.index], manifest.vocabulary)
            known = classes != NEITHER
            results[name][split] = binary_scores(classes[known] == 1, scores[name].to_numpy()[known] > 0)
    return results
