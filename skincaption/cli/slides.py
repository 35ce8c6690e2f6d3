from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli import options


class Layout(StrEnum):
    thomas = "thomas"
    imageclef = "imageclef"


def patches(
    slides: options.Slides,
    out: Annotated[Path, typer.Option(help="The folder for the patches, their manifest and the overlays.")],
    epidermis: options.Epidermis = None,
    mpp: options.Mpp = None,
    field_um: options.FieldUm = None,
    step: options.Step = None,
    size: options.Size = None,
    headroom: options.Headroom = None,
    anchor: options.Anchor = None,
    upright: options.Upright = None,
    min_focus: options.MinFocus = None,
    label: options.Label = None,
    annotation_offset: options.AnnotationOffset = None,
    prune: options.Prune = False,
    workers: options.Workers = 1,
) -> None:
    """Cut upright patches along the epidermis. Whatever is typed into the manifest survives a rerun."""
    settings = options.patch_settings(locals())
    sc.extract_patches(slides, out, epidermis, mpp, settings, prune, workers)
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
