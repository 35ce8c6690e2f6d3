"""Describing one slide. It writes that slide's own files and no table, so that it can run on any worker."""

from dataclasses import dataclass
from typing import Any

from skincaption.core import progress
from skincaption.slides.patches.folder import COLUMNS, as_table
from skincaption.slides.patches.job import Cut, CutJob
from skincaption.slides.patches.maps import map_file, read_picture
from skincaption.slides.patches.merging import Cells
from skincaption.slides.patches.records import Finished, file_sizes, recipe_of
from skincaption.study import lengths
from skincaption.study.describe.cut_folder import CopyJob
from skincaption.study.describe.page import PictureBudget, report_file, write_page
from skincaption.study.describe.qupath import geojson_file, write_geojson
from skincaption.study.describe.source import ModelSource
from skincaption.study.describe.table import described, with_readings
from skincaption.study.viewer import finding_colours


class Description(Finished):
    """One slide's rows of the manifest, in columns, and of the summary. `counted` has an item for each patch."""

    SUFFIX = ".described.json"

    columns: dict[str, list[Any]]
    counted: list[dict[str, str]]
    summary: list[dict[str, Any]]
    sections_um: list[float]


@dataclass(frozen=True)
class Reply:
    """What a worker sends back. Unless there is an `error`, the slide's `Description` is in the folder."""

    dropped: list[Cells]
    error: str = ""


@dataclass(frozen=True)
class DescribeJob:
    cutting: CutJob | CopyJob
    model: ModelSource
    edits: bool

    def __str__(self) -> str:
        return str(self.cutting)

    def __call__(self) -> Reply:
        folder, cut = self.cutting.folder, self.cutting()
        if not cut.kept:
            return Reply(cut.dropped, self.cutting.without_patches(cut))
        recipe = recipe_of(cut.recipe, cut.kept, self.model.digest, self.edits)
        if (done := Description.read(folder, cut.name)) and done.stands(folder, recipe):
            progress.note(f"{self}: described already.")
        else:
            self._describe(cut, recipe).write(folder)
        return Reply(cut.dropped)

    def _describe(self, cut: Cut, recipe: str) -> Description:
        from skincaption.study.describe.readings import read_patches

        folder, name, places, layers = self.cutting.folder, cut.name, cut.chart.places, self.model.layers
        budget, paths = PictureBudget(len(cut.kept)), [folder / row["image"] for row in cut.kept]
        readings = list(read_patches(self.model.load(), paths, budget, self.edits))
        table = with_readings(as_table(cut.kept, COLUMNS), readings, places, layers, cut.typed)
        each = described(table, readings, places, layers)
        summary = lengths.millimetres(
            ((name, one.row["length_um"], one.counted) for one in each), layers, {name: cut.chart.length_um}
        ).to_dict("records")

        # QuPath's classes, and the map's colours at first, are those of the first graded layer.
        graded_first = sorted(layers, key=lambda layer: not layer.graded)
        colours = {layer.name: finding_colours(layer) | lengths.APART for layer in graded_first}
        write_geojson(folder / geojson_file(name), each, colours)
        slide = {
            "name": name,
            "picture": budget.slide(read_picture(folder / map_file(name))),
            "warnings": [*cut.warnings, *_about_sections(len(cut.chart.sections_um))],
            "summary": summary,
        }
        write_page(folder / report_file(name), slide, cut.chart, each, colours, self.model.notice)
        return Description(
            name=name,
            recipe=recipe,
            sizes=file_sizes(folder, [geojson_file(name), report_file(name)]),
            columns=table.to_dict("list"),
            counted=[one.counted for one in each],
            summary=summary,
            sections_um=cut.chart.sections_um,
        )


def _about_sections(count: int) -> list[str]:
    warning = (
        f"the lengths here add up {count} pieces of tissue. For serial sections, use those in slides.csv."
    )
    return [warning] if count > 1 else []
