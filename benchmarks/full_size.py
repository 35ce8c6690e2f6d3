"""Take real training steps with `paper` and `original` at full size, discriminator included.

python benchmarks/full_size.py OUT [--imagenet]

Without --imagenet the VGG has seeded random weights: the arithmetic is the same, and nothing is downloaded.
"""

import argparse
from pathlib import Path

import keras
import pandas as pd

import skincaption as sc
from skincaption.synthetic import write_patches

SHORT = {"epochs": 1, "batch_size": 1, "max_steps_per_epoch": 2, "max_validation_steps": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--imagenet", action="store_true")
    arguments = parser.parse_args()
    manifest = write_patches(arguments.out / "synthetic", 3)
    pd.read_csv(manifest).assign(slide=[*"abc"], split=["train", "validation", "test"]).to_csv(
        manifest, index=False
    )
    for preset, vgg in (("paper", keras.applications.VGG16), ("original", keras.applications.VGG19)):
        vqgan = SHORT | {"warmup_epochs": 0}
        if not arguments.imagenet:
            keras.utils.set_random_seed(0)
            vqgan["perceptual_weights_file"] = arguments.out / f"{preset}_vgg.weights.h5"
            vgg(include_top=False, weights=None).save_weights(vqgan["perceptual_weights_file"])
        config = {"vqgan": vqgan, "captioner": SHORT, "features": SHORT}
        model = sc.train(manifest, arguments.out / preset, preset, config, "vqgan,captioner,features")
        print(preset, f"{model.vqvae.count_params():,} weights in the VQ-VAE")
        print(pd.read_csv(arguments.out / preset / "vqgan/history.csv").iloc[0].to_string(), flush=True)


if __name__ == "__main__":
    main()
