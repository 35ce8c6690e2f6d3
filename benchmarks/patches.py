"""Memory, speed and scaling of `extract_patches` on a slide as large as the paper's largest.

    python benchmarks/patches.py FOLDER

The slides are drawn once, in about two minutes, and kept in FOLDER. Times are CPU seconds, taken in turns,
and only their ratios are reported.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import openslide

from skincaption.slides import PatchSettings, extract_patches
from skincaption.slides.patches.cutting import source_region, survey
from skincaption.synthetic.sections import SyntheticSection

MPP = 0.314
ROUNDS = 3
# Peak resident memory, which Linux counts in kilobytes and macOS in bytes.
MEMORY_PROBE = """
import resource, sys
from skincaption.slides import extract_patches
extract_patches(*sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def drawn(path: Path, length_um: float, size: tuple[int, int]) -> Path:
    if not path.with_suffix(".geojson").exists():
        SyntheticSection(seed=0, length_um=length_um, angle=75, mpp=MPP, size=size).write(path)
    return path


def peak_bytes(slide: Path) -> int:
    with tempfile.TemporaryDirectory() as out:
        return int(subprocess.check_output([sys.executable, "-c", MEMORY_PROBE, slide, out]))


def extraction(slide: Path, epidermis: Path | None = None) -> Callable[[], int]:
    def job() -> int:
        with tempfile.TemporaryDirectory() as out:
            return len(extract_patches(slide, out, epidermis))

    return job


def bare_reads(slide: Path, at_full_size: bool) -> Callable[[], int]:
    """`read_region` on the box around each patch: at the level that we read it from, or at level 0."""
    with survey(slide, None, None, PatchSettings()) as surveyed:
        kept = [patch.placement for patch in surveyed.patches() if patch.pixels is not None]
        regions = [source_region(surveyed.slide, placement, 256) for placement in kept]

    def job() -> int:
        with openslide.OpenSlide(slide) as opened:
            for level, (left, top, right, bottom) in regions:
                factor = opened.level_downsamples[level]
                scale = factor if at_full_size else 1
                size = round((right - left) * scale), round((bottom - top) * scale)
                opened.read_region(
                    (round(left * factor), round(top * factor)), 0 if at_full_size else level, size
                )
        return len(regions)

    return job


def in_turns(jobs: dict[str, Callable[[], int]]) -> tuple[dict[str, float], dict[str, int]]:
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    counts = {}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            start = time.process_time()
            counts[name] = job()
            seconds[name].append(time.process_time() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}, counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    large = drawn(folder / "large.tiff", 20_000, (42_000, 70_000))
    small = drawn(folder / "small.tiff", 2_000, (13_282, 22_136))  # a tenth of the length and of the area

    gigabytes = peak_bytes(large) / 1e9
    seconds, counts = in_turns(
        {
            "traced": extraction(large),
            "annotated": extraction(large, large.with_suffix(".geojson")),
            "small": extraction(small),
            "same level": bare_reads(large, at_full_size=False),
            "level 0": bare_reads(large, at_full_size=True),
        }
    )
    rate = {name: counts[name] / seconds[name] for name in seconds}
    speed, growth = rate["traced"] / rate["same level"], seconds["traced"] / seconds["small"]
    print(f"peak memory, GB: {gigabytes:.2f}")
    print(f"patches per second over read_region at the same level: {speed:.2f}")
    print(f"  with an annotation: {rate['annotated'] / rate['same level']:.2f}")
    print(f"patches per second over read_region at level 0: {rate['traced'] / rate['level 0']:.2f}")
    print(f"time for {counts['traced']} patches over time for {counts['small']}: {growth:.1f}")


if __name__ == "__main__":
    main()
