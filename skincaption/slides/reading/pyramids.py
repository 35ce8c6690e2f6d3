"""The three ways to get at a slide's pixels, and which one opens a file: OpenSlide, TIFF chunks, or a whole picture."""

import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import openslide
import tifffile
from PIL import Image, ImageColor, ImageOps

from skincaption.core.errors import InputError
from skincaption.data.images import WHITE, to_rgb
from skincaption.slides.reading import tiff

MAX_UNTILED_PIXELS = 500_000_000
_CACHE_BYTES = 192 * 2**20
_DARK_LEVEL = 80

Box = tuple[int, int, int, int]
Colour = tuple[int, int, int]


class Pyramid:
    """One image at one or more resolutions, finest first."""

    sizes: list[tuple[int, int]]
    downsamples: list[float]
    recorded_mpp: tuple[float, float] | None = None
    background: Colour = WHITE
    scanned: Box | None = None
    profile: bytes | None = None
    in_strips = False

    def read(self, level: int, box: Box) -> Image.Image:
        """The pixels of `box` (left, top, right, bottom), which lies inside the level, in any Pillow mode."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def is_dark(self) -> bool:
        """Whether rows across the image show neither glass nor pale tissue."""
        width, height = self.sizes[-1]
        boxes = [(0, top, width, top + 1) for top in range(height // 16, height, height // 8 + 1)]
        rows = [np.asarray(to_rgb(self.read(len(self.sizes) - 1, box), (0, 0, 0))) for box in boxes]
        return bool(np.percentile(np.min(rows, axis=-1), 95) < _DARK_LEVEL)


def load_picture(path: Path) -> Image.Image:
    """A whole image, upright, in the mode that it was saved in."""
    # Pillow's own limit, which only this global sets, is below what stitching programs write.
    usual_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_UNTILED_PIXELS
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
    finally:
        Image.MAX_IMAGE_PIXELS = usual_limit


class Scan(Pyramid):
    """A slide that OpenSlide reads. `pages` are those of a generic TIFF, which may record their resolutions."""

    def __init__(self, path: Path, pages: Sequence[tiff.Level] = ()) -> None:
        self._slide = openslide.OpenSlide(path)
        recorded = {key.removeprefix("openslide."): text for key, text in self._slide.properties.items()}
        downsamples = dict(enumerate(self._slide.level_downsamples))
        # For these formats OpenSlide takes any smaller image for a level, and its size for its downsample.
        if recorded["vendor"] in ("generic-tiff", "dicom"):
            stored = []
            for number, size in enumerate(self._slide.level_dimensions):
                width, height = (
                    int(recorded[f"level[{number}].tile-{side}"]) for side in ("width", "height")
                )
                alike = [page for page in pages if page.size == size]
                stored.append(alike[0] if len(alike) == 1 else tiff.Level(size, (width, height)))
            downsamples = tiff.downsamples(stored)
        self._numbers, self.downsamples = list(downsamples), list(downsamples.values())
        self.sizes = [self._slide.level_dimensions[number] for number in self._numbers]
        if self._slide.color_profile is not None:
            self.profile = self._slide.color_profile.tobytes()
        if "mpp-x" in recorded:
            self.recorded_mpp = float(recorded["mpp-x"]), float(recorded.get("mpp-y", recorded["mpp-x"]))
        if "background-color" in recorded:
            self.background = ImageColor.getrgb(f"#{recorded['background-color']}")[:3]
        if "bounds-x" in recorded:
            x, y, width, height = (int(recorded[f"bounds-{key}"]) for key in ("x", "y", "width", "height"))
            self.scanned = x, y, x + width, y + height

    def read(self, level: int, box: Box) -> Image.Image:
        left, top, right, bottom = box
        number = self._numbers[level]
        factor = self._slide.level_downsamples[number]  # OpenSlide divides by its own figure, right or wrong
        corner = round(left * factor), round(top * factor)
        return self._slide.read_region(corner, number, (right - left, bottom - top))

    def close(self) -> None:
        self._slide.close()


class Picture(Pyramid):
    def __init__(self, path: Path) -> None:
        self._picture = load_picture(path)
        self.sizes, self.downsamples = [self._picture.size], [1.0]
        self.profile = self._picture.info.get("icc_profile")
        if all(dpi := self._picture.info.get("dpi", (0, 0))):
            self.recorded_mpp = 25_400 / float(dpi[0]), 25_400 / float(dpi[1])

    def read(self, level: int, box: Box) -> Image.Image:
        return self._picture.crop(box)

    def close(self) -> None:
        self._picture.close()


class Chunks(Pyramid):
    """A grey or RGB TIFF of any size, decoded one tile or strip at a time.

    Overlapping patches took 4 to 50 times as long through tifffile's Zarr store, which keeps no decoded chunk.
    """

    def __init__(self, path: Path, image: tiff.TiffImage) -> None:
        self._tiff = tifffile.TiffFile(path)
        series = self._tiff.series[image.number].levels
        downsamples = tiff.downsamples([tiff.level_of(level.keyframe) for level in series])
        self._series, self._channels = [series[number] for number in downsamples], image.channels or (0,)
        self._levels = [tiff.level_of(level.keyframe) for level in self._series]
        self.sizes, self.downsamples = [level.size for level in self._levels], list(downsamples.values())
        self.in_strips = not series[0].keyframe.is_tiled
        chunk_pixels = max(level.tile[0] * level.tile[1] for level in self._levels)
        if chunk_pixels > MAX_UNTILED_PIXELS:
            self.close()
            raise _too_large(path)
        self._chunk = lru_cache(max(3, min(4096, _CACHE_BYTES // (4 * chunk_pixels))))(self._in_eight_bits)
        self._white = self._white_level(image.bits)

    def read(self, level: int, box: Box) -> Image.Image:
        page = self._series[level].keyframe
        left, top, right, bottom = box
        planes, _, height, width, samples = page.shaped
        chunk_width, chunk_height = self._levels[level].tile
        down, across = -(-height // chunk_height), -(-width // chunk_width)
        layers = list(product(self._channels, range(planes)))
        pixels = np.full((bottom - top, right - left, len(layers), samples), 255, np.uint8)
        # JPEG's decoder gives RGB only if it sees the three planes together.
        is_ycbcr = planes == 3 and page.photometric.name == "YCBCR"
        if is_ycbcr:
            pixels[:, :, 1:] = 128
        for (layer, (channel, plane)), (row, to_y, from_y), (column, to_x, from_x) in product(
            enumerate(layers), _overlaps(top, bottom, chunk_height), _overlaps(left, right, chunk_width)
        ):
            if (chunk := self._chunk(level, channel, (plane * down + row) * across + column)) is not None:
                pixels[to_y, to_x, layer] = chunk[from_y, from_x]
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        if is_ycbcr:
            return Image.frombytes("YCbCr", (right - left, bottom - top), pixels.tobytes()).convert("RGB")
        return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)

    def close(self) -> None:
        self._tiff.close()

    def _white_level(self, significant_bits: int) -> int:
        """Some programs state the camera's bits, and yet stretch its values over all sixteen."""
        page = self._series[0].keyframe
        if 8 <= significant_bits < page.bitspersample:
            probed = range(0, len(page.dataoffsets), len(page.dataoffsets) // 16 + 1)
            chunks = (self._decode(0, 0, index) for index in probed)
            if all(chunk is None or chunk.max() < 2**significant_bits for chunk in chunks):
                return 2**significant_bits - 1
        return 2**page.bitspersample - 1

    def _in_eight_bits(self, level: int, channel: int, index: int) -> np.ndarray | None:
        chunk = self._decode(level, channel, index)
        if chunk is None or (chunk.dtype == np.uint8 and self._white == 255):
            return chunk
        return np.rint(np.minimum(chunk, self._white) * np.float32(255 / self._white)).astype(np.uint8)

    def _decode(self, level: int, channel: int, index: int) -> np.ndarray | None:
        page = self._series[level][channel]
        if page is None:
            raise OSError("one of its channels is missing")
        if not page.databytecounts[index]:
            return None
        file = page.parent.filehandle
        file.open()  # a channel may lie in a file of its own
        file.seek(page.dataoffsets[index])
        stored = file.read(page.databytecounts[index])
        return page.keyframe.decode(stored, index, jpegtables=page.jpegtables)[0][0]


def _overlaps(start: int, stop: int, chunk: int) -> Iterator[tuple[int, slice, slice]]:
    """Each chunk that start..stop touches: its number, and the shared part in the range and in the chunk."""
    for number in range(start // chunk, -(-stop // chunk)):
        low, high = max(start, number * chunk), min(stop, (number + 1) * chunk)
        yield number, slice(low - start, high - start), slice(low - number * chunk, high - number * chunk)


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} holds over {MAX_UNTILED_PIXELS // 10**6} megapixels in one piece. Save it as a tiled TIFF."
    )


_UNREAD = {
    ".vsi": "an Olympus VSI slide",
    ".ets": "part of an Olympus VSI slide",
    ".czi": "a Zeiss CZI slide",
    ".lif": "a Leica LIF file",
    ".nd2": "a Nikon ND2 file",
    ".isyntax": "a Philips iSyntax slide",
    ".kfb": "a KFBio slide",
    ".ndpis": "a set of Hamamatsu fluorescence scans",
}
_OPENSLIDE_CODECS = ("NONE", "LZW", "JPEG", "DEFLATE", "ADOBE_DEFLATE", "PACKBITS", "ZSTD")


def open_pyramid(path: Path) -> Pyramid:
    with path.open("rb") as file:
        is_tiff = file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    vendor = openslide.OpenSlide.detect_format(path)
    is_generic = vendor in (None, "generic-tiff")
    if kind := _UNREAD.get(path.suffix.lower()):
        return _scan_or_advice(path, kind, is_generic)
    if vendor == "aperio" or (is_generic and is_tiff):
        with tifffile.TiffFile(path) as opened:
            tiff.refuse_truncated(opened)
            if is_generic:
                return _open_tiff(path, opened, is_tiled=vendor is not None)
    if is_generic:
        return Picture(path)
    scan = Scan(path)
    if vendor == "hamamatsu" and scan.is_dark():
        scan.close()
        raise InputError(
            f"{path} is a Hamamatsu scan with a dark background, so of fluorescence, which cannot be converted "
            "to H&E. Give the brightfield scan."
        )
    return scan


def _scan_or_advice(path: Path, kind: str, is_generic: bool) -> Pyramid:
    """Newer versions of OpenSlide read some of these. As a generic TIFF, a VSI gives only its preview."""
    advice = InputError(
        f"{path} is {kind}, which cannot be read here. Export the brightfield scan as a pyramidal RGB OME-TIFF, "
        "from the scanner's software or from QuPath (File > Export images > OME TIFF)."
    )
    if is_generic:
        raise advice
    try:
        return Scan(path)
    except openslide.OpenSlideError as error:
        raise advice from error


def _open_tiff(path: Path, opened: Any, is_tiled: bool) -> Pyramid:
    scan = tiff.find_scan(path, opened)
    page = opened.series[scan.number].keyframe
    pyramid: Pyramid
    # OpenSlide is quicker, but sees no levels in an OME-TIFF, and turns each tile of a turned image by itself.
    if (
        is_tiled
        and not (scan.number or opened.is_ome or page.subifds or tiff.is_turned(page))
        and page.bitspersample == 8
        and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        and page.compression.name in _OPENSLIDE_CODECS
    ):
        stored = [one.aspage() for one in opened.pages]
        pyramid = Scan(path, [tiff.level_of(one) for one in stored if one.is_reduced or one.index == 0])
    elif tiff.is_plain(page):
        pyramid = Chunks(path, scan)
    elif scan.number or scan.channels or scan.size[0] * scan.size[1] > MAX_UNTILED_PIXELS:
        cause = "stored turned or mirrored" if tiff.is_turned(page) else "not 8-bit or 16-bit RGB"
        raise InputError(f"The scan in {path} is {cause}. Export it as an upright, tiled RGB TIFF.")
    else:
        pyramid = Picture(path)
    pyramid.recorded_mpp, pyramid.profile = scan.mpp, page.iccprofile
    return pyramid
