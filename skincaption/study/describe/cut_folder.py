"""Describing a folder that `patches` has cut. Its slides need not be at hand, and it is left as it is."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.data.manifest import is_rejected
from skincaption.data.sheet import Sheet
from skincaption.slides.patches.cohort import Entry, tidied
from skincaption.slides.patches.folder import COLUMNS, REPEATED_COLUMNS, cut_from
from skincaption.slides.patches.job import Cut, overlay_file
from skincaption.slides.patches.maps import map_file
from skincaption.slides.patches.merging import Cells
from skincaption.slides.patches.records import file_sizes, read_record, recipe_of
from skincaption.slides.patches.writing import lines_file


@dataclass(frozen=True)
class CopyJob:
    """Stands in for cutting a slide. `typed` has, by image, the cells that a user added to its row."""

    source: Path
    name: str
    typed: dict[str, Cells]
    folder: Path

    def __str__(self) -> str:
        return f"{self.name} in {self.source}"

    def __call__(self) -> Cut:
        """Only the patches of the slide's latest cutting, since earlier ones would count its skin twice."""
        name, cut = self.name, Cut.read(self.source, self.name)
        if cut is None or cut.name != name:
            raise InputError(
                f"{self} has no record of its sections, as version 0.1 kept none. Cut it again first, which keeps "
                f"what was typed: skincaption patches SLIDE --epidermis {self.source} --out {self.source}"
            )
        pairs = [
            pair for pair in zip(cut.kept, cut.chart.places, strict=True) if pair[0]["image"] in self.typed
        ]
        if left_out := len(self.typed) - len(pairs):
            progress.note(f"{self}: {left_out} patches of an earlier cutting are left out.")
        # The image's name was checked by `cut_from`, so it lies within the folder.
        needed = [map_file(name), *(row["image"] for row, _ in pairs)]
        sizes = file_sizes(self.source, [*needed, overlay_file(name), lines_file(name)])
        if missing := [file for file in needed if file not in sizes]:
            raise InputError(f"{self.source} lacks {progress.first_few(missing, 3)}. Cut that slide again.")

        recipe = recipe_of(cut.recipe, sizes, self.typed)
        if (done := Cut.read(self.folder, name)) and done.stands(self.folder, recipe):
            return done
        for file in sizes:
            if (
                not file.endswith(".geojson") or not (self.folder / file).exists()
            ):  # a line may have been edited
                with files.replacing(self.folder / file) as scratch:
                    shutil.copyfile(self.source / file, scratch)
        changes = {
            "recipe": recipe,
            "sizes": file_sizes(self.folder, sizes),
            "kept": [row for row, _ in pairs],
            "typed": [self.typed[row["image"]] for row, _ in pairs],
            "chart": replace(cut.chart, places=[place for _, place in pairs]),
        }
        (copy := cut.model_copy(update=changes)).write(self.folder)
        return copy

    def without_patches(self, cut: Cut) -> str:
        return f"{self}: the manifest lists none of the patches of its latest cutting."


def is_cut_folder(path: Path) -> bool:
    return (path / "manifest.csv").is_file()


def plan_copies(source: Path, out: Path) -> list[tuple[Entry, CopyJob | str]]:
    if source.resolve() == out.resolve():
        raise InputError(f"Describing {source} would replace its manifest. Choose another folder as --out.")
    rows = Sheet(source / "manifest.csv").rows
    rows["image"] = rows["image"].str.replace("\\", "/")
    if "rejected" in rows:
        rows["rejected"] = rows["rejected"].where(is_rejected(rows), "")
    by_slide: dict[str, list[Cells]] = defaultdict(list)
    for row in rows.to_dict("records"):
        by_slide[cut_from(row)].append(row)
    if foreign := by_slide.pop("", []):
        progress.note(f"{source}: {len(foreign)} images were not cut by `patches`, and are left out.")
    if not by_slide:
        raise InputError(
            f"{source} holds no patches from `patches`. For other images, use `skincaption caption`."
        )

    planned: list[tuple[Entry, CopyJob | str]] = []
    for name, own in by_slide.items():
        columns = record.columns if (record := read_record(source, name)) else {}
        job: CopyJob | str = CopyJob(
            source.absolute(), name, {row["image"]: _typed(row, name) for row in own}, out.absolute()
        )
        for column in (column for column in (*REPEATED_COLUMNS, "block") if column in rows):
            said = {cell.casefold(): cell for row in own if (cell := tidied(row[column]))}
            if len(said) > 1:
                job = f"{name} in {source} has several of {column}: {progress.first_few(said.values(), 4)}. Keep one."
            columns[column] = next(iter(said.values()), "")
        planned.append((Entry(source, name, str(source), None, None, columns), job))
    return planned


def _typed(row: Cells, slide: str) -> Cells:
    ours = {*COLUMNS, *REPEATED_COLUMNS} - {"caption"} - ({"slide"} if row.get("slide") != slide else set())
    return {column: cell for column, cell in row.items() if cell and column not in ours}
