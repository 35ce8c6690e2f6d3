"""Paints H&E-like skin as a function of position, so that any view at any resolution shows the same tissue.

Positions are microns: `along` the surface, and `depth` below the top of the living epidermis.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

FIELD_UM = 321.5

# Thickness as a share of the paper's field of view. The gaps between the ranges keep each label certain.
KERATIN_SHARES = {"thin": (0.035, 0.05), "": (0.10, 0.14), "thick": (0.20, 0.26)}
EPIDERMIS_SHARES = {
    "normal": (0.07, 0.10),
    "mild dysplasia": (0.14, 0.18),
    "moderate dysplasia": (0.23, 0.27),
    "severe dysplasia": (0.33, 0.38),
    "full-thickness dysplasia": (0.45, 0.50),
}
# The share of the keratin's height that is lacy, and whether the dense rest keeps its nuclei.
KERATIN_TYPES = {
    "basket weave keratosis": (1.0, 0.0),
    "basket weave keratosis with parakeratosis": (0.5, 1.0),
    "parakeratosis": (0.0, 1.0),
    "keratosis": (0.0, 0.0),
}
DERMIS_STATES = ("normal", "solar damaged", "inflammation")

_HAEMATOXYLIN = np.array([0.65, 0.80, 0.29], np.float32)
_EOSIN = np.array([0.09, 0.95, 0.30], np.float32)
_TABLE_SIDE = 256

Field = float | np.ndarray


class Region(IntEnum):
    """The values of a layer mask."""

    GLASS = 0
    KERATIN = 1
    EPIDERMIS = 2
    DERMIS = 3


@dataclass(frozen=True)
class Anatomy:
    """The findings as quantities: numbers, or arrays shaped like the positions where they vary."""

    keratin_um: Field
    lacy_share: Field
    parakeratosis: Field
    epidermis_um: Field
    atypia: Field
    solar_damage: Field
    inflammation: Field

    @classmethod
    def draw(
        cls, thickness: str, keratin: str, epidermis: str, dermis: str, rng: np.random.Generator
    ) -> "Anatomy":
        lacy_share, parakeratosis = KERATIN_TYPES[keratin]
        return cls(
            keratin_um=rng.uniform(*KERATIN_SHARES[thickness]) * FIELD_UM,
            lacy_share=lacy_share,
            parakeratosis=parakeratosis,
            epidermis_um=rng.uniform(*EPIDERMIS_SHARES[epidermis]) * FIELD_UM,
            atypia=list(EPIDERMIS_SHARES).index(epidermis) / (len(EPIDERMIS_SHARES) - 1),
            solar_damage=rng.uniform(0.8, 1) * (dermis == "solar damaged"),
            inflammation=rng.uniform(0.7, 1) * (dermis == "inflammation"),
        )


class Painter:
    """One specimen's stain and random textures, which owe nothing to its findings.

    `varied` adds what healthy skin differs in: rete ridges, paler or pinker cytoplasm, and solid collagen.
    """

    def __init__(self, rng: np.random.Generator, varied: bool = False) -> None:
        self._table = rng.random((_TABLE_SIDE, _TABLE_SIDE), np.float32)
        self._haematoxylin = (_HAEMATOXYLIN * rng.uniform(0.8, 1.2) * rng.uniform(0.93, 1.07, 3)).astype("f4")
        self._eosin = (_EOSIN * rng.uniform(0.8, 1.2) * rng.uniform(0.93, 1.07, 3)).astype("f4")
        self._ridge_um, self._ridge_phase = rng.uniform(50, 110), rng.uniform(0, 2 * np.pi)
        self._ridge_depth_um = rng.uniform(1, 7)
        self.glass = (rng.uniform(236, 250) + rng.uniform(-5, 5, 3)).astype("f4")
        variety: list[float] = rng.uniform(0, [50, 0.3, 0.3, 0.9]).tolist() if varied else [0.0] * 4
        self._rete_um, self._pallor, self._pinkness, self._solidity = variety

    def paint(self, along: np.ndarray, depth: np.ndarray, anatomy: Anatomy) -> tuple[np.ndarray, np.ndarray]:
        """The uint8 RGB colour and the `Region` at each position."""
        along, depth = along.astype(np.float32), depth.astype(np.float32)
        top = -anatomy.keratin_um * (0.88 + 0.24 * self._smooth(along / 35, np.zeros_like(along), 1))
        base = anatomy.epidermis_um + self._ridge_depth_um * np.sin(
            2 * np.pi * along / self._ridge_um + self._ridge_phase
        )
        if self._rete_um:
            base += self._rete_um * np.clip(
                2.2 * self._smooth(along / 26, np.zeros_like(along), 14) - 0.6, 0, 1
            )
        regions = (depth >= top).astype(np.uint8) + (depth >= 0) + (depth >= base)

        pixels = np.empty((*depth.shape, 3), np.uint8)
        pixels[...] = self.glass
        for region, stain, extent in (
            (Region.KERATIN, self._keratin, top),
            (Region.EPIDERMIS, self._epidermis, base),
            (Region.DERMIS, self._dermis, base),
        ):
            inside = regions == region
            local = Anatomy(*(value[inside] if np.ndim(value) else value for value in vars(anatomy).values()))
            blue, pink = stain(along[inside], depth[inside], depth[inside] / extent[inside], local)
            density = blue[:, None] * self._haematoxylin + pink[:, None] * self._eosin
            pixels[inside] = self.glass * np.exp(-density)
        return pixels, regions

    def _keratin(
        self, along: np.ndarray, depth: np.ndarray, height: np.ndarray, anatomy: Anatomy
    ) -> tuple[np.ndarray, np.ndarray]:
        weave = depth / 7 + 1.6 * self._smooth(along / 22, depth / 14, 2)
        strands = np.clip(1.6 - 8 * np.abs(weave % 1 - 0.5), 0, 1)
        sheets = self._smooth(along / 40, depth / 2.5, 3)
        nuclei = anatomy.parakeratosis * self._dots(along / 15, depth / 5.5, 0.27, 0.7, 4)
        is_lacy = height >= 1 - anatomy.lacy_share
        blue = np.where(is_lacy, 0.04 + 0.28 * strands, 0.03 + 0.12 * anatomy.parakeratosis + 0.9 * nuclei)
        pink = np.where(is_lacy, 0.04 + 0.4 * strands, 0.45 + 0.2 * sheets + 0.65 * anatomy.parakeratosis)
        return blue, pink

    def _epidermis(
        self, along: np.ndarray, depth: np.ndarray, share: np.ndarray, anatomy: Anatomy
    ) -> tuple[np.ndarray, np.ndarray]:
        # Dysplasia rises from the basal layer; its grade is how far it has come.
        atypical = np.clip((share - 1 + 1.1 * anatomy.atypia) * 10, 0, 1)
        wobble = 5 * self._smooth(along / 17, depth / 17, 5)
        regular = self._dots(along / 10, (depth + wobble) / 8, 0.26, 0.9, 6)
        crowded = self._dots((along + wobble) / 10.5, (depth + 2 * wobble) / 11.5, 0.4, 0.92, 7)
        rims = 0.35 * np.exp(-depth / 3) + 0.25 * share**8
        blue = 0.48 + rims + 0.65 * regular * (1 - atypical) + (0.1 + 0.8 * crowded) * atypical
        return blue - self._pallor, self._pinkness + 0.3 + 0.12 * self._smooth(along / 9, depth / 9, 8)

    def _dermis(
        self, along: np.ndarray, depth: np.ndarray, _: np.ndarray, anatomy: Anatomy
    ) -> tuple[np.ndarray, np.ndarray]:
        drift = 16 * self._smooth(along / 30, depth / 30, 9)
        fibres = np.clip(2.4 * self._smooth(along / 20, (depth + drift) / 3.5, 10) - 0.5, 0, 1)
        fibres += self._solidity * (0.6 - fibres) * (self._smooth(along / 60, depth / 45, 15) < 0.7)
        elastosis = 0.2 + 0.14 * self._smooth(along / 14, depth / 12, 11)
        fibroblasts = self._dots(along / 24, (depth + drift) / 11, 0.17, 0.3, 12)
        lymphocytes = self._dots(
            (along + drift) / 8, (depth + drift) / 8, 0.34, 0.8 * anatomy.inflammation, 13
        )
        blue = 0.04 + anatomy.solar_damage * elastosis + 0.8 * fibroblasts + 1.6 * lymphocytes
        pink = (0.1 + 0.45 * fibres) * (1 - 0.85 * anatomy.solar_damage) * (1 - 0.45 * anatomy.inflammation)
        return blue, pink

    def _random(self, column: np.ndarray, row: np.ndarray, layer: int) -> np.ndarray:
        return self._table[(column + 37 * layer) % _TABLE_SIDE, (row + 101 * layer) % _TABLE_SIDE]

    def _smooth(self, u: np.ndarray, v: np.ndarray, layer: int) -> np.ndarray:
        """Noise in 0..1 that varies over about one unit."""
        column, row = np.floor(u).astype(np.int32), np.floor(v).astype(np.int32)
        right, down = (t * t * (3 - 2 * t) for t in (u - np.floor(u), v - np.floor(v)))
        upper, lower = (
            self._random(column, r, layer) * (1 - right) + self._random(column + 1, r, layer) * right
            for r in (row, row + 1)
        )
        return upper * (1 - down) + lower * down

    def _dots(self, u: np.ndarray, v: np.ndarray, radius: float, share: Field, layer: int) -> np.ndarray:
        """Soft discs of varying size and darkness, in `share` of the cells of a staggered unit grid."""
        row = np.floor(v).astype(np.int32)
        u = u + self._random(np.zeros_like(row), row, layer + 20)
        column = np.floor(u).astype(np.int32)
        present, size, x, y = (self._random(column, row, layer + offset) for offset in (0, 40, 60, 80))
        radii = radius * (0.7 + 0.4 * size)
        du = u - np.floor(u) - radii - x * (1 - 2 * radii)
        dv = v - np.floor(v) - radii - y * (1 - 2 * radii)
        return (present < share) * (0.7 + 0.3 * x) * np.clip(4 * (1.1 - np.hypot(du, dv) / radii), 0, 1)
