"""From whole slides to a folder of upright patches."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.slides.epidermis.locate import SUFFIXES
from skincaption.slides.patches.folder import PatchFolder, Row
from skincaption.slides.patches.overlay import draw_overlay
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.survey import Survey, survey
from skincaption.slides.reading.reader import check_mpp, fingerprint, naming_damage
from skincaption.slides.reading.slide_files import slide_files
from skincaption.slides.settings import PatchSettings


def extract_patches(
    slides: PathLike | Iterable[PathLike],
    out: PathLike,
    epidermis: PathLike | None = None,
    mpp: float | None = None,
    settings: PatchSettings | None = None,
    prune: bool = False,
) -> pd.DataFrame:
    """Cut upright patches along the epidermis of one slide or many, and return their rows of the manifest.

    Args:
        slides: Whole-slide files, plain images, or folders of DICOM files.
        out: The folder for the patches, `manifest.csv`, `dropped.csv`, and each slide's line and overlay.
            Whatever was typed into its manifest is kept.
        epidermis: An annotation or a mask, or a folder of them named after the slides. Without it, the
            epidermis is traced automatically.
        mpp: Microns per pixel, in place of what the files record.
        settings: The geometry of the patches; by default the paper's.
        prune: Delete earlier patches of these slides that `manifest.csv` no longer lists.

    Raises:
        InputError: Naming each slide that gave no patches, once all the others have been written.

    Example:
        >>> table = sc.extract_patches("case.svs", out="patches")
        >>> set(table["slide"]), set(table["field_um"])
        ({'case'}, {321.5})
    """
    folder = PatchFolder(Path(out))
    table, failures = cut_slides(slides, folder, epidermis, mpp, settings or PatchSettings())
    unlisted = folder.unlisted_images()
    if prune:
        for image in unlisted:
            image.unlink(missing_ok=True)
    if unlisted:
        fate = "They have been deleted" if prune else "If no copy of it needs them, --prune deletes them"
        progress.note(f"{len(unlisted)} earlier images are no longer in {folder.manifest}. {fate}.")
    raise_failures(failures, table["source_id"].nunique(), folder)
    return table


def cut_slides(
    slides: PathLike | Iterable[PathLike],
    folder: PatchFolder,
    epidermis: PathLike | None,
    mpp: float | None,
    settings: PatchSettings,
    on_slide: Callable[[str, Survey, list[Placement]], None] | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The rows that were written, and why any slide gave none. `on_slide` gets each that gave some, still open."""
    given = [slides] if isinstance(slides, str | os.PathLike) else slides
    found = slide_files(map(Path, given))
    annotations = None if epidermis is None else Path(epidermis)
    check_mpp(mpp)
    if not found:
        raise InputError("No slides were given.")
    if annotations is not None and not annotations.exists():
        raise InputError(f"{annotations} does not exist. Check the path.")
    if annotations is not None and not annotations.is_dir() and len(found) > 1:
        raise InputError(
            f"{annotations} can mark only one slide, but {len(found)} were given. "
            "Give a folder with a file named after each slide."
        )

    failures = []
    stems = Counter(slide.name.casefold() for slide in found)
    try:
        try:
            for path, stem in found:
                try:
                    source_id = fingerprint(path)
                    name = folder.name_for(stem, source_id)
                    source = _source_for(path, name, annotations, is_ambiguous=stems[name.casefold()] > 1)
                    with survey(path, source, mpp, settings) as surveyed:
                        if not surveyed.lines:
                            raise InputError(_no_epidermis(surveyed, source))
                        if (name := folder.claim(stem, source_id)) != stem:
                            progress.note(
                                f"Another slide in {folder.path} is called {stem}, so {path} is called {name}."
                            )
                        kept = _write_slide(folder, name, source_id, surveyed, source)
                        if on_slide:
                            on_slide(name, surveyed, kept)
                except InputError as error:
                    failures.append(str(error))
        finally:
            table = folder.save()
    except OSError as error:
        raise InputError(
            f"Cannot write to {error.filename or folder.path}: {error.strerror}. Mend that and run again."
        ) from error
    return table, failures


def raise_failures(failures: list[str], successes: int, folder: PatchFolder) -> None:
    if len(failures) == 1 and not successes:
        raise InputError(failures[0])
    if failures:
        saved = f" The patches of the others are in {folder.manifest}." if successes else ""
        heading = f"{len(failures)} of {len(failures) + successes} slides gave no patches.{saved}"
        raise InputError("\n  ".join([heading, *failures]))


def _source_for(slide: Path, name: str, annotations: Path | None, is_ambiguous: bool) -> Path | None:
    if annotations is None or not annotations.is_dir():
        return annotations
    stems = {f"{name}.epidermis"} if is_ambiguous else {name, f"{name}.epidermis", f"{name}_mask", slide.name}
    found = sorted(
        path
        for path in annotations.iterdir()
        if path.stem in stems and path.suffix.lower() in SUFFIXES and not path.samefile(slide)
    )
    if len(found) > 1:
        raise InputError(f"{' and '.join(map(str, found))} both mark {slide}. Keep one in that folder.")
    if not found:
        raise InputError(
            f"{annotations} has no annotation or mask for {slide}. Name one {name}.epidermis.geojson."
        )
    return found[0]


def _write_slide(
    folder: PatchFolder, name: str, source_id: str, surveyed: Survey, source: Path | None
) -> list[Placement]:
    slide, settings = surveyed.slide, surveyed.settings
    placements, kept, dropped = [], [], []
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
            dropped.append(row | {"reason": placement.dropped})
        else:
            image = folder.write_patch(name, placement, patch.pixels, source_id)
            kept.append(
                row
                | {
                    "image": image,
                    "caption": "",
                    "angle": placement.angle,
                    "field_um": settings.field_um,
                    "headroom": round(settings.headroom, 4),
                    "anchor": settings.anchor,
                    "upright": "yes" if settings.upright else "no",
                    "source_id": source_id,
                    "section": placement.section,
                    "line_confidence": round(float(placement.confidence), 2),
                    "doubtful": "yes" if placement.is_doubtful else "",
                }
            )
    folder.write_lines(name, surveyed, source)
    with files.replacing(overlay := folder.path / f"{name}.overlay.png") as scratch:
        draw_overlay(surveyed, placements).save(scratch, compress_level=1)
    folder.add(name, kept, dropped)

    reasons = ", ".join(
        f"{count} {reason}" for reason, count in Counter(row["reason"] for row in dropped).items()
    )
    doubtful = sum(bool(row["doubtful"]) for row in kept)
    doubts = f", {doubtful} of them on doubtful epidermis" if doubtful else ""
    summary = f"{slide.path}: {len(kept)} patches{doubts}; dropped {reasons or 'none'}. Check {overlay}"
    if not kept:
        raise InputError(summary)
    progress.note(summary)
    if (enlargement := slide.mpp * settings.size / settings.field_um) > 1.25:
        progress.note(
            f"Warning: the patches of {slide.path} are enlarged {enlargement:.1f} times, so they lack detail."
        )
    return [placement for placement in placements if not placement.dropped]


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
