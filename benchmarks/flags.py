"""When the shipped model flags a patch, and whether its concept scores agree with its captions.

python benchmarks/flags.py DATA [--model DIR]
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image
from scipy import ndimage, stats

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.slides.epidermis import curves, outlines
from skincaption.slides.patches.cutting import cut
from skincaption.slides.patches.placement import Placement
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import open_slide
from skincaption.synthetic import tissue

SLIDES = ("keloid", "morphea", "fasciitis", "molluscum", "fistula")
MARGINS_A_SLIDE, FROM_EPIDERMIS_UM, MPP = 30, 500, 1.25
# For each concept, the quantity of synthetic skin that is raised, from and to.
SWEEPS = {
    "keratin_thickness": ("keratin_um", 12, 80),
    "parakeratosis": ("parakeratosis", 0, 1),
    "dysplasia": ("atypia", 0, 1),
    "solar_damage": ("solar_damage", 0, 1),
    "inflammation": ("inflammation", 0, 1),
}


def margins(path: Path) -> list[np.ndarray]:
    """Upright patches along the tissue's outline, far from every reference line and ignored region."""
    features = json.loads(path.with_suffix(".geojson").read_text())["features"]
    marked = shapely.GeometryCollection([shapely.geometry.shape(one["geometry"]) for one in features])
    with open_slide(path, MPP) as slide:
        overview = Overview(slide)
        solid = ndimage.binary_opening(ndimage.binary_fill_holes(overview.stained.values), iterations=4)
        lines = list(outlines.outlines(overview.stained.holding(solid), 40))
        points, ups = np.vstack(lines) / MPP, np.vstack([curves.ups(line, 120) for line in lines])
        far = np.flatnonzero(shapely.distance(shapely.points(points), marked) * MPP > FROM_EPIDERMIS_UM)
        patches = []
        for at in far[np.linspace(0, len(far) - 1, MARGINS_A_SLIDE).astype(int)]:
            axes = tissue.FIELD_UM / MPP * np.array([[-ups[at, 1], ups[at, 0]], -ups[at]])
            patches.append(
                cut(slide, overview, Placement(1, 0, points[at], 0, points[at] + axes[1] / 6, axes), 256)
            )
        return patches


def swept(seed: int, concept: str, steps: int = 9) -> list[np.ndarray]:
    """Synthetic skin, as it gets more of a concept. Parakeratosis closes the weave, and dysplasia thickens."""
    quantity, first, last = SWEEPS[concept]
    across, down = np.meshgrid(*[np.linspace(0, tissue.FIELD_UM, 256)] * 2)
    anatomy, images = tissue.Anatomy(38, 1, 0, 30, 0, 0, 0), []
    for share in np.linspace(0, 1, steps):
        also = {"parakeratosis": {"lacy_share": 1 - share}, "dysplasia": {"epidermis_um": 30 + 125 * share}}
        changed = replace(anatomy, **{quantity: first + share * (last - first)}, **also.get(concept, {}))
        images.append(
            tissue.Painter(np.random.default_rng(seed)).paint(across, down - tissue.FIELD_UM / 3, changed)[0]
        )
    return images


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    model, data = sc.load(arguments.model), arguments.data
    real = pd.read_csv(data / "real-skin/manifest.csv")
    generated = pd.read_csv(data / "iec-generated/manifest.csv").query("split == 'test'")[::5]
    cores = sorted((data / "squamous/carcinoma").glob("*.jpg"))[::4]
    kinds = {
        "five real slides": [data / "real-skin" / one for one in real.query("slide in @SLIDES")["image"]],
        "two other laboratories": [
            data / "real-skin" / one for one in real.query("slide not in @SLIDES")["image"]
        ],
        "real-iec": sorted((data / "real-iec").glob("*.png")),
        "generated": [data / "iec-generated" / one for one in generated["image"]],
        "margins": [one for name in SLIDES for one in margins(data / f"real-skin/slides/{name}.tiff")],
        "tumour alone": [Image.open(path).crop((183, 183, 329, 329)) for path in cores],
        "CT and MR": sorted((data / "medpix/images").iterdir())[::20],
    }
    kinds["upside down"] = [read_image(path)[::-1] for path in kinds["five real slides"][::3]]
    for name, images in kinds.items():
        flags = pd.Series([flag for batch in model.read(images) for flag in batch.flags])
        print(f"{name}: {flags.notna().mean():.1%} of {len(flags)} flagged", flags.value_counts().to_dict())

    images = kinds["generated"] + kinds["five real slides"][::3]
    grades = pd.Series([one.findings["epidermis"] for one in model.caption(images)])
    print("Dysplasia scores above 0, by caption:")
    print((model.concept_scores(images)["dysplasia"] > 0).groupby(grades).agg(["mean", "size"]).round(2))
    for concept in SWEEPS:
        scores = [model.concept_scores(swept(seed, concept))[concept] for seed in range(6)]
        print(
            f"{concept}: rank correlation {np.mean([stats.spearmanr(one, one.index)[0] for one in scores]):.2f}"
        )
