"""How well the epidermis is traced with no annotation, on synthetic sections and on two real ones.

    python benchmarks/tracing.py [--first-seed N] [--sections N] [--real FOLDER]

FOLDER holds skin.jpg and 44yr_4x.PNG, each with a GeoJSON line along the middle of its epidermis.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from skincaption.core.errors import InputError
from skincaption.slides import PatchSettings, extract_patches
from skincaption.slides.epidermis import curves
from skincaption.synthetic.sections import SyntheticSection

FIELD_UM = PatchSettings().field_um
REAL_MPP = {"skin.jpg": 0.5, "44yr_4x.PNG": 2.21}
STAINS = {
    "as it is": lambda pixels: pixels,
    "paler": lambda pixels: 255 - (255 - pixels) * 0.5,
    "darker": lambda pixels: pixels * 0.65,
    "overstained": lambda pixels: 255 * (pixels / 255) ** 1.6,
}


def score(slide: Path, mpp: float, true_line: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each patch's angle error, whether it is good, and the share of the line that good patches cover."""
    try:
        table = extract_patches(slide, slide.parent / "out", mpp=mpp)
    except InputError:
        return np.empty(0), np.empty(0, bool), 0.0
    points = curves.resample(true_line * mpp)
    gaps = np.linalg.norm(table[["x", "y"]].to_numpy()[:, None] * mpp - points, axis=-1)
    nearest, along = gaps.argmin(axis=1), curves.distances(points)
    true_angle = np.degrees(np.arctan2(*-curves.ups(points, 80)[nearest].T))
    error = np.abs((table["angle"].to_numpy() - true_angle + 180) % 360 - 180)
    is_good = (gaps.min(axis=1) < 80) & (error < 45)
    fits = along[(along > FIELD_UM / 2) & (along < along[-1] - FIELD_UM / 2)]
    return error, is_good, float((np.abs(fits[:, None] - along[nearest[is_good]]) < 65).any(axis=1).mean())


def synthetic(seed: int, depth_um: float, folder: Path) -> tuple[np.ndarray, np.ndarray, float]:
    section = SyntheticSection(seed, depth_um=depth_um, angle=137.5 * seed, mpp=1.5)
    return score(section.write(folder / "case.tiff"), section.mpp, section.truth()[["x", "y"]].to_numpy())


def real(
    source: Path, stain: str, angle: float, is_mirrored: bool, folder: Path
) -> tuple[np.ndarray, np.ndarray, float]:
    given = json.loads(source.with_suffix(".geojson").read_text())["features"][0]["geometry"]["coordinates"]
    original = Image.open(source).convert("RGB")
    image = Image.fromarray(STAINS[stain](np.asarray(original, np.float32)).astype(np.uint8))
    image = image.rotate(
        angle, Image.Resampling.BICUBIC, expand=True, fillcolor="black" if is_mirrored else "white"
    )
    places = (np.array(given) @ [1, 1j] - complex(*original.size) / 2) * np.exp(-1j * np.radians(angle))
    if is_mirrored:
        image, places = ImageOps.mirror(image), -places.conj()[::-1]
    image.save(folder / "case.bmp")
    line = np.column_stack([places.real, places.imag]) + np.divide(image.size, 2)
    return score(folder / "case.bmp", REAL_MPP[source.name], line)


def report(name: str, results: list[tuple[np.ndarray, np.ndarray, float]]) -> None:
    errors, goods, covered = zip(*results, strict=True)
    error, is_good = np.concatenate(errors), np.concatenate(goods)
    passed = sum(len(good) > 0 and good.mean() >= 0.95 and share >= 0.8 for _, good, share in results)
    print(
        f"{name}: {len(results)} runs, {passed} pass, {sum(not len(good) for good in goods)} find nothing; "
        f"{len(error)} patches, {is_good.mean():.1%} good, {(error > 90).sum()} upside down; "
        f"median angle error {np.median(error):.1f}; covered {np.mean(covered):.0%}, at least {min(covered):.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--sections", type=int, default=30)
    parser.add_argument("--real", type=Path)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.sections)
    with tempfile.TemporaryDirectory() as scratch:
        for depth in (600, 300):
            report(f"synthetic, {depth} µm deep", [synthetic(seed, depth, Path(scratch)) for seed in seeds])
        for name in REAL_MPP if arguments.real else ():
            forms = product(STAINS, (0, 65, 160, 245), (False, True))
            report(name, [real(arguments.real / name, *form, Path(scratch)) for form in forms])


if __name__ == "__main__":
    main()
