from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli.options import ConfigFile, ManifestFile, ModelFolder


def check(manifest: ManifestFile, config: ConfigFile = None) -> None:
    """Validate a manifest, and count images and findings per split."""
    print(sc.check(manifest, config).to_string())


def train(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="The run folder. The result is OUT/model.")],
    preset: Annotated[
        str | None, typer.Option(help="original, paper, small or tiny. Default: small.")
    ] = None,
    config: ConfigFile = None,
    stages: Annotated[
        str | None,
        typer.Option(
            help="Some of vqgan,fine,captioner,features,concepts,familiarity,prior,drawing,arae,alignment. "
            "Default: all but the last two, as far as the preset and the data allow."
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For weights, data order and dropout. Default: 0.")] = None,
    start_from: Annotated[
        str | None, typer.Option(help="A model to fine-tune, or 'shipped'. Its settings are the default.")
    ] = None,
) -> None:
    """Train a model. The same command resumes.

    Every preset but tiny downloads a network for its perceptual loss on first use.
    """
    sc.train(manifest, out, preset, config, stages, seed, start_from=start_from)
    print(out / "model")


def export(
    out: Annotated[Path, typer.Option(help="The SavedModel's folder.")], model: ModelFolder = None
) -> None:
    """Write a SavedModel that runs with TensorFlow alone."""
    print(sc.export(out, model))
