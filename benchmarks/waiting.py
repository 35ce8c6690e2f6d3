"""How long users wait, as ratios within one run: against an earlier release, an import, and one worker.

    python benchmarks/waiting.py SLIDES EARLIER [--parts describe,caption,augmentation,cohort]

SLIDES is the folder of the real slides, and EARLIER a checkout of the release to compare with. Each command is a new
process, timed by the clock, so nothing else should run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from PIL import Image

from skincaption.synthetic import draw_patch

NOW = Path(__file__).resolve().parents[1]
COMMAND = "from skincaption.cli import main; main()"
AUGMENTING = """
import time, numpy as np, tensorflow as tf
from skincaption.synthetic import draw_patch
try:
    from skincaption.training.examples import Examples, Variants
except ImportError:  # the first release
    from skincaption.datasets import Examples, Variants
examples = Examples([Variants(np.stack([draw_patch(seed).image for seed in range(8)]), False, 1000)])
for steps in (2, 30):  # the first compiles
    start = time.perf_counter()
    dealt = sum(map(len, examples.distribute(examples.shuffled(24, steps, (0,)), tf.distribute.get_strategy())))
print(dealt / (time.perf_counter() - start))
"""


def run(tree: Path, code: str, *arguments: object) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and output."""
    start = time.perf_counter()
    words, environment = [sys.executable, "-c", code, *map(str, arguments)], {"PYTHONPATH": str(tree)}
    with subprocess.Popen(
        words,
        cwd=tree,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed in {tree}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20, printed


def describe(slides: Path, earlier: Path, out: Path) -> None:
    ways = {
        "earlier patches": (earlier, "patches"),
        "patches": (NOW, "patches"),
        "earlier describe": (earlier, "describe"),
        "describe": (NOW, "describe"),
        "describe --no-edits": (NOW, "describe", "--no-edits"),
    }
    for number, (name, (tree, *words)) in enumerate(ways.items()):
        seconds, gigabytes, _ = run(tree, COMMAND, *words, slides / "keloid.tiff", "--out", out / str(number))
        count = len(pd.read_csv(out / str(number) / "manifest.csv"))
        print(f"{name}: {seconds:.1f} s, {gigabytes:.2f} GB, {count} patches", flush=True)


def caption(slides: Path, earlier: Path, out: Path) -> None:
    Image.fromarray(draw_patch(0).image).save(image := out / "patch.png")
    turns = [
        (run(NOW, "import tensorflow, keras")[0], run(NOW, COMMAND, "caption", image)[0]) for _ in range(3)
    ]
    imported, captioned = pd.DataFrame(turns).median()
    print(f"one caption: {captioned:.1f} s, {captioned / imported:.2f} times the imports")


def augmentation(slides: Path, earlier: Path, out: Path) -> None:
    before, now = (float(run(tree, AUGMENTING)[2]) for tree in (earlier, NOW))
    print(f"augmented images a second: {now:.0f}, {now / before:.1f} times the earlier {before:.0f}")


def cohort(slides: Path, earlier: Path, out: Path) -> None:
    copies, tables = (
        [shutil.copy(slides / "morphea.tiff", out / f"{number}.tiff") for number in range(10)],
        [],
    )
    for count, workers in ((1, 1), (10, 1), (10, 2)):
        folder = out / f"{count}-{workers}"
        options = "--out", folder, "--no-edits", "--workers", workers
        seconds, gigabytes, _ = run(NOW, COMMAND, "describe", *copies[:count], *options)
        print(
            f"{count} slides, {workers} workers: {seconds:.1f} s, {gigabytes:.2f} GB in one process",
            flush=True,
        )
        tables.append((folder / "slides.csv").read_text())
    print("the same table with two workers:", tables[1] == tables[2])


PARTS = {part.__name__: part for part in (describe, caption, augmentation, cohort)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("--parts", default=",".join(PARTS))
    arguments = parser.parse_args()
    for part in arguments.parts.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](arguments.slides.resolve(), arguments.earlier.resolve(), Path(scratch))
