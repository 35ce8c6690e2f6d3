"""The slides of a job, from paths and from tables of slides, each with its own scale and annotation."""

import glob
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import openslide

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.manifest import listed
from skincaption.data.splits import patient_heading
from skincaption.data.tables import WORKBOOK_SUFFIXES, read_table
from skincaption.slides.epidermis import annotations
from skincaption.slides.reading.reader import check_mpp

SERIAL = "serial_sections"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_NO_SLIDES = (*_TABLE_SUFFIXES, *annotations.SUFFIXES)
_TOTAL = re.compile(r"(grand |sub)?(total|sum|mean|average)s?\b[^./]*", re.IGNORECASE)
_ANSWERS = {"": "", **dict.fromkeys(("yes", "y", "true", "1"), "yes")}
_ANSWERS |= dict.fromkeys(("no", "n", "false", "0"), "no")
_MICRONS = re.compile(r"(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(?:[uμ]m(?:/(?:px|pixel))?)?")
# What spreadsheets and R write for a value that they lack.
_MISSING = re.compile(r"NA|N/A|n/a|NaN|nan|-|\?|#N/A|#[A-Z/0]+[!?]")


@dataclass(frozen=True)
class Entry:
    """One slide. `typed` is its path as it was given. `mpp` and `columns` are from its row in `table`."""

    path: Path
    stem: str
    typed: str
    mpp: float | None
    epidermis: Path | None
    columns: dict[str, str] = field(default_factory=dict)
    table: Path | None = None


def as_paths(slides: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(one) for one in ([slides] if isinstance(slides, str | os.PathLike) else slides)]


def read_cohort(paths: list[Path], epidermis: PathLike | None) -> list[Entry]:
    """In order. `epidermis` serves every slide that has no annotation of its own."""
    marks = None if epidermis is None else Path(epidermis)
    if marks is not None and not marks.exists():
        raise InputError(f"{marks} does not exist. Check the path.")
    entries: list[Entry] = []
    for are_tables, same in groupby(paths, lambda path: path.suffix.lower() in _TABLE_SUFFIXES):
        if are_tables:
            entries += [entry for table in same for entry in _read_table(table)]
        else:
            entries += [Entry(path, stem, str(path), None, None) for path, stem in slide_files(same)]
    if not entries:
        raise InputError("No slides were given.")
    unmarked = sum(entry.epidermis is None for entry in entries)
    if marks is not None and not marks.is_dir() and unmarked > 1:
        raise InputError(
            f"{marks} can mark only one slide, but {unmarked} were given. "
            "Give a folder with a file named after each slide."
        )
    return [replace(one, epidermis=one.epidermis or marks) for one in entries]


def tidied(identifier: str) -> str:
    """With plain spaces, and empty if it only says that the value is missing."""
    tidy = " ".join(unicodedata.normalize("NFKC", identifier).split())
    return "" if _MISSING.fullmatch(tidy) else tidy


def _read_table(path: Path) -> list[Entry]:
    table = read_table(path, "slide")
    if table.empty:
        raise InputError(f"{path} lists no slides. Add one row for each under the header.")
    if {"image", "source_id"} <= set(table):
        raise InputError(f"{path} lists patches, not slides. To describe them, give its folder.")
    if other := patient_heading(table):
        progress.note(f"{path}: the column '{other}' is taken for 'patient'.")
        table["patient"] = table[other]
    for name in (name for name in ("patient", "mpp", "block") if name not in table):
        for heading in (heading for heading in table if name in heading):
            progress.warn(f"{path}: '{heading}' is only copied. Rename it '{name}' if it holds that.")

    entries, faults, rows_of = [], [], defaultdict(list)
    for number, row in table.to_dict("index").items():
        try:
            for entry in _entries(path, row):
                entries.append(entry)
                rows_of[entry.path.resolve()].append(number)
        except InputError as error:
            faults.append(f"row {number}: {error}")
    faults += [
        f"rows {progress.first_few(numbers, 8)}: {slide.name} is repeated. Keep one row."
        for slide, numbers in rows_of.items()
        if len(numbers) > 1
    ]
    if faults:
        raise InputError(f"{path} has {len(faults)} problem(s):{listed(faults)}")
    return entries


