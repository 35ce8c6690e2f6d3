"""What each stage of the shipped model learns from. Each manifest is written once, so that a run can resume."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import sources
from composites import Composer
from PIL import Image
from tissues import (
    LAYERS,
    SIZE,
    Skin,
    density_of,
    glass_of,
    in_usual_stain,
    pixels_of,
    read_pixels,
    read_skins,
    read_textures,
)

import skincaption as sc
from skincaption.data.masks import UNKNOWN

# Only the segmenter sees these slides, and every fifth patient's carcinoma, so that the rest can be judged on them.
UNSEEN = (
    *sources.SMALL_SECTIONS,
    *("brain-invasive-meningioma", "hacettepe-com-case-19", "pancreas-adenosquamous", "BS12"),
    *("reactive-atypia", "gastritis-cystica-profunda", "venous-invasion"),
)
HELD_OUT = ("fasciitis", *UNSEEN)


def outlines(data: Path, folder: Path, count: int, without: Collection[str] = ()) -> Path:
    """For the segmenter: `count` composites, the outlined patches, and synthetic skin. No slide `without` is in it."""
    rows = sources.outlined(data)
    rows = rows[~rows["slide"].isin(without)]

    def training() -> Iterator[Skin]:
        skins = read_skins(rows[rows["split"] == "train"])
        yield from _composites(data, skins, without, count, generated_share=0.22)
        yield from _evenly(skins, count // 4)
        for number, depth in enumerate(np.random.default_rng(0).uniform(150, 420, count // 16)):
            yield sources.synthetic(number, None if number % 4 else depth)

    return _written(folder, training(), read_skins(rows[rows["split"] == "validation"]))


def captions(data: Path, folder: Path, count: int) -> Path:
    """For the captioner: `count` composites, real and generated patches, and synthetic skin."""
    generated, sections = sources.generated(data), sources.listed(data / "real-skin/manifest.csv")
    validation = pd.concat(
        [
            generated[generated["split"] == "validation"],
            sections[sections["slide"].isin(sources.SMALL_SECTIONS)],
        ]
    )

    def training() -> Iterator[Skin]:
        rows = sources.outlined(data).query("split == 'train' and source != 'oral'")
        skins = read_skins(rows[~rows["slide"].isin([*UNSEEN, *validation["slide"]])])
        patients = sources.textures(data).query("kind == 'carcinoma'")["slide"].unique()
        yield from _composites(data, skins, [*UNSEEN, *patients[::5]], count, generated_share=0.35)
        yield from _plain(sources.real_skin(data, folder.parent), mirror_every=2)
        for mirror_every in (2, 3, 1):
            yield from _plain(generated[generated["split"] == "train"], mirror_every)
        yield from map(sources.synthetic, range(count // 30))

    return _written(folder, training(), _plain(validation))


def has_parts_of(rows: pd.DataFrame, slides: Collection[str]) -> np.ndarray:
    return np.array(
        [not {*slides}.isdisjoint(names.split()) for names in rows["slide"] + " " + rows["donors"]]
    )


def without(manifest: Path, slide: str) -> Path:
    """The same rows, of which those with any part of that slide are kept from training."""
    rows = pd.read_csv(manifest, keep_default_na=False)
    rows.loc[has_parts_of(rows, [slide]), ["slide", "split"]] = "left out", "test"
    rows.to_csv(path := manifest.with_name(f"without-{slide}.csv"), index=False)
    return path


def for_cells(captioned: Path, restained: Path) -> Path:
    """For the prior of cells. It gets no synthetic images and a third of the generated ones, which have few nuclei."""
    rows = pd.concat(map(sources.listed, (captioned, restained)), ignore_index=True)
    is_spare = rows["slide"].str.startswith("block") & (rows.index % 3 > 0)
    rows = rows[~is_spare & (rows["slide"] != "synthetic") & (rows["split"] != "test")]
    rows[["image", "slide", "split"]].to_csv(path := captioned.with_name("cells.csv"), index=False)
    return path


def pictures(captioned: Path, folder: Path, count: int, segmenter: sc.Model) -> Path:
    """For the stages that draw: the captioner's patches and `count` of its composites, all in one real stain."""
    rows = sources.listed(captioned).query("slide != 'synthetic'")
    is_composite = rows["slide"] == "composite"
    rows = pd.concat([rows[is_composite][:count], rows[~is_composite]])

    def restained(split: str) -> Iterator[Skin]:
        own = rows[rows["split"] == split]
        outlined = (
            one
            for batch in segmenter.read(list(own["image"]))
            for one in zip(batch.pixels, batch.masks, strict=True)
        )
        for row, (pixels, mask) in zip(own.to_dict("records"), outlined, strict=True):
            findings = {name: row[name] for name in LAYERS}
            yield Skin(row["slide"], findings, in_usual_stain(pixels, mask, findings["dermis"]), mask)

    return _written(folder, restained("train"), restained("validation"))


def _composites(
    data: Path, skins: list[Skin], without: Collection[str], count: int, generated_share: float
) -> Iterator[Skin]:
    rows = sources.textures(data)
    textures = read_textures(rows[~rows["is_mostly_stroma"] & ~rows["slide"].isin(without)])
    for made in map(Composer(skins, textures, generated_share).composite, range(count)):
        yield Skin("composite", made.findings, made.pixels, made.mask, frozenset(made.slides))


def _plain(rows: pd.DataFrame, mirror_every: int | None = None) -> Iterator[Skin]:
    """In the colours of H&E: many generated images are tinted green, and the tint goes with their lesions."""
    for number, row in enumerate(rows.to_dict("records")):
        pixels = read_pixels(row["image"])
        pixels = pixels_of(density_of(pixels, glass_of(pixels)))
        is_mirrored = mirror_every and number % mirror_every == 0
        yield Skin(
            row["slide"],
            {name: row[name] for name in LAYERS},
            pixels[:, ::-1] if is_mirrored else pixels,
            np.full((SIZE, SIZE), UNKNOWN, np.uint8),
        )


def _evenly(skins: list[Skin], count: int) -> list[Skin]:
    """So many, with each real slide as likely as all the generated images together."""
    slides = pd.Series([skin.slide for skin in skins]).str.replace(r"^block.*", "block", regex=True)
    chances = 1 / slides.map(slides.value_counts()).to_numpy()
    return [
        skins[place]
        for place in np.random.default_rng(0).choice(len(skins), count, p=chances / chances.sum())
    ]


def _written(folder: Path, training: Iterable[Skin], validation: Iterable[Skin]) -> Path:
    if not (manifest := folder / "manifest.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = []
        for split, skins in (("train", training), ("validation", validation)):
            for skin in skins:
                image, mask = f"{len(rows)}.png", f"{len(rows)}-mask.png"
                Image.fromarray(skin.pixels).save(folder / image, compress_level=0)
                Image.fromarray(skin.mask).save(folder / mask, compress_level=1)
                caption = sources.VOCABULARY.format(skin.findings) if all(skin.findings.values()) else ""
                rows.append((image, mask, skin.slide, " ".join(sorted(skin.donors)), split, caption))
        pd.DataFrame(rows, columns=["image", "mask", "slide", "donors", "split", "caption"]).to_csv(
            manifest, index=False
        )
    return manifest
