"""What a report needs of a slide once it is closed: a picture, and where each patch lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from skincaption.slides.epidermis import curves
from skincaption.slides.epidermis.locate import geojson_offset
from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.survey import Survey

_SIDE_PX = 1600
_MOST_READ_PIXELS = 30_000_000


@dataclass(frozen=True)
class Place:
    """A patch stands for `stretch`, the piece of the line that is nearer to it than to the next patch.

    `stretch` and `corners` are in microns from the picture's corner. `along_um` runs on through all lines.
    """

    along_um: float
    length_um: float
    stretch: np.ndarray
    corners: np.ndarray
    qupath_corners: np.ndarray
    is_doubtful: bool = False


@dataclass(frozen=True)
class SlideChart:
    picture: Image.Image
    size_um: tuple[float, float]
    lines: list[np.ndarray]
    length_um: float
    places: list[Place]


def chart(survey: Survey, kept: Sequence[Placement]) -> SlideChart:
    grid, settings = survey.overview.picture, survey.settings
    height, width = np.multiply(grid.values.shape[:2], grid.mpp).tolist()
    starts = np.cumsum([0, *(curves.length(line.vertices) for line in survey.lines)])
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
                placement.is_doubtful,
            )
        )
    lines = [curves.resample(line.vertices)[::3] - grid.origin for line in survey.lines]
    return SlideChart(_picture(survey, width, height), (width, height), lines, float(starts[-1]), places)


def _picture(survey: Survey, width_um: float, height_um: float) -> Image.Image:
    """The overview, unless the slide is so small that it can show more."""
    slide, grid = survey.slide, survey.overview.picture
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
