"""What each stage of the shipped model learns from. Each manifest is written once, so that a run can resume."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from grafts import write_grafts
from sources import cores, generated, real_skin, rescaled_skin, squamous_crops, synthetic

# No stage that makes pictures sees this slide, so that pictures can be judged on it.
UNPICTURED = "fasciitis"
_GRAFTS_A_SLIDE = {"train": 400, "validation": 100}


def _once(path: Path, rows: Callable[[], pd.DataFrame]) -> Path:
    if not path.exists():
        rows().to_csv(path, index=False)
    return path


def pictures(data: Path, out: Path) -> Path:
    def rows() -> pd.DataFrame:
        real = real_skin(data, out)
        return pd.concat([generated(data), real[real["slide"] != UNPICTURED], squamous_crops(data, out)])

    return _once(out / "pictures.csv", rows)


def fewer_generated(manifest: Path) -> Path:
    """Generated images come in fives that hardly differ. Half of them leave more of the time to real tissue."""

    def rows() -> pd.DataFrame:
        every = pd.read_csv(manifest)
        return every[~every["slide"].str.startswith("block") | (every.index % 2 == 0)]

    return _once(manifest.with_stem(f"{manifest.stem}-fewer"), rows)


def grading(data: Path, out: Path) -> Path:
    def rows() -> pd.DataFrame:
        patches = pd.concat([generated(data), real_skin(data, out)])
        return pd.concat(
            [
                patches,
                rescaled_skin(data, out),
                synthetic(out),
                write_grafts(data, patches, cores(data), _GRAFTS_A_SLIDE, out),
            ]
        )

    return _once(out / "grading.csv", rows)
