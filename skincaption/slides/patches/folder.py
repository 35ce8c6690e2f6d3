"""The folder that patches are written to. Running again never loses what a user typed or drew there."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pandas as pd
from filelock import FileLock

from skincaption.core import files, progress
from skincaption.data.tables import read_table, write_table
from skincaption.slides.epidermis.locate import geojson_offset
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.survey import Survey

NUMBER_COLUMNS = ["line", "x", "y", "angle", "position_um", "field_um", "focus", "headroom"]
COLUMNS = ["image", "slide", "caption", *NUMBER_COLUMNS, "anchor", "upright", "source_id"]
DROPPED_COLUMNS = ["slide", "line", "x", "y", "position_um", "focus", "reason"]
# What a user says of a whole slide, and so of any new patch from it.
_SLIDE_COLUMNS = ("slide", "patient", "split")
_PATCH_NAME = re.compile(r"images/([^/\\]+)_x-?\d+_y-?\d+_[0-9a-f]{6}\.png")

Row = dict[str, Any]


class PatchFolder:
    """Collects the rows of each slide, then merges them into the manifest that is there, or else replaces it."""

    def __init__(self, path: Path, keeps_earlier: bool = True) -> None:
        self.path, self._keeps_earlier = path, keeps_earlier
        self.manifest = path / "manifest.csv"
        self._kept: dict[str, list[Row]] = {}
        self._dropped: dict[str, list[Row]] = {}
        # Read now, so that a manifest that cannot be merged stops the job before it starts.
        earlier = [
            row for row in _read_rows(self.manifest, "image") if keeps_earlier and row.get("source_id")
        ]
        self._owners = {_cut_from(row).casefold(): row["source_id"] for row in earlier}

    def name_for(self, slide: Path, source_id: str) -> str:
        """The slide's name here: its file's stem, with a suffix if another slide has that already."""
        name = slide_stem(slide)
        if self._owners.get(name.casefold(), source_id) != source_id:
            progress.note(
                f"Another slide in {self.path} is called {name}, so {slide} is called {name}-{source_id}."
            )
            return f"{name}-{source_id}"
        return name

    def write_patch(self, name: str, placement: Placement, pixels: np.ndarray, recipe: str) -> str:
        """The file's name covers all that decides its pixels, so a caption cannot pass to other tissue."""
        view = f"{recipe} {len(pixels)} {np.rint(placement.corners).astype(int).tolist()}"
        x, y = placement.point
        image = f"images/{name}_x{x:.0f}_y{y:.0f}_{hashlib.sha256(view.encode()).hexdigest()[:6]}.png"
        with files.replacing(self.path / image) as scratch:
            scratch.write_bytes(imagecodecs.png_encode(pixels, level=1, strategy=2, filter=16))
        return image

    def write_lines(self, name: str, survey: Survey, source: Path | None) -> Path:
        path = self.path / f"{name}.epidermis.geojson"
        if path.exists():
            if source is not None and path.samefile(source):
                return path
            if not _is_as_written(path):
                progress.note(f"{path} has been edited, so it is kept. To use it, pass it as --epidermis.")
                return path
        offset = geojson_offset(survey.slide, survey.settings)
        features = [
            {
                "type": "Feature",
                "geometry": {
                    "type": "LineString",
                    "coordinates": np.round(line.vertices / survey.slide.mpp - offset, 2).tolist(),
                },
                "properties": {"objectType": "annotation", "classification": {"name": "Epidermis"}},
            }
            for line in survey.lines
        ]
        collection = {"type": "FeatureCollection", "features": features, "checksum": _checksum(features)}
        files.write_text(path, json.dumps(collection) + "\n")
        return path

    def add(self, name: str, kept: list[Row], dropped: list[Row]) -> None:
        self._dropped[name] = dropped
        if kept:  # a run that found nothing does not undo one that did
            self._kept[name] = kept
            self._owners[name.casefold()] = kept[0]["source_id"]

    def save(self) -> pd.DataFrame:
        """Merge, and return the rows of this run with whatever had been typed in them."""
        if not self._dropped:
            return _table([], COLUMNS)
        with FileLock(self.path / ".manifest.lock"):
            dropped = [
                row
                for row in _read_rows(self.path / "dropped.csv", "slide")
                if self._keeps_earlier and row["slide"] not in self._dropped
            ]
            dropped += [row for rows in self._dropped.values() for row in rows]
            write_table(_table(dropped, DROPPED_COLUMNS), self.path / "dropped.csv")
            return self._merge_manifest() if self._kept else _table([], COLUMNS)

    def _merge_manifest(self) -> pd.DataFrame:
        earlier: dict[str, list[Row]] = {}
        current, stale = [], []
        for row in _read_rows(self.manifest, "image"):
            if self._keeps_earlier:
                earlier.setdefault(_cut_from(row), []).append(row)
            elif _cut_from(row):
                stale.append(_image(row))
        merged = dict(earlier)
        for name, fresh in self._kept.items():
            renewed, left_over = _carry_over(earlier.get(name, []), fresh)
            typed = [row for row in left_over if _has_typing(row)]
            if typed:
                progress.note(
                    f"{name}: keeping {len(typed)} earlier patches, as text has been typed in their rows."
                )
            merged[name] = renewed + typed
            current += renewed
            stale += [_image(row) for row in left_over if not _has_typing(row)]
        everything = [row for rows in merged.values() for row in rows]
        write_table(_table(everything, COLUMNS), self.manifest)

        # Captions may have been typed into a copy of the manifest, which would need its images.
        tables = {
            path.name
            for path in self.path.iterdir()
            if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".ods")
        }
        if tables <= {"manifest.csv", "dropped.csv", *["summary.csv"] * (not self._keeps_earlier)}:
            for image in set(stale) - set(map(_image, everything)):
                (self.path / image).unlink(missing_ok=True)
        return _table(current, COLUMNS)


