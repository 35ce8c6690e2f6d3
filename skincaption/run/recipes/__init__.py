"""How each stage is trained: one module for each."""

from collections.abc import Callable

from skincaption.run.job import Job
from skincaption.run.recipes import (
    alignment,
    arae,
    captioner,
    concepts,
    drawing,
    encoder,
    familiarity,
    features,
    fine,
    prior,
    vqgan,
)
from skincaption.store.bundle import Stage

RECIPES: dict[str, Callable[[Job], Stage]] = {
    "encoder": encoder.train,
    "vqgan": vqgan.train,
    "fine": fine.train,
    "captioner": captioner.train,
    "features": features.train,
    "concepts": concepts.train,
    "familiarity": familiarity.train,
    "prior": prior.train,
    "drawing": drawing.train,
    "arae": arae.train,
    "alignment": alignment.train,
}
