"""The runs that make the shipped model, and the model that they start from."""

from dataclasses import replace

import manifests

import skincaption as sc
from skincaption.settings.config import resolve_settings
from skincaption.store.bundle import Bundle, linked

NOTICE = (
    "Trained on generated images, five real benign slides and grafts of oral carcinoma, with model-labelled "
    "captions, and checked by no pathologist. It has met almost no real dysplasia. For research, not diagnosis."
)
# Each run's stages, and the manifest that they learn from.
RUNS = {
    "fine": ("fine", manifests.pictures),
    "prior": ("prior", lambda *folders: manifests.fewer_generated(manifests.pictures(*folders))),
    "drawing": ("drawing", manifests.pictures),
    "captioner": ("captioner", lambda *folders: manifests.fewer_generated(manifests.grading(*folders))),
    "latent": ("features,concepts", lambda *folders: manifests.fewer_generated(manifests.grading(*folders))),
    "flag": ("familiarity", lambda *folders: manifests.fewer_generated(manifests.grading(*folders))),
}


def first_model() -> Bundle:
    """Its VQ-GAN is kept. Its captioner and its feature autoencoder are trained further."""
    first = sc.load("shipped-1").parts.bundle
    stages = {name: first.stages[name] for name in ("vqgan", "captioner", "features")}
    settings = resolve_settings("small")
    return Bundle(settings, linked(settings, stages), first.seen, NOTICE)


def with_stages(bundle: Bundle, trained: Bundle) -> Bundle:
    seen = {split: sorted({*bundle.seen[split], *trained.seen[split]}) for split in bundle.seen}
    return replace(bundle, stages=linked(bundle.settings, {**bundle.stages, **trained.stages}), seen=seen)
