"""Whether benign slides have no high grade, and whether a lesion of 0.6 mm grafted into them is found.

    python benchmarks/lesions.py ../shared/data [MODELS]

MODELS holds a model folder for each slide, named after it and trained without it, as OUT/folds of grading.py does.
Without that, the shipped model reads them all, and it has seen them. Tracing and every setting are the defaults. Each
graft is real carcinoma of a patient whom the shipped model is not trained on, and is described with the skin around
it.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage, spatial

import skincaption as sc
from skincaption.slides import PatchSettings
from skincaption.slides.epidermis import curves
from skincaption.slides.patches.cutting import Survey, survey

SLIDES = ("keloid", "morphea", "fasciitis", "molluscum", "fistula")
GRAFTS_A_SLIDE = 3
MPP, CORE_MPP = 1.25, 2.2
LESION_UM, DEPTH_UM, AROUND_UM, TOLERANCE_UM = 600, 200, 1200, 250


def carcinomas(data: Path) -> Iterator[np.ndarray]:
    """The largest square of tumour in each core of every fifth patient, if it is as deep as a graft."""
    cores = sorted((data / "squamous/carcinoma").glob("*.jpg"))
    for path, patient in zip(
        cores, pd.factorize(pd.Series([one.stem.split("_")[0] for one in cores]))[0], strict=True
    ):
        if patient % 5:
            continue
        core = Image.open(path).convert("RGB")
        core = core.resize([round(side * CORE_MPP / MPP) for side in core.size], Image.Resampling.LANCZOS)
        mask = (
            np.asarray(Image.open(path.with_name(f"{path.stem}_mask.png")).convert("L").resize(core.size)) > 0
        )
        inside = ndimage.distance_transform_cdt(np.pad(ndimage.uniform_filter(mask * 1.0, 15) > 0.5, 1))[
            1:-1, 1:-1
        ]
        (y, x), reach = np.unravel_index(inside.argmax(), inside.shape), inside.max() - 1
        if 2 * reach * MPP >= DEPTH_UM:
            yield np.asarray(core)[y - reach : y + reach, x - reach : x + reach]


def places(lines: list[curves.Line]) -> list[tuple[curves.Line, float]]:
    """Evenly spread over wherever a graft has room for a patch on each side."""
    room = LESION_UM / 2 + PatchSettings().field_um / 2
    spots = [(line, at) for line in lines for at in np.arange(room, curves.length(line.vertices) - room, 10)]
    return [spots[(2 * number + 1) * len(spots) // (2 * GRAFTS_A_SLIDE)] for number in range(GRAFTS_A_SLIDE)]


def grafted(host: Survey, line: curves.Line, position: float, carcinoma: np.ndarray) -> Image.Image:
    """The square around a place, whose living epidermis there is carcinoma in the host's stain."""
    middle = curves.at(line.vertices, np.array([position]))[0]
    corner = np.maximum((middle - AROUND_UM) / MPP, 0).astype(int)
    far = np.minimum((middle + AROUND_UM) / MPP, host.slide.size).astype(int)
    density = -np.log(np.maximum(np.asarray(host.slide.read(0, (*corner, *far))), 4) / 255)

    offsets = np.arange(-LESION_UM / 2 - 20, LESION_UM / 2 + 20, MPP / 2)
    evenly = curves.resample(line.vertices)
    points, ups = (curves.at(evenly, position + offsets, values) for values in (None, curves.ups(evenly, 80)))
    rise = np.interp(position + offsets, np.linspace(0, curves.length(evenly), len(line.rise)), line.rise)
    pixels = (np.moveaxis(np.indices(density.shape[:2])[::-1], 0, -1) + corner) * MPP
    is_near = np.linalg.norm(pixels - middle, axis=-1) < LESION_UM
    nearest = spatial.KDTree(points).query(pixels[is_near])[1]
    along = offsets[nearest]
    depth = rise[nearest] - ((pixels[is_near] - points[nearest]) * ups[nearest]).sum(axis=1)
    margin = np.minimum.reduce([LESION_UM / 2 - np.abs(along), depth - 8, DEPTH_UM - depth])
    share = np.clip(0.5 + margin / 8, 0, 1)[:, None]

    tumour = -np.log(np.maximum(carcinoma, 4) / 255)
    tumour *= density[is_near][(margin > 0) & (depth < 50)].mean(axis=0) / tumour.mean(axis=(0, 1))
    cells = [
        ndimage.map_coordinates(one, (pixels[is_near] - middle).T / MPP, order=1, mode="mirror")
        for one in tumour.T
    ]
    density[is_near] += share * (np.transpose(cells) - density[is_near])
    return Image.fromarray(np.rint(255 * np.exp(-density)).astype(np.uint8))


def lengths(slide: Path, model: sc.Model, out: Path) -> pd.Series:
    sc.describe(slide, out, mpp=MPP, model=model, edits=False)
    return pd.read_csv(out / "slides.csv")[["high_grade_mm", "gap_mm"]].iloc[0]


def main(data: Path, models: Path | None = None) -> None:
    tumours, rows = list(carcinomas(data)), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in SLIDES:
            slide, model = data / f"real-skin/slides/{name}.tiff", sc.load(models and models / name)
            rows[name, 0] = lengths(slide, model, Path(scratch, name))
            with survey(slide, None, MPP, PatchSettings()) as host:
                for number, (line, position) in enumerate(places(host.lines), start=1):
                    grafted(host, line, position, tumours.pop()).save(
                        path := Path(scratch, f"{name}-{number}.tiff")
                    )
                    rows[name, number] = lengths(path, model, path.with_suffix(""))
    table = pd.DataFrame(rows).T.rename_axis(["slide", "graft"])
    whole, grafts = table.xs(0, level="graft"), table.drop(index=0, level="graft")
    is_found, errors = grafts["high_grade_mm"] > 0, (1000 * grafts["high_grade_mm"] - LESION_UM).abs()
    print("Graft 0 is the whole slide as it is.", table.unstack().to_string(), sep="\n")
    print(f"Slides with no high grade: {(whole['high_grade_mm'] == 0).sum()} of {len(whole)}")
    print(f"Grafts found: {is_found.sum()} of {len(grafts)}")
    print(f"  with their length to {TOLERANCE_UM / 1000} mm: {(errors <= TOLERANCE_UM).sum()}")
    print(f"Grafts missed, with a gap in the traced line nearby: {(grafts['gap_mm'][~is_found] > 0).sum()}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
