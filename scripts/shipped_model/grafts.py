"""Patches put together from the surface of one, the epithelium of another and the dermis of a third.

Real dysplasia is scarce, so real carcinoma is grafted into real skin. Benign epithelium is grafted in the same way,
to the same depths and with the same seams, blur and stain, which leaves only the cells to tell the two apart.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from sources import COLUMNS, SIZE, at_patch_scale

import skincaption as sc

VOCABULARY = sc.Vocabulary.load()
_ROWS = np.arange(SIZE)[:, None]
_COLUMNS = np.arange(SIZE)
# Rows under the surface that are epidermis in every real patch but the thinnest, and those that are dermis.
_BAND, _DERMIS_FROM = (8, 44), 115
# The least share of the epithelium's height that is carcinoma, for each grade.
_GRADES = {"moderate dysplasia": 0.5, "severe dysplasia": 0.72, "full-thickness dysplasia": 0.9}
# Carcinoma in situ is seldom under so many pixels thick, so only a third of such grafts are kept.
_THIN = 100
# Squares of benign mucosa that are epithelium throughout: left, top, right, bottom.
_MUCOSA = {
    "hyperplastic_mucosa.jpg": [
        (1100, 720, 1700, 1050),
        (2400, 520, 3100, 900),
        (3200, 460, 4900, 1050),
        (5200, 620, 6600, 1050),
    ],
    "oral_1.jpg": [(20, 260, 620, 450), (230, 300, 560, 600), (560, 130, 900, 230)],
    "oral_2.jpg": [(150, 340, 480, 480), (620, 320, 900, 440)],
}


@dataclass(frozen=True)
class Patch:
    """`density` is optical density, and `surface` the row at which solid tissue begins in each column."""

    slide: str
    findings: dict[str, str]
    glass: np.ndarray
    density: np.ndarray
    surface: np.ndarray

    def below_surface(self, first: int, last: int) -> np.ndarray:
        """Those rows, straightened."""
        rows = np.minimum(self.surface + np.arange(first, last)[:, None], SIZE - 1)
        return self.density[rows, _COLUMNS]


def _density(pixels: np.ndarray, glass: np.ndarray | float = 245.0) -> np.ndarray:
    return np.log(glass / np.maximum(pixels, 4, dtype=np.float32)).astype(np.float32)


def read_patch(image: str, slide: str, caption: str) -> Patch | None:
    """None unless it has glass over a fairly level surface."""
    pixels = np.asarray(Image.open(image).convert("RGB"))
    glass = np.percentile(pixels[::4, ::4], 97, axis=(0, 1)).clip(200).astype(np.float32)
    density = _density(pixels, glass)
    green = ndimage.uniform_filter(density[..., 1], 2)
    is_solid = (
        ndimage.uniform_filter((green > 0.4 * np.percentile(green[90:150], 70)).astype(float), (11, 15))
        > 0.97
    )
    surface = ndimage.gaussian_filter1d(ndimage.median_filter(is_solid.argmax(axis=0) - 5.0, 31), 5)
    if not is_solid.any(axis=0).all() or surface.min() < 25 or surface.max() > 140 or np.ptp(surface) > 70:
        return None
    return Patch(slide, VOCABULARY.parse(caption).findings, glass, density, surface.round().astype(int))


@cache
def _core(path: str) -> tuple[np.ndarray, np.ndarray]:
    """A core at the patches' scale, and how far each pixel lies inside the tumour."""
    core = at_patch_scale(Image.open(path).convert("RGB"))
    mask = np.asarray(Image.open(path.removesuffix(".jpg") + "_mask.png").convert("L")) > 0
    depth = ndimage.distance_transform_edt(np.pad(ndimage.uniform_filter(mask.astype(float), 9) > 0.5, 1))[
        1:-1, 1:-1
    ]
    return np.asarray(core), depth * core.width / len(mask)


