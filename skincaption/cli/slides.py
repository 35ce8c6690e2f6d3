from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from skincaption.cli.options import AnnotationOffset, Epidermis, Label, Mpp, Slides


class Layout(StrEnum):
    thomas = "thomas"
    imageclef = "imageclef"


def patches(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the patches, their manifest and the overlays.")],
    epidermis: Epidermis = None,
    mpp: Mpp = None,
    field_um: Annotated[
        float | None, typer.Option(help="A patch's width in microns. Default: 321.5.")
    ] = None,
    step: Annotated[
        float | None, typer.Option(help="The step, as a share of that width. Default: 1/3.")
    ] = None,
    size: Annotated[int | None, typer.Option(help="A patch's width in pixels. Default: 256.")] = None,
    headroom: Annotated[
        float | None, typer.Option(help="The share of a patch above the anchor. Default: 1/3.")
    ] = None,
    anchor: Annotated[
        str | None, typer.Option(help="surface (the top of the living epidermis; the default) or line.")
    ] = None,
    upright: Annotated[bool, typer.Option(help="Turn each patch level, keratin on top.")] = True,
    min_focus: Annotated[
        float | None, typer.Option(help="Drop patches less sharp than this; 0 keeps all.")
    ] = None,
    label: Label = None,
    annotation_offset: AnnotationOffset = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete earlier patches that the manifest no longer lists.")
    ] = False,
) -> None:
    """Cut upright patches along the epidermis. Whatever is typed into the manifest survives a rerun."""
    from skincaption.settings.schema import validated
    from skincaption.slides import PatchSettings, extract_patches

    options = {
        "field_um": field_um,
        "step": step,
        "size": size,
        "headroom": headroom,
        "anchor": anchor,
        "upright": upright,
        "min_focus": min_focus,
        "label": label,
        "annotation_offset": annotation_offset,
    }
    given = {name: value for name, value in options.items() if value is not None}
    extract_patches(slides, out, epidermis, mpp, validated(PatchSettings, given, "these options"), prune)
    print(out / "manifest.csv")


def import_captions(
    sources: Annotated[list[Path], typer.Argument(help="Caption files, or folders of them.")],
    layout: Annotated[
        Layout,
        typer.Option(help="thomas: 'index: caption' lines, a file per slide. imageclef: 'id<TAB>caption'."),
    ],
    out: Annotated[Path, typer.Option(help="The manifest to write.")],
    images: Annotated[
        Path | None, typer.Option(help="The images' folder. Default: beside each source.")
    ] = None,
    split: Annotated[list[str] | None, typer.Option(help="The split of each source, in order.")] = None,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out captions with no image.")
    ] = False,
) -> None:
    """Make a manifest from the skin paper's caption files, or from ImageCLEF's or ROCO's."""
    from skincaption import importers

    print(importers.import_captions(sources, out, layout.value, images, split, skip_missing))