def _entries(table: Path, row: dict[str, str]) -> Iterator[Entry]:
    """Only a folder of DICOM files can stand for several."""
    typed, annotation, scale = row.pop("slide"), row.pop("epidermis", ""), tidied(row.pop("mpp", ""))
    if not typed:
        raise InputError("no slide is named.")
    mpp = _microns(scale) if scale else None
    epidermis = _located(table.parent, annotation) if tidied(annotation) else None
    row |= {name: tidied(row[name]) for name in ("patient", "block") if name in row}
    if SERIAL in row:
        if (answer := _ANSWERS.get(tidied(row[SERIAL]).lower())) is None:
            raise InputError(f"{SERIAL} must be yes or no, not '{row[SERIAL][:40]}'.")
        row[SERIAL] = answer
    for path, stem in slide_files([_slide_file(table.parent, typed)]):
        yield Entry(path, stem, typed, mpp, epidermis, row, table)


def _slide_file(folder: Path, typed: str) -> Path:
    """Other tools list slides by their ids, without an extension."""
    if (path := _located(folder, typed)).exists():
        return path
    if _TOTAL.fullmatch(typed):
        raise InputError(f"'{typed}' looks like a line of totals, and not a slide. Delete that row.")
    named = sorted(path.parent.glob(f"{glob.escape(path.name)}.*"))
    found = [one for one in named if slide_stem(one) == path.name and one.suffix.lower() not in _NO_SLIDES]
    if len(found) > 1:
        raise InputError(f"{typed} could be {' or '.join(one.name for one in found)}. Add its extension.")
    return found[0] if found else path


def _microns(cell: str) -> float:
    if not (match := _MICRONS.fullmatch(cell.lower())):
        raise InputError(f"mpp must be the width of one pixel in microns, such as 0.5, not '{cell[:40]}'.")
    check_mpp(mpp := float(match[1].replace(",", ".")))
    return mpp


def _located(folder: Path, cell: str) -> Path:
    """Windows puts quotation marks around a path that is copied."""
    return folder / Path(cell.strip('"').replace("\\", "/").replace("\0", ""))


class SlideFile(NamedTuple):
    """The file to open, and what to call the slide. A DICOM slide is a folder with a file for each level."""

    path: Path
    name: str


def slide_files(paths: Iterable[Path]) -> list[SlideFile]:
    """Each slide once, in order. A path that cannot be read is passed on, for whoever opens it to explain."""
    series_in = cache(_dicom_series)
    slides: dict[Path, SlideFile] = {}
    for path in {path.resolve(): path for path in paths}.values():
        folder = path if path.is_dir() else path.parent
        series = series_in(folder) if path.is_dir() or _is_dicom(path) else []
        for members in [one for one in series if path == folder or path in one] or [[path]]:
            largest = members[0]
            if path == folder or largest.resolve() in slides:
                name = folder.resolve().name if len(series) == 1 else slide_stem(largest)
            else:
                name = slide_stem(path)
            slides[largest.resolve()] = SlideFile(largest, name.replace("\\", "_").strip())
    return list(slides.values())


def slide_stem(slide: Path) -> str:
    return re.sub(r"\.ome$", "", slide.stem, flags=re.IGNORECASE).replace("\\", "_").strip()


def _is_dicom(path: Path) -> bool:
    return openslide.OpenSlide.detect_format(path) == "dicom"


def _dicom_series(folder: Path) -> list[list[Path]]:
    """The files of each slide in a folder, largest first."""
    series: dict[str, list[Path]] = {}
    for path in filter(_is_dicom, sorted(folder.glob("*"))):
        try:
            with openslide.OpenSlide(path) as slide:
                key = slide.properties["dicom.SeriesInstanceUID"]
        except openslide.OpenSlideError:
            key = path.name
        series.setdefault(key, []).append(path)
    return [sorted(members, key=lambda path: -path.stat().st_size) for members in series.values()]
