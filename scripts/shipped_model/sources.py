"""The public images that the shipped model learns from, as tables of image, slide, split and caption."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import skincaption as sc
from skincaption.slides import PatchSettings
from skincaption.synthetic import write_patches

COLUMNS = ["image", "slide", "split", "caption"]
SIZE = 256
SLIDES = ("keloid", "morphea", "fasciitis", "molluscum", "fistula")
# Steps, in patch widths, that even out the slides' very different lengths.
_STEPS = {"keloid": 0.6, "morphea": 0.25, "fasciitis": 0.2, "molluscum": 0.15, "fistula": 0.1}
# Other fields, in microns, each with the factor on those steps.
_OTHER_FIELDS = {235: 2.0, 400: 2.0}
_SYNTHETIC_PATCHES = 120
_CORE_SCALE = 2.2 / 1.256


def listed(manifest: Path) -> pd.DataFrame:
    rows = pd.read_csv(manifest)
    return rows.assign(image=[str(manifest.resolve().parent / image) for image in rows["image"]])


def generated(data: Path) -> pd.DataFrame:
    return listed(data / "iec-generated/manifest.csv")[COLUMNS]


def real_skin(data: Path, out: Path) -> pd.DataFrame:
    """The five slides, cut densely for training, and the two small sections, for validation."""
    captioned = listed(data / "real-skin/manifest.csv")
    tables = [_cut(data, name, out / "real" / name, PatchSettings(step=_STEPS[name])) for name in SLIDES]
    small = captioned[~captioned["slide"].isin(SLIDES)].assign(split="validation")
    return pd.concat([*tables, small], ignore_index=True)[COLUMNS]


def rescaled_skin(data: Path, out: Path) -> pd.DataFrame:
    """The five slides with larger and smaller cells, since normal cells differ in size between laboratories."""
    tables = [
        _cut(
            data,
            name,
            out / f"real-{field}" / name,
            PatchSettings(field_um=field, step=_STEPS[name] * spacing),
        )
        for name in SLIDES
        for field, spacing in _OTHER_FIELDS.items()
    ]
    return pd.concat(tables, ignore_index=True)[COLUMNS]


def _cut(data: Path, name: str, folder: Path, settings: PatchSettings) -> pd.DataFrame:
    """A new patch takes the caption of the nearest captioned one, if they overlap by about half."""
    slide, known = (
        data / f"real-skin/slides/{name}.tiff",
        listed(data / "real-skin/manifest.csv").query("slide == @name"),
    )
    if not (folder / "manifest.csv").exists():
        sc.extract_patches(slide, folder, slide.with_suffix(".geojson"), 1.25, settings)
    cut = listed(folder / "manifest.csv")
    distances = np.linalg.norm(cut[["x", "y"]].to_numpy()[:, None] - known[["x", "y"]].to_numpy(), axis=-1)
    cut["caption"] = known["caption"].to_numpy()[distances.argmin(axis=1)]
    return cut[distances.min(axis=1) < 0.55 * SIZE].assign(split="train")


def synthetic(out: Path) -> pd.DataFrame:
    """So that the demo, the notebooks and users' own tests are not flagged."""
    manifest = write_patches(out / "synthetic", _SYNTHETIC_PATCHES, seed=100, varied=True)
    return listed(manifest).assign(split="train")[COLUMNS]


def cores(data: Path) -> pd.DataFrame:
    """Cores of carcinoma. Every fifth patient is for validation."""
    paths = sorted((data / "squamous/carcinoma").resolve().glob("*.jpg"))
    rows = pd.DataFrame({"image": map(str, paths), "slide": [path.stem.split("_")[0] for path in paths]})
    return rows.assign(split=np.where(pd.factorize(rows["slide"])[0] % 5 == 0, "validation", "train"))


def at_patch_scale(core: Image.Image) -> Image.Image:
    return core.resize((round(core.width * _CORE_SCALE),) * 2, Image.Resampling.LANCZOS)


def squamous_crops(data: Path, out: Path) -> pd.DataFrame:
    """The middle of each training core, and squares of benign mucosa. They have no captions."""
    (folder := out / "squamous").mkdir(parents=True, exist_ok=True)
    rows = []
    for path, patient in cores(data).query("split == 'train'")[["image", "slide"]].to_numpy():
        core = at_patch_scale(Image.open(path))
        rows.append((folder / f"{Path(path).stem}.png", patient, core, *[(core.width - SIZE) // 2] * 2))
    for path in sorted((data / "squamous/benign").glob("*.jpg")):
        picture = Image.open(path).convert("RGB")
        for x, y in product(*(range(0, side - SIZE, SIZE) for side in picture.size)):
            if (np.asarray(picture.crop((x, y, x + SIZE, y + SIZE)))[..., 1] < 220).mean() > 0.7:
                rows.append((folder / f"{path.stem}_{x}_{y}.png", path.stem, picture, x, y))
    for file, _, picture, x, y in rows:
        picture.crop((x, y, x + SIZE, y + SIZE)).save(file, compress_level=1)
    return pd.DataFrame([(str(file), slide, "train", "") for file, slide, *_ in rows], columns=COLUMNS)
