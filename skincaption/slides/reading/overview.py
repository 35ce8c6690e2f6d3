"""A slide at about five microns per pixel, and where on it there is tissue."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from skincaption.data.images import WHITE, unscanned
from skincaption.slides.reading.reader import Slide

_FINE_MPP = 5.0
_COARSE_MPP = 15.0
_MAX_PIXELS = 40_000_000
_BLOCK = 2048
_WIDEST_INK_UM = 200.0
# Optical densities are natural logarithms of glass over pixel.
_MIN_STAIN = 0.045
_MIN_GREY = 0.15
_SMOOTH = 0.02
_GLASS_GREEN, _TINTED_GLASS_GREEN = 0.86, 0.75
_LIGHTING_MPP = 90.0
_MAX_SMEAR = 0.15
_MAX_SHADE = 0.8
_GAP_UM = 40.0
_WIDEST_HOLE_UM = 250.0
_NARROWEST_STROKE_UM = 45.0
_MAX_EOSIN_REDNESS = 0.3


@dataclass(frozen=True)
class Grid:
    """Values on square cells, `mpp` microns wide, whose first corner lies at `origin` microns."""

    values: np.ndarray
    mpp: float
    origin: tuple[float, float] = (0.0, 0.0)

    def sample(self, places: np.ndarray, order: int = 1) -> np.ndarray:
        """The values at `places` (..., 2). Off the grid, the nearest edge's."""
        cells = np.moveaxis((places - self.origin) / self.mpp - 0.5, -1, 0)[::-1]
        planes = np.moveaxis(np.atleast_3d(self.values), -1, 0)
        sampled = [ndimage.map_coordinates(p, cells, np.float32, order, mode="nearest") for p in planes]
        return np.stack(sampled, axis=-1) if self.values.ndim == 3 else sampled[0]

    def covers(self, places: np.ndarray) -> np.ndarray:
        cells = (places - self.origin) / self.mpp
        return ((cells >= 0) & (cells <= self.values.shape[1::-1])).all(axis=-1)

    def holding(self, values: np.ndarray) -> "Grid":
        return Grid(values, self.mpp, self.origin)

    def places(self, cells: np.ndarray) -> np.ndarray:
        """Microns (x, y) of cells (row, column)."""
        return (cells[:, ::-1] + 0.5) * self.mpp + self.origin


