"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ManifestFile = Annotated[Path, typer.Argument(help="A CSV or .xlsx file with an 'image' column.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A TOML file of settings that override the preset.")]
ModelFolder = Annotated[Path | None, typer.Option(help="A model folder, such as RUN/model.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
