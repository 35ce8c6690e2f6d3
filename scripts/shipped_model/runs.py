"""The runs that make the shipped model, and the model that they start from."""

from dataclasses import replace
from pathlib import Path

import manifests
import pandas as pd

import skincaption as sc
from skincaption.data.manifest import framing_of
from skincaption.data.tables import read_table
from skincaption.settings.config import resolve_settings
from skincaption.stages import linked
from skincaption.store.bundle import Bundle
from skincaption.store.subjects import subjects_of

NOTICE = (
    "Trained on generated images, five real benign slides and grafts of oral carcinoma, with model-labelled "
    "captions, and checked by no pathologist. It has met almost no real dysplasia. For research, not diagnosis."
)
# A missed lesion is the worse fault. This had the best balanced accuracy on the real validation patches.
_CAUTIONS = {"epidermis": 2.5}
# The first captioner has much to unlearn.
FULL_RATE = {"captioner": {"tuning_share": 1}}
_HALVED = ("prior", "drawing", "arae", "alignment")


def _graded(data: Path, out: Path) -> Path:
    return manifests.fewer_generated(manifests.grading(data, out))


# Each run's stages, and the manifest that they learn from.
RUNS = {
    "fine": ("fine", manifests.pictures),
    "prior": ("prior", lambda *folders: manifests.fewer_generated(manifests.pictures(*folders))),
    "drawing": ("drawing", manifests.pictures),
    "captioner": ("captioner", _graded),
    "latent": ("features,concepts", _graded),
    "flag": ("familiarity", _graded),
    "text": ("arae,alignment", _graded),
}


def first_model() -> Bundle:
    """Its VQ-GAN is kept. Its captioner and its feature autoencoder are trained further."""
    first = sc.load("shipped-1").bundle
    stages = {name: first.stages[name] for name in ("vqgan", "captioner", "features")}
    settings = resolve_settings("small")
    return Bundle(settings, linked(settings, stages), first.seen, NOTICE)


def with_stages(bundle: Bundle, trained: Bundle, names: list[str]) -> Bundle:
    seen = {split: sorted({*bundle.seen[split], *trained.seen[split]}) for split in bundle.seen}
    stages = linked(
        bundle.settings,
        {**bundle.stages, **{name: trained.stages[name] for name in names if name in trained.stages}},
    )
    return replace(bundle, stages=stages, seen=seen)


def with_sources(bundle: Bundle, data: Path, out: Path) -> Bundle:
    """With the slides that any run learnt from, by name and by scan, and the default framing."""
    tables = manifests.pictures(data, out), manifests.grading(data, out)
    rows = pd.concat(map(read_table, tables)).query("split != 'test'")
    scans = pd.concat(map(read_table, out.glob("real/*/manifest.csv")))
    subjects = subjects_of(pd.concat([rows, scans]).fillna("").assign(patient="", digest="shipped-2"))
    return replace(bundle, subjects=subjects, framing=framing_of(scans))


def cautious(bundle: Bundle) -> Bundle:
    captioner = bundle.stages["captioner"]
    captioner = replace(captioner, details={**captioner.details, "cautions": _CAUTIONS})
    return replace(bundle, stages={**bundle.stages, "captioner": captioner})


def compacted(bundle: Bundle) -> Bundle:
    """With the largest networks stored in half precision, so that the package stays under 25 MB."""
    stages = {
        name: replace(stage, weights=[array.astype("float16") for array in stage.weights])
        for name, stage in bundle.stages.items()
        if name in _HALVED
    }
    return replace(bundle, stages=linked(bundle.settings, {**bundle.stages, **stages}))
