"""All that a model says of each patch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from skincaption.model import Model
from skincaption.stages.batch import Batch
from skincaption.stages.editing import edited
from skincaption.study.describe.page import AMOUNTS, PictureBudget, Reading

# Each patch has some twenty edits, which take seconds if the prior draws their cells.
_MOST_EDITED, _MOST_REPAINTED = 11, 3


def read_patches(
    model: Model, paths: Sequence[Path], budget: PictureBudget, edits: bool
) -> Iterator[Reading]:
    """Pictures are compressed as they are made, so that a long epidermis does not fill the memory."""
    places = iter(range(len(paths)))
    count = min(_MOST_REPAINTED if "prior" in model.stages else _MOST_EDITED, len(paths))
    to_edit = (
        set((2 * np.arange(count) + 1) * len(paths) // (2 * count))
        if edits and "features" in model.stages
        else set()
    )
    for batch in model.read(paths, "Describing"):
        captions = batch.captions()
        maps = batch.attention(captions) if "captioner" in model.stages else None
        for index, (one, place) in enumerate(zip(captions, places, strict=False)):
            picture = budget.patch(paths[place])
            reading = Reading(one.text, one.findings, one.probabilities, one.flag, picture, unsure=one.unsure)
            if maps is not None:
                reading.attention = maps[index]
            if model.concept_names:
                reading.scores = {
                    name: float(each.scores(batch.w[index])) for name, each in model.concepts.items()
                }
                if place in to_edit:
                    _add_edits(model, reading, batch, index, budget, len(paths) / count)
            yield reading


def _add_edits(
    model: Model, reading: Reading, batch: Batch, index: int, budget: PictureBudget, shares: float
) -> None:
    """A patch's edits get the bytes of those patches that have none."""
    moves = [
        amount * concept.direction for concept in model.concepts.values() for amount in AMOUNTS if amount
    ]
    pictures, captions = edited(batch, index, np.array([0 * moves[0], *moves]))
    reading.edits = budget.edits(pictures, shares)
    reading.edit_captions = [caption.text for caption in captions or []]
