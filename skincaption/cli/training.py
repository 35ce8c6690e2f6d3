from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli.options import ConfigFile, ManifestFile, ModelFolder

Preset = Annotated[str | None, typer.Option(help="original, paper, small or tiny. Default: small.")]
Seed = Annotated[int | None, typer.Option(help="For weights, data order and dropout. Default: 0.")]
StartFrom = Annotated[
    str | None, typer.Option(help="A model to fine-tune, or 'shipped'. Its settings are the default.")
]
Encoder = Annotated[
    str | None,
    typer.Option(
        help="A frozen encoder in place of the VQ-GAN: hf://OWNER/NAME, or an .npz or .h5 file of features."
    ),
]
_STAGES = "Some of vqgan,fine,captioner,features,concepts,familiarity,prior,drawing,arae,alignment."
Stages = Annotated[
    str | None,
    typer.Option(help=f"{_STAGES} Default: all but the last two, as far as the preset and the data allow."),
]


def check(
    manifest: ManifestFile,
    config: ConfigFile = None,
    start_from: StartFrom = None,
    stages: Stages = None,
    encoder: Encoder = None,
) -> None:
    """Validate a manifest, count images and findings per split, and say what training would lose."""
    print(sc.check(manifest, config, start_from, stages, encoder).to_string())


def train(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="The run folder. The result is OUT/model.")],
    preset: Preset = None,
    config: ConfigFile = None,
    stages: Stages = None,
    seed: Seed = None,
    start_from: StartFrom = None,
    encoder: Encoder = None,
) -> None:
    """Train a model. The same command resumes.

    A VQ-GAN of any preset but tiny downloads a network for its perceptual loss on first use.
    """
    sc.train(manifest, out, preset, config, stages, seed, start_from=start_from, encoder=encoder)
    print(out / "model")


def crossval(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="Folder for each fold's run, the scores and predictions.csv.")],
    folds: Annotated[int, typer.Option(help="Each holds whole patients, else slides.")] = 5,
    preset: Preset = None,
    config: ConfigFile = None,
    stages: Annotated[
        str | None, typer.Option(help=f"{_STAGES} Default: the captioner and what it needs.")
    ] = None,
    seed: Seed = None,
    start_from: StartFrom = None,
    encoder: Encoder = None,
) -> None:
    """Train without each fold in turn, and score the pooled predictions. The same command resumes."""
    print(
        sc.crossval(
            manifest, out, folds, preset, config, stages, seed, start_from=start_from, encoder=encoder
        )
    )


def export(
    out: Annotated[Path, typer.Option(help="The SavedModel's folder.")], model: ModelFolder = None
) -> None:
    """Write a SavedModel that runs with TensorFlow alone."""
    print(sc.export(out, model))