def slide_stem(slide: Path) -> str:
    return re.sub(r"\.ome$", "", slide.stem, flags=re.IGNORECASE).replace("\\", "_").strip()


def _read_rows(path: Path, key: str) -> list[Row]:
    return read_table(path, key).to_dict("records") if path.exists() else []


def _image(row: Row) -> str:
    return row["image"].replace("\\", "/")


def _cut_from(row: Row) -> str:
    """The slide that a patch's file is named after, or "" for an image that is not ours."""
    return match[1] if (match := _PATCH_NAME.fullmatch(_image(row))) else ""


def _carry_over(earlier: list[Row], fresh: list[Row]) -> tuple[list[Row], list[Row]]:
    """The fresh rows with the user's cells from the earlier ones, and the earlier rows that are left."""
    said = {column: {row.get(column, "") for row in earlier} - {""} for column in _SLIDE_COLUMNS}
    of_slide = {column: next(iter(values)) for column, values in said.items() if len(values) == 1}
    by_image = {_image(row): row for row in reversed(earlier)}
    renewed = [
        row
        | of_slide
        | by_image.get(row["image"], {})
        | {key: row[key] for key in ("image", *NUMBER_COLUMNS)}
        for row in fresh
    ]
    used = {id(by_image.get(row["image"])) for row in fresh}
    return renewed, [row for row in earlier if id(row) not in used]


def _has_typing(row: Row) -> bool:
    return any(
        cell
        for column, cell in row.items()
        if column == "caption" or column not in (*COLUMNS, *_SLIDE_COLUMNS)
    )


def _table(rows: list[Row], columns: list[str]) -> pd.DataFrame:
    """Numbers that were read back as text are numbers again, lest a minus sign be guarded as a formula."""
    table = pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *(key for row in rows for key in row)])))
    for column in (column for column in NUMBER_COLUMNS if column in columns):
        table[column] = pd.Series([_number(cell) for cell in table[column]], dtype=object).infer_objects()
    return table.fillna({column: "" for column in table if column not in NUMBER_COLUMNS})


def _number(cell: Any) -> Any:
    if isinstance(cell, str) and re.fullmatch(r"-?\d+([.,]\d+)?", cell):
        return int(cell) if cell.lstrip("-").isdigit() else float(cell.replace(",", "."))
    return None if cell == "" else cell


def _checksum(features: Any) -> str:
    return hashlib.sha256(json.dumps(features).encode()).hexdigest()[:16]


def _is_as_written(path: Path) -> bool:
    try:
        collection = json.loads(path.read_bytes())
        return collection["checksum"] == _checksum(collection["features"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return False
