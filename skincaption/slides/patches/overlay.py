"""A picture of the slide with the line, each patch's box and its up direction."""

import math
from itertools import product

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from skincaption.slides.patches.placement import Placement
from skincaption.slides.patches.survey import Survey

_SIDE_PX = 1000, 2400
_LINE, _KEPT, _UP, _DROPPED = "#00e650", "#0050ff", "#ff9000", "#000000"
_DOUBTFUL = "#ff0000"
_KEY = {
    "epidermis": _LINE,
    "patch": _KEPT,
    "doubtful patch": _DOUBTFUL,
    "keratin side": _UP,
    "x dropped": _DROPPED,
}
_KEY_HEIGHT = 28


def draw_overlay(survey: Survey, placements: list[Placement]) -> Image.Image:
    grid = survey.overview.picture
    height, width = grid.values.shape[:2]
    scale = float(np.clip(max(width, height), *_SIDE_PX)) / max(width, height)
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
