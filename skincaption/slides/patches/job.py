"""Cutting one slide. It writes that slide's own files and no table, so that it can run on any worker."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import imagecodecs
import numpy as np
from pydantic import BaseModel, ValidationError

from skincaption import __version__
from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.slides.epidermis.annotations import is_as_written, lines_geojson
from skincaption.slides.epidermis.locate import geojson_offset
from skincaption.slides.patches.chart import (
    SlideChart,
    chart,
    draw_overlay,
    map_file,
    slide_picture,
    write_map,
)
from skincaption.slides.patches.cutting import Survey, survey
from skincaption.slides.patches.placement import Placement
from skincaption.slides.reading.reader import naming_damage
from skincaption.slides.settings import PatchSettings

Cells = dict[str, str]

DROPPED_COLUMNS = ["slide", "line", "x", "y", "position_um", "focus", "reason"]
_PATCH_NAME = re.compile(r"images[/\\]([^/\\]+)_x-?\d+_y-?\d+_[0-9a-f]{6}\.png")
_UNSEEN_CHANGE = 1.0  # mean grey levels, as between two versions of a JPEG decoder


class Record(BaseModel):
    """What one job found out about one slide. It need not be done again while its `recipe` is the same.

    `rows` has its cells for the manifest, and `superseded` those of earlier runs. Any other text in their columns
    was typed by someone.
    """

    KIND: ClassVar[str]

    format_version: Literal[1] = 1
    name: str
    recipe: str
    rows: list[Cells]
    superseded: list[Cells] = []

    @classmethod
    def read(cls, folder: Path, name: str) -> Self | None:
        """One that cannot be read only costs doing the work again."""
        try:
            return cls.model_validate_json(record_file(folder, name, cls.KIND).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def write(self, folder: Path) -> None:
        if before := self.read(folder, self.name):
            current, earlier = set(map(repr, self.rows)), [*before.superseded, *before.rows]
            self.superseded = [row for row in earlier if repr(row) not in current]
        files.write_text(record_file(folder, self.name, self.KIND), self.model_dump_json())


class Cut(Record):
    """Where a slide's patches are. `chart` has a place for each of `rows`, and `sizes` the size of each file."""

    KIND = "patches"

    mpp: float
    dropped: list[Cells]
    chart: SlideChart
    warnings: list[progress.DataWarning]
    sizes: dict[str, int] = {}

    @property
    def tally(self) -> str:
        reasons = Counter(row["reason"] for row in self.dropped)
        dropped = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        doubtful = sum(place.is_doubtful for place in self.chart.places)
        doubts = f", {doubtful} of them on doubtful epidermis" if doubtful else ""
        return f"{len(self.rows)} patches{doubts}; dropped {dropped or 'none'}"


@dataclass(frozen=True)
class CutJob:
    """`source` is the slide's annotation or mask."""

    path: Path
    name: str
    source_id: str
    source: Path | None
    mpp: float | None
    settings: PatchSettings
    folder: Path

    def __str__(self) -> str:
        return str(self.path)

    def __call__(self) -> None:
        folder, name, recipe = self.folder, self.name, self._recipe()
        done = Cut.read(folder, name)
        if done and done.recipe == recipe and done.sizes == _file_sizes(folder, done.sizes):
            progress.note(f"{self.path}: cut already, into {done.tally}.")
            for warning in done.warnings:
                progress.warn(warning.text)
            is_users_line(folder / lines_file(name), self.source)  # for its note
            return

        with (
            progress.collecting_warnings() as warnings,
            survey(self.path, self.source, self.mpp, self.settings) as surveyed,
        ):
            if not surveyed.lines:
                raise InputError(_no_epidermis(surveyed, self.source))
            rows, dropped, placements = self._write_patches(surveyed)
            lines = _write_lines(folder, name, surveyed, self.source)
            with files.replacing(overlay := folder / f"{name}.overlay.png") as scratch:
                draw_overlay(surveyed, placements).save(scratch, compress_level=1)
            kept = [placement for placement in placements if not placement.dropped]
            charted, mpp = chart(surveyed, kept), surveyed.slide.mpp
            if kept:
                write_map(folder / map_file(name), slide_picture(surveyed), charted, kept)
            if (enlargement := mpp * self.settings.size / self.settings.field_um) > 1.25:
                progress.warn(
                    f"the patches of {self.path.name} are enlarged {enlargement:.1f} times, so they lack detail."
                )

        written = [lines.name, overlay.name, map_file(name), *(row["image"] for row in rows)]
        cut = Cut(
            name=name,
            recipe=recipe if kept else "",
            rows=rows,
            mpp=mpp,
            dropped=dropped,
            chart=charted,
            warnings=warnings,
            sizes=_file_sizes(folder, written),
        )
        if kept or not (done and done.rows):  # a run that found nothing does not undo one that did
            cut.write(folder)
        if not kept:
            raise InputError(f"{self.path}: {cut.tally}. Check {overlay}")
        progress.note(f"{self.path}: {cut.tally}. Check {overlay}")

    def _recipe(self) -> str:
        with naming_damage(self.path):
            changed = self.path.stat().st_mtime_ns
        with naming_damage(self.source or self.path):
            drawn = self.source and files.sha256(self.source)
        return digest(__version__, self.source_id, changed, drawn, self.mpp, self.settings.model_dump_json())

    def _write_patches(self, surveyed: Survey) -> tuple[list[Cells], list[Cells], list[Placement]]:
        settings, rows, dropped, placements = self.settings, [], [], []
        for patch in surveyed.patches():
            placements.append(placement := patch.placement)
            x, y = np.rint(placement.point).astype(int).tolist()
            at = {"line": placement.line, "x": x, "y": y}
            position, focus = round(placement.position_um, 1), patch.focus and round(patch.focus, 3)
            if patch.pixels is None:
                dropped.append(
                    as_cells(
                        slide=self.name, **at, position_um=position, focus=focus, reason=placement.dropped
                    )
                )
                continue
            row = as_cells(
                image=write_patch(self.folder, self.name, placement, patch.pixels, self.source_id),
                **at,
                angle=placement.angle,
                position_um=position,
                field_um=settings.field_um,
                focus=focus,
                source_id=self.source_id,
                headroom=round(settings.headroom, 4),
                anchor=settings.anchor,
                upright="yes" if settings.upright else "no",
                section=placement.section,
                line_confidence=round(float(placement.confidence), 2),
                doubtful="yes" if placement.is_doubtful else "",
                mpp=round(surveyed.slide.mpp, 4),
            )
            rows.append(row)
        return rows, dropped, placements


