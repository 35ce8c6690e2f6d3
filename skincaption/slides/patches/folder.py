"""The tables of the folder that patches are written to. Running again never loses what a user typed there."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from skincaption.core import files, progress
from skincaption.data.sheet import Sheet, editing, lock_for
from skincaption.data.tables import write_table
from skincaption.slides.patches.merging import NUMBER, Cells, merge_slide
from skincaption.slides.patches.records import read_record, write_record

COLUMNS = [
    *(
        "image",
        "slide",
        "caption",
        "line",
        "x",
        "y",
        "angle",
        "position_um",
        "field_um",
        "focus",
        "source_id",
    ),
    *("headroom", "anchor", "upright", "section", "line_confidence", "doubtful"),
]
_TEXT_COLUMNS = ("image", "slide", "caption", "source_id", "anchor", "upright", "doubtful")
NUMBER_COLUMNS = [column for column in COLUMNS if column not in _TEXT_COLUMNS]
DROPPED_COLUMNS = ["slide", "line", "x", "y", "position_um", "focus", "reason"]
_PATCH_NAME = re.compile(r"images/([^/\\]+)_x-?\d+_y-?\d+_[0-9a-f]{6}\.png")
# Of a table of slides, what each patch's row repeats. Any other heading might mean something else in a manifest.
REPEATED_COLUMNS = ("patient", "split")

Row = dict[str, Any]


class PatchFolder:
    """Collects the rows of each slide, then merges them into the manifest that is there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest, self._dropped_table = path / "manifest.csv", path / "dropped.csv"
        self._kept: dict[str, list[Cells]] = {}
        self._dropped: dict[str, list[Cells]] = {}
        self._columns: dict[str, Cells] = {}
        self._owners: dict[str, str] = {}
        # Read now, so that a table that cannot be merged stops the job before it starts.
        files.refuse_read_only(self.manifest)
        files.refuse_read_only(self._dropped_table)
        if self._dropped_table.exists():
            Sheet(self._dropped_table, "slide")
        if self.manifest.exists():
            for row in Sheet(self.manifest).rows.to_dict("records"):
                if re.fullmatch("f[0-9a-f]{11}", row.get("source_id", "")):
                    self._owners[cut_from(row).casefold()] = row["source_id"]

    def owner(self, name: str) -> str | None:
        """The `source_id` of the slide that an earlier run gave this name."""
        record = read_record(self.path, name)
        return record.source_id if record else self._owners.get(name.casefold())

    def add(self, name: str, kept: list[Cells], dropped: list[Cells], columns: Cells) -> None:
        """`name` must have been claimed. `columns` is the slide's row in a table of slides."""
        self._dropped[name], self._columns[name] = dropped, columns
        if kept:  # a run that found nothing does not undo one that did
            repeated = {column: columns[column] for column in REPEATED_COLUMNS if columns.get(column)}
            self._kept[name] = [row | repeated for row in kept]

    def save(self) -> pd.DataFrame:
        """Merge, and return the rows of this run with whatever had been typed in them."""
        if not self._dropped:
            return as_table([], COLUMNS)
        with lock_for(self.manifest):
            return as_table(self._merge(), COLUMNS)

    def _merge(self) -> list[Cells]:
        records = {name: record for name in self._dropped if (record := read_record(self.path, name))}
        numbers, rows = [], []
        if self._kept:
            with editing(_begun(self.manifest, COLUMNS)) as sheet:
                earlier = _by_slide(sheet, cut_from)
                for name, fresh in self._kept.items():
                    merged = merge_slide(sheet, name, earlier[name], fresh, records[name].kept, _image)
                    numbers += merged.current
                    records[name].kept = merged.written
                    if merged.kept:
                        progress.note(
                            f"{name}: keeping {len(merged.kept)} earlier patches, "
                            "as text has been typed in their rows."
                        )
                    for column in merged.overruled:
                        progress.note(
                            f"Warning: {name} keeps the {column} that was typed in {self.manifest}, "
                            f"not {fresh[0][column]}. Clear those cells to take the table's."
                        )
                rows = sheet.rows.loc[numbers].to_dict("records")
        with editing(_begun(self._dropped_table, DROPPED_COLUMNS), "slide") as sheet:
            earlier = _by_slide(sheet, lambda row: row["slide"])
            for name, fresh in self._dropped.items():
                merged = merge_slide(sheet, name, earlier[name], fresh, records[name].dropped, _place)
                records[name].dropped = merged.written
        # Last, because a cell that differs from an outdated record is only taken for the user's, and kept.
        for name, record in records.items():
            record.columns = self._columns[name] or record.columns
            write_record(self.path, name, record)
        return rows


def deal_with_unlisted(folder: Path, slides: set[str], prune: bool) -> None:
    """Earlier patches of these slides that the manifest no longer names. A copy of it still may."""
    if not slides:
        return
    manifest = folder / "manifest.csv"
    listed = {re.split(r"[/\\]", image)[-1].casefold() for image in Sheet(manifest).rows["image"]}
    unlisted = [
        path
        for path in folder.glob("images/*.png")
        if cut_from({"image": f"images/{path.name}"}) in slides and path.name.casefold() not in listed
    ]
    for image in unlisted if prune else ():
        image.unlink(missing_ok=True)
    if unlisted:
        fate = "They have been deleted" if prune else "If no copy of it needs them, --prune deletes them"
        progress.note(f"{len(unlisted)} earlier images are no longer in {manifest}. {fate}.")


def _begun(path: Path, columns: list[str]) -> Path:
    if not path.exists():
        write_table(pd.DataFrame(columns=columns), path)
    return path


def _by_slide(sheet: Sheet, slide_of: Callable[[Cells], str]) -> dict[str, dict[int, Cells]]:
    slides: dict[str, dict[int, Cells]] = defaultdict(dict)
    for number, row in sheet.rows.to_dict("index").items():
        slides[slide_of(row)][number] = row
    return slides


def _image(row: Cells) -> str:
    return row["image"].replace("\\", "/")


def _place(row: Cells) -> str:
    return f"{row.get('x')} {row.get('y')}"


def cut_from(row: Cells) -> str:
    """The slide that a patch's file is named after, or "" for an image that is not ours."""
    return match[1] if (match := _PATCH_NAME.fullmatch(_image(row))) else ""


def as_cells(row: Row, columns: list[str]) -> Cells:
    return {column: "" if row.get(column) is None else str(row[column]) for column in columns}


def as_table(rows: list[Cells], columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *(rows[0] if rows else ())])))
    for column in (column for column in NUMBER_COLUMNS if column in columns):
        table[column] = pd.Series([_number(cell) for cell in table[column]], dtype=object).infer_objects()
    return table


def _number(cell: str) -> Any:
    if NUMBER.fullmatch(cell):
        return int(cell) if cell.lstrip("-").isdigit() else float(cell.replace(",", "."))
    return cell or None
