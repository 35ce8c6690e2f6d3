"""What a report needs of a slide once it is closed: a picture, and where each patch lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import PlainSerializer, PlainValidator

from skincaption.slides.epidermis import curves
from skincaption.slides.epidermis.locate import geojson_offset
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.survey import Survey

_SIDE_PX = 1600
_MOST_READ_PIXELS = 30_000_000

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
class SlideChart:
    """`sections_um` has the length of the lines on each piece of tissue."""

    size_um: tuple[float, float]
    lines: list[Points]
    sections_um: list[float]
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
    return SlideChart(_size_um(survey), lines, sections[sections > 0].tolist(), places)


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
