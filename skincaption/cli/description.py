from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli.options import AnnotationOffset, Epidermis, Label, ModelFolder, Mpp, Slides
from skincaption.core import progress

ReportFolder = Annotated[Path, typer.Option(help="The folder for the report, its tables and the patches.")]


def demo(out: ReportFolder = Path("demo")) -> None:
    """Describe a synthetic slide with the shipped model."""
    sc.demo(out)
    _print_summary(out, sc.load())


def describe(
    slides: Slides,
    out: ReportFolder,
    epidermis: Epidermis = None,
    mpp: Mpp = None,
    model: ModelFolder = None,
    label: Label = None,
    annotation_offset: AnnotationOffset = None,
) -> None:
    """Caption slides along their epidermis, and write report.html, tables and GeoJSON for QuPath."""
    from skincaption.workflows.describe import patch_settings

    loaded = sc.load(model)
    settings = patch_settings(loaded).model_copy(
        update={"label": label, "annotation_offset": annotation_offset}
    )
    sc.describe(slides, out, epidermis, mpp, loaded, settings)
    _print_summary(out, loaded)


def _print_summary(out: Path, model: "sc.Model") -> None:
    from skincaption.data.tables import read_table

    if len(summary := read_table(out / "summary.csv", "slide")):
        print(summary.set_index(["slide", "layer", "finding"]).to_string(), end="\n\n")
    progress.note(model.notice)
    print(out / "report.html")
