"""The stage "segmenter": which layer of skin each pixel belongs to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from skincaption.core.batches import batches
from skincaption.core.errors import InputError
from skincaption.data.augmentation import augmented_by_layer, bent_mask
from skincaption.data.images import to_network
from skincaption.data.manifest import Manifest, listed
from skincaption.data.masks import EPIDERMIS, KERATIN, mask_digests, read_mask, with_masks
from skincaption.metrics.morphometry import runs_out, surface_epidermis
from skincaption.settings.config import Settings
from skincaption.stages.stage import Stage, Tensor, traced
from skincaption.stages.standard import is_darker_at_right, mirrored

if TYPE_CHECKING:
    import keras

    from skincaption.stages.job import Column, Job

# How often a layer is followed further, by 3/8 of a patch each time: 0.36 mm up and 1.2 mm down, at the paper's field.
_MOST_STEPS_UP, _MOST_STEPS_DOWN = 3, 10
_BATCH = 8


class Outline(NamedTuple):
    """A patch and its mask, with any rows that were read above or below it. `first_row` is 0 if none lie above."""

    pixels: np.ndarray
    mask: np.ndarray
    first_row: int = 0


class Segmenter(Stage):
    name = "segmenter"
    is_replaceable = True
    learns_from = ("content", "mask")

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return {"train", "validation"} <= set(with_masks(manifest.rows, manifest.path)["split"])

    @classmethod
    def check(cls, settings: Settings, manifest: Manifest) -> None:
        if not cls.is_default(settings, manifest):
            raise InputError(
                "The stage 'segmenter' needs a column 'mask', filled in some training rows and some validation rows."
            )
        masks = read_masks(with_masks(manifest.rows, manifest.path), size=32)
        if not (masks == EPIDERMIS).any():
            raise InputError(f"No mask of {manifest.path} has any epidermis, whose value is {EPIDERMIS}.")

    def new_network(self) -> keras.Model:
        from skincaption.models import LayerSegmenter

        return LayerSegmenter(self.settings.segmenter.filters)

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.training import SegmenterTrainer

        stage, settings = cls(job.model), job.settings.segmenter
        examples = job.examples(lambda rows: _columns(job, with_masks(rows, job.manifest.path)))
        rate = settings.learning_rate * (settings.tuning_share if job.start(cls) else 1)
        with job.scope():
            trainer = SegmenterTrainer(job.started(stage.new_network()), seed=job.settings.seed)
            trainer.compile(job.optimizer(examples, muon=True, learning_rate=rate))
        return job.fit(stage, trainer, trainer.segmenter, examples)

    @traced
    def masks(self, pixels: Tensor) -> Tensor:
        """A mirror image gets the mirrored mask exactly, and so the same measurements."""
        from keras import ops

        is_flipped = is_darker_at_right(pixels)
        seen = to_network(ops.cast(mirrored(pixels, is_flipped), "float32"))
        logits = ops.unstack(self.network(seen), axis=-1)
        # TensorFlow's argmax over so short an axis would take a quarter of the whole time.
        best, layer = logits[0], ops.zeros_like(logits[0])
        for value, rival in enumerate(logits[1:], 1):
            best, layer = ops.maximum(best, rival), ops.where(rival > best, float(value), layer)
        return mirrored(ops.cast(layer, "uint8"), is_flipped)

    def followed(
        self, pixels: np.ndarray, mask: np.ndarray, read_rows: Callable[[int, int], np.ndarray] | None
    ) -> Outline:
        """Keratin that runs out of the top of a patch, and epidermis that runs out of its bottom, to their ends.

        `read_rows(first, count)` gives rows of the patch's frame from the slide. The network knows only squares with a
        surface in them, so each further half is shown to it joined to that half of the patch which holds the surface.
        """
        if read_rows is None:
            return Outline(pixels, mask)
        side, first = len(pixels), 0
        half, step, upper, middle = (
            side // 2,
            3 * side // 8,
            pixels[: side // 2],
            pixels[side // 4 : -side // 4],
        )
        while _goes_deeper(mask) and len(mask) < side + _MOST_STEPS_DOWN * step:
            rows = read_rows(len(mask) + step - half, half)
            below = np.asarray(self.masks(np.vstack([upper, rows])[None]))[0]
            pixels, mask = np.vstack([pixels, rows[-step:]]), np.vstack([mask, below[-step:]])
        while runs_out(mask[0] == KERATIN) and first > -_MOST_STEPS_UP * step:
            first -= step
            rows = read_rows(first, half)
            above = np.asarray(self.masks(np.vstack([rows, middle])[None]))[0]
            pixels, mask = np.vstack([rows[:step], pixels]), np.vstack([above[:step], mask])
        return Outline(pixels, mask, first)


def _goes_deeper(mask: np.ndarray) -> bool:
    """The first test is far quicker, and settles most patches."""
    return runs_out(mask[-1] == EPIDERMIS) and runs_out(surface_epidermis(mask)[-1])


def read_masks(rows: pd.DataFrame, size: int) -> np.ndarray:
    """Those of `with_masks`. Every fault is listed at once."""
    masks, faults = np.empty((len(rows), size, size), np.uint8), []
    for mask, (number, path, image) in zip(masks, rows[["mask_path", "path"]].itertuples(), strict=True):
        try:
            mask[...] = read_mask(path, image, size)
        except InputError as fault:
            faults.append(f"row {number}: {fault}")
    if faults:
        raise InputError(f"{len(faults)} mask(s) cannot be used:{listed(faults)}")
    return masks


def _columns(job: Job, rows: pd.DataFrame) -> list[Column]:
    size, seed = job.settings.data.image_size, job.settings.seed
    parts = (read_masks(rows.iloc[numbers], size) for numbers in batches(np.arange(len(rows)), _BATCH))
    masks = job.data.cached("masks", rows, f"{size} {''.join(mask_digests(rows))}", parts)
    images = job.data.images(rows, flips=False)
    copies = job.settings.segmenter.augmented_copies if (rows["split"] == "train").all() else 0
    return [
        _Copies(augmented_by_layer, [images, masks], copies, seed),
        _Copies(bent_mask, [masks], copies, seed),
    ]


@dataclass(frozen=True, eq=False)
class _Copies:
    """The rows of the first column, and then `count` copies of each that `augment` makes from all the columns.

    A copy follows from its row number alone, so an image and its mask are bent alike.
    """

    augment: Callable[..., np.ndarray]
    columns: list[Column]
    count: int
    seed: int

    def __len__(self) -> int:
        return (1 + self.count) * len(self.columns[0])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        copies, originals = np.divmod(indices, len(self.columns[0]))
        columns = [column[originals] for column in self.columns]
        for place in np.flatnonzero(copies):
            rng = np.random.default_rng((self.seed, indices[place]))
            columns[0][place] = self.augment(*(column[place] for column in columns), rng)
        return columns[0]
