"""What a TIFF file holds: which image is the scan, its scale and colours, and which images are its levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from skincaption.core import progress
from skincaption.core.errors import InputError

_ROUNDING_PX = 2


@dataclass(frozen=True)
class Level:
    """Width and height of the image and of its tiles. `resolution` is in any unit, if it is recorded."""

    size: tuple[int, int]
    tile: tuple[int, int]
    resolution: float | None = None


def downsamples(levels: Sequence[Level]) -> dict[int, float]:
    """The downsample of each level, by its number, finest first.

    One that is in doubt is left out: a finer level gives the same patches, only more slowly.
    """
    found = {0: 1.0}
    for number, level in enumerate(levels[1:], start=1):
        if (downsample := _downsample(levels[0], level)) and downsample > max(found.values()):
            found[number] = downsample
    return found


def _downsample(full: Level, level: Level) -> float | None:
    ratios = np.divide(full.size, level.size)
    by_size = float(ratios.mean())

    def padding(downsample: float) -> np.ndarray:
        return level.size - np.divide(full.size, downsample)

    def fits(downsample: float) -> bool:
        return bool(((padding(downsample) > -_ROUNDING_PX) & (padding(downsample) < level.tile)).all())

    def is_unpadded(downsample: float) -> bool:
        return bool(np.abs(padding(downsample)).max() <= _ROUNDING_PX)

    recorded = full.resolution / level.resolution if full.resolution and level.resolution else 1
    if recorded > 1 and fits(recorded):
        return by_size if is_unpadded(recorded) else recorded
    # The shorter side's ratio suffers more from rounding.
    has_proportions = is_unpadded(ratios[np.argmax(full.size)])
    if not np.mod(level.size, level.tile).any():  # so it may have been padded to whole tiles
        if level.size == level.tile:
            return None
        power = 2.0 ** math.ceil(math.log2(ratios.max()) - 0.02)
        if fits(power) and not is_unpadded(power):
            return None if has_proportions else power
    return by_size if has_proportions else None


_MICRONS_PER_TIFF_UNIT = {tifffile.RESUNIT.INCH: 25_400.0, tifffile.RESUNIT.CENTIMETER: 10_000.0}
_MICRONS_PER_UNIT = {
    name: microns
    for microns, names in {
        1e-3: "nm nanometer nanometre",
        1.0: "\u00b5m \u03bcm \\u00b5m um micron micrometer micrometre",
        1e3: "mm millimeter millimetre",
        1e4: "cm centimeter centimetre",
        1e6: "m meter metre",
    }.items()
    for name in names.split()
}
_NOT_SCANS = ("label", "macro", "overview", "thumbnail")
_COLOURS = ("red", "green", "blue")


@dataclass(frozen=True)
class TiffImage:
    """One of a file's images. `channels` has the pages of red, green and blue, if each has its own."""

    number: int
    size: tuple[int, int]
    name: str
    mpp: tuple[float, float] | None
    bits: int
    channels: tuple[int, ...]


def find_scan(path: Path, tiff: Any) -> TiffImage:
    """The first of the finest images. If others may show tissue too, a warning says that they are left out."""
    images = [
        _describe(tiff, number, element)
        for number, element in enumerate(_ome_images(tiff))
        if not (number and tiff.series[number].keyframe.is_reduced)
    ]
    images = [one for one in images if not one.name.lower().startswith(_NOT_SCANS)] or images
    if scales := {one: one.mpp[0] for one in images if one.mpp}:
        images = list(scales)
        scan = next(one for one in images if scales[one] <= 1.1 * min(scales.values()))
    else:
        scan = max(images, key=lambda one: one.size[0] * one.size[1])
    _refuse_stack(path, tiff.series[scan.number], is_rgb=bool(scan.channels))
    if others := [_named(one) for one in images if one != scan]:
        progress.warn(
            f"{path.name} holds several images. Only {_named(scan)} is read, and these are left out: "
            f"{progress.first_few(others, 5)}. If one is another scene, export it as a file of its own."
        )
    return scan


def level_of(page: Any) -> Level:
    tile = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
    resolution = page.resolution[0] if "XResolution" in page.tags else None
    return Level((page.imagewidth, page.imagelength), tile, resolution)


