"""Which of a file's smaller images are levels of its pyramid, and how much each is reduced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_ROUNDING_PX = 2


@dataclass(frozen=True)
class Level:
    """Width and height of the image and of its tiles. `resolution` is in any unit, if it is recorded."""

    size: tuple[int, int]
    tile: tuple[int, int]
    resolution: float | None = None


def downsamples(levels: Sequence[Level]) -> dict[int, float]:
    """The downsample of each level, by its number, finest first.

    One that is in doubt is left out: a finer level gives the same patches, only more slowly.
    """
    found = {0: 1.0}
    for number, level in enumerate(levels[1:], start=1):
        if (downsample := _downsample(levels[0], level)) and downsample > max(found.values()):
            found[number] = downsample
    return found


def _downsample(full: Level, level: Level) -> float | None:
    ratios = np.divide(full.size, level.size)
    by_size = float(ratios.mean())

    def padding(downsample: float) -> np.ndarray:
        return level.size - np.divide(full.size, downsample)

    def fits(downsample: float) -> bool:
        return bool(((padding(downsample) > -_ROUNDING_PX) & (padding(downsample) < level.tile)).all())

    def is_unpadded(downsample: float) -> bool:
        return bool(np.abs(padding(downsample)).max() <= _ROUNDING_PX)

    recorded = full.resolution / level.resolution if full.resolution and level.resolution else 1
    if recorded > 1 and fits(recorded):
        return by_size if is_unpadded(recorded) else recorded
    # The shorter side's ratio suffers more from rounding.
    has_proportions = is_unpadded(ratios[np.argmax(full.size)])
    if not np.mod(level.size, level.tile).any():  # so it may have been padded to whole tiles
        if level.size == level.tile:
            return None
        power = 2.0 ** math.ceil(math.log2(ratios.max()) - 0.02)
        if fits(power) and not is_unpadded(power):
            return None if has_proportions else power
    return by_size if has_proportions else None
