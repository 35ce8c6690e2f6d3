"""What the judge makes of the tissue along a curve: first in the overview, then more closely where it is unsure."""

import numpy as np
from PIL import Image
from scipy import ndimage, special

from skincaption.data.images import BLACK_LEVEL, is_black
from skincaption.slides.epidermis import curves, judge, strips
from skincaption.slides.reading.overview import Grid, Overview
from skincaption.slides.reading.reader import Slide

_POINTS_PER_CELL = round(judge.CELL_UM / curves.SPACING)
_BLOCK = round(judge.BLOCK_UM / curves.SPACING)
_CONTEXT, _CHUNK = 3 * _BLOCK, 48 * _BLOCK
# Log odds between which a second look may change the verdict.
_UNSURE = -3.0, 3.0
_FINER_WEIGHT = 0.65
# Around a line: what the judge is shown, and where its own line still counts as the same.
_ABOVE_LINE_UM, _BELOW_LINE_UM = 280.0, 280.0
_SAME_LINE_UM = -170.0, 110.0


def along(
    slide: Slide, overview: Overview, points: np.ndarray, ups: np.ndarray, above: float, below: float
) -> np.ndarray:
    """For each point and each of `depths(above, below)`, the log odds that the epidermis's middle is there."""
    odds = _judged(overview.picture, overview, points, ups, np.arange(len(points)), above, below)
    presence = curves.average(special.logsumexp(odds, axis=1), 60)
    is_unsure = ndimage.maximum_filter1d((presence > _UNSURE[0]) & (presence < _UNSURE[1]), 2 * _BLOCK)
    is_finer = strips.has_finer(slide, overview)
    for run in curves.runs(is_unsure, 2 * _CONTEXT * curves.SPACING):
        # Backwards, so that even the same pixels give a second opinion.
        backwards = np.arange(run.start, run.stop)[::-1]
        second = _judged(
            slide if is_finer else overview.picture, overview, points, ups, backwards, above, below
        )
        odds[backwards] += (_FINER_WEIGHT if is_finer else 0.5) * (second - odds[backwards])
    return odds


def depths(above: float, below: float) -> np.ndarray:
    return np.arange(judge.CELL_UM / 2 - above, below, judge.CELL_UM)


def confidences(slide: Slide, overview: Overview, points: np.ndarray) -> np.ndarray:
    """For each point of a line, from 0 to 1: how much it seems to lie in epidermis with the keratin on its left."""
    odds = along(slide, overview, points, curves.ups(points, 100), _ABOVE_LINE_UM, _BELOW_LINE_UM)
    rows = depths(_ABOVE_LINE_UM, _BELOW_LINE_UM)
    is_same = (rows >= _SAME_LINE_UM[0]) & (rows <= _SAME_LINE_UM[1])
    return special.expit(special.logsumexp(odds[:, is_same], axis=1))


def _judged(
    source: Slide | Grid,
    overview: Overview,
    points: np.ndarray,
    ups: np.ndarray,
    chosen: np.ndarray,
    above: float,
    below: float,
) -> np.ndarray:
    """The judge's answer at the points numbered `chosen`, which are consecutive."""
    direction, last = np.sign(chosen[-1] - chosen[0]), len(points) - 1
    answers = []
    for start in range(0, len(chosen), _CHUNK):
        count = min(_CHUNK, len(chosen) - start)
        shown = chosen[start] + direction * np.arange(-_CONTEXT, count + -count % _BLOCK + _CONTEXT + 1)
        shown = last - np.abs(shown % (2 * last) - last)  # past an end, the curve is walked back
        strip = strips.straightened(source, points[shown], ups[shown], above, below)
        if overview.black_border is not None:
            strip[is_black(strip, 4 * BLACK_LEVEL)] = 255
        odds = judge.log_odds(strip, _glass(strip, overview.lighting.sample(points[shown[:-1]])))
        answers.append(odds.repeat(_POINTS_PER_CELL, axis=0)[_CONTEXT : _CONTEXT + count])
    return np.concatenate(answers)


def _glass(strip: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The nearest glass may lie in shade. It is at least as bright as the gaps at the surface itself."""
    green = np.asarray(Image.fromarray(strip[..., 1]).reduce(strips.PIXELS_PER_POINT))
    brightest = ndimage.median_filter(np.where(green < 254, green, 0).max(axis=0), 31)
    return nearest * np.clip(0.98 * brightest / nearest[:, 1], 1, 1.3)[:, None]
