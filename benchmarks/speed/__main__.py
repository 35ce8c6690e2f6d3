"""Time the paper's networks in turns, beside this machine's matrix-product rate.

python benchmarks/speed [--batch 4] [--rounds 3]

"ours" is the library in a user's own script, and "command" the same as the command line runs it.

Needs the `benchmarks` extra. Each way runs in a process of its own, on the same weights and images, and must
give the same results. Run it on an idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

WAYS = {
    "ours": ("in_tensorflow.py", {}),
    "command": ("in_tensorflow.py", {"TF_ENABLE_ONEDNN_OPTS": "1"}),  # as `skincaption.cli.main` sets it
    "authors": ("in_tensorflow.py", {}),
    "pytorch": ("in_pytorch.py", {}),
}
# Training comes last, because it changes the weights that the first round compares.
TASKS = ("encode", "decode", "codes to caption", "image to caption", "train step")


class Worker:
    def __init__(self, way: str, folder: str, batch: int) -> None:
        script, environment = WAYS[way]
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name(script), way, folder, str(batch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment | {"TF_CPP_MIN_LOG_LEVEL": "3"},
        )
        self.about = json.loads(self.process.stdout.readline())

    def run(self, task: str) -> dict:
        print(task, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def matrix_product_rate() -> float:
    matrix, times = np.ones((3072, 3072), np.float32), []
    for _ in range(3):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).with_name("in_tensorflow.py")
        subprocess.run([sys.executable, script, "prepare", folder, str(arguments.batch)], check=True)
        workers = {way: Worker(way, folder, arguments.batch) for way in WAYS}
    runs, rates = [], []
    for turn in range(arguments.rounds + 1):
        rates.append(matrix_product_rate())
        for task in TASKS:
            replies = {way: one.run(task) for way, one in workers.items() if task in one.about["tasks"]}
            for way, reply in replies.items():
                if turn:
                    runs.append({"task": task, "way": way, **reply})
                else:
                    np.testing.assert_allclose(
                        reply["result"], replies["ours"]["result"], 1e-3, 1e-3, err_msg=way
                    )
    for worker in workers.values():
        worker.process.communicate()

    runs, rate = pd.DataFrame(runs), statistics.median(rates)
    seconds = runs.pivot_table("seconds", "task", "way", "median").loc[list(TASKS), list(WAYS)]
    work = pd.Series(workers["pytorch"].about["flop"] | workers["ours"].about["flop"])
    work["image to caption"] = work["encode"] + work["codes to caption"]
    tables = {
        "Median seconds per image": seconds,
        "Fastest and slowest": runs.pivot_table("seconds", "task", "way", ["min", "max"]).loc[list(TASKS)],
        "Ours is this many times as fast as": seconds.div(seconds["ours"], axis=0).drop(columns="ours"),
        "GFLOP per image that our way needs": work[list(TASKS)] / 1e9,
        "That work, in % of the matrix-product rate": (100 / rate / seconds).mul(work[list(TASKS)], axis=0),
        "Peak memory of the process, GB": runs.groupby("way")["peak_bytes"].max() / 1e9,
    }
    print(f"Matrix product: {rate / 1e9:.0f} GFLOP/s ({min(rates) / 1e9:.0f} to {max(rates) / 1e9:.0f})")
    for title, table in tables.items():
        print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}")


if __name__ == "__main__":
    main()
