"""A slide of known scale, whatever its file format."""

import hashlib
import math
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import openslide
from PIL import Image

from skincaption.core.errors import InputError
from skincaption.data.images import WHITE, to_rgb
from skincaption.slides.reading.pyramids import Box, Colour, Pyramid, open_pyramid

# From a 100x oil lens to a 1x scan. Outside it lie the print resolutions that image editors write.
_PLAUSIBLE_MPP = 0.05, 10.0
_COARSEST_MPP = 40.0
# A downsample of 4.0003, or a scanner's 0.3142 for 0.314, still serves the size that was meant.
_LEVEL_SLACK = 1.02
_DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    RuntimeError,
    IndexError,
    struct.error,
    openslide.OpenSlideError,
)


@dataclass(frozen=True)
class Slide:
    path: Path
    pyramid: Pyramid
    mpp: float

    @property
    def size(self) -> tuple[int, int]:
        return self.pyramid.sizes[0]

    def level_for(self, mpp: float) -> int:
        """The coarsest level that need not be enlarged to give `mpp`; failing that, the finest."""
        fine_enough = [
            self.level_mpp(level) <= mpp * _LEVEL_SLACK for level in range(len(self.pyramid.sizes))
        ]
        return max(sum(fine_enough) - 1, 0)

    def level_mpp(self, level: int) -> float:
        return self.mpp * self.pyramid.downsamples[level]

    def read(self, level: int, box: Box, unscanned: Colour = WHITE, beyond: Colour = WHITE) -> Image.Image:
        """`box`, in the level's own pixels, as RGB. What is transparent, and what is off the image, is filled."""
        left, top, right, bottom = box
        width, height = self.pyramid.sizes[level]
        inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        with naming_damage(self.path):
            region = self.pyramid.read(level, inside)
            is_opaque = region.mode == "RGBA" and region.getchannel("A").histogram()[255] == math.prod(
                region.size
            )
            region = to_rgb(region.convert("RGB") if is_opaque else region, unscanned, self.pyramid.profile)
        if inside == box:
            return region
        padded = Image.new("RGB", (right - left, bottom - top), beyond)
        padded.paste(region, (inside[0] - left, inside[1] - top))
        return padded


@contextmanager
def open_slide(path: Path, mpp: float | None = None) -> Iterator[Slide]:
    """Open a slide or a plain image. `mpp`, in microns per pixel, overrides the file's own scale."""
    with naming_damage(path):
        pyramid = open_pyramid(path)
    with closing(pyramid):
        _refuse_oblong_pixels(path, pyramid)
        yield Slide(path, pyramid, _recorded_mpp(path, pyramid) if mpp is None else mpp)


def check_mpp(mpp: float | None) -> None:
    if mpp is not None and not 0 < mpp <= _COARSEST_MPP:
        raise InputError(
            f"--mpp is the width of one pixel in microns, above 0 and at most {_COARSEST_MPP:g}, not {mpp:g}. "
            "A 20x scan is about 0.5."
        )


def fingerprint(path: Path) -> str:
    """Tells apart two slides of one name, without reading gigabytes."""
    with naming_damage(path), path.open("rb") as file:
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        for quarter in range(4):
            file.seek(size * quarter // 4)
            digest.update(file.read(2**18))
    return f"f{digest.hexdigest()[:11]}"  # the letter keeps a spreadsheet from reading a number


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into a message about `path`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a file that you may read.") from None
    except _DECODING_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}. Copy or export it again.") from error


def _recorded_mpp(path: Path, pyramid: Pyramid) -> float:
    remedy = "Give the width of one pixel in microns with --mpp (a 20x scan is about 0.5)."
    if pyramid.recorded_mpp is None:
        raise InputError(f"{path} does not record its microns per pixel. {remedy}")
    across, down = pyramid.recorded_mpp
    for side in (across, down):
        if not _PLAUSIBLE_MPP[0] <= side <= _PLAUSIBLE_MPP[1]:
            raise InputError(
                f"{path} claims {side:.4g} microns per pixel, which no microscope gives. {remedy}"
            )
    return (across + down) / 2


def _refuse_oblong_pixels(path: Path, pyramid: Pyramid) -> None:
    across, down = pyramid.recorded_mpp or (0, 0)
    is_believed = all(_PLAUSIBLE_MPP[0] <= side <= _PLAUSIBLE_MPP[1] for side in (across, down))
    if is_believed and not math.isclose(across, down, rel_tol=0.02):
        raise InputError(
            f"{path} has pixels of {across:.4g} by {down:.4g} microns, not square. Resample it to square "
            "pixels (in ImageJ, Image > Scale); --mpp cannot mend this."
        )
