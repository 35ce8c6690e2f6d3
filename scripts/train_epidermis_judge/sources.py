"""What the judge learns from: labelled strips along outlines, and plain tissue to cut and graft."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image
from scipy import ndimage, spatial

from skincaption.slides.epidermis import curves, strips, tracing
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import open_slide
from skincaption.synthetic import SyntheticSection, draw_patch
from skincaption.synthetic.tissue import Region

ABOVE_UM, BELOW_UM = 120.0, 880.0
# In place of a line's depth: the column has no epidermis, or nobody can say.
NONE, UNKNOWN = np.inf, np.nan
TISSUE_SIDE = 256
SYNTHETIC_SEEDS = range(5000, 5024)
_CORE_MPP, _MUCOSA_MPP, _GENERATED_UM = 2.2, 1.25, 321.5
# Half the thickness that each caption of a generated patch stands for.
_HALF_THICKNESS_UM = {"normal": 18, "mild": 26, "moderate": 42, "severe": 62, "full": 85}


@dataclass(frozen=True)
class Strip:
    """`pixels` have white glass. `line` is the row of the epidermis's middle in each column."""

    pixels: np.ndarray
    line: np.ndarray


def is_left_out(core: Path) -> bool:
    """Three patients in ten, whose carcinoma cores are never trained on."""
    patients = sorted({path.name.split("_")[0] for path in core.parent.glob("*.jpg")})
    return patients.index(core.name.split("_")[0]) % 10 < 3


def from_slide(path: Path) -> tuple[Strip, np.ndarray]:
    """All of a slide's outlines, end to end, and squares of its tissue that are far from the epidermis."""
    drawn = json.loads(path.with_suffix(".geojson").read_text())
    with open_slide(path) as slide:
        overview = Overview(slide)
        source = slide if strips.has_finer(slide, overview) else overview.picture
        shapes = [
            shapely.transform(shapely.geometry.shape(feature["geometry"]), lambda xy: xy * slide.mpp)
            for feature in drawn.get("features", [drawn])
        ]
        lines = [curves.resample(np.array(one.coords)) for one in shapes if one.geom_type == "LineString"]
        ignored = shapely.union_all([one for one in shapes if one.geom_type == "Polygon"])
        pixels, rows = [], []
        for points, ups in tracing.searched_outlines(overview):
            glass = overview.lighting.sample(points[:-1]).repeat(strips.PIXELS_PER_POINT, axis=0)
            pixels.append(_whitened(strips.straightened(source, points, ups, ABOVE_UM, BELOW_UM), glass))
            depths = _line_depths(points, ups, lines, ignored)[:-1].repeat(strips.PIXELS_PER_POINT)
            rows.append((depths + ABOVE_UM) / strips.MPP)

        side = TISSUE_SIDE * strips.MPP
        filled = ndimage.uniform_filter(
            overview.stained.values.astype("f4"), round(side / overview.coarse.mpp)
        )
        centres = np.random.default_rng(0).permutation(overview.coarse.places(np.argwhere(filled > 0.85)))[
            :600
        ]
        centres = centres[
            ~shapely.dwithin(shapely.points(centres), shapely.union_all(shapes), 0.7 * side + 150)
        ]
        level = np.column_stack([np.arange(-side / 2, side / 2 + 1, curves.SPACING), np.zeros(65)])
        squares = [
            strips.straightened(source, centre + level, np.tile([0, -1], (65, 1)), side / 2, side / 2)
            for centre in centres[:80]
        ]
    tissue = _whitened(np.reshape(squares, (-1, TISSUE_SIDE, TISSUE_SIDE, 3)), overview.glass)
    return Strip(np.concatenate(pixels, axis=1), np.concatenate(rows)), tissue


def synthetic() -> Strip:
    parts = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in SYNTHETIC_SEEDS:
            section = SyntheticSection(seed, depth_um=[600, 300, 450][seed % 3], angle=47 * seed, mpp=2)
            parts.append(from_slide(section.write(Path(scratch) / "section.tiff"))[0])
    return Strip(np.hstack([one.pixels for one in parts]), np.hstack([one.line for one in parts]))


def generated(data: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Generated carcinoma in situ: the patches, the row of each one's line, and which have thick, solid keratin."""
    table = pd.read_csv(data / "iec-generated/manifest.csv").query("split == 'train'")
    side = round(_GENERATED_UM / strips.MPP)
    patches = np.stack(
        [Image.open(data / "iec-generated" / name).resize((side, side)) for name in table["image"]]
    )
    glass = np.percentile(patches[:, : side // 4], 97, axis=(1, 2))
    is_solid = np.median(patches[:, : side // 5, :, 1], axis=(1, 2)) < 185
    glass[glass[:, 1] < 235] = np.median(glass, axis=0)
    grades = table["caption"].str.extract(r"epidermis \w+ (normal|mild|moderate|severe|full)")[0]
    rows = side / 3 + grades.map(_HALF_THICKNESS_UM).to_numpy(float) / strips.MPP
    return _whitened(patches, glass[:, None, None]), rows, is_solid


def drawn() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for synthetic patches."""
    side = round(_GENERATED_UM / strips.MPP)
    patches = [draw_patch(seed, side, varied=bool(seed % 2)) for seed in range(5000, 5200)]
    rows = [np.nonzero(patch.mask == Region.EPIDERMIS)[0].mean() for patch in patches]
    return np.stack([patch.image for patch in patches]), np.array(rows), np.zeros(len(rows), bool)


def cores(data: Path) -> np.ndarray:
    """The largest square in each core of invasive carcinoma."""
    paths = [path for path in sorted((data / "squamous/carcinoma").glob("*.jpg")) if not is_left_out(path)]
    side = round(356 * _CORE_MPP / strips.MPP)
    return np.stack([Image.open(path).resize((side, side), box=(78, 78, 434, 434)) for path in paths])


def mucosa(data: Path) -> np.ndarray:
    """Squares of thick, pale squamous epithelium."""
    picture = Image.open(data / "squamous/benign/hyperplastic_mucosa.jpg")
    corners = [(x, round(740 - (x - 1000) * 0.095)) for x in range(1000, 6400, 200)]
    width = round(TISSUE_SIDE * strips.MPP / _MUCOSA_MPP)
    return np.stack(
        [picture.resize((TISSUE_SIDE,) * 2, box=(x, y, x + width, y + width)) for x, y in corners]
    )


def _whitened(pixels: np.ndarray, glass: np.ndarray) -> np.ndarray:
    return np.minimum(pixels * (255 / glass).astype("f4"), 255).astype(np.uint8)


def _line_depths(
    points: np.ndarray, ups: np.ndarray, lines: list[np.ndarray], ignored: shapely.Geometry
) -> np.ndarray:
    """How far down each ray meets a reference line that faces it."""
    depths = np.arange(-20, BELOW_UM, 10)
    places = curves.across(points, ups, -depths)
    gaps, nearest = spatial.KDTree(np.vstack(lines)).query(places, distance_upper_bound=80)
    line_ups = np.vstack([*(curves.ups(line, 60) for line in lines), [0, 0]])
    facing = (line_ups[nearest] * ups[:, None]).sum(axis=-1)
    is_met = (gaps < 9) & (facing > 0.5)
    is_unclear = ((gaps < 80) & (facing > -0.3))[:, depths < 400].any(axis=1)
    is_unclear |= shapely.contains_xy(ignored, places[:, :30:5]).any(axis=1)
    return np.select([is_met.any(axis=1), is_unclear], [depths[is_met.argmax(axis=1)] + 3, UNKNOWN], NONE)
