"""One slide, ready to be cut up: its lines, the pixels of each patch, and how sharp they are."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from skincaption.core import progress
from skincaption.data.images import BLACK_LEVEL, is_black
from skincaption.slides.epidermis.curves import Line
from skincaption.slides.epidermis.locate import find_lines
from skincaption.slides.patches.placement import OUT_OF_FOCUS, Placement, place
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.pyramids import Box
from skincaption.slides.reading.reader import Slide, open_slide
from skincaption.slides.settings import PatchSettings

# Room for the filters, in patch pixels.
_MARGIN = 3
_DETAIL_UM = 2.5
_COARSE_CELLS = 6
# A coarser slide shows no nuclei, so an even epidermis would pass for a blurred one.
_COARSEST_MPP = 2 * _DETAIL_UM
_NOISE = 20.0  # in squared grey levels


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
            pixels = cut(self.slide, self.overview, placement, size)
            sharpness = focus(pixels, patch_mpp, self.slide.mpp)
            if sharpness is not None and sharpness < self.settings.min_focus:
                yield Patch(replace(placement, dropped=OUT_OF_FOCUS), None, sharpness)
            else:
                yield Patch(placement, pixels, sharpness)


@contextmanager
def survey(path: Path, source: Path | None, mpp: float | None, settings: PatchSettings) -> Iterator[Survey]:
    """Open a slide and find its epidermis, in the annotation or mask `source` if there is one."""
    with open_slide(path, mpp) as slide:
        overview = Overview(slide)
        yield Survey(slide, overview, find_lines(slide, overview, source, settings), settings)


def source_region(slide: Slide, placement: Placement, size: int) -> tuple[int, Box]:
    """The level that a patch is read from, and the box there."""
    pixel = math.hypot(*placement.axes[0]) / size
    level = slide.level_for(pixel * slide.mpp)
    corners = placement.corners / slide.pyramid.downsamples[level]
    margin = _MARGIN * max(1.0, pixel / slide.pyramid.downsamples[level])
    left, top = np.floor(corners.min(axis=0) - margin).astype(int).tolist()
    right, bottom = np.ceil(corners.max(axis=0) + margin).astype(int).tolist()
    return level, (left, top, right, bottom)


def cut(slide: Slide, overview: Overview, placement: Placement, size: int) -> np.ndarray:
    """The patch as uint8 RGB."""
    level, box = source_region(slide, placement, size)
    downsample = slide.pyramid.downsamples[level]
    region = slide.read(level, box, slide.pyramid.background, tuple(overview.glass.astype(int).tolist()))
    if overview.black_border is not None:
        region = _without_border(region, overview, np.multiply(box, slide.level_mpp(level)))

    corner, steps = placement.corners[0] / downsample - box[:2], placement.axes / downsample / size
    # Turning only interpolates, so any shrinking is done first, by a filter that antialiases.
    if (shrink := math.hypot(*steps[0])) > 1.05:
        smaller = region.resize(
            (round(region.width / shrink), round(region.height / shrink)),
            Image.Resampling.LANCZOS,
            reducing_gap=2,
        )
        scale = np.divide(smaller.size, region.size)
        region, corner, steps = smaller, corner * scale, steps * scale
    matrix = np.column_stack([steps.T, corner]).ravel().tolist()
    return np.asarray(
        region.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    )


def focus(patch: np.ndarray, patch_mpp: float, slide_mpp: float) -> float | None:
    """Detail the size of nuclei over coarser contrast, whatever the stain: about 1 when sharp, 0.1 when lost.

    None if the slide or the patch has too few pixels, or too little contrast, to tell.
    """
    # Averaging first keeps the camera's noise from passing for detail.
    cell = max(1, round(max(_DETAIL_UM, 1.2 * slide_mpp) / patch_mpp))
    green = np.asarray(Image.fromarray(patch[..., 1]).convert("F").reduce(cell))
    if slide_mpp > _COARSEST_MPP or len(green) <= 2 * _COARSE_CELLS:
        return None
    fine = sum(np.square(np.diff(green, 2, axis)).mean() for axis in (0, 1))
    coarse = sum(
        np.square(turned[_COARSE_CELLS:] - turned[:-_COARSE_CELLS]).mean() for turned in (green, green.T)
    )
    return math.sqrt(fine / coarse) if coarse > _NOISE else None


def _without_border(region: Image.Image, overview: Overview, box_um: np.ndarray) -> Image.Image:
    assert overview.black_border is not None
    grid = overview.black_border
    cells = (box_um - grid.origin * 2) / grid.mpp
    border = Image.fromarray(grid.values).transform(region.size, Image.Transform.EXTENT, cells.tolist())
    if border.getbbox() is None:
        return region
    pixels = np.array(region)
    pixels[np.asarray(border) & is_black(pixels, 4 * BLACK_LEVEL)] = 255
    return Image.fromarray(pixels)
