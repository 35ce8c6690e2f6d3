"""The layers of a slide's patches, outlined and measured. A layer that runs out of a patch is followed in the slide."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np
import shapely
from skimage.measure import find_contours

from skincaption.data.masks import LAYERS
from skincaption.metrics.morphometry import MEASUREMENTS, measure
from skincaption.model import Model
from skincaption.slides.patches import cutting
from skincaption.slides.patches.chart import Place
from skincaption.slides.patches.job import Cells, Cut
from skincaption.slides.patches.placement import Placement
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import Slide, open_slide
from skincaption.stages.batch import Batch
from skincaption.stages.segmenter import Outline, Segmenter
from skincaption.study.records import Outlines

# A coarser slide shows no nuclei.
_COARSEST_CELLULAR_MPP = 2.5
_LEAST_OUTLINED_PX = 30


Measured = tuple[dict[str, float | None], Outlines]
Measurer = Callable[[Batch], list[Measured]]


@contextmanager
def measuring(model: Model, folder: Path, cut: Cut, scan: Path | None) -> Iterator[Measurer]:
    """What measures a batch of the slide's patches, on any thread. `scan` is the slide's file, if at hand."""
    segmenter = model.stage(Segmenter)
    by_path = {
        folder / row["image"]: (row, place) for row, place in zip(cut.rows, cut.chart.places, strict=True)
    }

    def of_patch(pixels: np.ndarray, mask: np.ndarray, row: Cells, place: Place) -> Measured:
        if row.get("upright") == "no":  # a thickness needs the surface on top
            return dict.fromkeys(MEASUREMENTS), {}
        outline = Outline(pixels, mask)
        if beyond:
            corners = (place.corners + cut.chart.origin_um) / cut.mpp
            with suppress(_OffTheScanError):
                outline = segmenter.followed(pixels, mask, partial(beyond.rows, corners, len(pixels)))
        values = measure(outline.pixels, outline.mask, float(row["field_um"]) / len(pixels))
        if cut.mpp > _COARSEST_CELLULAR_MPP:
            values["dermis_cellularity"] = np.nan
        return {name: _rounded(name, value) for name, value in values.items()}, _rings(outline)

    def of_batch(batch: Batch) -> list[Measured]:
        patches = zip(batch.pixels, batch.masks, batch.sources, strict=True)
        return [of_patch(pixels, mask, *by_path[cast(Path, path)]) for pixels, mask, path in patches]

    with open_slide(scan, cut.mpp) if scan else nullcontext() as slide:
        beyond = _Surroundings(slide) if slide else None
        yield of_batch


class _OffTheScanError(Exception):
    """The edge of the image would pass for the end of the epidermis."""


class _Surroundings:
    def __init__(self, slide: Slide) -> None:
        self._slide, self._lock = slide, threading.Lock()

    @cached_property
    def _overview(self) -> Overview:
        return Overview(self._slide)

    def rows(self, corners: np.ndarray, side: int, first: int, count: int) -> np.ndarray:
        """Rows of the frame of a patch of `side` pixels. They may lie above it or below it."""
        axes = corners[[1, 3]] - corners[0]
        centre = corners.mean(axis=0) + axes[1] * first / side
        last = centre + axes[1] * (count / side - 0.5)
        placement = Placement(0, 0, centre, 0, centre, axes)
        with self._lock:
            if first > 0 and not self._overview.shows(last[None] * self._slide.mpp)[0]:
                raise _OffTheScanError
            return cutting.cut(self._slide, self._overview, placement, side)[:count]


def _rounded(name: str, value: float) -> float | None:
    return None if np.isnan(value) else round(value, 1 if name.endswith("_um") else 3)


def _rings(outline: Outline) -> Outlines:
    side, outlines = len(outline.mask[0]), {}
    for name, value in LAYERS.items():
        contours = (cells[:, ::-1] - 0.5 for cells in find_contours(np.pad(outline.mask == value, 1), 0.5))
        rings = [shapely.Polygon(points).simplify(1) for points in contours]
        outlines[name] = [
            np.rint(np.add(shapely.get_coordinates(ring), (0, outline.first_row)) * 1000 / side)
            .astype(int)
            .tolist()
            for ring in rings
            if ring.area >= _LEAST_OUTLINED_PX
        ]
    return outlines
