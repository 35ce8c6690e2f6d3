"""The runs that make the shipped model."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import grader
import keras
import manifests
import numpy as np
import pandas as pd
import sources

import skincaption as sc
from skincaption.data.manifest import framing_of
from skincaption.data.tables import read_table
from skincaption.run.train import check_with
from skincaption.settings.config import resolve_settings
from skincaption.stages import linked
from skincaption.stages.captioner import Captioner
from skincaption.stages.job import Job, RunData
from skincaption.store.bundle import Bundle, subjects_of
from skincaption.training.workers import Workers, default_strategy

NOTICE = (
    "Trained on generated images, real benign skin and grafts of other tissue, with model-labelled captions and "
    "masks, and checked by no pathologist. It has met almost no real dysplasia. For research, not diagnosis."
)
_SETTINGS = resolve_settings(
    "small",
    {
        # With Muon the captioner learns the training laboratories by heart.
        "captioner": {"by_layer": True, "optimizer": "adam"},
        "prior": {"draws_pixels": True, "sampling_steps": 9},
    },
)
_HALVED = ("segmenter", "features", "prior", "drawing", "arae", "alignment")
_CAPTIONED_COMPOSITES, _DRAWN_COMPOSITES = 5000, 1500
# Validation images are too few and too unlike the composites to choose an epoch, so most of these runs have one.
_SCHEDULES = {
    "data": {"flips": False},  # half of the images are mirrored already
    "captioner": {
        "epochs": 1,
        "min_steps_per_epoch": 3000,
        "max_steps_per_epoch": 3000,
        "batch_size": 24,
        "learning_rate": 4e-3,
        "dropout": 0.1,
        "augmented_copies": 1,
    },
    "features": {"epochs": 7, "max_steps_per_epoch": None},
    "prior": {"epochs": 45, "max_steps_per_epoch": 1000, "learning_rate": 1.5e-3, "augmented_copies": 0},
    "drawing": {"epochs": 7, "max_steps_per_epoch": None, "augmented_copies": 0},
}


def trained_codes(pictures: Path, out: Path) -> sc.Model:
    return sc.train(pictures, out / "codes", stages="vqgan,fine,arae,alignment")


def start_of(codes: sc.Model, segmenter: sc.Model) -> sc.Model:
    """What the later stages learn from, and nothing that they could be fine-tuned from."""
    kept = {name: codes.bundle.stages[name] for name in ("vqgan", "fine")}
    kept["segmenter"] = segmenter.bundle.stages["segmenter"]
    return sc.Model(Bundle(_SETTINGS, linked(_SETTINGS, kept), codes.bundle.seen))


def trained_captioner(manifest: Path, out: Path, start: sc.Model, grading: list[np.ndarray]) -> sc.Model:
    """Around a frozen `grader` with these weights."""

    class AroundGrader(Captioner):
        def new_network(self) -> keras.Model:
            network = super().new_network()
            grader.of(network.cells).set_weights(grading)
            grader.of(network.cells).trainable = False
            return network

    if not (out / "model").exists():
        settings = resolve_settings(_SETTINGS, _SCHEDULES)
        rows = check_with(manifest, settings, sources.VOCABULARY)
        data = RunData(rows, settings, out.parent / "cache", Workers(default_strategy()), is_shared=True)
        learner = sc.Model(replace(start.bundle, settings=settings))
        learner.set_stage(AroundGrader.train(Job(Captioner, data, learner, None, out / "captioner")))
        grader.install(grading, learner)
        learner.save(out / "model")
    return sc.load(out / "model")


def trained_parts(data: Path, out: Path, codes: sc.Model | None) -> list[sc.Model]:
    """Of the stages that are trained here, only the segmenter and the grader see `fasciitis`."""
    captioned, segmenter = captioned_images(data, out), trained_segmenter(data, out)
    others = manifests.without(captioned, "fasciitis")
    pictures = manifests.pictures(others, out / "restained", _DRAWN_COMPOSITES, segmenter)
    codes = codes or trained_codes(pictures, out)
    start, cells = start_of(codes, segmenter), manifests.for_cells(others, pictures)
    return [
        codes,
        sc.train(cells, out / "prior", config=_SCHEDULES, stages="prior", start_from=start),
        trained_captioner(others, out / "captions", start, grader.trained(captioned, start)),
        sc.train(
            others, out / "w", config=_SCHEDULES, stages="features,concepts,familiarity", start_from=start
        ),
        sc.train(pictures, out / "drawing", config=_SCHEDULES, stages="drawing", start_from=start),
    ]


def captioned_images(data: Path, out: Path) -> Path:
    return manifests.captions(data, out / "captioned", _CAPTIONED_COMPOSITES)


def without_slide(slide: str, data: Path, out: Path) -> sc.Model:
    """The shipped model, with a grader that was trained without that slide. It is kept in `out`."""
    if not (folder := out / "folds" / slide).exists():
        fold = sc.load()
        grader.install(grader.trained(captioned_images(data, out), start_of(fold, fold), [slide]), fold)
        fold.save(folder)
    return sc.load(folder)


def trained_segmenter(data: Path, out: Path, steps: int = 2400, without: Collection[str] = ()) -> sc.Model:
    """Its first steps see no real skin, so that the runs `without` some slides can share them."""

    def run(name: str, steps: int, without: Collection[str], start: sc.Model | None) -> sc.Model:
        manifest = manifests.outlines(data, out / f"{name}-images", steps * 7 // 6, without)
        schedule = {"epochs": 1, "max_steps_per_epoch": steps, "augmented_copies": 30, "tuning_share": 0.8}
        return sc.train(
            manifest, out / name, config={"segmenter": schedule}, stages="segmenter", start_from=start
        )

    first = run("segmenter-first", 2000, [*sources.SLIDES, *sources.SMALL_SECTIONS], None)
    return run("-".join(["segmenter", *without]), steps, without, first)


def assembled(parts: Sequence[sc.Model], data: Path, out: Path) -> Bundle:
    """The stages of all, where the later win; with the slides that any learnt from, by name and by scan."""
    stages = {}
    for part in parts:
        stages |= part.bundle.stages
    for name in _HALVED:  # to keep the package small
        stages[name] = replace(
            stages[name], weights=[array.astype("float16") for array in stages[name].weights]
        )
    scans = pd.concat(map(read_table, out.glob("real-321.5/*/manifest.csv")))
    slides = pd.concat(
        [sources.generated(data), sources.outlined(data).query("split == 'train'"), sources.textures(data)]
    )[["slide"]]
    subjects = subjects_of(pd.concat([slides, scans]).fillna("").assign(patient="", digest="shipped"))
    seen = {split: sorted(parts[0].bundle.seen[split]) for split in ("train", "validation")}
    return Bundle(
        _SETTINGS, linked(_SETTINGS, stages), seen, NOTICE, subjects=subjects, framing=framing_of(scans)
    )
