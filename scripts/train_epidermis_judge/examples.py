"""Training examples: pieces of the sources, grafted, cut, inked, restained and blurred at random.

Lengths are pixels of a strip. Pictures are optical densities of shape (3, rows, columns) until they are scanned.
"""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage
from sources import ABOVE_UM, NONE, UNKNOWN, Strip

from skincaption.slides.epidermis import judge, strips

_DENSITIES = np.log(255 / np.maximum(np.arange(256), 8), dtype=np.float32)
# Haematoxylin, eosin, and what neither explains.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.15, 0.92, 0.36], [0.1, -0.35, 0.93]]).T
_INKS = np.array(
    [
        [1, 1, 1],
        [1, 0.7, 0.25],
        [1, 0.4, 0.55],
        [0.1, 0.45, 1],
        [0.45, 0.85, 1],
        [0.15, 1, 0.9],
        [0.8, 1, 0.4],
    ],
    "f4",
)
_MELANIN = np.array([0.55, 0.8, 1], "f4")
_OUTLINE_ROW = ABOVE_UM / strips.MPP
_CELL = round(judge.CELL_UM / strips.MPP)


@dataclass
class Stock:
    """One entry of `slides` and `tissues` for each real slide."""

    slides: list[Strip]
    tissues: list[np.ndarray]
    synthetic: Strip
    generated: np.ndarray
    generated_rows: np.ndarray
    has_solid_keratin: np.ndarray
    cores: np.ndarray
    mucosa: np.ndarray

    @cached_property
    def chances(self) -> dict[str, list[np.ndarray]]:
        """For each kind of place and each slide, the running total of its columns' chances of being drawn."""
        chances: dict[str, list[np.ndarray]] = {"skin": [], "margin": []}
        for strip in self.slides:
            # Dark, solid margins are the ones that pass for epidermis.
            rim = _DENSITIES[strip.pixels[round(_OUTLINE_ROW) + 8 : round(_OUTLINE_ROW) + 48 : 4, :, :2]]
            solidity = ndimage.uniform_filter1d(np.median(rim.mean(axis=-1), axis=0), 100).clip(0, 0.8)
            is_skin = np.isfinite(strip.line)
            is_near_end = ndimage.maximum_filter1d(is_skin, 200) & (strip.line == NONE)
            chances["skin"].append(np.cumsum(is_skin))
            chances["margin"].append(
                np.cumsum((strip.line == NONE) * (solidity**2 + 0.02 + 0.3 * is_near_end))
            )
        return chances


