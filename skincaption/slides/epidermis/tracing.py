"""Finding the epidermis in an H&E image, with no annotation.

The judge looks under the outline of each piece of tissue. Here its answers, point by point, become whole lines.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import shapely
from scipy import ndimage, spatial, special

from skincaption.slides.epidermis import curves, judge, layers, outlines
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import Slide

ABOVE_UM, BELOW_UM = 80.0, 800.0
# A nucleus of 7 microns needs two pixels to be seen at all.
COARSEST_GRADED_MPP = 3.5
# Longer than the side of a follicle or a gland that the knife has grazed.
CONVINCING_UM = 1500.0
_SHORTEST_UM = 330.0
_CORNER_UM = 170.0
# Evidence is log odds times microns. No point counts for more than `_SUREST`, as neighbours err together.
_SUREST = 4.0
# Epidermis tends to go on, so a line is followed through stretches that alone would not start one.
_BENEFIT_OF_DOUBT = 1.0
_COST_OF_AN_END = 150.0
_LEAST_EVIDENCE, _EVIDENCE_ALONE = 400.0, 1500.0
# More than the cut face of the epidermis can give.
_EVIDENCE_PAST_CORNER = 200 * _SUREST
_WIDEST_ULCER_UM = 1500.0
# A straight line stays near the surface for about so far. That surface must lie within the second length above it.
_WIDEST_LESION_UM, _DEEPEST_BRIDGE_UM = 1000.0, 400.0
# In log odds, for each cell that the line rises or falls between points.
_BEND_COST = 1.5
# Each further such depth takes one from the log odds.
_USUAL_DEPTH_UM = 250.0
_SAME_EPIDERMIS_UM = 100.0

# The columns of a stretch.
_XY, _ODDS = slice(0, 2), 2


def trace(slide: Slide, overview: Overview) -> list[np.ndarray]:
    """Lines along the middle of the epidermis, keratin on their left. Empty if there is no epidermis."""
    parts = [part for outline in searched_outlines(overview) for part in _under(slide, overview, *outline)]
    parts = [part for part in parts if not layers.is_colourless(overview, part[:, _XY])]
    if not (sure := [part[part[:, _ODDS] > 0, _XY] for part in parts if _evidence(part)]):
        return []
    usual = layers.usual_density(overview, sure)
    is_covered = partial(layers.is_covered, overview, usual)
    clear = [
        part[run]
        for part in _without_repeats(parts)
        for run in curves.runs(~_is_by_a_mark(is_covered(part[:, _XY])))
    ]
    stretches = _believable([_trimmed(one) for one in outlines.join(clear, _carries_on)])
    stretches = outlines.join(stretches, partial(_is_hidden_between, is_covered), layers.WIDEST_MARK_UM)
    if slide.mpp <= COARSEST_GRADED_MPP:  # where no grade can be given, a gap tells more
        stretches = outlines.join(
            stretches, partial(_is_cellular_between, overview, usual), _WIDEST_LESION_UM
        )
    lines = map(_within_corners, stretches)
    return [curves.simplified(_to_edge(overview, _to_edge(overview, line[::-1])[::-1])) for line in lines]


def searched_outlines(overview: Overview) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The points and upward normals of each outline that is long enough to hold a patch."""
    for outline in outlines.outlines(overview.tissue, 40):
        # Where the surface meets the black around a camera's field, that corner must not turn the rays.
        is_open = ndimage.median_filter(overview.shows(outline + 20 * curves.ups(outline, 20)), 21)
        for points in np.split(outline, np.flatnonzero(np.diff(is_open)) + 1):
            if curves.length(points) > _SHORTEST_UM:
                yield points, curves.ups(points, 100)


def _under(slide: Slide, overview: Overview, outline: np.ndarray, ups: np.ndarray) -> Iterator[np.ndarray]:
    """The stretches of epidermis under one outline."""
    odds = judge.along(slide, overview, outline, ups, ABOVE_UM, BELOW_UM)
    for candidate in curves.runs(special.logsumexp(odds, axis=1) > -_SUREST, outlines.GAP_UM):
        depth, presence = _likeliest(odds[candidate])
        normals = ups[candidate]
        points = outline[candidate] - normals * depth[:, None]
        gains = np.column_stack([np.zeros_like(presence), (presence + _BENEFIT_OF_DOUBT) * curves.SPACING])
        is_sound = curves.best_path(gains, _COST_OF_AN_END) == 1
        # Rays cross under a corner, and the line leaps where it passes from a loose flake to the surface.
        steps = np.gradient(points, axis=0)
        is_sound &= steps[:, 1] * normals[:, 0] - steps[:, 0] * normals[:, 1] > 0
        is_sound &= np.abs(np.gradient(depth)) < 2.5 * curves.SPACING
        for part in curves.runs(is_sound & overview.shows(points)):
            yield curves.resample(points[part], np.column_stack([points, presence])[part])