def as_cells(**values: Any) -> Cells:
    return {column: "" if value is None else str(value) for column, value in values.items()}


def digest(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()


def record_file(folder: Path, name: str, kind: str) -> Path:
    """Names that differ only in case are one name, as they are on some file systems."""
    return folder / ".slides" / f"{hashlib.sha256(name.casefold().encode()).hexdigest()[:16]}.{kind}.json"


def cut_from(image: str) -> str:
    """The slide that a patch's file is named after, or "" for an image that is not ours."""
    return match[1] if (match := _PATCH_NAME.fullmatch(image)) else ""


def _file_sizes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: (folder / name).stat().st_size for name in names if (folder / name).is_file()}


def write_patch(folder: Path, name: str, placement: Placement, pixels: np.ndarray, recipe: str) -> str:
    """A file's name always stands for the same picture, so a caption cannot pass to other tissue."""
    view = f"{recipe} {len(pixels)} {np.rint(placement.corners).astype(int).tolist()}".encode()
    x, y = placement.point
    for content in (view, view + pixels.tobytes()):
        image = f"images/{name}_x{x:.0f}_y{y:.0f}_{hashlib.sha256(content).hexdigest()[:6]}.png"
        if (there := _read_patch(folder / image)) is None:
            break
        if there.shape == pixels.shape and np.abs(there - pixels.astype(np.int16)).mean() < _UNSEEN_CHANGE:
            return image
    with files.replacing(folder / image) as scratch:
        scratch.write_bytes(imagecodecs.png_encode(pixels, level=1, strategy=2, filter=16))
    return image


def lines_file(name: str) -> str:
    return f"{name}.epidermis.geojson"


def is_users_line(path: Path, source: Path | None) -> bool:
    """Whether the file was given as `source`, or else has been edited, which the user is told."""
    if source is not None and path.samefile(source):
        return True
    if is_edited := not is_as_written(path.read_bytes()):
        progress.note(f"{path} has been edited, so it is kept. To use it, pass it as --epidermis.")
    return is_edited


def _write_lines(folder: Path, name: str, survey: Survey, source: Path | None) -> Path:
    path = folder / lines_file(name)
    text = lines_geojson(survey.lines, survey.slide.mpp, geojson_offset(survey.slide, survey.settings))
    if path.exists():
        if is_users_line(path, source):
            return path
        before = path.read_bytes()
        if _geometries(before) != _geometries(text):  # only the old line gives the old patches again
            copy = path.with_name(f"{name}.earlier-{hashlib.sha256(before).hexdigest()[:6]}.geojson")
            if not copy.exists():
                files.write_text(copy, before.decode())
            progress.note(f"{name}: the line has moved. The earlier one is now {copy}.")
    files.write_text(path, text)
    return path


def _read_patch(path: Path) -> np.ndarray | None:
    try:
        return imagecodecs.png_decode(path.read_bytes())
    except (FileNotFoundError, ValueError, imagecodecs.PngError):
        return None


def _geometries(text: str | bytes) -> list[str]:
    return sorted(json.dumps(feature["geometry"]) for feature in json.loads(text)["features"])


def _no_epidermis(surveyed: Survey, source: Path | None) -> str:
    slide = surveyed.slide
    width, height = (side * slide.mpp / 1000 for side in slide.size)
    where = f"{slide.path} ({width:.3g} x {height:.3g} mm at {slide.mpp:.3g} microns per pixel)"
    with naming_damage(slide.path):
        if slide.pyramid.is_dark():
            return (
                f"Found no epidermis in {where}: it is dark, like fluorescence, or like 12-bit values in a "
                "16-bit file. Export a brightfield scan as 8-bit RGB."
            )
    if source is not None:
        return (
            f"{source} marks no stretch of epidermis at the surface of {where}. Draw a line along it instead."
        )
    return f"Found no epidermis in {where}. If that scale is right, draw a line along it and pass it as --epidermis."
