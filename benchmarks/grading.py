"""How the shipped model grades real skin, with each real slide left out of its captioner in turn.

python benchmarks/grading.py DATA OUT [--slides a b] [--model DIR]

OUT is the folder of scripts/shipped_model. With --model nothing is trained, and that model is measured on every slide.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.data.manifest import read_manifest
from skincaption.metrics.agreement import calibration, grouped_mean
from skincaption.settings.config import resolve_settings
from skincaption.stages import linked
from skincaption.stages.captioner import Captioner
from skincaption.stages.job import Job, RunData
from skincaption.store.bundle import write_bundle
from skincaption.training.workers import Workers, default_strategy

sys.path.append(str(Path(__file__).parents[1] / "scripts/shipped_model"))
from runs import FULL_RATE, RUNS, cautious, first_model, with_stages
from sources import SLIDES

HIGH_GRADES = ("moderate dysplasia", "severe dysplasia", "full-thickness dysplasia")
LAYERS = ("keratin", "epidermis", "dermis")
# Haematoxylin, eosin and the rest (Ruifrok & Johnston 2001), and by how much the restained copies change them.
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
RESTAININGS = ((1.3, 0.8, 1), (0.75, 1.25, 1), (1.25, 1.25, 1), (0.75, 0.75, 1))


class WithoutSlide(RunData):
    """It takes its rows out of what was encoded for all slides, so that the folds share that work."""

    slide = ""

    def rows(self, split: str, captioned: bool = False) -> pd.DataFrame:
        return super().rows(split, captioned).query("slide != @self.slide")

    def derived(self, name: str, rows: pd.DataFrame, *arguments: object, **options: object) -> np.ndarray:
        every = super().rows(rows["split"].iloc[0], captioned=True)
        stacked = super().derived(name, every, *arguments, **options)
        return stacked[np.flatnonzero(np.tile(every.index.isin(rows.index), len(stacked) // len(every)))]


def trained_without(slide: str, data: Path, out: Path) -> sc.Model:
    """The slide's grafts go with it."""
    folder, start = (
        out / "folds" / slide,
        with_stages(first_model(), sc.load(out / "fine/model").bundle, ["fine"]),
    )
    if not (folder / "model").exists():
        start = replace(start, settings=resolve_settings(start.settings, FULL_RATE))
        workers, manifest = Workers(default_strategy()), read_manifest(RUNS["captioner"][1](data, out))
        fold = WithoutSlide(manifest, start.settings, out / "folds/cache", workers)
        fold.slide = slide
        parent = sc.Model(start)
        stage = Captioner.train(Job(Captioner, fold, parent, parent, folder)).stored()
        stages = linked(
            start.settings, {name: start.stages[name] for name in ("vqgan", "fine")} | {"captioner": stage}
        )
        write_bundle(replace(start, stages=stages), folder / "model")
    return sc.Model(cautious(sc.load(folder / "model").bundle))


def restained(image: np.ndarray, gains: tuple[float, ...]) -> np.ndarray:
    density = -np.log(np.maximum(image, 1) / 255) @ (np.linalg.inv(STAINS) @ np.diag(gains) @ STAINS)
    return np.clip(np.rint(255 * np.exp(-density)), 0, 255).astype(np.uint8)


def findings(model: sc.Model, images: list) -> pd.DataFrame:
    return pd.DataFrame(
        [
            one.findings
            | {f"{layer}_probability": p for layer, p in one.confidence.items()}
            | {"unsure": one.unsure}
            for one in model.caption(images)
        ]
    )


def on_slide(model: sc.Model, rows: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    images = [read_image(path) for path in rows["path"]]
    table = findings(model, images)

    def same(copies: list) -> pd.Series:
        return (findings(model, copies)[list(LAYERS)] == table[list(LAYERS)]).all(axis=1)

    blurred = findings(
        model, [Image.fromarray(image).filter(ImageFilter.GaussianBlur(1.2)) for image in images]
    )
    return table.assign(
        slide=rows["slide"].to_numpy(),
        **{f"true_{layer}": truth[layer].to_numpy() for layer in LAYERS},
        blurred=blurred["epidermis"],
        same_mirrored=same([image[:, ::-1] for image in images]),
        same_restained=same([restained(image, RESTAININGS[at % 4]) for at, image in enumerate(images)]),
    )


def on_lesions(model: sc.Model, data: Path) -> str:
    rows = pd.read_csv(data / "real-iec/grades.csv")
    is_high = findings(model, [data / "real-iec" / image for image in rows["image"]])["epidermis"].isin(
        HIGH_GRADES
    )
    high, low = is_high[rows["grade"] == "high"], ~is_high[rows["grade"] == "low"]
    return f"real-iec: high {high.sum()} of {len(high)} moderate or worse, low {low.sum()} of {len(low)} at most mild"


def summary(table: pd.DataFrame) -> None:
    normal_dermis = table["true_dermis"] == "normal"
    shares = pd.DataFrame(
        {
            "normal": table["epidermis"] == "normal",
            "normal if blurred": table["blurred"] == "normal",
            "moderate or worse": table["epidermis"].isin(HIGH_GRADES),
            "unsure grade": table["unsure"].map(lambda layers: "epidermis" in layers),
            "keratin right": table["keratin"] == table["true_keratin"],
            "commonest keratin": table["true_keratin"] == table["true_keratin"].mode()[0],
            "dermis overcalled": table["dermis"].isin(["inflammation", "solar damaged"]).where(normal_dermis),
            "same mirrored": table["same_mirrored"],
            "same restained": table["same_restained"],
        }
    ).astype(float)
    by_slide = shares.groupby(table["slide"], sort=False).mean()
    _, low, high = grouped_mean(by_slide["normal"].to_numpy(), by_slide.index).values()
    by_slide.loc["mean of slides"], by_slide.loc["all patches"] = by_slide.mean(), shares.mean()
    print(
        (100 * by_slide).round(1).to_string(), f"\nNormal, 95% interval over slides: {low:.1%} to {high:.1%}"
    )
    for layer in LAYERS:
        is_right = (table[layer] == table[f"true_{layer}"]).to_numpy()
        error = calibration(table[f"{layer}_probability"].to_numpy(), is_right)["error"]
        print(f"Calibration error, {layer}: {error:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--slides", nargs="*", default=SLIDES)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    real, tables = read_manifest(arguments.data / "real-skin/manifest.csv"), []
    for slide in arguments.slides:
        model = (
            sc.load(arguments.model)
            if arguments.model
            else trained_without(slide, arguments.data, arguments.out)
        )
        rows = real.rows[real.rows["slide"] == slide]
        tables.append(on_slide(model, rows, real.findings.loc[rows.index]))
        print(slide, on_lesions(model, arguments.data), flush=True)
    summary(pd.concat(tables, ignore_index=True))