class Overview:
    """`picture` holds uint8 RGB, with all that was not scanned in white."""

    def __init__(self, slide: Slide) -> None:
        picture, mpp, origin = _read_reduced(slide)
        factor = max(1, round(_COARSE_MPP / mpp))
        self.black_border = _black_border(Grid(np.asarray(picture.reduce(factor)), mpp * factor, origin))
        if self.black_border is not None:
            border = Image.fromarray(self.black_border.values)
            picture.paste(
                WHITE,
                mask=border.resize((border.width * factor, border.height * factor)).crop(
                    (0, 0, *picture.size)
                ),
            )
        self.picture = Grid(np.asarray(picture), mpp, origin)
        self.coarse = Grid(np.asarray(picture.reduce(factor)), mpp * factor, origin)
        self._roughness = _roughness(self.coarse.values)
        is_scanned = (
            np.ones(self._roughness.shape, bool) if self.black_border is None else ~self.black_border.values
        )
        self._is_smooth = (self._roughness <= _SMOOTH) & is_scanned
        self.glass = _glass_colour(self.coarse.values, self._is_smooth, is_scanned)

    def density(self, pixels: np.ndarray) -> np.ndarray:
        """Optical density in red, green and blue."""
        return np.maximum(np.log(self.glass / np.maximum(pixels, 4, dtype=np.float32)), 0)

    def shows(self, places: np.ndarray) -> np.ndarray:
        """Whether `places` were scanned."""
        is_black = self.black_border is not None and self.black_border.sample(places, order=0) > 0
        return self.picture.covers(places) & np.logical_not(is_black)

    @cached_property
    def eosin_redness(self) -> float:
        """Red over green density in the pinkest dense tissue: how much red this slide's eosin absorbs."""
        red, green, _ = self.density(self.coarse.values[self.stained.values]).T
        if not green.any():
            return 0.0
        dense = green >= np.median(green[green > 0])
        # Less than all of it, because in a thick lesion the pinkest tissue may be epidermis.
        return 0.7 * min(float(np.percentile(red[dense] / green[dense], 5)), _MAX_EOSIN_REDNESS)

    @cached_property
    def lighting(self) -> Grid:
        """The colour of the nearest empty glass, which dark corners and smears of stain change."""
        step = max(1, round(_LIGHTING_MPP / self.coarse.mpp))
        shares = np.asarray(Image.fromarray(self._is_smooth.astype(np.float32)).reduce(step))
        planes = [
            Image.fromarray(np.multiply(plane, self._is_smooth, dtype=np.float32)).reduce(step)
            for plane in np.moveaxis(self.coarse.values, -1, 0)
        ]
        pixels = np.dstack(list(map(np.asarray, planes))) / np.maximum(shares, 1e-6)[..., None]
        density = np.log(self.glass / np.maximum(pixels, 4))
        is_glass = (
            (shares > 0.3) & (np.ptp(density, axis=-1) < _MAX_SMEAR) & (density.max(axis=-1) < _MAX_SHADE)
        )
        # Pure white is padding, unless the glass is as white.
        is_glass &= (pixels.min(axis=-1) < 254) | (self.glass.min() > 250)
        if is_glass.any():
            nearest = ndimage.distance_transform_edt(~is_glass, return_distances=False, return_indices=True)
            pixels = ndimage.median_filter(pixels[tuple(nearest)], (3, 3, 1))
        else:
            pixels[...] = self.glass
        return Grid(pixels, self.coarse.mpp * step, self.coarse.origin)

    @cached_property
    def stained(self) -> Grid:
        """Where anything but a marker's stroke lies on the glass. Tissue is coloured or rough; shade is neither."""
        step = round(self.lighting.mpp / self.coarse.mpp)
        rows, columns = (np.arange(side) // step for side in self._roughness.shape)
        glass = self.lighting.values.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
        red, green, blue = np.moveaxis(
            np.log(np.maximum(glass / np.maximum(self.coarse.values, 4), 1)), -1, 0
        )
        most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
        is_rough = ndimage.binary_erosion(self._roughness > _SMOOTH, border_value=1)
        is_stained = (
            (most - least > _MIN_STAIN + 0.1 * least) | ((least > _MIN_GREY) & is_rough) | (least > 0.7)
        )
        # Both stains absorb green most. Green, blue and black markers do not, and nor does a bubble's rim.
        is_ink = (red > 1.2 * green + 0.1) | ((least > 1.2) & (least > 0.85 * most))
        width = round(_NARROWEST_STROKE_UM / self.coarse.mpp) | 1
        is_stroke = ndimage.maximum_filter(ndimage.minimum_filter(is_ink, width), width + 2)
        return self.coarse.holding(_continued_under(is_stained, is_stroke))

    @cached_property
    def tissue(self) -> Grid:
        """Whole pieces of tissue, with their lacy keratin, clefts and fat, but not wide glass that they enclose."""
        is_glass = ~closed(self.stained.values, _GAP_UM / self.coarse.mpp)
        glass, count = ndimage.label(is_glass)
        is_open = np.zeros(count + 1, bool)
        is_open[np.concatenate([glass[0], glass[-1], glass[:, 0], glass[:, -1]])] = True
        is_open[glass[ndimage.minimum_filter(is_glass, math.ceil(_WIDEST_HOLE_UM / self.coarse.mpp))]] = True
        is_open[0] = False
        return self.coarse.holding(~is_open[glass])


def closed(mask: np.ndarray, radius: float) -> np.ndarray:
    """Fill gaps narrower than a disc of `radius` cells. What runs off the grid is taken to go on."""
    margin = math.ceil(2 * radius)
    return ~_widen(~_widen(np.pad(mask, margin, mode="edge"), radius), radius)[margin:-margin, margin:-margin]


def _continued_under(mask: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Each hidden cell takes the value of the nearest one that can be seen."""
    mask = mask.copy()
    for spans in ndimage.find_objects(ndimage.label(is_hidden)[0]):
        box = tuple(slice(max(span.start - 1, 0), span.stop + 1) for span in spans)
        nearest = ndimage.distance_transform_edt(is_hidden[box], return_distances=False, return_indices=True)
        mask[box] = mask[box][tuple(nearest)]
    return mask


def _widen(mask: np.ndarray, radius: float) -> np.ndarray:
    """Dilate by a disc of `radius` cells."""
    y, x = np.ogrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    return ndimage.binary_dilation(mask, x**2 + y**2 <= radius**2)


def _read_reduced(slide: Slide) -> tuple[Image.Image, float, tuple[float, float]]:
    scanned = np.array(slide.pyramid.scanned or (0, 0, *slide.size))
    area = float(np.prod((scanned[2:] - scanned[:2]) * slide.mpp))
    finest = math.sqrt(area / _MAX_PIXELS)
    level = slide.level_for(max(1.65 * _FINE_MPP, finest))
    mpp = slide.level_mpp(level)
    factor = max(1, round(_FINE_MPP / mpp), math.ceil(finest / mpp))

    limit = slide.pyramid.sizes[level] * 2
    left, top, right, bottom = np.clip(np.rint(scanned * slide.mpp / mpp), 0, limit).astype(int).tolist()
    block_width = right - left if slide.pyramid.in_strips else _BLOCK // factor * factor + factor
    block_height = _BLOCK**2 // block_width // factor * factor + factor
    picture = Image.new("RGB", (-(-(right - left) // factor), -(-(bottom - top) // factor)))
    for y in range(top, bottom, block_height):
        for x in range(left, right, block_width):
            block = slide.read(level, (x, y, min(x + block_width, right), min(y + block_height, bottom)))
            picture.paste(block.reduce(factor), ((x - left) // factor, (y - top) // factor))
    return picture, mpp * factor, (left * mpp, top * mpp)


def _black_border(coarse: Grid) -> Grid | None:
    """What a stitcher left black: reaching the image's edge, or too wide to be ink."""
    border = unscanned(coarse.values, math.ceil(_WIDEST_INK_UM / coarse.mpp))
    return coarse.holding(_widen(border, 1.5)) if border.any() else None


def _roughness(pixels: np.ndarray) -> np.ndarray:
    """The range of green among neighbouring cells, as a share of the brightest. An even slope of light is not rough."""
    green = np.ascontiguousarray(pixels[..., 1])
    brightest = ndimage.maximum_filter(green, 3)
    extended = np.pad(green.astype(np.float32), 1, mode="reflect", reflect_type="odd")
    bumps = np.abs(green - ndimage.uniform_filter(extended, 3)[1:-1, 1:-1])
    spread = np.minimum(brightest - ndimage.minimum_filter(green, 3), 2.5 * ndimage.maximum_filter(bumps, 3))
    return spread / np.maximum(brightest, 1)


def _glass_colour(pixels: np.ndarray, is_smooth: np.ndarray, is_scanned: np.ndarray) -> np.ndarray:
    """The colour of empty glass, which the lamp and the camera tint."""
    some = (slice(None, None, math.ceil(math.sqrt(is_smooth.size / 200_000))),) * 2
    pixels, is_empty = pixels[some][is_scanned[some]].astype(np.float32), is_smooth[some][is_scanned[some]]
    if not len(pixels):
        return np.array(WHITE, np.float32)
    is_empty &= pixels[:, 1] > _TINTED_GLASS_GREEN * pixels.max(axis=1)
    is_white = pixels.min(axis=1) >= 254
    # Pure white may be padding around a darker scan. Real glass is brighter than the tissue on it.
    tinted, rest = pixels[is_empty & ~is_white], pixels[~is_empty & ~is_white]
    if len(tinted) > 0.01 * len(rest) > 0:
        # The darker half may be shade or a marker's stroke.
        glass = np.median(tinted[tinted[:, 1] >= np.median(tinted[:, 1])], axis=0)
        if glass[1] > np.percentile(rest[:, 1], 75):
            return np.maximum(glass, 1)
    brightest = np.maximum(np.percentile(pixels, 99.5, axis=0), 1).astype(np.float32)
    # Where tissue fills the image, even the brightest pixels are pink.
    return brightest if brightest[1] > _GLASS_GREEN * brightest.max() else np.full(3, brightest.max())
