"""VQ codes against DINOv2 on the same folds, with more and more captions.

python benchmarks/encoders.py DATA OUT [--model DIR]

The codes are the shipped model's, under a new captioner. Generated images come in fives, of which one is taken.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import skincaption as sc
from skincaption.stages.encoders import Encoder

COUNTS, FOLDS = (409, 150, 60), 3
CONFIG = {"captioner": {"augmented_copies": 0, "epochs": 5}}


def remembering(encoder: Encoder):
    known: dict[int, np.ndarray] = {}

    def dinov2(images: np.ndarray) -> np.ndarray:
        keys = [hash(image.tobytes()) for image in images]
        if not set(keys) <= set(known):
            known.update(zip(keys, encoder.features(images, []), strict=True))
        return np.stack([known[key] for key in keys])

    return dinov2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    folder, bundle = arguments.data.resolve() / "iec-generated", sc.load(arguments.model).bundle
    rows = pd.read_csv(folder / "manifest.csv")[::5].sample(frac=1, random_state=0)
    codes = sc.Model(replace(bundle, stages={name: bundle.stages[name] for name in ("vqgan", "fine")}))
    ways = {
        "codes": {"start_from": codes},
        "dinov2": {"encoder": remembering(Encoder("hf://facebook/dinov2-small", bundle.settings))},
    }
    for count in COUNTS:
        manifest = arguments.out / f"{count}.csv"
        rows[:count].assign(image=lambda some: [folder / image for image in some["image"]]).to_csv(
            manifest, index=False
        )
        for name, options in ways.items():
            scores = sc.crossval(
                manifest, arguments.out / f"{name}-{count}", FOLDS, "small", CONFIG, **options
            )
            for method, one in scores.results["captions"]["methods"].items():
                print(
                    count,
                    name,
                    method,
                    {key: round(100 * value, 1) for key, value in one["mean_accuracy"].items()},
                    flush=True,
                )