class Examples:
    """Makes examples of one shape. `shares` gives the chance of each kind."""

    def __init__(
        self, stock: Stock, shares: dict[str, float], rows: int, columns: int, rng: np.random.Generator
    ) -> None:
        self.stock, self.rows, self.columns, self.rng = stock, rows, columns, rng
        self.shares = shares
        self._is_used = np.zeros(len(stock.slides), bool)
        self.row = np.arange(rows, dtype="f4")[:, None]
        self._noise = rng.standard_normal((rows + 64, columns + 64), "f4")
        self._grain = ndimage.gaussian_filter(self._noise, 2) * 7

    def draw(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The judge's input, the row of cells in which each column of cells has its line, and the slides used."""
        rng = self.rng
        self._is_used = np.zeros_like(self._is_used)
        kind = rng.choice(list(self.shares), p=list(self.shares.values()))
        has_skin = kind in ("skin", "generated")
        cover = rng.uniform(20, self.rows - 110) if has_skin and self._chance(self.rows / 1600) else 0
        top = cover + (rng.uniform(20, 44) if cover or self._chance(0.8) else rng.uniform(0, self.rows - 90))
        if kind == "generated":
            picture, line = self._generated(top)
        elif kind == "cut":
            picture, line = self._cut(self._tissue(), top), np.full(self.columns, NONE)
        elif kind == "upside down":
            picture, line = self._real("skin", self.rows - top - rng.uniform(60, self.rows - 60))
            picture, line = self._cut(picture[:, ::-1], top), np.full(self.columns, NONE)
        elif kind in ("synthetic", "synthetic skin"):
            strip = self.stock.synthetic
            column = rng.choice(np.flatnonzero(np.isfinite(strip.line) | (kind == "synthetic")))
            picture, line = self._warped(strip, column, _OUTLINE_ROW, top)
        else:
            picture, line = self._real(kind, top)

        if kind == "skin" and self._chance(0.12):
            picture, line = self._torn(picture, line)
        if has_skin and self._chance(0.3):
            picture = self._faded(picture, line)
        if has_skin and self._chance(0.42):
            picture = self._grafted(picture, line)
        if has_skin and self._chance(0.1):
            band = np.exp(-np.square((self.row - _filled(line) - rng.uniform(0, 16)) / rng.uniform(4, 12)))
            picture += _MELANIN[:, None, None] * (
                band * np.isfinite(line) * picture[1] * rng.uniform(0.3, 1)
            ).astype("f4")
        if cover:
            picture = self._under_keratin(picture, top - cover)
        if kind in ("margin", "cut") and not np.isfinite(line).any() and self._chance(0.3):
            picture = self._with_dark_rim(picture)
        if self._chance(0.12 if has_skin else 0.25):
            picture = self._inked(picture, deepest=6 if has_skin else 30)
        if self._chance(0.06):
            picture, line = self._with_stroke(picture, line)
        pixels = self._scanned(picture)
        if self._chance(0.5):
            pixels, line = pixels[:, ::-1], line[::-1]

        line = line[_CELL // 2 :: _CELL]
        line = np.select([line > self.rows + 16, (line > self.rows - 16) | (line < 8)], [NONE, UNKNOWN], line)
        return judge.features(pixels, 255 * rng.uniform(0.98, 1.02, 3)), line / _CELL - 0.5, self._is_used

    def _chance(self, share: float) -> bool:
        return self.rng.random() < share

    def _spread(self, factor: float, count: int | None = None) -> np.ndarray:
        """Between 1 / `factor` and `factor`."""
        return factor ** self.rng.uniform(-1, 1, count)

    def _wave(self, length: float, height: float) -> np.ndarray:
        knots = self.rng.normal(0, height, (1, int(self.columns / length) + 2)).astype("f4")
        return np.asarray(Image.fromarray(knots).resize((self.columns, 1), Image.Resampling.BICUBIC))[0]

    def _any_part(self, field: np.ndarray) -> np.ndarray:
        y, x = self.rng.integers(64, size=2)
        return field[y : y + self.rows, x : x + self.columns]

    def _real(self, kind: str, top: float) -> tuple[np.ndarray, np.ndarray]:
        chances = self.stock.chances[kind]
        # A small slide is as much a specimen as a large one.
        shares = np.array([totals[-1] for totals in chances]) ** 0.35
        number = self.rng.choice(len(shares), p=shares / shares.sum())
        self._is_used[number] = True
        column = np.searchsorted(chances[number], self.rng.random() * chances[number][-1])
        return self._warped(self.stock.slides[number], column, _OUTLINE_ROW, top)

    def _warped(self, strip: Strip, column: int, row: float, top: float) -> tuple[np.ndarray, np.ndarray]:
        """The strip around `column`, stretched and bent, with its `row` brought to about `top`."""
        across, down = self._spread(1.35) * self._spread(1.2, 2)
        if self._chance(0.2):
            down *= self.rng.uniform(1.2, 1.8)  # atrophy
        edges = np.arange(0, self.columns + 1, 32)
        start = max(0, int(column - across * self.columns / 2) - 60)
        part = Image.fromarray(strip.pixels[:, start : int(column + across * self.columns / 2) + 60])
        x = column - start + across * (edges - self.columns / 2)
        y = (
            row
            - down * top
            + ndimage.gaussian_filter1d(self.rng.normal(0, self.rng.uniform(0, 14), len(edges)), 0.8)
        )
        lean, depth = self.rng.normal(0, 0.1), down * self.rows
        upper, lower = x - lean * down * top, x + lean * (depth - down * top)
        mesh = [
            (
                (edges[i], 0, edges[i + 1], self.rows),
                (
                    upper[i],
                    y[i],
                    lower[i],
                    y[i] + depth,
                    lower[i + 1],
                    y[i + 1] + depth,
                    upper[i + 1],
                    y[i + 1],
                ),
            )
            for i in range(len(edges) - 1)
        ]
        size = self.columns, self.rows
        pixels = part.transform(
            size, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR, fillcolor="white"
        )
        x, y = (np.interp(np.arange(self.columns), edges, values) for values in (x + start, y))
        line = (strip.line.take(x.astype(int), mode="clip") - y) / down
        return _density(np.asarray(pixels)), np.where((x < 0) | (x >= len(strip.line)), UNKNOWN, line)

    def _generated(self, top: float) -> tuple[np.ndarray, np.ndarray]:
        number = self.rng.integers(len(self.stock.generated))
        patch = self.stock.generated[number]
        lower = np.pad(patch[-40:], ((0, 2 * self.rows), (0, 0), (0, 0)), mode="symmetric")[40:]
        pixels = np.pad(np.vstack([patch, lower]), ((0, 0), (260, 260), (0, 0)), mode="symmetric")
        surface = np.argmax(np.median(patch[..., 1], axis=1) < 225)
        strip = Strip(pixels, np.full(pixels.shape[1], self.stock.generated_rows[number]))
        return self._warped(strip, self.rng.integers(260, 260 + len(patch)), surface, top)

    def _tiled(self, pixels: np.ndarray) -> np.ndarray:
        margins = [
            (0, max(0, side + 40 - has))
            for side, has in zip((self.rows, self.columns), pixels.shape[:2], strict=True)
        ]
        pixels = np.pad(pixels, [*margins, (0, 0)], mode="symmetric")
        y, x = self.rng.integers([len(pixels) - self.rows, pixels.shape[1] - self.columns])
        return _density(pixels[y : y + self.rows, x : x + self.columns])

    def _tissue(self) -> np.ndarray:
        pool = self.stock.cores
        if self._chance(0.4):
            number = self.rng.choice(np.flatnonzero(list(map(len, self.stock.tissues))))
            pool, self._is_used[number] = self.stock.tissues[number], True
        return self._tiled(np.rot90(self.rng.choice(pool), self.rng.integers(4)))

    def _cut(self, picture: np.ndarray, top: float | np.ndarray) -> np.ndarray:
        """As a knife or a tear leaves tissue."""
        roughness = self.rng.choice([0, 0.5, 1, 2])
        edge = top + self._wave(90, 5) + self._wave(20, 2 * roughness) + self._wave(5, roughness)
        return picture * np.clip(self.row - edge + roughness * self._any_part(self._grain), 0, 1).astype("f4")

    def _torn(self, picture: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The epidermis is lost over part of the width, so that the judge does not go by the neighbours."""
        if not np.isfinite(line).all():
            return picture, line
        thickness = np.median(line - self._surface(picture)).clip(8)
        inside = self.rng.uniform(30, 100) - np.abs(
            np.arange(self.columns) - self.rng.uniform(0, self.columns)
        )
        floor = line + 1.5 * thickness + self.rng.uniform(10, 40)
        picture = self._cut(picture, np.minimum(floor, floor + 6 * (inside - 10)))
        return picture, np.select([inside > 10, inside > -10], [NONE, UNKNOWN], line)

    def _grafted(self, picture: np.ndarray, line: np.ndarray) -> np.ndarray:
        """Other tissue under the epidermis: a tumour, inflammation, or more epithelium."""
        if not np.isfinite(line).all():
            return picture
        is_mucosa = self._chance(0.3)
        bed = self._tiled(self.rng.choice(self.stock.mucosa)) if is_mucosa else self._tissue()
        own = picture[:, line.astype(int).clip(0, self.rows - 1), np.arange(self.columns)].mean(axis=1)
        strength = self.rng.uniform(0.7, 1.35) * np.array([self.rng.uniform(0.9, 1.4), 1, 1])
        bed *= (own / (bed.mean(axis=(1, 2)) + 0.01) * strength)[:, None, None]
        seam = line + self.rng.uniform(0 if is_mucosa else 4, 24) + self._wave(30, 3)
        return picture + (bed - picture) * np.clip((self.row - seam) / 6, 0, 1).astype("f4")

    def _faded(self, picture: np.ndarray, line: np.ndarray) -> np.ndarray:
        """Stretched or regrowing epidermis is as pale and pink as its dermis."""
        band = np.clip((_filled(line) + self.rng.uniform(15, 45) - self.row) / 20, 0, 1) * np.isfinite(line)
        kept = self.rng.uniform(0.65, 1) * np.array([self.rng.uniform(0.55, 1), 1, 1])
        return picture * (1 - (1 - kept).astype("f4")[:, None, None] * band.astype("f4"))

    def _surface(self, picture: np.ndarray) -> np.ndarray:
        """The first row of solid tissue in each column."""
        is_solid = ndimage.uniform_filter1d(picture[1, :, ::4], 5, axis=0) > 0.4 * picture[1].mean() + 0.05
        return ndimage.median_filter(is_solid.argmax(axis=0), 3).repeat(4).astype("f4")

    def _under_keratin(self, picture: np.ndarray, top: float) -> np.ndarray:
        """A thick horn, or a sheet that has lifted off."""
        patch = self.stock.generated[self.rng.choice(np.flatnonzero(self.stock.has_solid_keratin))]
        keratin = self._tiled(patch[:28])
        keratin *= self._spread(1.5) * np.percentile(picture[1, ::4, ::4], 85) / keratin[1].mean()
        bottom = self._surface(picture) + 2
        if self._chance(0.4):
            bottom = np.minimum(bottom, top + self.rng.uniform(6, 40) + self._wave(40, 4))
        return np.where((self.row > top + self._wave(25, 4)) & (self.row < bottom), keratin, picture)

    def _with_dark_rim(self, picture: np.ndarray) -> np.ndarray:
        """A fold doubles the tissue. Cautery smudges it and turns it purple."""
        surface = self._surface(picture)
        depth = surface + self.rng.uniform(6, 45) + self._wave(50, 4)
        if self._chance(0.5):
            rim = np.clip(depth - self.row, 0, 1) * (self.row >= surface)
            return picture + rim * np.roll(picture, -20, axis=1) * np.float32(self.rng.uniform(0.5, 1.3))
        rim = np.clip((depth - self.row) / self.rng.uniform(5, 30) + 0.5, 0, 1).astype("f4")
        smudged = ndimage.uniform_filter(picture[1], self.rng.integers(1, 6)) * (picture[1] > 0.05)
        purple = np.array([self.rng.uniform(0.45, 0.85), 1, 0.5], "f4") * np.float32(
            self.rng.uniform(1.1, 1.9)
        )
        return picture + rim * (purple[:, None, None] * smudged - picture)

    def _inked(self, picture: np.ndarray, deepest: float) -> np.ndarray:
        surface, depth = self._surface(picture), self.rng.uniform(2, deepest)
        inside = np.minimum(self.row - surface + self.rng.uniform(1, 8), surface + depth - self.row)
        ink = np.clip(
            inside / 3 + self._wave(30, 1) + self._any_part(self._grain) * self.rng.uniform(0.2, 1.5), 0, 1
        )
        ink *= np.abs(inside - depth / 2) < depth + 6
        colour = self.rng.choice(_INKS) * self._spread(1.2, 3) * self.rng.uniform(0.4, 2.5)
        return picture + colour.astype("f4")[:, None, None] * ink.astype("f4")

    def _with_stroke(self, picture: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A marker, a hair or a bubble's rim, at any angle."""
        angle, half_width = self.rng.uniform(0, np.pi), self._spread(3.5) * 12
        x, y = np.arange(self.columns) - self.rng.uniform(0, self.columns), self.rng.uniform(0, 100)
        stroke = np.clip(half_width - np.abs(x * np.cos(angle) + (self.row - y) * np.sin(angle)), 0, 2) / 2
        colour = self.rng.choice(_INKS[:3]) * self.rng.uniform(0.6, 2.5)
        is_hidden = stroke[_filled(line).astype(int).clip(0, self.rows - 1), np.arange(self.columns)] > 0
        marked = picture + (colour[:, None, None] * stroke).astype("f4")
        return marked, np.where(is_hidden & np.isfinite(line), UNKNOWN, line)

    def _scanned(self, picture: np.ndarray) -> np.ndarray:
        """uint8 RGB, as another laboratory and scanner might have made it."""
        rng = self.rng
        stains = (_STAINS + rng.normal(0, 0.05, (3, 3))) * self._spread(1.6, 3)
        mixing = stains @ np.linalg.inv(_STAINS)
        # Poor differentiation leaves the two stains more alike; at the extreme, the picture is grey.
        tint = np.ones(3) if (is_grey := self._chance(0.02)) else np.array([0.5, 1, 0.55])
        alike = 1 if is_grey else rng.uniform(-0.25, 0.55)
        mixing = ((1 - alike) * np.eye(3) + alike * np.outer(tint, np.ones(3)) / tint.sum()) @ mixing
        density = np.maximum(mixing.astype("f4") @ picture.reshape(3, -1), 0).reshape(picture.shape)
        # Contrast and strength are one curve, from density to light.
        levels = np.exp(-0.9 * self._spread(1.7) * np.linspace(0, 4, 1024) ** self._spread(1.4))
        density += np.float32(rng.uniform(0, 0.015)) * self._any_part(self._noise)
        pixels = (255 * levels).astype(np.uint8).take((density * 256).astype(np.intp), mode="clip")
        image = Image.merge("RGB", [Image.fromarray(plane) for plane in pixels])
        shrink = rng.choice([1, rng.uniform(1.3, 2.4), rng.uniform(2.4, 4.6)], p=[0.45, 0.37, 0.18])
        if shrink > 1:
            small = image.resize(
                (round(self.columns / shrink), round(self.rows / shrink)), Image.Resampling.BOX
            )
            small.save(stored := io.BytesIO(), "JPEG", quality=int(rng.integers(55, 96)))
            image = Image.open(stored).resize(image.size, Image.Resampling.BILINEAR)
        elif self._chance(0.25):
            image = image.filter(ImageFilter.SHARPEN)
        return np.asarray(image)


def _density(pixels: np.ndarray) -> np.ndarray:
    return _DENSITIES.take(np.moveaxis(pixels, -1, 0))


def _filled(line: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(line), line, 0)
