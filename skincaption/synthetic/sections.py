"""Whole curved sections of synthetic skin, whose findings change along the surface, with the true line."""

import json
import math
from collections.abc import Iterator
from dataclasses import astuple
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import shapely
import tifffile
from PIL import Image

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.synthetic import tissue

_TILE = 256
_LEVEL_FACTOR = 4
_ZONE_UM = 800.0
_BLEND_UM = 100.0
_HEADROOM_UM = 100.0
_GLASS_UM = 250.0
_INK_UM = 25.0
_INKS = np.array([[25, 25, 30], [30, 70, 170], [20, 130, 100]], np.uint8)
_GLAND_SPACING_UM, _GLAND_RADIUS_UM = 700.0, 90.0


class SyntheticSection:
    """A biopsy with a curved, wavy surface, glands in its dermis and ink on its cut margins.

    Args:
        seed: Decides the stain, the shape and the findings.
        length_um: The length of the surface.
        depth_um: How far the tissue goes below the top of the epidermis.
        angle: Where the keratin faces at the middle, in degrees anticlockwise from the slide's up.
        mpp: Microns per pixel.
        size: The slide's width and height in pixels. By default, the tissue and a margin.

    Example:
        >>> from skincaption.synthetic import SyntheticSection
        >>> section = SyntheticSection(seed=1, length_um=800, angle=120, mpp=4)
        >>> section.write("section.tiff").with_suffix(".geojson").exists()
        True
        >>> section.truth(step_um=400)["position_um"].tolist()
        [0.0, 400.0, 800.0]
    """

    def __init__(
        self,
        seed: int = 0,
        length_um: float = 2400,
        depth_um: float = 600,
        angle: float = 0,
        mpp: float = 1.0,
        size: tuple[int, int] | None = None,
    ) -> None:
        if not (length_um >= 400 and 200 <= depth_um <= length_um and mpp > 0):
            raise InputError(
                "A section needs length_um of 400 or more, depth_um from 200 to that, and mpp above 0."
            )
        finding_rng, shape_rng, paint_rng = np.random.default_rng(seed).spawn(3)
        self.length_um, self.depth_um, self.mpp = length_um, depth_um, mpp
        self._painter = tissue.Painter(paint_rng)
        self._ink = paint_rng.choice(_INKS)
        self._zones = [_draw_zone(finding_rng) for _ in range(math.ceil(length_um / _ZONE_UM))]
        # The surface is an arc, domed if the radius is positive, with a wave laid on it.
        self._radius = shape_rng.choice([1, 1, -1]) * max(
            length_um / shape_rng.uniform(0.4, 1.1), 2 * depth_um
        )
        self._wave_um, self._wavelength, self._phase = shape_rng.uniform([15, 900, 0], [45, 1600, 2 * np.pi])
        # Places on the slide are complex numbers, x + iy, so that turning is multiplying.
        self._turn, self._middle = np.exp(-1j * np.radians(angle)), 0j

        outline = self._outline()
        low, high = outline.min(axis=0), outline.max(axis=0)
        width, height = np.ceil(high - low + 2 * _GLASS_UM / mpp).astype(int).tolist()
        self.size = size or (width, height)
        self._middle = complex(*(self.size - low - high) / 2 * mpp)

    def truth(self, step_um: float = 10) -> pd.DataFrame:
        """The true line and findings, from left to right.

        Args:
            step_um: The distance between rows along the surface.

        Returns:
            `position_um`, the middle of the epidermis (`x`, `y`) and its top (`surface_x`, `surface_y`) in
            pixels, its `angle`, and a column for each layer's finding.
        """
        along = np.arange(0, self.length_um + step_um / 2, step_um)
        x, y = self._pixels(along, np.asarray(self._anatomy(along).epidermis_um) / 2).T
        dx, dy = (self._pixels(along + 1, 0) - self._pixels(along - 1, 0)).T
        findings = [
            self._zones[min(int(position // _ZONE_UM), len(self._zones) - 1)][0] for position in along
        ]
        geometry = {"position_um": along, "x": x, "y": y, "angle": np.degrees(np.arctan2(-dy, dx))}
        surface = pd.DataFrame(self._pixels(along, 0), columns=["surface_x", "surface_y"])
        return pd.DataFrame(geometry).join(surface).join(pd.DataFrame(findings))

    def write(self, path: PathLike) -> Path:
        """Write a pyramidal TIFF, and beside it the true line as GeoJSON. Returns the TIFF's path.

        Args:
            path: The TIFF file. The line gets the same name, ending in `.geojson`.
        """
        path = Path(path)
        tiles, (width, height), mpp = self._painted_tiles(), self.size, self.mpp
        with files.replacing(path) as scratch, tifffile.TiffWriter(scratch, bigtiff=True) as tiff:
            while min(width, height) >= _TILE // _LEVEL_FACTOR or mpp == self.mpp:
                coarser: dict[tuple[int, int], Image.Image] = {}
                tiff.write(
                    self._encoded(tiles, -(-height // _TILE), -(-width // _TILE), coarser),
                    shape=(height, width, 3),
                    dtype=np.uint8,
                    tile=(_TILE, _TILE),
                    compression="jpeg",
                    photometric="ycbcr",
                    subsampling=(2, 2),
                    resolution=(1e4 / mpp, 1e4 / mpp),
                    resolutionunit="centimeter",
                    subfiletype=int(mpp != self.mpp),
                    metadata=None,
                )
                tiles = iter(sorted(coarser.items()))
                width, height, mpp = width // _LEVEL_FACTOR, height // _LEVEL_FACTOR, mpp * _LEVEL_FACTOR
        line = {"type": "LineString", "coordinates": self.truth()[["x", "y"]].round(2).to_numpy().tolist()}
        properties = {
            "objectType": "annotation",
            "classification": {"name": "Epidermis", "color": [0, 230, 80]},
        }
        files.write_text(
            path.with_suffix(".geojson"),
            json.dumps({"type": "Feature", "geometry": line, "properties": properties}),
        )
        return path

    def paint(self, left: int, top: int, width: int, height: int) -> np.ndarray:
        """Any rectangle of the slide, as uint8 RGB of shape (height, width, 3).

        Args:
            left: Its first column, in pixels.
            top: Its first row.
            width: Its number of columns.
            height: Its number of rows.
        """
        x, y = np.meshgrid(np.arange(left, left + width) + 0.5, np.arange(top, top + height) + 0.5)
        from_centre = 1 + 1j * (((x + 1j * y) * self.mpp - self._middle) / self._turn) / self._radius
        along = self._radius * np.angle(from_centre) + self.length_um / 2
        depth = self._radius * (1 - np.abs(from_centre)) - self._wave(along)

        inset = np.minimum(np.minimum(along, self.length_um - along), self.depth_um - depth)
        inside = (inset > 0) & (depth > -_HEADROOM_UM)
        along, depth, inset = along[inside], depth[inside], inset[inside]
        anatomy = self._anatomy(along)
        # A gland is a ball of the same cells as the epidermis, which is what makes it a trap.
        from_gland = np.hypot(
            along % _GLAND_SPACING_UM - _GLAND_SPACING_UM / 2, depth - max(self.depth_um - 170, 300)
        )
        painted_depth = np.where(from_gland < _GLAND_RADIUS_UM, 4 + depth % 12, depth)
        colours, regions = self._painter.paint(along, painted_depth, anatomy)
        colours[
            (inset < _INK_UM * (0.7 + 0.3 * np.sin((along + depth) / 23))) & (regions == tissue.Region.DERMIS)
        ] = self._ink

        pixels = np.empty((height, width, 3), np.uint8)
        pixels[...] = self._painter.glass
        pixels[inside] = colours
        return pixels

    def _wave(self, along: np.ndarray) -> np.ndarray:
        return self._wave_um * np.sin(2 * np.pi * along / self._wavelength + self._phase)

    def _pixels(self, along: np.ndarray, depth: np.ndarray | float) -> np.ndarray:
        turned = np.exp(1j * (along - self.length_um / 2) / self._radius)
        place = (
            1j * (self._radius - (self._radius - depth - self._wave(along)) * turned) * self._turn
            + self._middle
        )
        return np.column_stack([place.real, place.imag]) / self.mpp

    def _outline(self) -> np.ndarray:
        along = np.linspace(0, self.length_um, int(self.length_um / 50))
        return np.vstack([self._pixels(along, -_HEADROOM_UM), self._pixels(along[::-1], self.depth_um)])

    def _anatomy(self, along: np.ndarray) -> tissue.Anatomy:
        starts = _ZONE_UM * np.arange(len(self._zones))
        knots = (starts[:, None] + [_BLEND_UM, _ZONE_UM - _BLEND_UM]).ravel()
        quantities = np.repeat([astuple(anatomy) for _, anatomy in self._zones], 2, axis=0)
        return tissue.Anatomy(*(np.interp(along, knots, column) for column in quantities.T))

    def _painted_tiles(self) -> Iterator[tuple[tuple[int, int], Image.Image]]:
        """The tiles that hold tissue, by row and column."""
        shape = shapely.Polygon(self._outline()).buffer(_TILE)
        shapely.prepare(shape)
        for row, column in product(*(range(-(-side // _TILE)) for side in self.size[::-1])):
            if shapely.contains_xy(shape, (column + 0.5) * _TILE, (row + 0.5) * _TILE):
                yield (row, column), Image.fromarray(self.paint(column * _TILE, row * _TILE, _TILE, _TILE))

    def _encoded(
        self,
        tiles: Iterator[tuple[tuple[int, int], Image.Image]],
        rows: int,
        columns: int,
        coarser: dict[tuple[int, int], Image.Image],
    ) -> Iterator[bytes]:
        """Every tile of a level as JPEG, with glass between `tiles`. Fills `coarser` with the next level."""
        glass = Image.new("RGB", (_TILE, _TILE), tuple(self._painter.glass.astype(int).tolist()))
        blank, upcoming, part = _jpeg(glass), next(tiles, None), _TILE // _LEVEL_FACTOR
        for row, column in product(range(rows), range(columns)):
            while upcoming is not None and upcoming[0] < (row, column):
                upcoming = next(tiles, None)
            if upcoming is None or upcoming[0] != (row, column):
                yield blank
                continue
            parent = coarser.setdefault((row // _LEVEL_FACTOR, column // _LEVEL_FACTOR), glass.copy())
            parent.paste(
                upcoming[1].reduce(_LEVEL_FACTOR), (column % _LEVEL_FACTOR * part, row % _LEVEL_FACTOR * part)
            )
            yield _jpeg(upcoming[1])


def _draw_zone(rng: np.random.Generator) -> tuple[dict[str, str], tissue.Anatomy]:
    keratin, epidermis, dermis = (
        str(rng.choice(list(names)))
        for names in (tissue.KERATIN_TYPES, tissue.EPIDERMIS_SHARES, tissue.DERMIS_STATES)
    )
    # Thin keratin has no room for two strata.
    thickness = str(
        rng.choice([name for name in tissue.KERATIN_SHARES if name != "thin" or "with" not in keratin])
    )
    findings = {"keratin": f"{thickness} {keratin}".strip(), "epidermis": epidermis, "dermis": dermis}
    return findings, tissue.Anatomy.draw(thickness, keratin, epidermis, dermis, rng)


def _jpeg(tile: Image.Image) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(np.asarray(tile), level=90, subsampling="420"))
