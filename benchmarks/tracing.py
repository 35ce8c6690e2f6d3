"""How well the epidermis is traced with no annotation.

    python benchmarks/tracing.py [--data DATA] [--folds FOLDS] [--only synthetic photographs slides tumours in-situ]

DATA is the folder that scripts/train_epidermis_judge takes; without it, only synthetic sections are traced.
FOLDS holds weights from that script, each named after the slides that it left out, as in bcc-1+bcc-2.npz.
Without it the slides are traced with the shipped weights, which were trained on them.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import shapely
from PIL import Image, ImageOps

from skincaption.core.errors import InputError
from skincaption.slides import PatchSettings, extract_patches
from skincaption.slides.epidermis import curves, judge
from skincaption.slides.reading.reader import open_slide
from skincaption.synthetic.sections import SyntheticSection

PARTS = ["synthetic", "photographs", "slides", "tumours", "in-situ"]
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
    if (table := patches_of(slide, mpp)).empty:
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


def patches_of(slide: Path, mpp: float | None = None) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as out:
        try:
            return extract_patches(slide, out, mpp=mpp)
        except InputError:
            return pd.DataFrame(columns=["x", "y", "angle", "doubtful"])


def against_reference(slide: Path, table: pd.DataFrame) -> str:
    """Right is within 120 µm and 60 degrees of a line. Places near an ignored area count only if right."""
    with open_slide(slide) as opened:
        mpp = opened.mpp
    drawn = shapely.from_geojson(slide.with_suffix(".geojson").read_text())
    shapes = shapely.get_parts(shapely.transform(drawn, lambda pixels: pixels * mpp))
    lines, ignored = (shapes[shapely.get_dimensions(shapes) == dimensions] for dimensions in (1, 2))
    points = shapely.points(table[["x", "y"]].to_numpy(float) * mpp)
    nearest = lines[shapely.distance(points[:, None], lines).argmin(axis=1)]
    along = shapely.line_locate_point(nearest, points)
    before, after = (
        shapely.get_coordinates(shapely.line_interpolate_point(nearest, np.maximum(along + step, 0)))
        for step in (-160, 160)
    )
    turn = np.radians(table["angle"].to_numpy(float)) + np.angle((after - before) @ [1, 1j])
    is_right = (shapely.distance(points, nearest) < 120) & (np.cos(turn) > 0.5)
    is_wrong = ~is_right & ~shapely.dwithin(points[:, None], ignored, 80).any(axis=1)
    places = np.concatenate([line.interpolate(np.arange(160, line.length - 160, 20)) for line in lines])
    coverage = shapely.dwithin(places, shapely.multipoints(points[is_right]), 160).mean()
    is_doubtful = (table["doubtful"] == "yes").to_numpy()
    return (
        f"{is_right.sum()} right ({(is_right & is_doubtful).sum()} doubtful), "
        f"{is_wrong.sum()} wrong ({(is_wrong & is_doubtful).sum()} doubtful), coverage {coverage:.1%}"
    )


def slides(data: Path, folds: Path | None) -> None:
    weights = {name: path for path in (folds.glob("*.npz") if folds else ()) for name in path.stem.split("+")}
    for slide in sorted((data / "real-skin/slides").glob("*.tiff")):
        with mock.patch.object(judge, "WEIGHTS", weights[slide.stem] if folds else judge.WEIGHTS):
            print(f"{slide.stem}: {against_reference(slide, patches_of(slide))}")


def tumours(data: Path) -> None:
    """Tissue with no epidermis. Training leaves out the first three of every ten patients."""
    cores = sorted((data / "squamous/carcinoma").glob("*.jpg"))
    patients = sorted({core.name.split("_")[0] for core in cores})
    empty = [
        patches_of(core, 2.2).empty for core in cores if patients.index(core.name.split("_")[0]) % 10 < 3
    ]
    print(f"carcinoma cores with no patches: {sum(empty)} of {len(empty)}")
    for mpp in (0.5, 1, 2):
        found = patches_of(data / "slide-formats/tcga-cr-7395-01a-01-ts1.svs", mpp)
        print(f"frozen section at {mpp} µm per pixel: {len(found)} patches")


def in_situ(data: Path, folder: Path) -> None:
    """Each patch of carcinoma in situ, mirrored into 1.6 mm of surface under glass. 13 patches fit on that."""
    generated = pd.read_csv(data / "iec-generated/manifest.csv").query("split == 'test'")
    thick = generated["image"][generated["caption"].str.contains("severe|full-thickness")][::5]
    groups = {
        "generated, severe or worse": [data / "iec-generated" / name for name in thick],
        "real": sorted((data / "real-iec").glob("*.png")),
    }
    for name, paths in groups.items():
        followed = []
        for path in paths:
            patch = np.asarray(Image.open(path).convert("RGB").resize((160, 160)))
            lower = np.pad(patch[-50:], ((0, 150), (0, 0), (0, 0)), mode="symmetric")[50:]
            section = np.pad(np.vstack([patch, lower]), ((0, 0), (320, 320), (0, 0)), mode="symmetric")
            glass = np.maximum(np.percentile(patch[:40], 98, axis=(0, 1)), 235).astype(np.uint8)
            Image.fromarray(np.vstack([np.tile(glass, (100, 800, 1)), section])).save(folder / "case.bmp")
            table = patches_of(folder / "case.bmp", FIELD_UM / 160)
            followed.append((table["y"].between(130, 240) & (table["angle"].abs() < 45)).sum() >= 10)
        print(f"carcinoma in situ, {name}: {sum(followed)} of {len(paths)} followed")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--sections", type=int, default=30)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--folds", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    data, parts = arguments.data, arguments.only if arguments.data else ["synthetic"]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.sections)
    with tempfile.TemporaryDirectory() as scratch:
        for depth in (600, 300) if "synthetic" in parts else ():
            report(f"synthetic, {depth} µm deep", [synthetic(seed, depth, Path(scratch)) for seed in seeds])
        for name in REAL_MPP if "photographs" in parts else ():
            forms = product(STAINS, (0, 65, 160, 245), (False, True))
            report(name, [real(data / "slides" / name, *form, Path(scratch)) for form in forms])
        if "slides" in parts:
            slides(data, arguments.folds)
        if "tumours" in parts:
            tumours(data)
        if "in-situ" in parts:
            in_situ(data, Path(scratch))


if __name__ == "__main__":
    main()