@cache
def _mucosa(data: Path) -> list[np.ndarray]:
    return [
        np.asarray(Image.open(data / "squamous/benign" / name).convert("RGB").crop(box))
        for name, boxes in _MUCOSA.items()
        for box in boxes
    ]


class Grafter:
    """Makes grafts from the patches and the cores of one split."""

    def __init__(self, data: Path, patches: pd.DataFrame, cores: pd.DataFrame, seed: int) -> None:
        self._rng, self._mucosa = np.random.default_rng(seed), _mucosa(data)
        read = [read_patch(*row) for row in patches[["image", "slide", "caption"]].to_numpy()]
        self._real: dict[str, list[Patch]] = {}
        generated = []
        for patch in filter(None, read):
            (generated if patch.slide.startswith("block") else self._real.setdefault(patch.slide, [])).append(
                patch
            )
        self._generated = generated
        self._generated_lesions = [one for one in generated if one.findings["dermis"] == "displaced"]
        self._generated_dermis = [
            one for one in generated if one.findings["epidermis"].startswith(("normal", "mild"))
        ]
        self._cores = [path for path in cores["image"] if _core(path)[1].max() > 45]

    @property
    def slides(self) -> list[str]:
        return list(self._real)

    def graft(self, slide: str) -> tuple[np.ndarray, str, bool]:
        """An image, its caption, and whether it is a thin carcinoma. Of real skin it uses `slide` alone, so that
        it can be left out with it."""
        rng, real = self._rng, self._real[slide]
        host = self._pick(self._generated if rng.random() < 0.25 else real)
        depth = np.exp(rng.uniform(np.log(45), np.log(260)))
        is_strip = rng.random() < 0.4
        top = host.surface + rng.integers(5, 14)
        bottom = top + depth * self._ridges()
        stain = host.below_surface(*_BAND).mean(axis=(0, 1))

        benign = self._stained(self._benign(real, is_strip), stain * rng.uniform(0.75, 1.15), top)
        grade, epithelium = "normal", benign
        if rng.random() < 0.6:
            grade = str(rng.choice(list(_GRADES), p=[0.12, 0.13, 0.75]))
            share = 1 if grade.startswith("full") else _GRADES[grade] + rng.uniform(0, 0.18)
            atypical = self._stained(self._atypical(is_strip), stain * rng.uniform(0.85, 1.35), top)
            epithelium = _under(benign, atypical, bottom - share * (bottom - top), 4)
        elif rng.random() < 0.4:  # the same seam, between two benign epithelia
            other = self._stained(self._benign(real, is_strip), stain * rng.uniform(0.85, 1.25), top)
            epithelium = _under(benign, other, bottom - rng.uniform(0.5, 0.9) * (bottom - top), 4)

        dermis, finding = self._dermis(real, host, bottom)
        density = _under(_under(host.density, epithelium, top, 3), dermis, bottom, 1)
        findings = {
            "keratin": host.findings["keratin"],
            "epidermis": grade,
            "dermis": "displaced" if np.clip(SIZE - bottom, 0, None).mean() < 0.07 * SIZE else finding,
        }
        image = np.clip(host.glass * np.exp(-density) + 0.5, 0, 255).astype(np.uint8)
        return image, VOCABULARY.format(findings), grade != "normal" and depth < _THIN

    def _pick(self, choices: list):
        return choices[self._rng.integers(len(choices))]

    def _ridges(self) -> np.ndarray:
        """The epithelium's thickness along the patch, around 1."""
        waves = ndimage.gaussian_filter1d(
            self._rng.standard_normal(SIZE), self._rng.uniform(8, 30), mode="wrap"
        )
        return np.maximum(
            1 + self._rng.uniform(0.05, 0.45) * np.tanh((waves - waves.mean()) / waves.std()), 0.4
        )

    def _benign(self, real: list[Patch], is_strip: bool) -> np.ndarray:
        patch = self._pick(real)
        if patch.findings["dermis"] == "displaced" and not is_strip:
            texture = patch.below_surface(10, 110)
        elif is_strip or self._rng.random() < 0.35:
            texture = patch.below_surface(*_BAND)
        else:
            texture = _density(self._crop(self._pick(self._mucosa), 200))
        if self._rng.random() < 0.5:  # as coarse as the scans of carcinoma
            texture = ndimage.gaussian_filter(texture, (0.65, 0.65, 0))
        return texture

    def _atypical(self, is_strip: bool) -> np.ndarray:
        if self._rng.random() < 0.3:
            texture = self._pick(self._generated_lesions).density[-130:]
        else:
            core, depth = _core(self._pick(self._cores))
            rows, columns = np.nonzero(depth > min(0.7 * depth.max(), 110))
            chosen = self._rng.integers(len(rows))
            reach = int(min(0.85 * depth[rows[chosen], columns[chosen]], 128))
            y, x = (round(at[chosen] * len(core) / len(depth)) for at in (rows, columns))
            square = core[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach]
            texture = _density(np.rot90(square, self._rng.integers(4)))
        return texture[: _BAND[1] - _BAND[0]] if is_strip else texture

    def _dermis(self, real: list[Patch], host: Patch, bottom: np.ndarray) -> tuple[np.ndarray, str]:
        normal = [one for one in real if one.findings["dermis"] == "normal"]
        donor = self._pick(normal if normal and self._rng.random() < 0.6 else self._generated_dermis)
        texture = donor.density[min(int(donor.surface.mean()) + _DERMIS_FROM, SIZE - 50) :]
        # Its stain beside the host's epidermis is what it was beside its own.
        ratio = host.below_surface(*_BAND).mean(axis=(0, 1)) / donor.below_surface(*_BAND).mean(axis=(0, 1))
        return self._spread(texture, np.full(SIZE, int(bottom.min()))) * ratio.clip(0.3, 3), donor.findings[
            "dermis"
        ]

    def _crop(self, pixels: np.ndarray, side: int) -> np.ndarray:
        top, left = (self._rng.integers(max(length - side, 0) + 1) for length in pixels.shape[:2])
        return pixels[top : top + side, left : left + side]

    def _stained(self, texture: np.ndarray, stain: np.ndarray, top: np.ndarray) -> np.ndarray:
        return self._spread(texture * (stain / texture.mean(axis=(0, 1)).clip(0.03)), top)

    def _spread(self, texture: np.ndarray, top: np.ndarray) -> np.ndarray:
        """Over a whole patch, following `top`. Each repeat is shifted sideways, so that none mirrors the last."""
        height, width = texture.shape[:2]
        repeats, rows = np.divmod(np.maximum(_ROWS - top + 4, 0), height)
        columns = (_COLUMNS + self._rng.integers(2 * width, size=repeats.max() + 1)[repeats]) % (2 * width)
        rows = np.where(repeats % 2, height - 1 - rows, rows)
        return texture[rows, np.where(columns < width, columns, 2 * width - 1 - columns)]


def _under(upper: np.ndarray, lower: np.ndarray, border: np.ndarray, softness: float) -> np.ndarray:
    share = np.clip(0.5 + (_ROWS - border) / (2 * softness), 0, 1)[..., None].astype(np.float32)
    return (1 - share) * upper + share * lower


def write_grafts(
    data: Path, patches: pd.DataFrame, cores: pd.DataFrame, counts: dict[str, int], out: Path
) -> pd.DataFrame:
    """`counts` has how many to make for each real slide of a split."""
    (folder := out / "grafts").mkdir(parents=True, exist_ok=True)
    rows = []
    for seed, (split, count) in enumerate(counts.items()):
        grafter = Grafter(data, patches[patches["split"] == split], cores[cores["split"] == split], seed)
        for slide in grafter.slides:
            for number in range(count):
                image, caption, is_rare = grafter.graft(slide)
                if is_rare and number % 3:
                    continue
                Image.fromarray(image).save(path := folder / f"{slide}_{number:04d}.png", compress_level=1)
                rows.append((str(path), slide, split, caption))
    return pd.DataFrame(rows, columns=COLUMNS)
