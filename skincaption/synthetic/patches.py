"""Upright synthetic patches in the paper's framing, with their true findings."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.tables import write_table
from skincaption.synthetic import tissue
from skincaption.text.vocabulary import Vocabulary

_PATCHES_PER_SLIDE = 10
_LEAST_PAINTED_SIZE = 128
# Thin keratin has no room for two strata.
_KERATIN = [
    (thickness, kind)
    for thickness in tissue.KERATIN_SHARES
    for kind in tissue.KERATIN_TYPES
    if not (thickness == "thin" and "with" in kind)
]
_vocabulary = cache(Vocabulary.load)


@dataclass(frozen=True)
class SyntheticPatch:
    """A patch and the truth about it, as `draw_patch` gives them.

    Args:
        image: uint8 RGB of shape (size, size, 3).
        mask: Of shape (size, size): 0 for glass, 1 for keratin, 2 for epidermis and 3 for dermis.
        findings: The finding of each layer.
        caption: Those findings as sentences of the vocabulary.

    Example:
        >>> from skincaption.synthetic import draw_patch
        >>> patch = draw_patch(0, size=64)
        >>> patch.mask.shape, list(patch.findings)
        ((64, 64), ['keratin', 'epidermis', 'dermis'])
    """

    image: np.ndarray
    mask: np.ndarray
    findings: dict[str, str]
    caption: str


def draw_patch(
    seed: int | tuple[int, ...], size: int = 256, findings: dict[str, str] | None = None, varied: bool = False
) -> SyntheticPatch:
    """Draw one patch.

    Args:
        seed: Alone decides stain and shape, so one seed with other findings is the same piece of skin.
        size: The width and height in pixels. The field is always the paper's 321.5 microns.
        findings: A finding by layer. Layers that it leaves out get a random one.
        varied: Add rete ridges and more kinds of cytoplasm and collagen, which makes findings harder to tell.

    Example:
        >>> from skincaption.synthetic import draw_patch
        >>> patch = draw_patch(0, size=64, findings={"epidermis": "mild dysplasia"})
        >>> patch.image.shape, patch.caption.split(". ")[1]
        ((64, 64, 3), 'The epidermis shows mild dysplasia')
    """
    finding_rng, anatomy_rng, shape_rng = np.random.default_rng(seed).spawn(3)
    keratins = {f"{thickness} {kind}".strip(): (thickness, kind) for thickness, kind in _KERATIN}
    options = {
        "keratin": [*keratins],
        "epidermis": [*tissue.EPIDERMIS_SHARES],
        "dermis": [*tissue.DERMIS_STATES],
    }
    chosen = {layer: str(finding_rng.choice(names)) for layer, names in options.items()} | (findings or {})
    for layer, finding in chosen.items():
        if finding not in options.get(layer, ()):
            raise InputError(
                f"Cannot draw {layer} '{finding}'. The choices are {options.get(layer, options)}."
            )
    anatomy = tissue.Anatomy.draw(
        *keratins[chosen["keratin"]], chosen["epidermis"], chosen["dermis"], anatomy_rng
    )

    oversampling = -(-_LEAST_PAINTED_SIZE // size)
    steps = (np.arange(size * oversampling) + 0.5) / (size * oversampling)
    across, down = np.meshgrid(steps - 0.5, steps)
    level, tilt, dome, wave, phase = shape_rng.uniform(
        [0.29, -0.05, -0.05, 0, 0], [0.35, 0.05, 0.15, 0.01, 6.3]
    )
    surface = level + tilt * across + dome * across**2 + wave * np.sin(9 * across + phase)
    pixels, regions = tissue.Painter(shape_rng, varied).paint(
        across * tissue.FIELD_UM, (down - surface) * tissue.FIELD_UM, anatomy
    )
    image = np.asarray(Image.fromarray(pixels).reduce(oversampling))
    mask = regions[oversampling // 2 :: oversampling, oversampling // 2 :: oversampling]
    return SyntheticPatch(image, mask, chosen, _vocabulary().format(chosen))


def write_patches(out: PathLike, count: int, size: int = 256, seed: int = 0, varied: bool = False) -> Path:
    """Write independent patches, their masks and a manifest. Returns the manifest's path.

    Args:
        out: The folder for `images/`, `masks/` and `manifest.csv`.
        count: How many patches. Every ten share a `slide`.
        size: Their width and height in pixels.
        seed: Another seed gives other patches and other slide ids.
        varied: As in `draw_patch`.

    Example:
        >>> from skincaption.synthetic import write_patches
        >>> write_patches("drawn", count=3, size=32).as_posix()
        'drawn/manifest.csv'
    """
    folder, rows = Path(out), []
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index in progress.track(range(count), "Drawing synthetic skin"):
        patch, name = draw_patch((seed, index), size, varied=varied), f"synthetic_{index:05d}.png"
        Image.fromarray(patch.image).save(folder / "images" / name)
        Image.fromarray(patch.mask).save(folder / "masks" / name)
        slide = f"synthetic_{seed}_{index // _PATCHES_PER_SLIDE:04d}"
        rows.append((f"images/{name}", f"masks/{name}", slide, patch.caption))
    write_table(pd.DataFrame(rows, columns=["image", "mask", "slide", "caption"]), folder / "manifest.csv")
    return folder / "manifest.csv"
