"""What is kept of a slide once it is closed: where its lines, gaps and patches lie, a map and an overlay."""

import base64
import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import PlainSerializer, PlainValidator

from skincaption.core import files
from skincaption.data.images import data_url
from skincaption.slides.epidermis import curves
from skincaption.slides.epidermis.locate import geojson_offset
from skincaption.slides.patches.cutting import Survey
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.surface import alike_sections, find_gaps

_SIDE_PX = 1600
_MOST_READ_PIXELS = 30_000_000
_OVERLAY_SIDE_PX = 1000, 2400
_LINE, _KEPT, _UP, _DROPPED = "#00e650", "#0050ff", "#ff9000", "#000000"
_DOUBTFUL, _GAP = "#ff0000", "#ffd800"
_KEY = {
    "epidermis": _LINE,
    "gap": _GAP,
    "patch": _KEPT,
    "doubtful patch": _DOUBTFUL,
    "keratin side": _UP,
    "x dropped": _DROPPED,
}
_KEY_HEIGHT = 28

Points = Annotated[
    np.ndarray,
    PlainValidator(lambda rows: np.array(rows, float)),
    PlainSerializer(lambda rows: rows.tolist()),
]


@dataclass(frozen=True)
class Place:
    """A patch stands for `stretch`, the piece of the line that is nearer to it than to the next patch.

    `stretch` and `corners` are in microns from the picture's corner. `along_um` runs on through all lines.
    """

    along_um: float
    length_um: float
    stretch: Points
    corners: Points
    qupath_corners: Points
    is_doubtful: bool = False


@dataclass(frozen=True)
class Gap:
    """Surface without epidermis, which comes after one line and before another. Both are numbered from 1."""

    section: int
    after_line: int
    before_line: int
    points: Points

    @property
    def length_um(self) -> float:
        return curves.length(self.points)


@dataclass(frozen=True)
class SlideChart:
    """Points are in microns from the picture's corner, which lies at `origin_um` on the slide.

    `lines_um` has the length of each line, and `sections_um` that of the lines on each piece of tissue.
    `alike` has the numbers of those pieces, from 1, in groups that look like the same skin.
    """

    size_um: tuple[float, float]
    origin_um: tuple[float, float]
    lines: list[Points]
    lines_um: list[float]
    sections_um: list[float]
    alike: list[list[int]]
    gaps: list[Gap]
    places: list[Place]

    @property
    def length_um(self) -> float:
        return sum(self.sections_um)


def chart(survey: Survey, kept: Sequence[Placement]) -> SlideChart:
    grid, settings = survey.overview.picture, survey.settings
    lengths = [curves.length(line.vertices) for line in survey.lines]
    starts = np.cumsum([0, *lengths])
    length, places = settings.field_um * min(settings.step, 1), []
    for placement in kept:
        positions = placement.position_um + np.linspace(-0.5, 0.5, 5) * length
        places.append(
            Place(
                float(starts[placement.line - 1] + placement.position_um),
                length,
                curves.at(survey.lines[placement.line - 1].vertices, positions) - grid.origin,
                placement.corners * survey.slide.mpp - grid.origin,
                placement.corners - geojson_offset(survey.slide, settings),
                bool(placement.is_doubtful),
            )
        )
    lines = [curves.resample(line.vertices)[::3] - grid.origin for line in survey.lines]
    sections = np.bincount([line.section for line in survey.lines], lengths)
    gaps = [
        Gap(survey.lines[before].section, before + 1, after + 1, ends - grid.origin)
        for (before, after), ends in find_gaps(survey.lines).items()
    ]
    alike = alike_sections(survey.overview, survey.lines)
    return SlideChart(
        _size_um(survey), grid.origin, lines, lengths, sections[1:].tolist(), alike, gaps, places
    )


def _size_um(survey: Survey) -> tuple[float, float]:
    grid = survey.overview.picture
    height, width = np.multiply(grid.values.shape[:2], grid.mpp).tolist()
    return width, height


def slide_picture(survey: Survey) -> Image.Image:
    """The overview, unless the slide is so small that it can show more."""
    slide, grid, (width_um, height_um) = survey.slide, survey.overview.picture, _size_um(survey)
    level = slide.level_for(max(width_um, height_um) / _SIDE_PX)
    mpp = slide.level_mpp(level)
    if mpp < grid.mpp and width_um * height_um / mpp**2 <= _MOST_READ_PIXELS:
        left, top = (round(edge / mpp) for edge in grid.origin)
        box = left, top, left + math.ceil(width_um / mpp), top + math.ceil(height_um / mpp)
        picture = slide.read(level, box)
    else:
        picture = Image.fromarray(grid.values)
    picture.thumbnail((_SIDE_PX, _SIDE_PX))
    return picture


