"""One slide, ready to be cut up. Whatever needs patches, the line or a thumbnail starts here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from skincaption.core import progress
from skincaption.slides.epidermis.curves import Line
from skincaption.slides.epidermis.locate import find_lines
from skincaption.slides.patches import cutting
from skincaption.slides.patches.placement import OUT_OF_FOCUS, Placement, place
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import Slide, open_slide
from skincaption.slides.settings import PatchSettings


@dataclass(frozen=True)
class Patch:
    """`pixels` is uint8 RGB, or None if `placement.dropped` gives a reason."""

    placement: Placement
    pixels: np.ndarray | None = None
    focus: float | None = None


@dataclass(frozen=True)
class Survey:
    slide: Slide
    overview: Overview
    lines: list[Line]
    settings: PatchSettings

    def patches(self) -> Iterator[Patch]:
        """Every place along the epidermis in order, kept or dropped, read one at a time."""
        size, patch_mpp = self.settings.size, self.settings.field_um / self.settings.size
        placements = list(place(self.slide, self.overview, self.lines, self.settings))
        for placement in progress.track(placements, self.slide.path.name):
            if placement.dropped:
                yield Patch(placement)
                continue
            pixels = cutting.cut(self.slide, self.overview, placement, size)
            focus = cutting.focus(pixels, patch_mpp, self.slide.mpp)
            if focus is not None and focus < self.settings.min_focus:
                yield Patch(replace(placement, dropped=OUT_OF_FOCUS), None, focus)
            else:
                yield Patch(placement, pixels, focus)


@contextmanager
def survey(path: Path, source: Path | None, mpp: float | None, settings: PatchSettings) -> Iterator[Survey]:
    """Open a slide and find its epidermis, in the annotation or mask `source` if there is one."""
    with open_slide(path, mpp) as slide:
        overview = Overview(slide)
        yield Survey(slide, overview, find_lines(slide, overview, source, settings), settings)
