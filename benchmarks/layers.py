"""How well the shipped segmenter outlines and measures.

python benchmarks/layers.py DATA [--model DIR] [--folds OUT]

With --folds, OUT is the folder of scripts/shipped_model, and a segmenter is trained without each group of slides.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.metrics.morphometry import dice, measure, thicknesses
from skincaption.slides import PatchSettings
from skincaption.slides.patches.job import Cut
from skincaption.study.describe.measuring import measuring
from skincaption.synthetic import SyntheticSection, tissue

sys.path.append(str(Path(__file__).parents[1] / "scripts/shipped_model"))
import runs
import sources

FOLDS = (("keloid", "molluscum", "44yr_4x"), ("morphea", "fasciitis", "fistula", "skin"))
FOLD_STEPS, MPP = 800, 321.5 / 256
# The angle, the microns per pixel and the epidermis's thickness of each synthetic section.
SECTIONS = ((0, 0.25, 60), (37, 0.5, 400), (123, 1.0, 30), (200, 1.5, 150), (290, 2.5, 90), (75, 2.5, 400))


def outlines(model: sc.Model, rows: pd.DataFrame) -> pd.DataFrame:
    """For each slide, Dice and the median error of the epidermis's thickness."""
    scores = {}
    for slide, own in rows.groupby("slide"):
        masks = np.stack([np.asarray(Image.open(path)) for path in own["mask"]])
        found = np.where(masks == 255, 255, model.segment(list(own["image"])))
        said, true = (
            pd.Series(thicknesses(one, MPP)["epidermis_um"] for one in each) for each in (found, masks)
        )
        scores[slide] = dice(found, masks) | {"error": (said / true - 1).abs().median(), "n": len(own)}
    return pd.DataFrame(scores).T


def cellularity(model: sc.Model, rows: pd.DataFrame) -> None:
    rows = rows[
        rows["dermis"].isin(["inflammation", "normal", "solar damaged"]) & (rows["source"] != "generated")
    ]
    images = [read_image(path, 256) for path in rows["image"]]
    shares = np.array(
        [measure(*one, MPP)["dermis_cellularity"] for one in zip(images, model.segment(images), strict=True)]
    )
    is_inflamed, known = (rows["dermis"] == "inflammation").to_numpy(), ~np.isnan(shares)
    print(
        f"Cellularity: AUROC {roc_auc_score(is_inflamed[known], shares[known]):.3f} for {is_inflamed[known].sum()} "
        f"infiltrates and {np.sum(~is_inflamed[known])} quiet; {np.sum(~known)} not measured"
    )


def on_synthetic_section(model: sc.Model, seed: int, angle: float, mpp: float, epidermis_um: float) -> float:
    """The median absolute error in microns, as `describe` measures, or NaN if a patch was not measured."""
    draw = tissue.Anatomy.draw
    with mock.patch.object(
        tissue.Anatomy, "draw", lambda *zone: replace(draw(*zone), epidermis_um=epidermis_um)
    ):
        section = SyntheticSection(
            seed, 800 if mpp < 1 else 1400, depth_um=700 if epidermis_um > 200 else 300, angle=angle, mpp=mpp
        )
    with tempfile.TemporaryDirectory() as scratch:
        folder, slide = Path(scratch) / "cut", section.write(Path(scratch) / "section.tiff")
        sc.extract_patches(slide, folder, slide.with_suffix(".geojson"), settings=PatchSettings())
        cut = Cut.read(folder, "section")
        with measuring(model, folder, cut, slide) as measure_all:
            batches = model.read([folder / row["image"] for row in cut.rows])
            values = [one for batch in batches for one, _ in measure_all(batch)]
    return float(np.median([abs(one.get("epidermis_um", np.nan) - epidermis_um) for one in values]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--folds", type=Path)
    arguments = parser.parse_args()
    model, rows = sc.load(arguments.model), sources.listed(arguments.data / "layers/index.csv")
    if arguments.folds:
        table = pd.concat(
            outlines(
                runs.trained_segmenter(arguments.data, arguments.folds, FOLD_STEPS, without),
                rows[rows["slide"].isin(without)],
            )
            for without in FOLDS
        )
        print(pd.concat([table, table.mean().to_frame("mean").T]).round(3))
    others = rows[rows["source"].isin(["real-iec", "fields"])]
    print(outlines(model, others.assign(slide=others["source"])).round(3))
    cellularity(model, rows)
    for seed, section in enumerate(SECTIONS):
        print(
            f"Angle, µm per pixel, thickness {section}: off by {on_synthetic_section(model, seed, *section):.1f} µm"
        )
    images, started = np.stack([read_image(path, 256) for path in rows["image"][:64]]), time.process_time()
    model.segment(images)
    print(f"{(time.process_time() - started) / len(images) * 1000:.1f} CPU milliseconds a patch")
