"""How like the real images the made-up ones are, and whether a drawing shows what was asked for."""

from contextlib import suppress
from typing import Any

import numpy as np

from skincaption.core import progress
from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.metrics import kernel_distance
from skincaption.model import Model
from skincaption.stages.editing import edited
from skincaption.study.evaluate.images import FeatureNetwork
from skincaption.study.evaluate.selection import Selection

# Each picture takes a part of a second.
_MOST_IMAGES, _AMOUNT = 48, 2.0


def evaluate_generated(model: Model, selection: Selection, network: FeatureNetwork) -> dict[str, Any]:
    """Each of a random sample is rendered from its w, edited along one concept, and drawn from its caption."""
    manifest = selection.manifest
    rows = selection.rows.sample(min(_MOST_IMAGES, len(selection.rows)), random_state=0)
    moves = [_AMOUNT * one.direction for one in model.concepts.values()] if model.concept_names else []
    made: dict[str, dict[int, np.ndarray]] = {"real": {}, "rendered": {}, "edited": {}, "drawn": {}}
    asked = manifest.findings.loc[rows.index].to_dict("records")
    for place, path in enumerate(progress.track(rows["path"], "Generating")):
        batch = model.read_one(path)
        made["real"][place] = batch.pixels[0]
        if "features" in model.stages:
            made["rendered"][place] = model.render(batch.w)[0]
        if moves:
            made["edited"][place] = edited(
                batch, 0, (-1) ** (place // len(moves)) * moves[place % len(moves)][None]
            )[0][0]
        if "drawing" in model.stages:
            with suppress(InputError):  # no caption, or a finding that it has not met
                caption = manifest.vocabulary.format(
                    {layer: one for layer, one in asked[place].items() if one}
                )
                made["drawn"][place] = model.draw(caption, 1, seed=place)[0]

    def vectors(pictures: dict[int, np.ndarray]) -> np.ndarray:
        return map_batches(network.extract, np.stack(list(pictures.values())), size=model.batch_size)

    real = vectors(made.pop("real"))
    results = {
        kind: {
            "n": len(pictures),
            "kernel_distance": kernel_distance(real[list(pictures)], vectors(pictures), True),
        }
        for kind, pictures in made.items()
        if len(pictures) > 1
    }
    if "drawn" in results and "captioner" in model.stages:
        read = zip(made["drawn"], model.caption(list(made["drawn"].values())), strict=True)
        matches = [
            one.findings.get(layer) == wanted
            for at, one in read
            for layer, wanted in asked[at].items()
            if wanted
        ]
        results["drawn"]["read_back"] = float(np.mean(matches))
    return results