def _likeliest(odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The depth of the likeliest unbroken path, and the log odds that the epidermis is on it."""
    depths = judge.depths(ABOVE_UM, BELOW_UM)
    odds = odds - np.maximum(depths - _USUAL_DEPTH_UM, 0) / _USUAL_DEPTH_UM
    path = depths[curves.best_path(special.log_softmax(odds, axis=1).clip(-8), _BEND_COST)]
    near = np.where(np.abs(depths - path[:, None]) < 70, odds, -np.inf)
    depth = curves.average(special.softmax(near, axis=1) @ depths, 20)
    return depth, special.logsumexp(near, axis=1).clip(-_SUREST, _SUREST)


def _evidence(stretch: np.ndarray) -> float:
    return float(stretch[:, _ODDS].clip(0).sum() * curves.SPACING)


def _trimmed(stretch: np.ndarray) -> np.ndarray:
    """Less any end that, taken as a whole, is unlike epidermis."""
    totals = np.cumsum(stretch[:, _ODDS])
    stop = (totals - np.minimum.accumulate(totals)).argmax() + 1
    return stretch[totals[:stop].argmin() : stop]


def _within_corners(stretch: np.ndarray) -> np.ndarray:
    """The smoothed line. Past a corner there is usually a margin, so an end there must be clear by itself."""
    line = curves.smooth(stretch[:, _XY], 25)
    found, third = outlines.corners(line), len(line) / 3
    starts = [at for at in found if at < third and _evidence(stretch[:at]) < _EVIDENCE_PAST_CORNER]
    stops = [at for at in found if at > 2 * third and _evidence(stretch[at:]) < _EVIDENCE_PAST_CORNER]
    return line[max(starts, default=0) : min(stops, default=len(line))]


def _to_edge(overview: Overview, line: np.ndarray) -> np.ndarray:
    """Rays turn before a specimen's corner does, so a line that ends just short of the edge is taken on to it."""
    heading = line[-3] - line[-15:][0]
    ahead = (
        line[-1]
        + heading / np.hypot(*heading) * np.arange(curves.SPACING, _CORNER_UM, curves.SPACING)[:, None]
    )
    is_inside = (overview.tissue.sample(ahead) > 0.5) & overview.shows(ahead)
    # The last of the tissue is often ink.
    return np.vstack([line, ahead[: max(is_inside.argmin() - 1, 0)]])


def _believable(stretches: list[np.ndarray]) -> list[np.ndarray]:
    """A follicle or a fold can give a short stretch, so that must carry on from a longer one, as across an ulcer."""
    possible = [one for one in stretches if curves.length(one[:, _XY]) >= _SHORTEST_UM]
    sure = [one for one in possible if _evidence(one) >= _EVIDENCE_ALONE]

    def follows(first: np.ndarray, second: np.ndarray) -> bool:
        return np.hypot(*(second[0, _XY] - first[-1, _XY])) < _WIDEST_ULCER_UM and _carries_on(first, second)

    return sure + [
        one
        for one in possible
        if _LEAST_EVIDENCE <= _evidence(one) < _EVIDENCE_ALONE
        and any(follows(one, other) or follows(other, one) for other in sure)
    ]


def _without_repeats(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Rays from a lifted flake and from the surface under it find one epidermis. The surer find is kept."""
    parts = sorted(parts, key=_evidence, reverse=True)
    shapes = [shapely.LineString(part[:, _XY]) for part in parts]
    tree, kept = shapely.STRtree(shapes), []
    for number, part in enumerate(parts):
        is_new = np.ones(len(part), bool)
        for surer in tree.query(shapes[number], "dwithin", _SAME_EPIDERMIS_UM):
            if surer < number:
                is_new &= ~_runs_beside(part[:, _XY], parts[surer][:, _XY])
        kept += [part[run] for run in curves.runs(is_new)]
    return kept


def _runs_beside(points: np.ndarray, other: np.ndarray) -> np.ndarray:
    gaps, nearest = spatial.KDTree(other).query(points)
    is_alike = (curves.ups(points, 40) * curves.ups(other, 40)[nearest]).sum(axis=1) > 0.3
    # The walls of a fold face opposite ways, but even they cannot be as close as this.
    reach = np.where(is_alike, _SAME_EPIDERMIS_UM, _SAME_EPIDERMIS_UM / 2)
    return (gaps < reach) & (nearest > 0) & (nearest < len(other) - 1)


def _carries_on(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether `second` starts ahead of the end of `first`, or so near that it cannot matter."""
    gap = second[0, _XY] - first[-1, _XY]
    heading = first[-1, _XY] - first[-10:][0, _XY] + second[:10][-1, _XY] - second[0, _XY]
    return bool(np.hypot(*gap) < 60 or gap @ heading > 0)


def _is_by_a_mark(is_covered: np.ndarray) -> np.ndarray:
    """A mark that is more than a speck bends the outline, and so the line, for 100 µm to either side."""
    return ndimage.maximum_filter1d(ndimage.minimum_filter1d(is_covered, 3), 23)


def _is_hidden_between(
    is_covered: Callable[[np.ndarray], np.ndarray], first: np.ndarray, second: np.ndarray
) -> bool:
    """Whether a marker's stroke fills the gap, but for what the judge gave up on at its sides."""
    gap = curves.resample(np.array([first[-1, _XY], second[0, _XY]]))
    is_hidden = is_covered(gap)
    is_filled = is_hidden.any() and (~is_hidden).sum() * curves.SPACING < 500
    return bool(is_filled) and _carries_on(first, second)


def _is_cellular_between(
    overview: Overview, usual: np.ndarray, first: np.ndarray, second: np.ndarray
) -> bool:
    """Whether the gap is filled, up to the surface, by tissue with about as much haematoxylin as the epidermis.

    The judge has learnt that the cut edge of a tumour is no epidermis, so it gives up at a carcinoma in situ too.
    """
    gap = curves.resample(np.array([first[-1, _XY], second[0, _XY]]))
    red = overview.density(overview.picture.sample(gap))[:, 0]
    is_cellular = curves.average(red, 40) > 0.6 * usual[0]
    is_shallow = overview.tissue.sample(gap + _DEEPEST_BRIDGE_UM * curves.ups(gap, 100)) < 0.5
    return bool(np.mean(is_cellular & is_shallow) > 0.8) and _carries_on(first, second)
