"""Which reader opens a file, and what to do about a format that none reads."""

from pathlib import Path
from typing import Any

import openslide
import tifffile

from skincaption.core.errors import InputError
from skincaption.slides.reading import pyramids, tiff
from skincaption.slides.reading.pyramids import Chunks, Picture, Pyramid, Scan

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
    elif scan.number or scan.channels or scan.size[0] * scan.size[1] > pyramids.MAX_UNTILED_PIXELS:
        cause = "stored turned or mirrored" if tiff.is_turned(page) else "not 8-bit or 16-bit RGB"
        raise InputError(f"The scan in {path} is {cause}. Export it as an upright, tiled RGB TIFF.")
    else:
        pyramid = Picture(path)
    pyramid.recorded_mpp, pyramid.profile = scan.mpp, page.iccprofile
    return pyramid
