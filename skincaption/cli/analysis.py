import json
from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli.options import AsJson, ManifestFile, ModelFolder


def evaluate(
    manifest: ManifestFile,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A folder such as RUN/model, or hf://OWNER/NAME; twice to compare two. Default: the shipped model."
        ),
    ] = None,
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
    encoder: Annotated[
        list[str] | None, typer.Option(help="For each model that was trained with one, in order.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also score slides that the model has met.")
    ] = False,
) -> None:
    """Measure captions, reconstructions and concepts, beside baselines."""
    models, encoders = [], list(encoder or [])
    names: list[str | None] = [*model] if model else [None]
    for name in names:
        loaded = sc.load(name)
        models.append(sc.load(name, encoders.pop(0)) if encoders and "encoder" in loaded.stages else loaded)
    if encoders:
        raise sc.InputError(f"No model was trained with an encoder, for which {encoders[0]} could stand.")
    evaluation = sc.evaluate(manifest, models, split, out, features, features_weights_file, include_seen)
    print(json.dumps(evaluation.results, indent=2) if as_json else evaluation)


def explore(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="Folder for the figures.")],
    model: ModelFolder = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides which examples are shown.")] = 0,
) -> None:
    """Draw reconstructions, captions, attention, UMAPs, interpolations and concept sweeps."""
    print(*sc.explore(manifest, out, model, seed), sep="\n")
