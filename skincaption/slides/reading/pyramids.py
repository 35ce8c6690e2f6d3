"""The three ways to get at a slide's pixels: OpenSlide, TIFF chunks, and a whole picture in memory."""

import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import openslide
import tifffile
from defusedxml import ElementTree
from PIL import Image, ImageColor, ImageOps

from skincaption.core.errors import InputError
from skincaption.data.images import WHITE

MAX_UNTILED_PIXELS = 170_000_000
_CACHE_BYTES = 192 * 2**20
_MICRONS_PER_TIFF_UNIT = {tifffile.RESUNIT.INCH: 25_400.0, tifffile.RESUNIT.CENTIMETER: 10_000.0}
_MICRONS_PER_OME_UNIT = {"µm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}

Box = tuple[int, int, int, int]
Colour = tuple[int, int, int]


class Pyramid:
    """One image at one or more resolutions, finest first."""

    sizes: list[tuple[int, int]]
    downsamples: list[float]
    recorded_mpp: tuple[float, float] | None = None
    background: Colour = WHITE
    scanned: Box | None = None
    in_strips = False

    def read(self, level: int, box: Box) -> Image.Image:
        """The pixels of `box` (left, top, right, bottom), which lies inside the level, in any Pillow mode."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def open_pyramid(path: Path) -> Pyramid:
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor not in (None, "generic-tiff", "aperio"):
        return _Scan(path)
    with path.open("rb") as file:
        is_tiff = file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    if not is_tiff:
        return _Picture(path)

    with tifffile.TiffFile(path) as tiff:
        _refuse_truncated(tiff)
        if vendor == "aperio":
            return _Scan(path)
        _refuse_stack(path, tiff.series[0])
        page = tiff.series[0].keyframe
        # OpenSlide sees neither the smaller levels nor the scale of an OME-TIFF.
        if vendor and not (tiff.is_ome or page.subifds) and page.dtype == np.uint8:
            return _Scan(path)
        mpp, is_plain = _tiff_mpp(tiff), _is_plain(page)
    pyramid = _Chunks(path) if is_plain else _Picture(path)
    pyramid.recorded_mpp = mpp
    return pyramid


def load_picture(path: Path) -> Image.Image:
    """A whole image, upright, in the mode that it was saved in."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as picture,
        ):
            if picture.width * picture.height > MAX_UNTILED_PIXELS:
                raise Image.DecompressionBombError
            picture.load()
            ImageOps.exif_transpose(picture, in_place=True)
            return picture
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{path} is damaged, or in no format that OpenSlide or Pillow reads. Export it as TIFF."
        ) from None


class _Scan(Pyramid):
    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        self.sizes = list(self._slide.level_dimensions)
        self.downsamples = list(self._slide.level_downsamples)
        recorded = {key.removeprefix("openslide."): text for key, text in self._slide.properties.items()}
        if "mpp-x" in recorded:
            self.recorded_mpp = float(recorded["mpp-x"]), float(recorded.get("mpp-y", recorded["mpp-x"]))
        if "background-color" in recorded:
            self.background = ImageColor.getrgb(f"#{recorded['background-color']}")[:3]
        if "bounds-x" in recorded:
            x, y, width, height = (int(recorded[f"bounds-{key}"]) for key in ("x", "y", "width", "height"))
            self.scanned = x, y, x + width, y + height

    def read(self, level: int, box: Box) -> Image.Image:
        left, top, right, bottom = box
        corner = round(left * self.downsamples[level]), round(top * self.downsamples[level])
        return self._slide.read_region(corner, level, (right - left, bottom - top))

    def close(self) -> None:
        self._slide.close()


class _Picture(Pyramid):
    def __init__(self, path: Path) -> None:
        self._picture = load_picture(path)
        self.sizes, self.downsamples = [self._picture.size], [1.0]
        if all(dpi := self._picture.info.get("dpi", (0, 0))):
            self.recorded_mpp = 25_400 / float(dpi[0]), 25_400 / float(dpi[1])

    def read(self, level: int, box: Box) -> Image.Image:
        return self._picture.crop(box)

    def close(self) -> None:
        self._picture.close()