def is_turned(page: Any) -> bool:
    return page.tags.valueof("Orientation", 1) != 1


def is_plain(page: Any) -> bool:
    """Whether the stored numbers are the picture itself, with no palette, inks or turning to apply."""
    colours = page.photometric.name
    return (
        (colours in ("RGB", "MINISBLACK") or (colours == "YCBCR" and page.compression.name == "JPEG"))
        and page.dtype in (np.uint8, np.uint16)
        and not is_turned(page)
    )


def refuse_truncated(tiff: Any) -> None:
    """OpenSlide would open such a file, silently less its missing levels."""
    ends = [
        np.add(page.dataoffsets, page.databytecounts).max(initial=0)
        for series in tiff.series
        for page in (level.keyframe for level in series.levels)
    ]
    if not ends or max(ends) > tiff.filehandle.size:
        raise OSError("the file is truncated")


def _named(image: TiffImage) -> str:
    return f"image {image.number + 1} ({image.size[0]} x {image.size[1]} pixels)"


def _ome_images(tiff: Any) -> list[Any]:
    """For each series, its OME description or None. One that describes no data in this file has no series."""
    elements = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image") if tiff.is_ome else iter(())

    def describes(element: Any, page: Any) -> bool:
        return (
            element.find(f"{{*}}Pixels[@SizeX='{page.imagewidth}'][@SizeY='{page.imagelength}']") is not None
        )

    return [
        next((one for one in elements if describes(one, series.keyframe)), None) for series in tiff.series
    ]


def _describe(tiff: Any, number: int, element: Any) -> TiffImage:
    series = tiff.series[number]
    page, size = series.keyframe, level_of(series.keyframe).size
    if element is None:
        bits = int(np.max(page.tags.valueof("MaxSampleValue", 0))).bit_length() or page.bitspersample
        return TiffImage(number, size, series.name or "", _tagged_mpp(tiff, page), bits, ())

    pixels = element.find("{*}Pixels")
    across, down = (_ome_mpp(pixels, axis) for axis in "XY")
    mpp = (across, down or across) if across else _tagged_mpp(tiff, page)
    names = [channel.get("Name", "").strip().lower() for channel in pixels.iterfind("{*}Channel")]
    initials = [name[0] if name in _COLOURS else name for name in names]
    is_rgb = sorted(initials) == sorted("rgb") and series.axes == "CYX"
    channels = tuple(map(initials.index, "rgb")) if is_rgb else ()
    bits = int(pixels.get("SignificantBits", page.bitspersample))
    return TiffImage(number, size, element.get("Name", ""), mpp, bits, channels)


def _microns_per(unit: str) -> float | None:
    return _MICRONS_PER_UNIT.get(unit.lower().removesuffix("s"))


def _ome_mpp(pixels: Any, axis: str) -> float:
    unit = _microns_per(pixels.get(f"PhysicalSize{axis}Unit", "um"))
    return float(pixels.get(f"PhysicalSize{axis}", 0)) * (unit or 0)


def _tagged_mpp(tiff: Any, page: Any) -> tuple[float, float] | None:
    imagej = tiff.imagej_metadata or {}
    across = _microns_per(str(imagej.get("unit"))) or _MICRONS_PER_TIFF_UNIT.get(page.resolutionunit)
    if across and "XResolution" in page.tags and all(page.resolution):
        down = _microns_per(str(imagej.get("yunit"))) or across
        return across / page.resolution[0], down / page.resolution[1]
    return None


def _refuse_stack(path: Path, series: Any, is_rgb: bool) -> None:
    kinds = {"C": "channels", "Z": "focal planes", "T": "time points", "S": "channels"}
    has_colours = series.keyframe.photometric.name != "MINISBLACK"
    extra = [
        f"{count} {kinds.get(axis, 'pages')}"
        for axis, count in zip(series.axes, series.shape, strict=True)
        if axis not in "YX" and count > (1 if axis != "S" else 4 if has_colours else 2)
    ]
    if extra and not is_rgb:
        raise InputError(
            f"{path} has {' and '.join(extra)}, like a fluorescence image or a z-stack. "
            "Export one brightfield plane as RGB."
        )
