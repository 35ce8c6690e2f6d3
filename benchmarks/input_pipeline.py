"""The input pipeline's rate, and a run's peak memory, at two sizes of data set.

python benchmarks/input_pipeline.py OUT [--counts 2000 20000]

Each size runs in a process of its own: it checks the manifest, fills the cache from JPEG files of 256 px, trains
a small VQ-GAN for a few steps, and then deals one epoch of batches with no network behind them.
"""

import argparse
import io
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
from PIL import Image

import skincaption as sc
from skincaption.synthetic import draw_patch

SHORT = {"epochs": 1, "max_steps_per_epoch": 4, "max_validation_steps": 1}
# Pixels are pooled so early that encoding every image is quick, but z_e has the paper's 16 x 16 x 256.
CONFIG = {
    "data": {"image_size": 256, "flips": False},
    "vqgan": SHORT | {"filters": 4, "pixel_block": 8, "code_width": 256, "batch_size": 24},
    "features": SHORT | {"filters": 8},
}


def write_data(folder: Path, count: int) -> Path:
    pictures = []
    for seed in range(20):
        Image.fromarray(draw_patch(seed).image).save(buffer := io.BytesIO(), "jpeg", quality=90)
        pictures.append(buffer.getvalue())
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):  # the ending makes each file's hash its own
        (folder / f"{index}.jpg").write_bytes(pictures[index % len(pictures)] + str(index).encode())
    rows = [(f"{index}.jpg", index // 50, "train" if index >= 50 else "validation") for index in range(count)]
    pd.DataFrame(rows, columns=["image", "slide", "split"]).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def measure(folder: Path, count: int) -> dict[str, float]:
    import tensorflow as tf

    from skincaption.data.manifest import read_manifest
    from skincaption.stages.job import RunData
    from skincaption.training.examples import Examples
    from skincaption.training.workers import Workers

    manifest, strategy = write_data(folder / "data", count), tf.distribute.get_strategy()
    model = sc.train(manifest, folder / "run", "tiny", CONFIG, "vqgan,features")
    data, rates = RunData(read_manifest(manifest), model.settings, folder / "cache", Workers(strategy)), {}
    start = time.perf_counter()
    data.images(rows := data.rows("train"))
    rates["decoded into the cache, /s"] = len(rows) / (time.perf_counter() - start)
    for name, copies, limit in (("dealt, /s", 0, None), ("dealt with augmentation, /s", 1000, 20)):
        examples = Examples([replace(data.images(rows), augmented=copies)])
        start = time.perf_counter()
        dealt = sum(len(batch) for batch in examples.distribute(examples.shuffled(24, limit, (0,)), strategy))
        rates[name] = dealt / (time.perf_counter() - start)
    for file in (folder / "cache").iterdir():
        file.unlink()
    return rates | {"peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[2000, 20000])
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        table = {n: pool.submit(measure, arguments.out / str(n), n).result() for n in arguments.counts}
    print(pd.DataFrame(table).round().to_string())


if __name__ == "__main__":
    main()
