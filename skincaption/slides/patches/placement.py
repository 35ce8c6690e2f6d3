"""Where along the epidermis each patch lies, and which places cannot give a whole one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skincaption.slides.epidermis import curves
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import Slide
from skincaption.slides.settings import PatchSettings

AT_END = "at an end of the epidermis"
OFF_TISSUE = "off the tissue"
CUT_OFF = "cut off by the image's edge"
FOLDED = "in a tight fold"
COVERED = "under a pen mark, a bubble or dirt"
OUT_OF_FOCUS = "out of focus"

_MOST_COVERED = 0.08
_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_PROBES = np.stack(np.meshgrid(*[np.linspace(-0.475, 0.475, 20)] * 2), axis=-1).reshape(-1, 2)


@dataclass(frozen=True)
class Placement:
    """One patch on the slide, in level-0 pixels.

    `point` is on the line. `angle` is where the keratin faces, in degrees anticlockwise from the slide's up.
    The rows of `axes` are the patch's top edge, left to right, and its left edge, top to bottom.
    `section` is its line's. `confidence` and `is_doubtful` are those of its own stretch of the line.
    """

    line: int
    position_um: float
    point: np.ndarray
    angle: float
    centre: np.ndarray
    axes: np.ndarray
    dropped: str | None = None
    section: int = 1
    confidence: float = 1.0
    is_doubtful: bool = False

    @property
    def corners(self) -> np.ndarray:
        """Clockwise from the patch's top left."""
        return self.centre + _SQUARE @ self.axes


def place(
    slide: Slide, overview: Overview, lines: list[curves.Line], settings: PatchSettings
) -> Iterator[Placement]:
    field = settings.field_um
    for number, line in enumerate(lines, start=1):
        total = curves.length(line.vertices)
        positions = _positions(total, field, settings.step * field)
        evenly = curves.resample(line.vertices)
        normals = curves.at(evenly, positions * curves.length(evenly) / total, curves.ups(evenly, field / 4))
        rises = np.interp(positions, np.linspace(0, total, len(line.rise)), line.rise) * (
            settings.anchor == "surface"
        )
        points, before, after = (
            curves.at(line.vertices, positions + shift * field) for shift in (0, -0.5, 0.5)
        )

        for position, point, normal, rise, span in zip(
            positions, points, normals, rises, np.hypot(*(after - before).T), strict=True
        ):
            angle = round(math.degrees(math.atan2(-normal[0], -normal[1])), 1) + 0.0
            sine, cosine = math.sin(math.radians(angle)), math.cos(math.radians(angle))
            level = np.array([[cosine, -sine], [sine, cosine]])
            centre = point + level[1] * ((0.5 - settings.headroom) * field - rise)
            axes = field * (level if settings.upright else np.eye(2))
            if min(position, total - position) < field / 2 - 1e-6:
                dropped: str | None = AT_END
            elif _mean_near(line.is_covered, position / total, field / total) > _MOST_COVERED:
                dropped = COVERED
            elif span < 0.6 * field:
                dropped = FOLDED
            else:
                dropped = _fault(slide, overview, point, centre + _PROBES @ axes)
            confidence = _mean_near(line.confidences, position / total, field / total)
            yield Placement(
                number,
                float(position),
                point / slide.mpp,
                angle,
                centre / slide.mpp,
                axes / slide.mpp,
                dropped,
                line.section,
                confidence,
                confidence < line.doubt_below,
            )


def _positions(total: float, field: float, step: float) -> np.ndarray:
    """Even steps, centred on the line so that as many whole patches fit as can."""
    first = field / 2 + (total - field) % step / 2 if total >= field else total / 2
    return np.arange(first % step, total, step)


def _mean_near(values: np.ndarray, middle: float, width: float) -> float:
    """The mean over part of a line. `middle` and `width` are shares of its length."""
    start, stop = (round(max(middle + side * width, 0) * (len(values) - 1)) for side in (-0.5, 0.5))
    return float(values[start : stop + 1].mean())


def _fault(slide: Slide, overview: Overview, point: np.ndarray, probes: np.ndarray) -> str | None:
    is_tissue = overview.tissue.sample(probes, order=0) > 0
    if not overview.tissue.sample(point[None], order=0)[0] or is_tissue.mean() < 0.1:
        return OFF_TISSUE
    # Glass beyond the edge can be filled in. Tissue cannot.
    is_beyond = ((probes < 0) | (probes > np.multiply(slide.size, slide.mpp))).any(axis=1)
    return CUT_OFF if (is_beyond & is_tissue).mean() > 0.02 else None
