"""The layers of a slide's patches, outlined and measured. A layer that runs out of a patch is followed in the slide."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import shapely
from skimage.measure import find_contours

from skincaption.core.batches import batches
from skincaption.data.masks import LAYERS
from skincaption.metrics.morphometry import MEASUREMENTS, measure
from skincaption.model import Model
from skincaption.slides.patches import cutting
from skincaption.slides.patches.chart import Place
from skincaption.slides.patches.job import Cells, Cut
from skincaption.slides.patches.placement import Placement
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import Slide, open_slide
from skincaption.stages.segmenter import Outline, Segmenter
from skincaption.study.records import Outlines

# A coarser slide shows no nuclei.
_COARSEST_CELLULAR_MPP = 2.5
_LEAST_OUTLINED_PX = 30


Measured = tuple[dict[str, float | None], Outlines]


@contextmanager
def measuring(model: Model, folder: Path, cut: Cut, scan: Path | None) -> Iterator[Iterator[Measured]]:
    """Start on a second thread, and yield each patch's result to come. `scan` is the slide's file, if at hand."""
    segmenter = model.stage(Segmenter)
    _ = segmenter.network  # Only one thread may import TensorFlow.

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

    def of_batch(rows: list[Cells], places: list[Place]) -> list[Measured]:
        batch = next(model.read([folder / row["image"] for row in rows]))
        return list(map(of_patch, batch.pixels, batch.masks, rows, places))

    with ExitStack() as stack:
        beyond = _Surroundings(stack.enter_context(open_slide(scan, cut.mpp))) if scan else None
        thread = ThreadPoolExecutor(1)
        stack.callback(thread.shutdown, cancel_futures=True)
        columns = (batches(column, model.batch_size) for column in (cut.rows, cut.chart.places))
        yield chain.from_iterable(thread.map(of_batch, *columns))


class _OffTheScanError(Exception):
    """The edge of the image would pass for the end of the epidermis."""


class _Surroundings:
    def __init__(self, slide: Slide) -> None:
        self._slide = slide

    @cached_property
    def _overview(self) -> Overview:
        return Overview(self._slide)

    def rows(self, corners: np.ndarray, side: int, first: int, count: int) -> np.ndarray:
        """Rows of the frame of a patch of `side` pixels. They may lie above it or below it."""
        axes = corners[[1, 3]] - corners[0]
        centre = corners.mean(axis=0) + axes[1] * first / side
        last = centre + axes[1] * (count / side - 0.5)
        if first > 0 and not self._overview.shows(last[None] * self._slide.mpp)[0]:
            raise _OffTheScanError
        return cutting.cut(self._slide, self._overview, Placement(0, 0, centre, 0, centre, axes), side)[
            :count
        ]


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
