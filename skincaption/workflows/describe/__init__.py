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
from skincaption.workflows.describe.page import PictureBudget, finding_colours, write_page
from skincaption.workflows.describe.qupath import write_geojson
from skincaption.workflows.describe.readings import read_patches
from skincaption.workflows.describe.table import millimetres, with_readings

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
    there, unless its manifest has been edited. The other arguments are those of `extract_patches`, and
    `model` is by default the shipped one.

    Raises:
        InputError: Naming each slide that gave no patches, once all the others have been described.

    Example:
        >>> table = describe("case.svs", out="case")
        >>> table.groupby("epidermis")["length_um"].sum()
    """
    model = as_model(model)
    model.parts.reader()
    folder = _claim(Path(out))
    settings = settings or patch_settings(model)
    charts: dict[str, SlideChart] = {}
    try:
        patches, failures = cut_slides(
            slides, folder, epidermis, mpp, settings, lambda name, *cut: charts.update({name: chart(*cut)})
        )
    finally:
        _sign(folder)
    if patches.empty:
        raise_failures(failures, 0, folder)

    budget = PictureBudget(len(patches), len(charts))
    readings = list(read_patches(model, [folder.path / image for image in patches["image"]], budget))
    places = [place for one in charts.values() for place in one.places]
    table = with_readings(patches, readings, [place.length_um for place in places])
    write_table(table, folder.manifest)
    _sign(folder)

    stated = {layer for reading in readings for layer in reading.findings}
    layers = [layer for layer in model.vocabulary.layers if layer.name in stated]
    summary, colours = millimetres(table, layers, charts), finding_colours(table, layers)
    write_table(summary, folder.path / "summary.csv")
    write_geojson(folder.path, table, readings, places, colours)
    write_page(folder.path / "report.html", table, readings, charts, summary, colours, model.notice, budget)
    if flagged := sum(bool(reading.flag) for reading in readings):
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
