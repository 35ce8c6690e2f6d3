"""`skincaption.evaluate`: what a model does on a manifest, always beside what no model at all would do."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.tables import write_table
from skincaption.inference.model import Model, as_model
from skincaption.workflows.evaluate.captions import evaluate_captions
from skincaption.workflows.evaluate.generated import evaluate_generated
from skincaption.workflows.evaluate.images import FeatureNetwork, evaluate_images
from skincaption.workflows.evaluate.latents import evaluate_concepts
from skincaption.workflows.evaluate.selection import select
from skincaption.workflows.evaluate.summary import evaluation_text

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` returns. Printed, it gives the tables.

    Args:
        results: What `evaluation.json` holds.
        predictions: A row for each captioned image.

    Example:
        >>> evaluation = sc.evaluate("data/manifest.csv", "run/model", split="validation")
        >>> evaluation.results["split"], list(evaluation.predictions)
        ('validation', ['image', 'group', 'caption', 'transformer', 'arae'])
    """

    results: dict[str, Any]
    predictions: pd.DataFrame

    def __repr__(self) -> str:
        return evaluation_text(self.results)


def evaluate(
    manifest: PathLike,
    model: Model | PathLike | None = None,
    split: str = "test",
    out: PathLike | None = None,
    features: str = "texture",
    features_weights_file: PathLike | None = None,
) -> Evaluation:
    """Measure captions, reconstructions and concepts.

    Args:
        manifest: The images and their true captions.
        model: A `Model`, or a name for `load`. By default the shipped one.
        split: "test", "validation", "train", or "all" for a manifest of new data.
        out: A folder for the table, the JSON, the predictions and the figures.
        features: What the Fréchet and kernel distances compare: "texture", which needs no download;
            "inception", which makes them FID and KID; or a keras-hub backbone, "hf://...".
        features_weights_file: Keras's InceptionV3 weights without the top, instead of the download.

    Example:
        >>> print(sc.evaluate("data/manifest.csv", "run/model"))
        Split 'test': ... images in ... independent groups...
    """
    if out is not None and Path(out).is_file():
        raise InputError(f"{out} is a file. Name a folder for the results.")
    model = as_model(model)
    selection = select(manifest, model, split)
    network = FeatureNetwork(features, features_weights_file)
    captions, predictions = evaluate_captions(model, selection)
    results = {
        "format_version": FORMAT_VERSION,
        "split": selection.split,
        "n": len(selection.rows),
        "groups": selection.rows["group"].nunique(),
        "notes": selection.notes,
        "captions": captions,
        "images": evaluate_images(model, selection, network) if "vqgan" in model.stages else None,
        "generated": evaluate_generated(model, selection, network) if "prior" in model.stages else None,
        "concepts": evaluate_concepts(model, selection) if "concepts" in model.stages else None,
    }
    evaluation = Evaluation(results, predictions)
    if out is not None:
        _write(evaluation, Path(out))
    return evaluation


def _write(evaluation: Evaluation, folder: Path) -> None:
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
