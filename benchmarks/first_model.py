"""The first shipped model's figures that `skincaption evaluate` does not give.

python benchmarks/first_model.py DATA OUT [--model DIR] [--parts a,b]

DATA holds iec-generated, medpix and slides. The parts "captioner" and "quantizer" train, into OUT.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import skincaption as sc
from skincaption.data.images import read_batches, tile
from skincaption.metrics.agreement import binary_scores
from skincaption.metrics.pixels import code_usage
from skincaption.settings.sections import CaptionerSettings, ConceptSettings, VQGANSettings
from skincaption.stages.concepts import NEITHER, concept_classes
from skincaption.study.evaluate.selection import select

REAL_SLIDES = {"skin.jpg": 0.5, "44yr_4x.PNG": 2.21}
SHORT = {"epochs": 1, "max_steps_per_epoch": 400, "adversarial_weight": 0}


def neighbour_difference(images: np.ndarray) -> float:
    return np.mean([np.abs(np.diff(images.astype(np.int16), axis=axis)).mean() for axis in (1, 2)])


def on_test_images(model: sc.Model, data: Path, out: Path) -> None:
    selection = select(data / "iec-generated/manifest.csv", [model], "test")
    images = np.concatenate(list(read_batches(list(selection.rows["path"]), 256, 64)))
    copies = model.decode(model.encode(images))
    print(
        f"Neighbouring pixels differ {neighbour_difference(copies) / neighbour_difference(images):.2f} times as much"
    )
    tile([images[::70], copies[::70]]).save(out / "reconstructions.png")
    for name, views in {"upright": images, "upside down": images[:, ::-1]}.items():
        print(
            f"Flagged, {name}: {np.mean([bool(flag) for flag in (one.flag for one in model.caption(views))]):.1%}"
        )
    scores, findings = model.concept_scores(images), selection.manifest.findings.loc[selection.rows.index]
    for name, definition in ConceptSettings().define.items():
        classes = concept_classes(definition, findings, selection.manifest.vocabulary)
        known = classes != NEITHER
        print(
            f"{name}, the paper's classes:",
            binary_scores(classes[known] == 1, scores[name].to_numpy()[known] > 0),
        )


def on_real_images(model: sc.Model, data: Path, out: Path) -> None:
    for name, mpp in REAL_SLIDES.items():
        table = sc.describe(data / "slides" / name, out / Path(name).stem, mpp=mpp, model=model)
        print(name, *(table[column].value_counts().to_dict() for column in ("epidermis", "dermis", "flag")))
    flags = pd.Series([one.flag for one in model.caption(sorted((data / "medpix/images").iterdir()))])
    print("MedPix flags:", flags.value_counts(dropna=False).to_dict())


def with_the_papers_captioner(model: sc.Model, data: Path, out: Path) -> None:
    manifest = data / "iec-generated/manifest.csv"
    sc.Model(replace(model.bundle, stages={"vqgan": model.bundle.stages["vqgan"]})).save(out / "vqgan")
    config = {"captioner": CaptionerSettings(patience=3).model_dump()}
    trained = sc.train(manifest, out / "captioner", None, config, "captioner", start_from=out / "vqgan")
    print(sc.evaluate(manifest, trained))


def with_each_quantizer(model: sc.Model, data: Path, out: Path) -> None:
    manifest = data / "iec-generated/manifest.csv"
    papers = VQGANSettings().model_dump(
        include={"code_width", "commitment", "unit_length_codes", "codebook_decay"}
    )
    for name, quantizer in {"ours": {}, "paper": papers}.items():
        trained = sc.train(manifest, out / name, model.settings, {"vqgan": SHORT | quantizer}, "vqgan")
        codes = trained.encode(list(select(manifest, [trained], "train").rows["path"]))
        print(name, code_usage(np.bincount(codes.ravel())), flush=True)


PARTS = {
    "test": on_test_images,
    "real": on_real_images,
    "captioner": with_the_papers_captioner,
    "quantizer": with_each_quantizer,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="shipped-1")
    parser.add_argument("--parts", default=",".join(PARTS))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts.split(","):
        PARTS[part](sc.load(arguments.model), arguments.data, arguments.out)
