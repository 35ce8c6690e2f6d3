"""Train the preset `paper`, narrowed for a small CPU, on two logical devices. The same command resumes.

python benchmarks/paper.py DATA OUT

After the warm-up the VQ-GAN goes on twice: with the PatchGAN, and without, to show what that adds.
"""

import argparse
from pathlib import Path

import tensorflow as tf

import skincaption as sc

NARROWED = {
    "data": {"image_size": 64},
    "vqgan": {
        "filters": 16,
        "halvings": 3,
        "groups": 8,
        "discriminator_filters": 16,
        # The paper's rate is for 60,000 steps.
        "learning_rate": 3e-4,
        "batch_size": 8,
        "max_steps_per_epoch": 120,
        "max_validation_steps": 6,
    },
    "features": {"filters": 128, "groups": 8, "epochs": 20},
    "captioner": {"epochs": 20},
}
WARM_UP, AFTER = {"epochs": 10}, {"epochs": 4, "warmup_epochs": 0}


def train(name: str, stages: str, vqgan: dict, start: sc.Model | None = None) -> sc.Model:
    config = NARROWED | {"vqgan": NARROWED["vqgan"] | vqgan | {"perceptual": arguments.perceptual}}
    return sc.train(manifest, arguments.out / name, "paper", config, stages, None, strategy, start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--perceptual", default="hf://timm/vgg16.tv_in1k", help="the loss's network")
    arguments = parser.parse_args()
    manifest = arguments.data / "iec-generated/manifest.csv"
    (processor,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    warm = train("warm-up", "vqgan", WARM_UP)
    models = {
        "adversarial": train("adversarial", "vqgan,features,captioner", AFTER, warm),
        "plain": train("plain", "vqgan", AFTER | {"adversarial_weight": 0}, warm),
    }
    for name, model in models.items():
        print(name, sc.evaluate(manifest, model, out=arguments.out / name / "evaluation"), sep="\n")
