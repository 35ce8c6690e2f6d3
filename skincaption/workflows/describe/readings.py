"""All that a model says of each patch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from skincaption.core import progress
from skincaption.inference.model import Model
from skincaption.inference.parts import Parts
from skincaption.workflows.describe.page import AMOUNTS, PictureBudget, Reading


def read_patches(model: Model, paths: Sequence[Path], budget: PictureBudget) -> Iterator[Reading]:
    """Pictures are compressed as they are made, so that a long epidermis does not fill the memory."""
    parts, remaining = model.parts, iter(paths)
    for batch in progress.track(parts.read(paths), "Describing", -(-len(paths) // parts.batch_size)):
        captions = batch.captions()
        readings = [
            Reading(one.text, one.findings, one.probabilities, one.flag, budget.patch(next(remaining)))
            for one in captions
        ]
        if "vqgan" in parts:
            for reading, picture in zip(readings, parts.codes.pictures(batch.codes), strict=True):
                reading.reconstruction = budget.reconstruction(picture)
        if "captioner" in parts:
            for reading, maps in zip(readings, parts.captioner.attention(batch.codes, captions), strict=True):
                reading.attention = maps
        if parts.has_concepts:
            for reading, w in zip(readings, batch.w, strict=True):
                _add_edits(reading, parts, w, budget)
        yield from readings


def _add_edits(reading: Reading, parts: Parts, w: np.ndarray, budget: PictureBudget) -> None:
    concepts = parts.concepts
    reading.scores = {name: float(concept.scores(w)) for name, concept in concepts.items()}
    moved = [w + amount * concept.direction for concept in concepts.values() for amount in AMOUNTS if amount]
    codes = parts.latent_space.codes(np.array([w, *moved]))
    reading.edits = budget.edits(parts.codes.pictures(codes))
    if "captioner" in parts:
        reading.edit_captions = [caption.text for caption in parts.captioner.caption(codes)]
