"""`skincaption.describe`: from slides to captions along the epidermis, as a page, tables and GeoJSON."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.tables import write_table
from skincaption.inference.model import Model, as_model
from skincaption.slides import PatchSettings
from skincaption.slides.patches.chart import SlideChart, chart
from skincaption.slides.patches.extract import cut_slides, raise_failures
from skincaption.slides.patches.folder import PatchFolder
from skincaption.slides.patches.maps import write_map
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.survey import Survey
from skincaption.workflows import lengths
from skincaption.workflows.describe.notes import recording, warnings_about
from skincaption.workflows.describe.page import PictureBudget, write_page
from skincaption.workflows.describe.qupath import write_geojson
from skincaption.workflows.describe.readings import read_patches
from skincaption.workflows.describe.table import described, with_readings
from skincaption.workflows.viewer.colours import finding_colours

_RECEIPT = ".described"
_RESULTS = ("manifest.csv", "summary.csv", "report.html", "patches.geojson")


def describe(
    slides: PathLike | Iterable[PathLike],
    out: PathLike,
    epidermis: PathLike | None = None,
    mpp: float | None = None,
    model: Model | PathLike | None = None,
    settings: PatchSettings | None = None,
) -> pd.DataFrame:
    """Cut patches along the epidermis, caption them, and return the rows of `out`/manifest.csv.

    `out` also gets `report.html`, `summary.csv` and `patches.geojson`. They replace an earlier description
    there, unless its manifest has been edited.

    Args:
        slides: Whole-slide files or plain images.
        out: The folder for the patches, the report and the tables.
        epidermis: An annotation or a mask, or a folder of them named after the slides. Without it, the
            epidermis is traced automatically.
        mpp: Microns per pixel, in place of what the files record.
        model: A model or its folder; by default the shipped one.
        settings: The geometry of the patches; by default the paper's.

    Returns:
        A row for each patch. Trust no caption whose `flag` is set, nor the layers named in `unsure`.

    Raises:
        InputError: Naming each slide that gave no patches, once all the others have been described.

    Example:
        >>> table = sc.describe("case.svs", out="case")
        >>> microns = table[table["flag"] == ""].groupby("epidermis")["length_um"].sum()
        >>> table["caption"][0].startswith("The upper layer")
        True
    """
    model = as_model(model)
    model.parts.reader()
    folder = _claim(Path(out))
    settings = settings or patch_settings(model)
    charts: dict[str, SlideChart] = {}
    warnings: dict[str, list[str]] = {}

    def keep(name: str, survey: Survey, kept: list[Placement]) -> None:
        charts[name], warnings[name] = chart(survey, kept), warnings_about(survey.slide.path, notes)
        write_map(folder.path, name, charts[name], kept)

    try:
        with recording() as notes:
            patches, failures = cut_slides(slides, folder, epidermis, mpp, settings, keep)
    finally:
        _sign(folder)
    if patches.empty:
        raise_failures(failures, 0, folder)

    budget = PictureBudget(len(patches), len(charts))
    readings = list(read_patches(model, [folder.path / image for image in patches["image"]], budget))
    places = [place for one in charts.values() for place in one.places]
    table = with_readings(patches, readings, places)
    write_table(table, folder.manifest)
    _sign(folder)

    stated = {layer for reading in readings for layer in reading.findings}
    layers = [layer for layer in model.vocabulary.layers if layer.name in stated]
    each = described(table, readings, places, layers)
    summary = lengths.millimetres(
        ((one.row["slide"], one.row["length_um"], one.counted) for one in each),
        layers,
        {name: one.length_um for name, one in charts.items()},
    )
    # QuPath's classes, and the map's colours at first, are those of the first graded layer.
    graded_first = sorted(layers, key=lambda layer: not layer.graded)
    colours = {layer.name: finding_colours(layer) | lengths.APART for layer in graded_first}
    write_table(summary, folder.path / "summary.csv")
    write_geojson(folder.path, each, colours)
    write_page(folder.path / "report.html", each, charts, warnings, summary, colours, model.notice, budget)
    if flagged := (table["flag"] != "").sum():
        progress.note(f"Warning: {flagged} of {len(table)} patches are flagged. Do not trust their captions.")
    raise_failures(failures, len(charts), folder)
    return table


def patch_settings(model: Model) -> PatchSettings:
    """The paper's, with more pixels if the model takes more."""
    return PatchSettings(size=max(PatchSettings().size, model.settings.data.image_size))


def _claim(path: Path) -> PatchFolder:
    """Files that we did not write, or a manifest that has changed since, may hold someone's work."""
    manifest, receipt = path / "manifest.csv", path / _RECEIPT
    if receipt.exists():
        foreign = [manifest] * (manifest.exists() and receipt.read_text("utf-8") != files.sha256(manifest))
    else:
        foreign = [path / name for name in _RESULTS if (path / name).exists()]
    if foreign:
        raise InputError(
            f"{foreign[0]} was edited, or was not written by `describe`, and would be replaced. Choose another folder."
        )
    return PatchFolder(path, keeps_earlier=False)


def _sign(folder: PatchFolder) -> None:
    if folder.manifest.exists():
        files.write_text(folder.path / _RECEIPT, files.sha256(folder.manifest))
