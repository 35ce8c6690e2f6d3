"""The runs that make the shipped model."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import manifests
import pandas as pd
import sources

import skincaption as sc
from skincaption.data.manifest import framing_of
from skincaption.data.tables import read_table
from skincaption.settings.config import resolve_settings
from skincaption.stages import linked
from skincaption.store.bundle import Bundle, subjects_of

NOTICE = (
    "Trained on generated images, real benign skin and grafts of other tissue, with model-labelled captions and "
    "masks, and checked by no pathologist. It has met almost no real dysplasia. For research, not diagnosis."
)
_HALVED = ("segmenter", "features", "prior", "drawing", "arae", "alignment")
_CAPTIONED_COMPOSITES, _DRAWN_COMPOSITES = 4500, 3000
# Validation images are too few and too unlike the composites to choose an epoch, so most of these runs have one.
_SCHEDULES = {
    "data": {"flips": False},  # half of the images are mirrored already
    "captioner": {
        "epochs": 1,
        "min_steps_per_epoch": 3400,
        "max_steps_per_epoch": 3400,
        "augmented_copies": 1,
    },
    "features": {"epochs": 7, "max_steps_per_epoch": None},
    "drawing": {"epochs": 7, "max_steps_per_epoch": None, "augmented_copies": 0},
}


def trained_codes(pictures: Path, out: Path) -> sc.Model:
    return sc.train(pictures, out / "codes", stages="vqgan,fine,prior,arae,alignment")


def trained_on_codes(manifest: Path, out: Path, codes: sc.Model, stages: str) -> sc.Model:
    settings = resolve_settings("small")
    kept = {name: codes.bundle.stages[name] for name in ("vqgan", "fine")}
    start = sc.Model(Bundle(settings, linked(settings, kept), codes.bundle.seen))
    return sc.train(manifest, out, config=_SCHEDULES, stages=stages, start_from=start)


def trained_parts(data: Path, out: Path, codes: sc.Model | None) -> list[sc.Model]:
    captioned = manifests.captions(data, out / "captioned", _CAPTIONED_COMPOSITES)
    pictures = manifests.pictures(captioned, out / "restained", _DRAWN_COMPOSITES)
    codes = codes or trained_codes(pictures, out)
    return [
        codes,
        trained_on_codes(captioned, out / "captions", codes, "captioner,features,concepts,familiarity"),
        trained_on_codes(pictures, out / "drawing", codes, "drawing"),
        trained_segmenter(data, out),
    ]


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
    settings, stages = resolve_settings("small"), {}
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
        settings, linked(settings, stages), seen, NOTICE, subjects=subjects, framing=framing_of(scans)
    )
