"""The slide at its own resolution, in the square tiles that OpenSeadragon asks for."""

import math
import threading
from contextlib import ExitStack
from typing import Any

from PIL import Image

from skincaption.core.errors import InputError
from skincaption.slides.reading.reader import Slide, fingerprint, open_slide
from skincaption.study.folder import Scan

_REMEDY = "To see the tissue, run `skincaption patches` on the slide again, with the same options."
_TILE_PX = 512
# A file without small levels must be read in full to be shrunk, so it cannot be seen from far away.
_MOST_SHRINKING = 4.1


class Tiles:
    """Keeps one slide open. A tile that is halved `n` times has a pixel for every 2**n of the slide's."""

    def __init__(self) -> None:
        self._lock, self._closing = threading.Lock(), ExitStack()
        self._slides: dict[Scan, Slide] = {}

    def about(self, scan: Scan) -> dict[str, Any]:
        """What the page needs to show the slide, or else a message that says why it cannot."""
        with self._lock:
            try:
                slide = self._open(scan)
            except InputError as error:
                return {"message": f"{error} Only its patches are shown. {_REMEDY}"}
        sizes = {"size": slide.size, "tile": _TILE_PX, "halvings": _most_halvings(slide)}
        return {"scan": sizes | {"mpp": scan.mpp, "origin": scan.origin_um}}

    def tile(self, scan: Scan, halvings: int, column: int, row: int) -> Image.Image | None:
        """None if the slide has no such tile."""
        with self._lock:
            slide = self._open(scan)
            if halvings > _most_halvings(slide):
                return None
            (width, height), step = slide.size, 2**halvings
            left, top = column * _TILE_PX * step, row * _TILE_PX * step
            if left >= width or top >= height:
                return None
            # A pixel more on each side hides the seams between turned tiles.
            right, bottom = min(left + (_TILE_PX + 1) * step, width), min(top + (_TILE_PX + 1) * step, height)
            left, top = max(left - step, 0), max(top - step, 0)
            level = slide.level_for(scan.mpp * step)
            edges = [edge / slide.pyramid.downsamples[level] for edge in (left, top, right, bottom)]
            box = math.floor(edges[0]), math.floor(edges[1]), math.ceil(edges[2]), math.ceil(edges[3])
            region = slide.read(level, box, slide.pyramid.background)
        size = math.ceil((right - left) / step), math.ceil((bottom - top) / step)
        return region.resize(size, Image.Resampling.LANCZOS)

    def close(self) -> None:
        with self._lock:
            self._closing.close()
            self._slides.clear()

    def _open(self, scan: Scan) -> Slide:
        if scan not in self._slides:
            if scan.path is None:
                raise InputError("This folder does not record where the slide is.")
            if not scan.path.exists():
                raise InputError(f"The slide is no longer at {scan.path}.")
            if fingerprint(scan.path) != scan.source_id:
                raise InputError(f"{scan.path} is no longer the slide that was cut.")
            self._closing.close()
            self._slides.clear()
            self._slides[scan] = self._closing.enter_context(open_slide(scan.path, scan.mpp))
        return self._slides[scan]


def _most_halvings(slide: Slide) -> int:
    """Up to the first at which one tile holds the slide, as long as the file has a level near enough."""
    halvings = 0
    while max(slide.size) > _TILE_PX * 2**halvings:
        mpp = slide.mpp * 2 ** (halvings + 1)
        if mpp / slide.level_mpp(slide.level_for(mpp)) > _MOST_SHRINKING:
            break
        halvings += 1
    return halvings
