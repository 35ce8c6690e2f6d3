"""Cutting one slide. It writes that slide's own files and no table, so that it can run on any worker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.slides.patches.chart import SlideChart, chart, slide_picture
from skincaption.slides.patches.folder import COLUMNS, DROPPED_COLUMNS, Row, as_cells
from skincaption.slides.patches.maps import map_file, write_map
from skincaption.slides.patches.merging import Cells
from skincaption.slides.patches.overlay import draw_overlay
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.records import Finished, claim, file_sizes, recipe_of
from skincaption.slides.patches.survey import Survey, survey
from skincaption.slides.patches.writing import is_users_line, lines_file, write_lines, write_patch
from skincaption.slides.reading.reader import naming_damage
from skincaption.slides.settings import PatchSettings

_WARNING = "Warning: "


class Cut(Finished):
    """One slide's rows of the two tables. `chart` has a place for each of `kept`.

    So has `typed`, if the patches were copied from a folder: the cells that a user had added there.
    """

    SUFFIX = ".cut.json"

    kept: list[Cells]
    dropped: list[Cells]
    chart: SlideChart
    warnings: list[str]
    typed: Sequence[Cells] = ()

    @property
    def tally(self) -> str:
        reasons = Counter(row["reason"] for row in self.dropped)
        dropped = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        doubtful = sum(bool(row["doubtful"]) for row in self.kept)
        doubts = f", {doubtful} of them on doubtful epidermis" if doubtful else ""
        return f"{len(self.kept)} patches{doubts}; dropped {dropped or 'none'}"


@dataclass(frozen=True)
class CutJob:
    """`source` is the slide's annotation or mask. `claims_name` is for a folder that other jobs may write to."""

    path: Path
    name: str
    source_id: str
    source: Path | None
    mpp: float | None
    settings: PatchSettings
    folder: Path
    claims_name: bool

    def __str__(self) -> str:
        return str(self.path)

    def __call__(self) -> Cut:
        """It may have kept no patch."""
        recipe = self._recipe()
        if (done := Cut.read(self.folder, self.name)) and done.stands(self.folder, recipe):
            progress.note(f"{self.path}: cut already, into {done.tally}.")
            for warning in done.warnings:
                progress.note(_WARNING + warning)
            is_users_line(self.folder / lines_file(self.name), self.source)  # for its note
            return done

        with (
            progress.collecting_warnings() as warnings,
            survey(self.path, self.source, self.mpp, self.settings) as surveyed,
        ):
            if not surveyed.lines:
                raise InputError(_no_epidermis(surveyed, self.source))
            name = claim(self.folder, self.name, self.source_id) if self.claims_name else self.name
            kept, dropped, placements = self._write_patches(name, surveyed)
            lines = write_lines(self.folder, name, surveyed, self.source)
            with files.replacing(overlay := self.folder / overlay_file(name)) as scratch:
                draw_overlay(surveyed, placements).save(scratch, compress_level=1)
            placements = [placement for placement in placements if not placement.dropped]
            charted = chart(surveyed, placements)
            if kept:
                write_map(self.folder / map_file(name), slide_picture(surveyed), charted, placements)
                _warn_of_enlargement(surveyed)

        written = [lines.name, overlay.name, map_file(name), *(row["image"] for row in kept)]
        cut = Cut(
            name=name,
            recipe=recipe,
            sizes=file_sizes(self.folder, written),
            kept=kept,
            dropped=dropped,
            chart=charted,
            warnings=[warning.text for warning in warnings],
        )
        if kept:
            cut.write(self.folder)
            progress.note(f"{self.path}: {cut.tally}. Check {overlay}")
        return cut

    def without_patches(self, cut: Cut) -> str:
        return f"{self.path}: {cut.tally}. Check {self.folder / overlay_file(cut.name)}"

    def _recipe(self) -> str:
        with naming_damage(self.path):
            changed = self.path.stat().st_mtime_ns
        with naming_damage(self.source or self.path):
            drawn = self.source and files.sha256(self.source)
        return recipe_of(self.name, self.source_id, changed, drawn, self.mpp, self.settings.model_dump_json())

    def _write_patches(self, name: str, surveyed: Survey) -> tuple[list[Cells], list[Cells], list[Placement]]:
        settings, kept, dropped, placements = self.settings, [], [], []
        for patch in surveyed.patches():
            placements.append(placement := patch.placement)
            row: Row = {
                "slide": name,
                "line": placement.line,
                "x": round(float(placement.point[0])),
                "y": round(float(placement.point[1])),
                "position_um": round(placement.position_um, 1),
                "focus": None if patch.focus is None else round(patch.focus, 3),
            }
            if patch.pixels is None:
                dropped.append(as_cells(row | {"reason": placement.dropped}, DROPPED_COLUMNS))
                continue
            row |= {
                "image": write_patch(self.folder, name, placement, patch.pixels, self.source_id),
                "angle": placement.angle,
                "field_um": settings.field_um,
                "headroom": round(settings.headroom, 4),
                "anchor": settings.anchor,
                "upright": "yes" if settings.upright else "no",
                "source_id": self.source_id,
                "section": placement.section,
                "line_confidence": round(float(placement.confidence), 2),
                "doubtful": "yes" if placement.is_doubtful else "",
            }
            kept.append(as_cells(row, COLUMNS))
        return kept, dropped, placements


def overlay_file(name: str) -> str:
    return f"{name}.overlay.png"


def _warn_of_enlargement(surveyed: Survey) -> None:
    slide, settings = surveyed.slide, surveyed.settings
    if (enlargement := slide.mpp * settings.size / settings.field_um) > 1.25:
        progress.warn(
            f"the patches of {slide.path.name} are enlarged {enlargement:.1f} times, so they lack detail."
        )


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
