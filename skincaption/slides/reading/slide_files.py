"""The slides that the given paths stand for. A DICOM slide is a folder with a file for each level."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import openslide


class SlideFile(NamedTuple):
    """The file to open, and what to call the slide."""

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
