import json
from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli.options import AsJson, ManifestFile, ModelFolder


def evaluate(
    manifest: ManifestFile,
    model: ModelFolder = None,
    split: Annotated[str, typer.Option(help="test, validation, train, or all for new data.")] = "test",
    out: Annotated[
        Path | None, typer.Option(help="Folder for the table, JSON, predictions and figures.")
    ] = None,
    features: Annotated[
        str, typer.Option(help="For the Frechet distance: texture, inception (FID; a download) or hf://NAME.")
    ] = "texture",
    features_weights_file: Annotated[
        Path | None, typer.Option(help="Keras InceptionV3 weights without the top, instead of the download.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure captions, reconstructions and concepts, beside baselines."""
    evaluation = sc.evaluate(manifest, model, split, out, features, features_weights_file)
    print(json.dumps(evaluation.results, indent=2) if as_json else evaluation)


def explore(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="Folder for the figures.")],
    model: ModelFolder = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides which examples are shown.")] = 0,
) -> None:
    """Draw reconstructions, captions, attention, UMAPs, interpolations and concept sweeps."""
    print(*sc.explore(manifest, out, model, seed), sep="\n")