class _Chunks(Pyramid):
    """A grey or RGB TIFF of any size, decoded one tile or strip at a time."""

    def __init__(self, path: Path) -> None:
        self._tiff = tifffile.TiffFile(path)
        self._pages = [level.keyframe for level in self._tiff.series[0].levels]
        self.sizes = [(page.imagewidth, page.imagelength) for page in self._pages]
        self.downsamples = [float(np.mean(np.divide(self.sizes[0], size))) for size in self.sizes]
        self.in_strips = not self._pages[0].is_tiled
        chunk_pixels = max(int(np.prod(_chunk_shape(page))) for page in self._pages)
        if chunk_pixels > MAX_UNTILED_PIXELS:
            self.close()
            raise _too_large(path)
        self._chunk = lru_cache(max(3, min(4096, _CACHE_BYTES // (4 * chunk_pixels))))(self._decode)

    def read(self, level: int, box: Box) -> Image.Image:
        page = self._pages[level]
        left, top, right, bottom = box
        planes, _, height, width, samples = page.shaped
        chunk_height, chunk_width = _chunk_shape(page)
        down, across = -(-height // chunk_height), -(-width // chunk_width)
        pixels = np.full((bottom - top, right - left, planes, samples), 255, np.uint8)
        for plane, (row, to_y, from_y), (column, to_x, from_x) in product(
            range(planes), _overlaps(top, bottom, chunk_height), _overlaps(left, right, chunk_width)
        ):
            if (chunk := self._chunk(level, (plane * down + row) * across + column)) is not None:
                pixels[to_y, to_x, plane] = chunk[from_y, from_x]
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)

    def close(self) -> None:
        self._tiff.close()

    def _decode(self, level: int, index: int) -> np.ndarray | None:
        page = self._pages[level]
        if not page.databytecounts[index]:
            return None
        self._tiff.filehandle.seek(page.dataoffsets[index])
        stored = self._tiff.filehandle.read(page.databytecounts[index])
        chunk = page.decode(stored, index, jpegtables=page.jpegtables)[0][0]
        if page.bitspersample == 8:
            return chunk
        return np.rint(chunk * np.float32(255 / (2**page.bitspersample - 1))).astype(np.uint8)


def _chunk_shape(page: Any) -> tuple[int, int]:
    return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)


def _overlaps(start: int, stop: int, chunk: int) -> Iterator[tuple[int, slice, slice]]:
    """Each chunk that start..stop touches: its number, and the shared part in the range and in the chunk."""
    for number in range(start // chunk, -(-stop // chunk)):
        low, high = max(start, number * chunk), min(stop, (number + 1) * chunk)
        yield number, slice(low - start, high - start), slice(low - number * chunk, high - number * chunk)


def _is_plain(page: Any) -> bool:
    """Whether the stored numbers are the picture itself, with no palette, inks or turning to apply."""
    colours = page.photometric.name
    return (
        (colours in ("RGB", "MINISBLACK") or (colours == "YCBCR" and page.compression.name == "JPEG"))
        and page.dtype in (np.uint8, np.uint16)
        and page.tags.valueof("Orientation", 1) == 1
    )


def _tiff_mpp(tiff: Any) -> tuple[float, float] | None:
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels").attrib
        unit = _MICRONS_PER_OME_UNIT.get(pixels.get("PhysicalSizeXUnit", "µm"))
        if unit and (across := pixels.get("PhysicalSizeX")):
            return float(across) * unit, float(pixels.get("PhysicalSizeY", across)) * unit
    page = tiff.series[0].keyframe
    in_microns = (tiff.imagej_metadata or {}).get("unit") in ("micron", "um", "µm", "\\u00B5m")
    unit = 1.0 if in_microns else _MICRONS_PER_TIFF_UNIT.get(page.resolutionunit)
    if unit and "XResolution" in page.tags and all(page.resolution):
        return unit / page.resolution[0], unit / page.resolution[1]
    return None


def _refuse_truncated(tiff: Any) -> None:
    """OpenSlide would open such a file, silently less its missing levels."""
    ends = [
        np.add(page.dataoffsets, page.databytecounts).max(initial=0)
        for series in tiff.series
        for page in (level.keyframe for level in series.levels)
    ]
    if not ends or max(ends) > tiff.filehandle.size:
        raise OSError("the file is truncated")


def _refuse_stack(path: Path, series: Any) -> None:
    kinds = {"C": "channels", "Z": "focal planes", "T": "time points", "S": "channels"}
    has_colours = series.keyframe.photometric.name != "MINISBLACK"
    extra = [
        f"{count} {kinds.get(axis, 'pages')}"
        for axis, count in zip(series.axes, series.shape, strict=True)
        if axis not in "YX" and count > (1 if axis != "S" else 4 if has_colours else 2)
    ]
    if extra:
        raise InputError(
            f"{path} has {' and '.join(extra)}, like a fluorescence image or a z-stack. "
            "Export one brightfield plane as RGB."
        )


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} holds over {MAX_UNTILED_PIXELS // 10**6} megapixels in one piece. Save it as a tiled TIFF."
    )
