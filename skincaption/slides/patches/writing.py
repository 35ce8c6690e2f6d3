"""A slide's patches and its line as files. Writing them again never replaces what a user captioned or drew."""

import hashlib
import json
from pathlib import Path

import imagecodecs
import numpy as np

from skincaption.core import files, progress
from skincaption.slides.epidermis.geojson import is_as_written, lines_geojson
from skincaption.slides.epidermis.locate import geojson_offset
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.survey import Survey

_UNSEEN_CHANGE = 1.0  # mean grey levels, as between two versions of a JPEG decoder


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


def write_lines(folder: Path, name: str, survey: Survey, source: Path | None) -> Path:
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
