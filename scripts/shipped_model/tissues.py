"""The outlined patches and the textures from which composites are made, as optical density."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from skincaption.data.masks import DERMIS, EPIDERMIS, GLASS, KERATIN

SIZE = 256
LAYERS = ("keratin", "epidermis", "dermis")
BRIGHT = 245.0
COLUMNS = np.arange(SIZE)
_LEAST_BAND = 24
# Cores of carcinoma have 2.2 microns a pixel, and patches 1.256.
_CORE_SCALE = 2.2 / 1.256
# The optical densities of haematoxylin and eosin, and how much of each a layer usually holds.
_STAINS = np.array([[0.72, 0.8, 0.34], [0.14, 0.8, 0.42]], np.float32)
_USUAL_AMOUNTS = {KERATIN: (0.22, 0.6), EPIDERMIS: (0.55, 0.45), DERMIS: (0.14, 0.45)}
_DERMIS_AMOUNTS = {"solar damaged": (0.26, 0.22), "inflammation": (0.42, 0.32), "abnormal": (0.46, 0.42)}


def density_of(pixels: np.ndarray, glass: np.ndarray | float = BRIGHT) -> np.ndarray:
    return np.log(np.float32(glass) / np.maximum(pixels, 4, dtype=np.float32))


def pixels_of(density: np.ndarray) -> np.ndarray:
    """On colourless glass. Haematoxylin and eosin both absorb green most, so nothing is left greener than grey."""
    pixels = np.clip(BRIGHT * np.exp(-density) + 0.5, 0, 255).astype(np.uint8)
    pixels[..., 1] = np.minimum(pixels[..., 1], (pixels[..., 0].astype(np.uint16) + pixels[..., 2]) // 2)
    return pixels


def in_usual_stain(pixels: np.ndarray, mask: np.ndarray, dermis: str) -> np.ndarray:
    """Each layer gets its usual mean colour, and each pixel one that the two stains can give."""
    density, gains = density_of(pixels), np.ones((4, 3), np.float32)
    for layer, amounts in _USUAL_AMOUNTS.items():
        if (own := density[::2, ::2][mask[::2, ::2] == layer]).size:
            usual = _DERMIS_AMOUNTS.get(dermis, amounts) if layer == DERMIS else amounts
            gains[layer] = usual @ _STAINS / own.mean(axis=0).clip(0.08)
    gains[GLASS] = np.minimum(gains[KERATIN], 1)
    amounts = density * ndimage.uniform_filter(gains[mask], (5, 5, 0)) @ np.linalg.pinv(_STAINS)
    total = amounts.sum(axis=-1, keepdims=True).clip(0)
    haematoxylin = amounts[..., :1].clip(0, 0.9 * total)
    return pixels_of(haematoxylin * _STAINS[0] + (total - haematoxylin) * _STAINS[1])


def read_pixels(path: str) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def glass_of(pixels: np.ndarray) -> np.ndarray:
    return np.percentile(pixels[::4, ::4], 97, axis=(0, 1)).clip(200)


@dataclass(frozen=True, eq=False)
class Texture:
    """`places` are the pixels around which it may be cropped. `is_upright` forbids turning it."""

    slide: str
    pixels: np.ndarray
    glass: np.ndarray | float = BRIGHT
    places: np.ndarray | None = None
    is_upright: bool = False


@dataclass(frozen=True, eq=False)
class Skin:
    """An outlined patch. A finding that is not known is "". `donors` are the slides that gave a composite its parts."""

    slide: str
    findings: dict[str, str]
    pixels: np.ndarray
    mask: np.ndarray
    donors: frozenset[str] = frozenset()

    @cached_property
    def glass(self) -> np.ndarray:
        in_view = self.pixels[self.mask == GLASS]
        return np.median(in_view, axis=0) if len(in_view) > 1000 else glass_of(self.pixels)

    @property
    def density(self) -> np.ndarray:
        return density_of(self.pixels, self.glass)

    @cached_property
    def stain(self) -> np.ndarray:
        """The mean optical density of its epidermis."""
        return self.density[self.mask == EPIDERMIS].mean(axis=0).clip(0.05)

    @cached_property
    def surface(self) -> np.ndarray | None:
        """The row at which the epidermis begins in each column, or None if that is no fairly level line."""
        is_epidermis = self.mask == EPIDERMIS
        rows = is_epidermis.argmax(axis=0)
        if not is_epidermis.any(axis=0).all() or rows.min() < 20 or np.abs(np.diff(rows)).max() > 8:
            return None
        return rows if np.ptp(rows) < 80 else None

    def texture(self, layer: int) -> Texture | None:
        """The rows that hold little but this layer, once the surface is made level."""
        if self.surface is None:
            return None
        rows = self.surface + np.arange(6, SIZE - self.surface.max())[:, None]
        runs, count = ndimage.label((self.mask[rows, COLUMNS] == layer).mean(axis=1) > 0.96)
        band = runs == 1 + np.bincount(runs)[1:].argmax() if count else runs > 0
        if band.sum() < _LEAST_BAND:
            return None
        return Texture(self.slide, self.pixels[rows[band], COLUMNS], self.glass, is_upright=True)


def read_skins(rows: pd.DataFrame) -> list[Skin]:
    """`rows` has image, mask, slide and a column for each layer."""
    skins = [
        Skin(
            row["slide"],
            {layer: row[layer] for layer in LAYERS},
            read_pixels(row["image"]),
            np.asarray(Image.open(row["mask"])),
        )
        for row in rows.to_dict("records")
    ]
    return [skin for skin in skins if (skin.mask == EPIDERMIS).mean() > 0.02]


def read_textures(rows: pd.DataFrame) -> dict[str, list[Texture]]:
    """By kind. `rows` has image, slide, kind, and `box`: the part of the image to take, or None."""
    textures = defaultdict(list)
    for path, slide, kind, box in rows[["image", "slide", "kind", "box"]].to_numpy():
        picture = Image.open(path).convert("RGB")
        if kind != "carcinoma":
            pixels = np.asarray(picture.crop(box) if box else picture)
            textures[kind].append(Texture(slide, pixels, is_upright=kind == "mucosa"))
        elif core := _core(picture, path.removesuffix(".jpg") + "_mask.png", slide):
            textures[kind].append(core)
    return textures


def _core(picture: Image.Image, mask: str, slide: str) -> Texture | None:
    """At the patches' scale. Its places lie deep inside the tumour, each with its distance from the edge."""
    is_tumour = ndimage.uniform_filter(np.asarray(Image.open(mask).convert("L")).clip(0, 1) * 1.0, 9) > 0.5
    depth = _CORE_SCALE * ndimage.distance_transform_edt(np.pad(is_tumour, 1))[1:-1, 1:-1]
    if depth.max() <= 45:
        return None
    is_deep = depth > min(0.7 * depth.max(), 110)
    places = np.column_stack([_CORE_SCALE * np.argwhere(is_deep), 0.85 * depth[is_deep]])[::7].astype(int)
    enlarged = picture.resize((round(picture.width * _CORE_SCALE),) * 2, Image.Resampling.LANCZOS)
    return Texture(slide, np.asarray(enlarged), places=places)
