"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from skincaption.slides import PatchSettings

ManifestFile = Annotated[Path, typer.Argument(help="A CSV or .xlsx file with an 'image' column.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A TOML file of settings that override the preset.")]
ModelFolder = Annotated[
    str | None,
    typer.Option(help="A folder such as RUN/model, or hf://OWNER/NAME. Default: the shipped model."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Slides = Annotated[
    list[Path],
    typer.Argument(help="Whole slides or plain images of H&E skin, or a table with a 'slide' column."),
]
Epidermis = Annotated[
    Path | None,
    typer.Option(help="A GeoJSON or XML annotation, a mask, or a folder of them. Default: trace it."),
]
Mpp = Annotated[float | None, typer.Option(help="Microns per pixel. Default: from each file.")]
Label = Annotated[str | None, typer.Option(help="The annotation's class for the epidermis.")]
AnnotationOffset = Annotated[
    tuple[float, float] | None, typer.Option(metavar="X Y", help="Pixels to add to the annotation.")
]
FieldUm = Annotated[float | None, typer.Option(help="A patch's width in microns. Default: 321.5.")]
Step = Annotated[float | None, typer.Option(help="The step, as a share of that width. Default: 1/3.")]
Size = Annotated[int | None, typer.Option(help="A patch's width in pixels. Default: 256.")]
Headroom = Annotated[float | None, typer.Option(help="The share of a patch above the anchor. Default: 1/3.")]
Anchor = Annotated[
    str | None, typer.Option(help="surface (the top of the living epidermis; the default) or line.")
]
Upright = Annotated[
    bool | None, typer.Option(help="Turn each patch level, keratin on top. Default: upright.")
]
MinFocus = Annotated[float | None, typer.Option(help="Drop patches less sharp than this; 0 keeps all.")]
Prune = Annotated[
    bool, typer.Option("--prune", help="Delete earlier patches that the manifest no longer lists.")
]
Workers = Annotated[int, typer.Option(help="Work on so many slides at once, each in a process of its own.")]


def patch_settings(arguments: dict[str, Any]) -> "PatchSettings":
    """Of a command's arguments. An option that was not given stays unset."""
    from skincaption.settings.schema import validated
    from skincaption.slides import PatchSettings

    given = {name: arguments[name] for name in PatchSettings.model_fields if arguments[name] is not None}
    return validated(PatchSettings, given, "these options")
