"""Patches put together by their masks: the keratin of one, the epithelium of another, and a third's dermis.

Each layer's finding then varies on its own. Real dysplasia is scarce, so real carcinoma is grafted into real skin.
Benign epithelium is grafted in the same way, to the same depths and with the same seams, blur and stain, which leaves
only the cells to tell the two apart.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image
from scipy import ndimage
from tissues import COLUMNS, SIZE, Skin, Texture, density_of, pixels_of

from skincaption.data.masks import DERMIS, EPIDERMIS, GLASS, KERATIN

One = TypeVar("One")
_ROWS = np.arange(SIZE)[:, None]
# The rubric of the generated images' captions, as shares of a patch.
_THIN_KERATIN, _THICK_KERATIN, _LEAST_DERMIS = 0.05, 0.18, 0.07
# Carcinoma from the mouth has no grade that skin would have, so it stands for all three, and teaches no certainty.
_HIGH_GRADES = {"moderate dysplasia": 0.25, "severe dysplasia": 0.35, "full-thickness dysplasia": 0.4}
_DERMIS_FINDINGS = {"normal": 0.36, "solar damaged": 0.14, "inflammation": 0.26, "abnormal": 0.24}
# The least and the most stain of each kind of dermis, as shares of that of the epidermis above it.
_DERMIS_STAINS = {
    "normal": (0.3, 1),
    "solar damaged": (0.3, 0.7),
    "inflammation": (0.5, 1.3),
    "abnormal": (0.55, 1.3),
}
_INKS = np.array([[2.2, 2.2, 2.1], [2.2, 1.3, 0.4], [2.3, 0.7, 1.0]], np.float32)
_STRIP = 36


@dataclass
class Composite:
    """`slides` are all those that gave it a part."""

    density: np.ndarray
    mask: np.ndarray
    findings: dict[str, str]
    slides: set[str]

    @property
    def pixels(self) -> np.ndarray:
        return pixels_of(self.density)

    def paint(self, density: np.ndarray, share: np.ndarray) -> None:
        self.density += share[..., None].astype(np.float32) * (density - self.density)


def as_measured(findings: dict[str, str], mask: np.ndarray) -> dict[str, str]:
    """With "thin", "thick" and "displaced" decided by the mask."""
    kind, share = findings["keratin"].removeprefix("thin ").removeprefix("thick "), np.mean(mask == KERATIN)
    thickness = "thin " if share < _THIN_KERATIN else "thick " if share > _THICK_KERATIN else ""
    dermis = "displaced" if np.mean(mask == DERMIS) < _LEAST_DERMIS else findings["dermis"]
    return {**findings, "keratin": kind and thickness + kind, "dermis": dermis}


class Composer:
    """Makes composites. A slide whose name begins with "block" is generated, and all such count as one."""

    def __init__(self, skins: list[Skin], textures: dict[str, list[Texture]], generated_share: float) -> None:
        self._generated_share, self._textures = generated_share, textures
        self._skins, self._level = (
            _by_slide(skins),
            _by_slide([one for one in skins if one.surface is not None]),
        )
        self._epithelia: dict[str, list[Texture]] = defaultdict(list)
        self._dermises: dict[str, list[Texture]] = defaultdict(list)
        for skin in skins:
            if texture := skin.texture(EPIDERMIS):
                self._epithelia[skin.findings["epidermis"]].append(texture)
            if (texture := skin.texture(DERMIS)) and len(texture.pixels) > 50:
                self._dermises[skin.findings["dermis"]].append(texture)

    def composite(self, seed: int) -> Composite:
        self._rng = rng = np.random.default_rng(seed)
        is_grafted = rng.random() < 0.55
        host = self._skin(self._level if is_grafted else self._skins)
        made = Composite(host.density, host.mask.copy(), dict(host.findings), {host.slide})
        has_own_dermis = not is_grafted and host.findings["dermis"] != "displaced"
        if host.surface is not None and rng.random() < 0.5:
            self._replace_keratin(made, host)
        if is_grafted:
            self._replace_epidermis(made, host)
        if not has_own_dermis or rng.random() < 0.6:
            self._replace_dermis(made, host)
        if rng.random() < 0.1:
            self._add_ink(made)
        if rng.random() < 0.5:
            made.density, made.mask = made.density[:, ::-1], made.mask[:, ::-1]
        made.findings = as_measured(made.findings, made.mask)
        return made

    def _replace_keratin(self, made: Composite, host: Skin) -> None:
        """Another patch's, made thinner or thicker, and sometimes lifted off or lost."""
        rng, donor = self._rng, self._skin(self._level)
        surface = ndimage.gaussian_filter1d(host.surface * 1.0, 2)
        lift = np.clip(rng.uniform(4, 25) * (self._waves(50) + rng.uniform(-0.5, 1)), 0, None) * (
            rng.random() < 0.15
        )
        height = (surface - lift - _ROWS) / np.exp(rng.uniform(-0.4, 0.55))
        rows = ndimage.gaussian_filter1d(donor.surface * 1.0, 2) - height
        # Far above the donor's frame, what lies near its top is repeated.
        rows = np.abs(np.where(rows < 0, np.abs(rows) % 30 - 15, rows)).clip(0, SIZE - 2)
        low, part = rows.astype(int), (rows % 1).astype(np.float32)[..., None]
        density = donor.density * (host.stain / donor.stain).clip(0.4, 2.5) * rng.uniform(0.75, 1.25)
        density = (1 - part) * density[low, COLUMNS] + part * density[low + 1, COLUMNS]
        mask = donor.mask[low, COLUMNS]
        is_empty = (height < 0) & (lift > 1) | (rng.random() < 0.06)
        density[is_empty], mask[is_empty] = 0.01, GLASS
        made.paint(density, _soft(surface - _ROWS, 1.5))
        is_above = host.surface > _ROWS
        made.mask[is_above] = np.where(mask == EPIDERMIS, KERATIN, mask)[is_above]
        made.findings["keratin"] = donor.findings["keratin"]
        made.slides.add(donor.slide)

    def _replace_epidermis(self, made: Composite, host: Skin) -> None:
        """All but its top rows, down to a new junction."""
        rng, is_strip = self._rng, self._rng.random() < 0.35
        is_lesion = rng.random() < 0.5
        # Carcinoma in situ is seldom thin.
        depth = np.exp(rng.uniform(np.log(70 if is_lesion and rng.random() < 0.7 else 35), np.log(280)))
        top = np.round(ndimage.gaussian_filter1d(host.surface * 1.0, 5)).astype(int) + rng.integers(5, 14)
        is_dermis, contrast = self._dermis_under(top, depth), min(rng.uniform(0.45, 1.8), 1)

        def layer(is_atypical: bool) -> np.ndarray:
            texture = self._atypical(made) if is_atypical else self._benign(made, is_strip)
            stain = host.stain * (rng.uniform(0.8, 1.3) if is_atypical else rng.uniform(0.75, 1.2))
            texture = _with_stain(texture[:_STRIP] if is_strip else texture, stain)
            return self._spread(stain + contrast * (texture - stain), top)

        made.paint(layer(is_lesion), _soft(_ROWS - top, 3))
        made.findings["epidermis"] = self._choice(_HIGH_GRADES) if is_lesion else "normal"
        if rng.random() < 0.3:  # a seam, over which the cells have matured
            border = top + rng.uniform(0.15, 0.45) * min(depth, SIZE - top.mean()) + 5 * self._waves(20)
            made.paint(layer(False), _soft(_ROWS - top, 3) * _soft(border - _ROWS, 4))
            if is_lesion:
                made.findings["epidermis"] = self._choice(
                    {"moderate dysplasia": 0.5, "severe dysplasia": 0.5}
                )
        if rng.random() < 0.35:  # the upper cells hold less haematoxylin, and are nearly as pink as keratin
            pallor = (
                rng.uniform(0.2, 0.7)
                * np.clip(1 - (_ROWS - top) / min(depth, 200), 0, 1)
                * _soft(_ROWS - top, 8)
            )
            made.density *= 1 - pallor[..., None] * np.array([1, 0.2, 0.3], np.float32)
        # The basal layer is darker, and sometimes brown with melanin.
        basal = np.clip(3 * ndimage.uniform_filter(is_dermis.astype(np.float32), rng.integers(11, 35)), 0, 1)
        darkening = rng.uniform(0, 0.4) * np.array([1.2, 1, 1 + 4 * (rng.random() < 0.2)], np.float32)
        made.density *= 1 + basal[..., None] * darkening
        is_below = host.surface <= _ROWS
        made.mask[is_below] = np.where(is_dermis, DERMIS, EPIDERMIS)[is_below]

    def _dermis_under(self, top: np.ndarray, depth: float) -> np.ndarray:
        """Rete ridges, which lean and overhang, and in a thick epidermis papillae that were cut across."""
        rng = self._rng
        ridges = 1 + rng.uniform(0.03, 0.55) * np.tanh(
            rng.uniform(0.7, 2.5) * self._waves(rng.uniform(9, 35))
        )
        leaning = COLUMNS + rng.uniform(0, 12) * self._blobs(60) + rng.uniform(-0.3, 0.3) * (_ROWS - SIZE / 2)
        is_dermis = _ROWS - top > depth * ridges[np.abs(leaning).astype(int) % SIZE]
        for _ in range(rng.integers(5) if depth > 90 else 0):
            x, y, width = rng.uniform([0, top.mean() + 50, 6], [SIZE, SIZE, 24])
            across = COLUMNS - x + rng.uniform(-0.5, 0.5) * (_ROWS - y)
            is_dermis |= np.hypot(across / width, (_ROWS - y) / (width * rng.uniform(0.8, 3))) < 1
        return is_dermis & (_ROWS - top > 14)

    def _replace_dermis(self, made: Composite, host: Skin) -> None:
        """An infiltrate or a tumour may be patchy, and may leave a quiet zone under the epidermis."""
        rng, finding = self._rng, self._choice(_DERMIS_FINDINGS)
        is_dermis = made.mask == DERMIS
        inside = ndimage.uniform_filter(is_dermis.astype(np.float32), 3)
        made.paint(
            self._dermis(made, host, "solar damaged" if finding == "solar damaged" else "normal"), inside
        )
        made.findings["dermis"] = finding
        if finding in ("normal", "solar damaged"):
            if rng.random() < 0.2:  # a few lymphocytes around a vessel are no inflammation
                made.paint(
                    self._dermis(made, host, "inflammation"), inside * _soft(self._blobs(28) - 1.6, 0.15)
                )
            return
        share = inside.copy()
        if rng.random() < (0.65 if finding == "abnormal" else 0.3) and is_dermis.mean() > 0.15:
            zone = rng.uniform(4, 22) * (1 + 0.4 * self._blobs(40))
            share *= _soft(ndimage.distance_transform_edt(is_dermis) - zone, 2)
        if rng.random() < 0.5 and is_dermis.any():
            blobs = self._blobs(rng.uniform(35, 90))
            share *= _soft(
                blobs - np.quantile(blobs[is_dermis], rng.uniform(0.1, 0.5)), rng.uniform(0.04, 0.3)
            )
        made.paint(self._dermis(made, host, finding), share)

    def _add_ink(self, made: Composite) -> None:
        """Crumbs of the surgeon's ink, along the outside of the tissue."""
        is_glass = made.mask == GLASS
        is_near = ndimage.maximum_filter(~is_glass, self._rng.integers(7, 25)) & is_glass
        share = is_near * _soft(self._blobs(5) + self._blobs(70) - self._rng.uniform(-0.5, 1), 0.3)
        made.paint(self._pick(_INKS), ndimage.uniform_filter(share, 2))

    def _benign(self, made: Composite, is_strip: bool) -> np.ndarray:
        is_skin = self._epithelia["normal"] and (is_strip or self._rng.random() < 0.45)
        texture = self._crop(made, self._epithelia["normal"] if is_skin else self._textures["mucosa"])
        # Half are made as coarse as the scans of carcinoma.
        return ndimage.gaussian_filter(texture, (0.65, 0.65, 0)) if self._rng.random() < 0.5 else texture

    def _atypical(self, made: Composite) -> np.ndarray:
        is_generated = self._rng.random() < 0.3
        lesions = self._epithelia["full-thickness dysplasia"] if is_generated else self._textures["carcinoma"]
        return self._crop(made, lesions)

    def _dermis(self, made: Composite, host: Skin, finding: str) -> np.ndarray:
        rng = self._rng
        options = {
            "normal": [self._dermises["normal"], self._textures["stroma"]],
            "solar damaged": [self._dermises["solar damaged"]],
            "inflammation": [self._dermises["inflammation"], *3 * [self._textures["inflammation"]]],
            "abnormal": [self._textures["carcinoma"], *5 * [self._textures["tumour"]]],
        }
        texture = self._crop(made, self._pick(options[finding]))
        own = texture.mean(axis=(0, 1)).clip(0.03)
        # Its hue goes some way to the host's, as if one laboratory had stained both.
        pull = rng.uniform(0.1, 0.9)
        hue = (own / own[1]) ** (1 - pull) * (host.stain / host.stain[1]) ** pull
        if rng.random() < 0.8:
            texture = _with_stain(texture, hue * host.stain[1] * rng.uniform(*_DERMIS_STAINS[finding]))
        return self._spread(texture, np.full(SIZE, (made.mask == DERMIS).any(axis=1).argmax()))

    def _crop(self, made: Composite, textures: Sequence[Texture]) -> np.ndarray:
        """From any slide alike, however many textures it gave."""
        rng, texture = self._rng, self._pick(self._pick(list(_by_slide(textures).values())))
        made.slides.add(texture.slide)
        if texture.places is None:
            y, x = (rng.integers(max(side - SIZE, 0) + 1) for side in texture.pixels.shape[:2])
            pixels = texture.pixels[y : y + SIZE, x : x + SIZE]
        else:
            y, x, reach = self._pick(texture.places)
            reach = min(reach, SIZE // 2)
            pixels = texture.pixels[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach]
        return density_of(pixels if texture.is_upright else np.rot90(pixels, rng.integers(4)), texture.glass)

    def _spread(self, texture: np.ndarray, top: np.ndarray) -> np.ndarray:
        """Over a whole patch, following `top`. Each repeat is shifted sideways, so that none mirrors the last."""
        height, width = texture.shape[:2]
        repeats, rows = np.divmod(np.maximum(_ROWS - top + 4, 0), height)
        shifts = self._rng.integers(2 * width, size=repeats.max() + 1) * (height < SIZE)
        columns = (COLUMNS + shifts[repeats]) % (2 * width)
        rows = np.where(repeats % 2, height - 1 - rows, rows)
        return texture[rows, np.where(columns < width, columns, 2 * width - 1 - columns)]

    def _skin(self, slides: dict[str, list[Skin]]) -> Skin:
        real = [skins for slide, skins in slides.items() if slide != "block"]
        return self._pick(slides["block"] if self._rng.random() < self._generated_share else self._pick(real))

    def _waves(self, length: float) -> np.ndarray:
        """Smooth noise along the patch, with a deviation of 1."""
        waves = ndimage.gaussian_filter1d(self._rng.standard_normal(SIZE), length, mode="wrap")
        return (waves - waves.mean()) / waves.std()

    def _blobs(self, width: float) -> np.ndarray:
        """Smooth noise over the patch, with a deviation of about 1."""
        coarse = self._rng.standard_normal((2 + round(SIZE / width),) * 2, np.float32)
        return 1.2 * np.asarray(Image.fromarray(coarse).resize((SIZE, SIZE), Image.Resampling.BICUBIC))

    def _pick(self, choices: Sequence[One]) -> One:
        return choices[self._rng.integers(len(choices))]

    def _choice(self, shares: dict[str, float]) -> str:
        return str(self._rng.choice(list(shares), p=list(shares.values())))


def _by_slide(things: Sequence[Skin | Texture]) -> dict[str, list]:
    slides = defaultdict(list)
    for one in things:
        slides["block" if one.slide.startswith("block") else one.slide].append(one)
    return slides


def _soft(distance: np.ndarray, softness: float) -> np.ndarray:
    """From 0 to 1, as `distance` goes from minus `softness` to plus it."""
    return np.clip(0.5 + distance / (2 * softness), 0, 1)


def _with_stain(texture: np.ndarray, stain: np.ndarray) -> np.ndarray:
    return texture * (stain / texture.mean(axis=(0, 1)).clip(0.03)).astype(np.float32)
