"""What each stage of the shipped model learns from. Each manifest is written once, so that a run can resume."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import sources
from composites import Composer, as_measured
from PIL import Image
from tissues import (
    LAYERS,
    Skin,
    density_of,
    glass_of,
    pixels_of,
    read_pixels,
    read_skins,
    read_textures,
)

import skincaption as sc
from skincaption.data.masks import EPIDERMIS
from skincaption.stages.image_features import in_standard_stain

# The captioner and w never see these slides, nor every fifth patient's carcinoma, so that they
# can be judged on them.
HELD_OUT = (
    *("fasciitis", *sources.SMALL_SECTIONS),
    *("brain-invasive-meningioma", "hacettepe-com-case-19", "pancreas-adenosquamous", "BS12"),
    *("reactive-atypia", "gastritis-cystica-profunda", "venous-invasion"),
)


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


def captions(data: Path, folder: Path, count: int, segmenter: sc.Model) -> Path:
    """For the captioner: `count` composites, real and generated patches, and synthetic skin."""
    generated, sections = sources.generated(data), sources.listed(data / "real-skin/manifest.csv")
    is_small = sections["slide"].isin(sources.SMALL_SECTIONS)
    validation = pd.concat([generated[generated["split"] == "validation"], sections[is_small]])

    def training() -> Iterator[Skin]:
        rows = sources.real_skin(data, folder.parent)
        rows = rows[~rows["slide"].isin(HELD_OUT)]
        real = _outlined(rows, segmenter)
        made = _outlined(generated[generated["split"] == "train"], segmenter)
        hosts = [skin for skin, field in zip(real, rows["field_um"], strict=True) if field > 200] + made
        hosts = [skin for skin in hosts if (skin.mask == EPIDERMIS).mean() > 0.04]
        patients = sources.textures(data).query("kind == 'carcinoma'")["slide"].unique()
        yield from _composites(data, hosts, [*HELD_OUT, *patients[::5]], count, generated_share=0.3)
        measured = [replace(skin, findings=as_measured(skin.findings, skin.mask)) for skin in real]
        for number, skin in enumerate(2 * measured + 5 * made):
            yield _mirrored(skin) if number % 2 else skin
        yield from map(sources.synthetic, range(count // 40))

    return _written(folder, training(), _outlined(validation, segmenter))


def pictures(captioned: Path, folder: Path, count: int) -> Path:
    """For the stages that draw: the captioner's patches and `count` of its composites, all in one real stain."""
    rows = sources.listed(captioned).query("slide != 'synthetic'")
    is_composite = rows["slide"] == "composite"
    rows = pd.concat([rows[is_composite][:count], rows[~is_composite]])

    def restained(split: str) -> Iterator[Skin]:
        for skin in read_skins(rows[rows["split"] == split]):
            yield replace(
                skin, pixels=pixels_of(density_of(np.asarray(in_standard_stain(skin.pixels[None]))[0]))
            )

    return _written(folder, restained("train"), restained("validation"))


def _composites(
    data: Path, skins: list[Skin], without: Collection[str], count: int, generated_share: float
) -> Iterator[Skin]:
    rows = sources.textures(data)
    textures = read_textures(rows[~rows["is_mostly_stroma"] & ~rows["slide"].isin(without)])
    for made in map(Composer(skins, textures, generated_share).composite, range(count)):
        yield Skin("composite", made.findings, made.pixels, made.mask)


def _outlined(rows: pd.DataFrame, segmenter: sc.Model) -> list[Skin]:
    """In the colours of H&E: many generated images are tinted green, and the tint goes with their lesions."""
    images = [read_pixels(path) for path in rows["image"]]
    return [
        Skin(
            row["slide"],
            {name: row[name] for name in LAYERS},
            pixels_of(density_of(one, glass_of(one))),
            mask,
        )
        for row, one, mask in zip(rows.to_dict("records"), images, segmenter.segment(images), strict=True)
    ]


def _mirrored(skin: Skin) -> Skin:
    return replace(skin, pixels=skin.pixels[:, ::-1], mask=skin.mask[:, ::-1])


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
                rows.append((image, mask, skin.slide, split, caption))
        pd.DataFrame(rows, columns=["image", "mask", "slide", "split", "caption"]).to_csv(
            manifest, index=False
        )
    return manifest
