"""The folder that patches are written to. Running again never loses what a user typed or drew there."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pandas as pd

from skincaption.core import files, progress
from skincaption.data.sheet import Sheet, editing, lock_for
from skincaption.data.tables import write_table
from skincaption.slides.epidermis.geojson import is_as_written, lines_geojson
from skincaption.slides.epidermis.locate import geojson_offset
from skincaption.slides.patches.merging import NUMBER, Cells, merge_slide
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.records import SlideRecord, read_record, write_record
from skincaption.slides.patches.survey import Survey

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
_UNSEEN_CHANGE = 1.0  # mean grey levels, as between two versions of a JPEG decoder

Row = dict[str, Any]


class PatchFolder:
    """Collects the rows of each slide, then merges them into the manifest that is there, or else replaces it."""

    def __init__(self, path: Path, keeps_earlier: bool = True) -> None:
        self.path, self._keeps_earlier = path, keeps_earlier
        self.manifest, self._dropped_table = path / "manifest.csv", path / "dropped.csv"
        self._kept: dict[str, list[Cells]] = {}
        self._dropped: dict[str, list[Cells]] = {}
        self._owners: dict[str, str] = {}
        # Read now, so that a table that cannot be merged stops the job before it starts.
        files.refuse_read_only(self.manifest)
        files.refuse_read_only(self._dropped_table)
        if keeps_earlier and self._dropped_table.exists():
            Sheet(self._dropped_table, "slide")
        if keeps_earlier and self.manifest.exists():
            for row in Sheet(self.manifest).rows.to_dict("records"):
                if re.fullmatch("f[0-9a-f]{11}", row.get("source_id", "")):
                    self._owners[_cut_from(row).casefold()] = row["source_id"]

    def name_for(self, stem: str, source_id: str) -> str:
        """The slide's name here: `stem`, with a suffix if another slide has that already."""
        record = read_record(self.path, stem) if self._keeps_earlier else None
        owner = record.source_id if record else self._owners.get(stem.casefold(), source_id)
        return stem if owner == source_id else f"{stem}-{source_id}"

    def claim(self, stem: str, source_id: str) -> str:
        """As `name_for`, and from now on no other slide gets the name, not even in another process."""
        self.path.mkdir(parents=True, exist_ok=True)
        with lock_for(self.manifest):
            name = self.name_for(stem, source_id)
            self._owners[name.casefold()] = source_id
            if self._keeps_earlier and read_record(self.path, name) is None:
                write_record(self.path, name, SlideRecord(source_id=source_id))
        return name

    def write_patch(self, name: str, placement: Placement, pixels: np.ndarray, recipe: str) -> str:
        """A file's name always stands for the same picture, so a caption cannot pass to other tissue."""
        view = f"{recipe} {len(pixels)} {np.rint(placement.corners).astype(int).tolist()}".encode()
        x, y = placement.point
        for content in (view, view + pixels.tobytes()):
            image = f"images/{name}_x{x:.0f}_y{y:.0f}_{hashlib.sha256(content).hexdigest()[:6]}.png"
            if (there := _read_patch(self.path / image)) is None:
                break
            if (
                there.shape == pixels.shape
                and np.abs(there - pixels.astype(np.int16)).mean() < _UNSEEN_CHANGE
            ):
                return image
        with files.replacing(self.path / image) as scratch:
            scratch.write_bytes(imagecodecs.png_encode(pixels, level=1, strategy=2, filter=16))
        return image

    def write_lines(self, name: str, survey: Survey, source: Path | None) -> Path:
        path = self.path / f"{name}.epidermis.geojson"
        text = lines_geojson(survey.lines, survey.slide.mpp, geojson_offset(survey.slide, survey.settings))
        if path.exists():
            if source is not None and path.samefile(source):
                return path
            if not is_as_written(before := path.read_bytes()):
                progress.note(f"{path} has been edited, so it is kept. To use it, pass it as --epidermis.")
                return path
            if _geometries(before) != _geometries(text):  # only the old line gives the old patches again
                copy = path.with_name(f"{name}.earlier-{hashlib.sha256(before).hexdigest()[:6]}.geojson")
                if not copy.exists():
                    files.write_text(copy, before.decode())
                progress.note(f"{name}: the line has moved. The earlier one is now {copy}.")
        files.write_text(path, text)
        return path

    def add(self, name: str, kept: list[Row], dropped: list[Row]) -> None:
        self._dropped[name] = [_as_cells(row, DROPPED_COLUMNS) for row in dropped]
        if kept:  # a run that found nothing does not undo one that did
            self._kept[name] = [_as_cells(row, COLUMNS) for row in kept]

    def save(self) -> pd.DataFrame:
        """Merge, and return the rows of this run with whatever had been typed in them."""
        if not self._dropped:
            return _table([], COLUMNS)
        with lock_for(self.manifest):
            if self._keeps_earlier:
                return _table(self._merge(), COLUMNS)
            dropped = [row for rows in self._dropped.values() for row in rows]
            write_table(_table(dropped, DROPPED_COLUMNS), self._dropped_table)
            table = _table([row for rows in self._kept.values() for row in rows], COLUMNS)
            if self._kept:
                write_table(table, self.manifest)
            return table

    def unlisted_images(self) -> list[Path]:
        """Earlier patches of this run's slides that the manifest no longer names. A copy of it still may."""
        if not self._kept:
            return []
        listed = {re.split(r"[/\\]", image)[-1].casefold() for image in Sheet(self.manifest).rows["image"]}
        return [
            path
            for path in sorted(self.path.glob("images/*.png"))
            if _cut_from({"image": f"images/{path.name}"}) in self._kept
            and path.name.casefold() not in listed
        ]

    def _merge(self) -> list[Cells]:
        records = {
            name: read_record(self.path, name) or SlideRecord(source_id=self._owners[name.casefold()])
            for name in self._dropped
        }
        numbers, rows = [], []
        if self._kept:
            with editing(_begun(self.manifest, COLUMNS)) as sheet:
                earlier = _by_slide(sheet, _cut_from)
                for name, fresh in self._kept.items():
                    merged = merge_slide(sheet, name, earlier[name], fresh, records[name].kept, _image)
                    numbers += merged.current
                    records[name].kept = merged.written
                    if merged.kept:
                        progress.note(
                            f"{name}: keeping {len(merged.kept)} earlier patches, "
                            "as text has been typed in their rows."
                        )
                rows = sheet.rows.loc[numbers].to_dict("records")
        with editing(_begun(self._dropped_table, DROPPED_COLUMNS), "slide") as sheet:
            earlier = _by_slide(sheet, lambda row: row["slide"])
            for name, fresh in self._dropped.items():
                merged = merge_slide(sheet, name, earlier[name], fresh, records[name].dropped, _place)
                records[name].dropped = merged.written
        # Last, because a cell that differs from an outdated record is only taken for the user's, and kept.
        for name, record in records.items():
            write_record(self.path, name, record)
        return rows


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


def _cut_from(row: Cells) -> str:
    """The slide that a patch's file is named after, or "" for an image that is not ours."""
    return match[1] if (match := _PATCH_NAME.fullmatch(_image(row))) else ""


def _read_patch(path: Path) -> np.ndarray | None:
    try:
        return imagecodecs.png_decode(path.read_bytes())
    except (FileNotFoundError, ValueError, imagecodecs.PngError):
        return None


def _geometries(text: str | bytes) -> list[str]:
    return sorted(json.dumps(feature["geometry"]) for feature in json.loads(text)["features"])


def _as_cells(row: Row, columns: list[str]) -> Cells:
    return {column: "" if row.get(column) is None else str(row[column]) for column in columns}


def _table(rows: list[Cells], columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *(rows[0] if rows else ())])))
    for column in (column for column in NUMBER_COLUMNS if column in columns):
        table[column] = pd.Series([_number(cell) for cell in table[column]], dtype=object).infer_objects()
    return table


def _number(cell: str) -> Any:
    if NUMBER.fullmatch(cell):
        return int(cell) if cell.lstrip("-").isdigit() else float(cell.replace(",", "."))
    return cell or None
