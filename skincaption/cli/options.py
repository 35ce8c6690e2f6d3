"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ManifestFile = Annotated[Path, typer.Argument(help="A CSV or .xlsx file with an 'image' column.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A TOML file of settings that override the preset.")]
ModelFolder = Annotated[
    str | None,
    typer.Option(help="A folder such as RUN/model, or hf://OWNER/NAME. Default: the shipped model."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Slides = Annotated[list[Path], typer.Argument(help="Whole slides or plain images of H&E skin.")]
Epidermis = Annotated[
    Path | None,
    typer.Option(help="A GeoJSON or XML annotation, a mask, or a folder of them. Default: trace it."),
]
Mpp = Annotated[float | None, typer.Option(help="Microns per pixel. Default: from each file.")]
Label = Annotated[str | None, typer.Option(help="The annotation's class for the epidermis.")]
AnnotationOffset = Annotated[
    tuple[float, float] | None, typer.Option(metavar="X Y", help="Pixels to add to the annotation.")
]