def map_file(name: str) -> str:
    return f"maps/{name}.json"


def write_map(path: Path, picture: Image.Image, chart: SlideChart, kept: Sequence[Placement]) -> None:
    """Places go by the manifest's `x` and `y`. All else is in microns from the picture's corner."""
    places = {
        "{},{}".format(*whole(placement.point)): {
            "stretch": whole(place.stretch),
            "corners": whole(place.corners),
        }
        for placement, place in zip(kept, chart.places, strict=True)
    }
    content = {
        "format_version": 1,
        "picture": data_url(picture, "jpeg", quality=85),
        "size": chart.size_um,
        "lines": [whole(line) for line in chart.lines],
        "gaps": [whole(gap.points) for gap in chart.gaps],
        "places": places,
    }
    files.write_text(path, json.dumps(content, separators=(",", ":")))


def read_picture(path: Path) -> Image.Image:
    encoded = json.loads(path.read_bytes())["picture"].partition(",")[2]
    return Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["JPEG"])


def whole(points: np.ndarray) -> list[Any]:
    return np.rint(points).astype(int).tolist()


def draw_overlay(survey: Survey, placements: list[Placement]) -> Image.Image:
    """The slide with its lines and gaps, and each patch's box and up direction."""
    grid = survey.overview.picture
    height, width = grid.values.shape[:2]
    scale = float(np.clip(max(width, height), *_OVERLAY_SIDE_PX)) / max(width, height)
    picture = Image.fromarray(grid.values).resize(
        (math.ceil(width * scale), math.ceil(height * scale)), Image.Resampling.BICUBIC, reducing_gap=1
    )
    pen = ImageDraw.Draw(picture)

    def stroke(pixels: np.ndarray, colour: str, width: int) -> None:
        pen.line(
            ((pixels * survey.slide.mpp - grid.origin) * scale / grid.mpp).ravel().tolist(), colour, width
        )

    field = survey.settings.field_um / survey.slide.mpp
    for placement in sorted((one for one in placements if not one.dropped), key=lambda one: one.is_doubtful):
        stroke(placement.corners[[0, 1, 2, 3, 0]], *((_DOUBTFUL, 2) if placement.is_doubtful else (_KEPT, 1)))
    for line in survey.lines:
        stroke(line.vertices / survey.slide.mpp, _LINE, 2)
    for ends, look in product(find_gaps(survey.lines).values(), [("black", 7), (_GAP, 3)]):
        stroke(ends / survey.slide.mpp, *look)
    for placement in placements:
        if placement.dropped:
            for look, diagonal in product(
                [("white", 4), (_DROPPED, 2)], np.array([[1, 1], [1, -1]]) * field / 16
            ):
                stroke(placement.point + np.array([diagonal, -diagonal]), *look)
        else:
            # An arrow that points up, as complex numbers, turned to the patch's angle.
            arrow = (
                np.array([0, -0.6j, -0.06 - 0.48j, -0.6j, 0.06 - 0.48j])
                * field
                * np.exp(-1j * np.radians(placement.angle))
            )
            stroke(placement.point + np.column_stack([arrow.real, arrow.imag]), _UP, 2)
    sections = {line.section: line.vertices for line in reversed(survey.lines)}
    for number, vertices in sections.items() if len(sections) > 1 else ():
        x, y = (vertices[len(vertices) // 2] - grid.origin) * scale / grid.mpp
        pen.text(
            (x, y),
            f"section {number}",
            "black",
            ImageFont.load_default(22),
            "mm",
            stroke_width=3,
            stroke_fill="white",
        )
    return _with_key(picture)


def _with_key(picture: Image.Image) -> Image.Image:
    sheet = Image.new("RGB", (max(picture.width, 145 * len(_KEY)), picture.height + _KEY_HEIGHT), "white")
    sheet.paste(picture)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for number, (meaning, colour) in enumerate(_KEY.items()):
        left, top = 8 + 145 * number, picture.height + 6
        pen.rectangle((left, top + 2, left + 14, top + 16), colour)
        pen.text((left + 20, top), meaning, "black", font)
    return sheet
