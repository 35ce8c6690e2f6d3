"""The public data that the shipped model learns from, as tables with absolute paths."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from tissues import LAYERS, SIZE, Skin

import skincaption as sc
from skincaption.slides import PatchSettings
from skincaption.synthetic import tissue

VOCABULARY = sc.Vocabulary.load()
SLIDES = ("keloid", "morphea", "fasciitis", "molluscum", "fistula")
SMALL_SECTIONS = ("skin", "44yr_4x")
# Steps, in patch widths, that even out the slides' very different lengths.
_STEPS = {"keloid": 0.6, "morphea": 0.25, "fasciitis": 0.2, "molluscum": 0.15, "fistula": 0.1}
# Fields in microns, each with its factor on those steps: normal cells differ in size between laboratories.
_FIELDS = {321.5: 1, 235: 2, 400: 2}
# The textures' names for two of the five slides.
_SAME_SLIDES = {"keloid-scar": "keloid", "hacettepe-com-case-1": "fasciitis"}
# Parts of benign mucosa that are epithelium throughout: left, top, right, bottom.
_MUCOSA = {
    "squamous/benign/hyperplastic_mucosa.jpg": [
        (1100, 720, 1700, 1050),
        (2400, 520, 3100, 900),
        (3200, 460, 4900, 1050),
        (5200, 620, 6600, 1050),
    ],
    "squamous/benign/oral_1.jpg": [(20, 260, 620, 450), (230, 300, 560, 600), (560, 130, 900, 230)],
    "squamous/benign/oral_2.jpg": [(150, 340, 480, 480), (620, 320, 900, 440)],
    "textures/surface/granular-cell-tumor-1.jpg": [(700, 170, 1460, 320), (420, 260, 780, 460)],
    "textures/surface/granular-cell-tumor-2.jpg": [(210, 170, 1020, 450)],
    "textures/surface/granular-cell-tumor-3.jpg": [(240, 225, 970, 570)],
}


def listed(table: Path) -> pd.DataFrame:
    """With a column for each layer's finding, if it has captions."""
    rows = pd.read_csv(table, keep_default_na=False)
    for column in {"image", "mask"} & set(rows):
        rows[column] = [str((table.parent / name).resolve()) for name in rows[column]]
    return with_findings(rows) if "caption" in rows else rows


def with_findings(rows: pd.DataFrame) -> pd.DataFrame:
    findings = [VOCABULARY.parse(caption).findings for caption in rows["caption"]]
    return rows.assign(**{layer: [one.get(layer, "") for one in findings] for layer in LAYERS})


def generated(data: Path) -> pd.DataFrame:
    """They come in fives that hardly differ, so half of them do."""
    return listed(data / "iec-generated/manifest.csv")[::2].query("split != 'test'")


def outlined(data: Path) -> pd.DataFrame:
    """The patches with masks. Those of `real-iec` and `fields` are for validation only."""
    rows = listed(data / "layers/index.csv")
    captioned = pd.concat([listed(data / name / "manifest.csv") for name in ("iec-generated", "real-skin")])
    rows["caption"] = rows["image"].map(captioned.set_index("image")["caption"]).fillna("")
    rows["split"] = np.where(rows["source"].isin(["real-iec", "fields"]), "validation", "train")
    is_inflamed = (rows["source"] == "oral") & (rows["dermis"] == "inflammation")
    rows = with_findings(rows)
    return rows.assign(dermis=rows["dermis"].mask(is_inflamed, "inflammation"))


def real_skin(data: Path, out: Path) -> pd.DataFrame:
    """The five slides, cut densely. A patch takes the caption of the nearest captioned one, if they half overlap."""
    captioned, tables = listed(data / "real-skin/manifest.csv"), []
    for name in SLIDES:
        slide, known = data / f"real-skin/slides/{name}.tiff", captioned[captioned["slide"] == name]
        for field, spacing in _FIELDS.items():
            folder, settings = (
                out / f"real-{field}" / name,
                PatchSettings(field_um=field, step=_STEPS[name] * spacing),
            )
            if not (folder / "manifest.csv").exists():
                sc.extract_patches(slide, folder, slide.with_suffix(".geojson"), 1.25, settings)
            cut = listed(folder / "manifest.csv")
            distances = np.linalg.norm(
                cut[["x", "y"]].to_numpy()[:, None] - known[["x", "y"]].to_numpy(), axis=-1
            )
            cut["caption"] = known["caption"].to_numpy()[distances.argmin(axis=1)]
            tables.append(cut[distances.min(axis=1) < 0.55 * SIZE])
    return with_findings(pd.concat(tables, ignore_index=True)).assign(split="train")


def textures(data: Path) -> pd.DataFrame:
    """Tumours, infiltrates, stroma, benign mucosa and cores of carcinoma, as `read_textures` takes them."""
    crops = listed(data / "textures/index.csv").query("kind != 'surface'").assign(box=None)
    crops = crops.assign(slide=crops["slide"].replace(_SAME_SLIDES))
    mucosa = [
        (str(data / name), Path(name).stem.rstrip("-123"), "mucosa", box)
        for name, boxes in _MUCOSA.items()
        for box in boxes
    ]
    paths = sorted((data / "squamous/carcinoma").glob("*.jpg"))
    cores = [(str(path), path.stem.split("_")[0], "carcinoma", None) for path in paths]
    others = pd.DataFrame(mucosa + cores, columns=["image", "slide", "kind", "box"]).assign(note="")
    rows = pd.concat([crops, others], ignore_index=True)
    return rows.assign(is_mostly_stroma=rows["note"].str.contains("mostly stroma|most of the crop|left half"))


def synthetic(number: int, epidermis_um: float | None = None) -> Skin:
    """So that the demo, the notebooks and users' own tests are read rightly."""
    rng = np.random.default_rng((100, number))
    choices = tissue.KERATIN_SHARES, tissue.KERATIN_TYPES, tissue.EPIDERMIS_SHARES, tissue.DERMIS_STATES
    thickness, keratin, epidermis, dermis = (str(rng.choice(list(names))) for names in choices)
    thickness = "" if thickness == "thin" and "with" in keratin else thickness
    anatomy = tissue.Anatomy.draw(thickness, keratin, epidermis, dermis, rng)
    anatomy = replace(anatomy, epidermis_um=epidermis_um or anatomy.epidermis_um)
    steps = (np.arange(SIZE) + 0.5) / SIZE
    across, down = np.meshgrid(steps - 0.5, steps)
    level, tilt, dome = rng.uniform([0.29, -0.05, -0.05], [0.35, 0.05, 0.15])
    depth = down - level - tilt * across - dome * across**2
    painter = tissue.Painter(rng, varied=bool(number % 2))
    pixels, mask = painter.paint(across * tissue.FIELD_UM, depth * tissue.FIELD_UM, anatomy)
    findings = {"keratin": f"{thickness} {keratin}".strip(), "epidermis": epidermis, "dermis": dermis}
    return Skin("synthetic", findings, pixels, mask)
