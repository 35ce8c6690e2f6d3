"""Whether a patch that is already cut shows an epidermis."""

import numpy as np
from PIL import Image
from scipy import special

from skincaption.slides.epidermis import judge, strips

# The default field at the judge's scale.
SIDE = 128
MARGIN = round(judge.BLOCK_UM / strips.MPP)
CELL = round(judge.CELL_UM / strips.MPP)
# Under thick keratin, a patch may show no glass.
DARKEST_GLASS = 225


def shows_epidermis(pixels: np.ndarray) -> np.ndarray:
    """For each upright uint8 patch (count, size, size, 3) of the default field, whether it shows an epidermis."""
    return np.array([_probability(patch) >= 0.5 for patch in pixels], bool)


def _probability(patch: np.ndarray) -> float:
    """The judge's mean over the patch's width, and over its mirror image."""
    patch = np.asarray(Image.fromarray(patch).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    glass = np.maximum(np.percentile(patch[::2, ::2], 99, axis=(0, 1)), DARKEST_GLASS)
    # The judge has learnt from strips that begin in glass and go deeper than a patch.
    strip = np.vstack([np.full((MARGIN, SIDE, 3), glass, np.uint8), patch, patch[: -MARGIN - 1 : -1]])
    odds = np.vstack([judge.log_odds(way, glass) for way in (strip, strip[:, ::-1])])
    inside = odds[:, MARGIN // CELL : -MARGIN // CELL]
    return float(special.expit(special.logsumexp(inside, axis=1)).mean())
