"""Where a marker's stroke, a bubble's rim or dirt lies over the epidermis."""

import numpy as np

from skincaption.slides.reading.overview import Overview

WIDEST_UM = 3000.0


def usual_density(overview: Overview, lines: list[np.ndarray]) -> np.ndarray:
    """The optical density of this slide's epidermis, in red, green and blue."""
    return np.median(overview.density(overview.picture.sample(np.concatenate(lines))), axis=0)


def is_covered(overview: Overview, usual: np.ndarray, points: np.ndarray) -> np.ndarray:
    """More stain, or a fold, adds density in green most. Grey adds it evenly, and blue and green ink in red."""
    density = overview.density(overview.picture.sample(points))
    red, green, blue = (density - usual).T
    is_grey = np.minimum(red, blue) > np.clip(0.8 * green, 0.7, 1.2)
    return is_grey | ((red > np.maximum(green, 1.0)) & (density[:, 0] > 0.88 * density[:, 1]))


def is_colourless(overview: Overview, line: np.ndarray) -> bool:
    """The edge of a coverslip or a bubble is layered like skin, but has no stain."""
    density = usual_density(overview, [line])
    return bool(np.ptp(density) < 0.1 * density.max() + 0.01)
