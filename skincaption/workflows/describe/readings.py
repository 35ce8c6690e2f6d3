"""All that a model says of each patch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from skincaption.core import progress
from skincaption.data.images import read_batches
from skincaption.inference.model import Model
from skincaption.workflows.describe.page import AMOUNTS, PictureBudget, Reading

_BATCH = 8


def read_patches(model: Model, paths: Sequence[Path], budget: PictureBudget) -> Iterator[Reading]:
    """Pictures are compressed as they are made, so that a long epidermis does not fill the memory."""
    batches = read_batches(paths, model.settings.data.image_size, _BATCH)
    for start, images in zip(
        progress.track(range(0, len(paths), _BATCH), "Describing"), batches, strict=True
    ):
        captions = model.caption(images)
        readings = [
            Reading(one.text, one.findings, one.probabilities, one.flag, budget.patch(path))
            for one, path in zip(captions, paths[start:], strict=False)
        ]
        if "vqgan" in model.stages:
            features = model._all_features(images)
            codes = np.asarray(model._quantize(features))
            for reading, picture in zip(readings, model.decode(codes), strict=True):
                reading.reconstruction = budget.reconstruction(picture)
        if "captioner" in model.stages:
            for reading, maps in zip(readings, model._captioner.attention(codes, captions), strict=True):
                reading.attention = maps
        if "concepts" in model.stages and model._concepts:
            for reading, w in zip(readings, np.asarray(model._to_latent(features)), strict=True):
                _add_edits(reading, model, w, budget)
        yield from readings


def _add_edits(reading: Reading, model: Model, w: np.ndarray, budget: PictureBudget) -> None:
    concepts = model._concepts
    reading.scores = {name: float(concept.scores(w)) for name, concept in concepts.items()}
    moved = [w + amount * concept.step for concept in concepts.values() for amount in AMOUNTS if amount]
    codes = model._latent_codes(np.array([w, *moved]))
    reading.edits = budget.edits(model.decode(codes))
    if "captioner" in model.stages:
        reading.edit_captions = [caption.text for caption in model._captioner.caption(codes)]
