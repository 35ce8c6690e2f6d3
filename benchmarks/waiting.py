"""How long users wait, as ratios within one run: against cutting, an import, one slide and one worker.

    python benchmarks/waiting.py SLIDES [--parts describe,caption,cohort]

SLIDES is the folder of the real slides. Each command is a new process, timed by the clock, so nothing else should run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from PIL import Image

from skincaption.synthetic import draw_patch


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of Python with these arguments."""
    start, words = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def describe(slides: Path, out: Path) -> None:
    times = []
    for number, words in enumerate(("patches", "describe", "describe --no-edits")):
        options = slides / "keloid.tiff", "--out", out / str(number)
        seconds, gigabytes = timed("-m", "skincaption", *words.split(), *options)
        times.append(seconds)
        print(
            f"{words}: {seconds:.1f} s, {seconds / times[0]:.2f} times `patches`, {gigabytes:.2f} GB",
            flush=True,
        )


def caption(slides: Path, out: Path) -> None:
    Image.fromarray(draw_patch(0).image).save(image := out / "patch.png")
    ways = ("-c", "import tensorflow, keras"), ("-m", "skincaption", "caption", image)
    imported, captioned = pd.DataFrame([[timed(*way)[0] for way in ways] for _ in range(3)]).median()
    print(f"one caption: {captioned:.1f} s, {captioned / imported:.2f} times the imports")


def cohort(slides: Path, out: Path) -> None:
    copies = [out / f"{number}.tiff" for number in range(10)]
    for number, copy in enumerate(copies):  # identical files would count as one slide
        copy.write_bytes((slides / "morphea.tiff").read_bytes() + bytes(number))
    for count, workers in ((1, 1), (10, 1), (10, 2)):
        options = "--out", out / f"{count}-{workers}", "--workers", workers
        seconds, gigabytes = timed("-m", "skincaption", "describe", *copies[:count], *options)
        print(
            f"{count} slides, {workers} workers: {seconds:.1f} s, {gigabytes:.2f} GB in one process",
            flush=True,
        )
    one, two = ((out / name / "slides.csv").read_text() for name in ("10-1", "10-2"))
    print(
        f"slides in the table: {len(pd.read_csv(out / '10-1/slides.csv'))}; the same with two workers: {one == two}"
    )


PARTS = {part.__name__: part for part in (describe, caption, cohort)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("--parts", default=",".join(PARTS))
    arguments = parser.parse_args()
    for part in arguments.parts.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](arguments.slides, Path(scratch))
