"""Train the model that `skincaption.load()` returns, into OUT/model. The same command resumes."""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd

import skincaption as sc
from skincaption.store.bundle import write_bundle
from skincaption.synthetic import write_patches

SYNTHETIC_PATCHES = 400
NOTICE = (
    "A demonstration model, trained on generated images with model-labelled captions and checked by no "
    "pathologist: a starting point for fine-tuning, not for diagnosis."
)


def mixed_manifest(generated: Path, out: Path) -> Path:
    """The generated images in their own splits, with synthetic skin added to the training split."""
    synthetic = out / "synthetic" / "manifest.csv"
    if not synthetic.exists():
        write_patches(synthetic.parent, SYNTHETIC_PATCHES, seed=100, varied=True)
    tables = [pd.read_csv(generated), pd.read_csv(synthetic).assign(split="train")]
    for table, source in zip(tables, (generated, synthetic), strict=True):
        table["image"] = [source.resolve().parent / image for image in table["image"]]
    pd.concat(tables)[["image", "slide", "split", "caption"]].to_csv(out / "manifest.csv", index=False)
    return out / "manifest.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of iec-generated")
    parser.add_argument("out", type=Path)
    parser.add_argument("--stages")
    arguments = parser.parse_args()
    model = sc.train(
        mixed_manifest(arguments.manifest, arguments.out), arguments.out / "run", stages=arguments.stages
    )
    write_bundle(replace(model.parts.bundle, notice=NOTICE), arguments.out / "model")
