"""A model's reading of one slide. It writes that slide's own records and no table, so that it can run on any worker."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from joblib import Parallel, delayed
from PIL import Image
from threadpoolctl import threadpool_limits

from skincaption.core import progress
from skincaption.core.batches import batches
from skincaption.core.errors import InputError, ModelError, SkinCaptionError
from skincaption.core.parallel import in_another_process
from skincaption.data.findings import RowForm, Said
from skincaption.data.images import data_url
from skincaption.model import Model, as_model
from skincaption.slides.patches.chart import Place
from skincaption.slides.patches.job import Cells, Cut, CutJob, as_cells
from skincaption.stages.batch import Batch
from skincaption.stages.editing import edited
from skincaption.study.describe.measuring import Measurer, measuring
from skincaption.study.folder import Patch, Slide, flag_of
from skincaption.study.lesions import lesion_grading
from skincaption.study.records import (
    AMOUNTS,
    Member,
    Pictures,
    Reading,
    Readings,
    SlidePictures,
    reading_recipe,
)
from skincaption.text.vocabulary import TissueLayer

# Threads do not share a model, because Keras builds networks on first use.
_loaded = threading.local()


@dataclass(frozen=True)
class ModelSource:
    """`place` is the model itself or where it is kept. It is None if all has been read, and it is not at hand."""

    place: Model | str | None
    fingerprint: str

    def load(self) -> Model:
        """A worker keeps it for its next slide."""
        if not isinstance(self.place, str):
            return as_model(self.place)
        if getattr(_loaded, "fingerprint", None) != self.fingerprint:
            if (model := as_model(self.place)).fingerprint() != self.fingerprint:
                raise ModelError(f"The model in {self.place} has changed since the job began. Run it again.")
            _loaded.model, _loaded.fingerprint = model, self.fingerprint
        return as_model(_loaded.model)


@dataclass(frozen=True)
class DescribeJob:
    """Without `cutting`, the slide is cut already. `scan` is its file, if that is at hand."""

    cutting: CutJob | None
    folder: Path
    name: str
    scan: Path | None
    model: ModelSource
    edits: bool

    def __str__(self) -> str:
        return str(self.cutting or self.name)

    def __call__(self) -> None:
        cut = self._cut()
        recipe, done = reading_recipe(cut, self.model.fingerprint), Readings.read(self.folder, self.name)
        if done and done.recipe == recipe:
            progress.note(f"{self}: described already.")
        else:
            done = None
        if self.model.place is None:
            return
        model = self.model.load()
        is_measured = "segmenter" not in model.stages or (
            done and done.measured_in in ("slide", self._measured_in)
        )
        # Between its small products, further threads of BLAS would only spin.
        with (
            threadpool_limits(1, "blas"),
            nullcontext() if is_measured else measuring(model, self.folder, cut, self.scan) as measure,
        ):
            if not done or measure:
                done = self._read(cut, recipe, measure)
            if self.edits and not done.has_edits:
                self._draw_edits(cut, done)

    @property
    def _measured_in(self) -> Literal["slide", "patches"]:
        return "slide" if self.scan else "patches"

    def _cut(self) -> Cut:
        is_first = "tensorflow" not in sys.modules and not Readings.read(self.folder, self.name)
        if self.cutting and is_first and isinstance(self.model.place, Model):
            # A thread will not do: SciPy fails while another thread is importing JAX, as TensorFlow does.
            with in_another_process(self.cutting):
                _warm_up(self.model.place, self.edits)
        elif self.cutting:
            self.cutting()
        if (cut := Cut.read(self.folder, self.name)) is None:
            raise InputError(
                f"The patches of {self} are not in {self.folder}. Every worker must share that folder."
            )
        return cut

    def _read(self, cut: Cut, recipe: str, measure: Measurer | None) -> Readings:
        model, images = self.model.load(), [row["image"] for row in cut.rows]
        if missing := [image for image in images if not (self.folder / image).is_file()]:
            raise InputError(f"{self.folder} lacks {progress.first_few(missing, 3)}. Cut that slide again.")
        results = read_patches(model, [self.folder / image for image in images], measure)
        readings, pictures = zip(*progress.track(results, "Describing", len(images)), strict=True)
        by_image = dict(zip(images, pictures, strict=True))
        SlidePictures(name=self.name, recipe=recipe, rows=[], pictures=by_image).write(self.folder)
        rows = [_cells(*one, model.layers) for one in zip(images, cut.chart.places, readings, strict=True)]
        done = Readings(
            name=self.name, recipe=recipe, rows=rows, readings=dict(zip(images, readings, strict=True))
        )
        if measure:
            done.measured_in = self._measured_in
        done.write(self.folder)
        return done

    def _draw_edits(self, cut: Cut, done: Readings) -> None:
        """They are some twenty pictures, which take seconds, so only one patch of a slide has them."""
        model, stored = self.model.load(), SlidePictures.read(self.folder, self.name)
        if stored and _can_edit(model):
            image = _worst_place(cut, done, model)
            pictures = stored.pictures[image]
            pictures.edits, pictures.edit_captions = _edits(model, self.folder / image)
            stored.write(self.folder)
        done.has_edits = True
        done.write(self.folder)


def _warm_up(model: Model, edits: bool) -> None:
    """Load TensorFlow and trace the networks. Any fault is met again, and reported, when the patches are read."""
    with suppress(SkinCaptionError), progress.recording(silently=True):
        batch = model.read_one(Image.new("RGB", (64, 64), "pink"))
        _readings(batch)
        if edits and _can_edit(model):
            edited(batch, 0, [dict.fromkeys(model.concept_names, 2.0)])


def _can_edit(model: Model) -> bool:
    return "features" in model.stages and bool(model.concept_names)


def read_patches(
    model: Model, paths: Sequence[Path], measure: Measurer | None
) -> Iterator[tuple[Reading, Pictures]]:
    """Two batches at a time, since a single one leaves a core idle between the networks."""

    def read(some: Sequence[Path]) -> list[tuple[Reading, Pictures]]:
        results = _readings(batch := next(model.read(some)))
        for (reading, pictures), measured in zip(results, measure(batch) if measure else (), strict=False):
            reading.measurements, pictures.outlines = measured
        return results

    first, *rest = batches(paths, model.batch_size)
    yield from read(first)  # alone, because that builds the networks
    # A user's own encoder may not bear being called from other threads.
    threads = Parallel(1 if "encoder" in model.stages else 2, backend="threading", return_as="generator")
    for results in threads(map(delayed(read), rest)):
        yield from results


def _readings(batch: Batch) -> list[tuple[Reading, Pictures]]:
    captions, scores, results = batch.captions(), batch.scores, []
    maps = batch.attention(captions) if "captioner" in batch.model.stages else [[]] * len(captions)
    for index, one in enumerate(captions):
        reading = Reading(
            text=one.text,
            findings=one.findings,
            probabilities={
                layer: {finding: round(share, 4) for finding, share in shares.items() if share > 5e-5}
                | {one.findings[layer]: round(shares[one.findings[layer]], 4)}
                for layer, shares in one.probabilities.items()
                if layer in one.findings
            },
            flag=one.flag or "",
            unsure=one.unsure,
            scores={name: round(float(values[index]), 3) for name, values in scores.items()},
        )
        # Relative to its mean, so that two decimals are enough.
        attention = [
            (sentence, (grid / grid.mean()).astype(float).round(2).tolist()) for sentence, grid in maps[index]
        ]
        results.append((reading, Pictures(attention=attention)))
    return results


def _worst_place(cut: Cut, done: Readings, model: Model) -> str:
    """The image at which the report opens, until a person corrects it."""
    slide = Slide(Path(), Member(name=cut.name, file=""), cut, done, {})
    form = RowForm(model.vocabulary)
    for row, place in zip(cut.rows, cut.chart.places, strict=True):
        slide.patches.append(patch := Patch(row, {}, place, done.readings[row["image"]], Said()))
        patch.judge(form)
    grading = lesion_grading(slide, model.layers)
    return slide.patches[grading.worst_place if grading else 0].image


def high_grade_probability(reading: Reading, layers: Sequence[TissueLayer]) -> float | None:
    """In the first graded layer. None if the model gives no probabilities for one."""
    for layer in (layer for layer in layers if layer.graded and layer.name in reading.probabilities):
        shares = reading.probabilities[layer.name]
        return round(sum(shares.get(finding, 0.0) for finding in layer.high_grades), 3)
    return None


def _cells(image: str, place: Place, reading: Reading, layers: Sequence[TissueLayer]) -> Cells:
    cells = as_cells(image=image, length_um=round(place.length_um, 1), flag=flag_of(place, reading))
    cells |= as_cells(unsure=" ".join(reading.unsure), **reading.confidences)
    if (high_grade := high_grade_probability(reading, layers)) is not None:
        cells |= as_cells(high_grade_probability=high_grade)
    return cells | as_cells(**reading.scores) | as_cells(**reading.measurements)


def _edits(model: Model, path: Path) -> tuple[str, list[str]]:
    edits = [{name: amount} for name in model.concept_names for amount in AMOUNTS if amount]
    pictures, captions = edited(model.read_one(path), 0, [{model.concept_names[0]: 0}, *edits])
    strip = Image.fromarray(np.hstack(list(pictures)))
    return data_url(strip, "jpeg", quality=80), [caption.text for caption in captions or []]
