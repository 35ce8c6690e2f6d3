"""Masks that say which layer of skin each pixel of a patch belongs to."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy import spatial

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.data.images import read_image

GLASS, KERATIN, EPIDERMIS, DERMIS, UNKNOWN = 0, 1, 2, 3, 255
LAYERS = {"keratin": KERATIN, "epidermis": EPIDERMIS, "dermis": DERMIS}
# The classes of Thomas et al. 2021, each with its colour and its layer. Whatever lies in the dermis counts as dermis.
QUEENSLAND = {
    "EPI": ((73, 0, 106), EPIDERMIS),
    "IEC": ((255, 127, 127), EPIDERMIS),
    "KER": ((248, 123, 168), KERATIN),
    "BKG": ((0, 0, 0), GLASS),
    "GLD": ((108, 0, 115), DERMIS),
    "INF": ((145, 1, 122), DERMIS),
    "RET": ((181, 9, 130), DERMIS),
    "FOL": ((216, 47, 148), DERMIS),
    "PAP": ((236, 85, 157), DERMIS),
    "HYP": ((254, 246, 242), DERMIS),
    "BCC": ((127, 255, 255), DERMIS),
    "SCC": ((127, 255, 142), DERMIS),
}
COLOUR_TOLERANCE = 20
# Edges hold stray colours, but no more than this share of a mask.
_MOST_STRAY = 0.1
_ADVICE = (
    "Save a PNG of 0 glass, 1 keratin, 2 epidermis, 3 dermis and 255 unknown, or of the Queensland colours."
)


def with_masks(rows: pd.DataFrame, manifest: Path) -> pd.DataFrame:
    """Those rows of a manifest that name a mask, with its absolute path as `mask_path`."""
    masked = rows[rows["mask"] != ""] if "mask" in rows else rows[:0].assign(mask="")
    return masked.assign(mask_path=[str(manifest.parent / one.replace("\\", "/")) for one in masked["mask"]])


def mask_digests(rows: pd.DataFrame) -> pd.Series:
    """For the rows of `with_masks`. A missing file has none, and is reported when it is read."""
    digests = [files.sha256(path) if path.is_file() else "" for path in map(Path, rows["mask_path"])]
    return pd.Series(digests, rows.index, object)


def read_mask(path: str, image: str, size: int) -> np.ndarray:
    """The central square at that size, as `read_image` takes it of the image."""
    height, width = read_image(image).shape[:2]
    try:
        with Image.open(path) as picture:
            if picture.size != (width, height):
                raise InputError(
                    f"The mask {path} is {picture.width} x {picture.height} pixels, but its image is "
                    f"{width} x {height}. They must be the same size."
                )
            layers = _layers(picture, path)
    except FileNotFoundError:
        raise InputError(f"The mask {path} does not exist. Paths are relative to the manifest.") from None
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the mask {path}. {_ADVICE}") from error
    return np.asarray(ImageOps.fit(Image.fromarray(layers), (size, size), Image.Resampling.NEAREST))


def nearest_queensland(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each RGB pixel, its distance from the nearest of the `QUEENSLAND` colours, and that one's place."""
    packed, inverse = np.unique(pixels @ np.array([1 << 16, 1 << 8, 1], np.int32), return_inverse=True)
    colours = spatial.KDTree([colour for colour, _ in QUEENSLAND.values()])
    misses, classes = colours.query(packed[:, None] >> [16, 8, 0] & 255)
    return misses.astype(np.float32)[inverse], classes.astype(np.uint8)[inverse]


def _layers(picture: Image.Image, path: str) -> np.ndarray:
    colours = np.asarray(picture.convert("RGB"))
    is_coloured = np.ptp(colours, axis=-1).any()
    if is_coloured:
        misses, classes = nearest_queensland(colours)
        if np.mean(misses[colours.any(axis=-1)] > COLOUR_TOLERANCE) < _MOST_STRAY:
            return np.array([layer for _, layer in QUEENSLAND.values()], np.uint8)[classes]
        if picture.mode != "P":  # a palette only shows the values
            raise InputError(f"The mask {path} has unknown colours. {_ADVICE}")
    values = np.asarray(picture) if picture.mode in ("P", "I", "I;16", "F") else colours[..., 0]
    found = set(np.unique(values).tolist())
    if strange := sorted(found - {GLASS, *LAYERS.values(), UNKNOWN}):
        raise InputError(f"The mask {path} has unknown values, such as {strange[0]:g}. {_ADVICE}")
    if found == {GLASS, UNKNOWN}:
        raise InputError(f"The mask {path} is black and white, so it names no layer. {_ADVICE}")
    return values.astype(np.uint8)
