from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli import options
from skincaption.core import progress

_MOST_PRINTED_SLIDES = 10

ReportFolder = Annotated[Path, typer.Option(help="The folder for the report, its tables and the patches.")]


def demo(out: ReportFolder = Path("demo")) -> None:
    """Describe a generated section with the shipped model."""
    sc.demo(out)
    _print_summary(out, None)


def describe(
    slides: Annotated[
        list[Path],
        typer.Argument(
            help="Whole slides or plain images, a table with a 'slide' column, or a folder of patches."
        ),
    ],
    out: ReportFolder,
    epidermis: options.Epidermis = None,
    mpp: options.Mpp = None,
    model: options.ModelFolder = None,
    label: options.Label = None,
    annotation_offset: options.AnnotationOffset = None,
    field_um: options.FieldUm = None,
    step: options.Step = None,
    size: options.Size = None,
    headroom: options.Headroom = None,
    anchor: options.Anchor = None,
    upright: options.Upright = None,
    min_focus: options.MinFocus = None,
    prune: options.Prune = False,
    workers: options.Workers = 1,
    edits: Annotated[
        bool, typer.Option(help="Draw the sliders' pictures for a few patches of each slide.")
    ] = True,
) -> None:
    """Caption slides along their epidermis, and write report.html, tables and GeoJSON for QuPath."""
    settings = options.patch_settings(locals())
    sc.describe(slides, out, epidermis, mpp, model, settings, prune, workers, edits)
    _print_summary(out, model)


def _print_summary(out: Path, model: str | None) -> None:
    from skincaption.data.tables import read_table
    from skincaption.store.bundle import read_bundle
    from skincaption.store.locations import model_folder

    summary = read_table(out / "summary.csv", "slide")
    if 0 < summary["slide"].nunique() <= _MOST_PRINTED_SLIDES:
        print(summary.set_index(["slide", "layer", "finding"]).to_string(), end="\n\n")
    progress.note(read_bundle(model_folder(model)).notice)
    print(out / "report.html")
