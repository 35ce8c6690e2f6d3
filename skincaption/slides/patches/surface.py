"""The tissue as a whole: where its surface has no epidermis, and which pieces show the same skin again."""

from itertools import combinations, permutations

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from skimage.segmentation import watershed

from skincaption.slides.epidermis import curves
from skincaption.slides.epidermis.curves import Line
from skincaption.slides.reading.overview import Overview

_SHORTEST_GAP_UM = 50.0
# A line's heading is taken over this much of it, since its very end curls into an ulcer.
_HEADING_UM = 1500.0
# Two pieces look alike if, laid on each other, they overlap by this much and their stain correlates by this much.
_LEAST_OVERLAP, _LEAST_CORRELATION = 0.8, 0.75
_SAMPLES = 1500
_TURNS = np.exp(1j * np.radians(np.arange(0, 360, 4)))[:, None]


def find_gaps(lines: list[Line]) -> dict[tuple[int, int], np.ndarray]:
    """The two ends of each stretch of surface that has no epidermis, by the indices of the lines on its sides.

    The lines of a piece of tissue are chained, nearest ends first. The link that would close the ring is the
    cut margin, and so is one that runs against a line's heading.
    """
    links = {
        (before, after): np.array([lines[before].vertices[-1], lines[after].vertices[0]])
        for before, after in permutations(range(len(lines)), 2)
        if lines[before].section == lines[after].section
    }
    chains, left, reached, gaps = DisjointSet(range(len(lines))), set(), set(), {}
    for (before, after), ends in sorted(links.items(), key=lambda link: curves.length(link[1])):
        if before in left or after in reached or not chains.merge(before, after):
            continue
        left.add(before)
        reached.add(after)
        tail = curves.at(lines[before].vertices[::-1], np.array([_HEADING_UM, 0]))
        head = curves.at(lines[after].vertices, np.array([0, _HEADING_UM]))
        runs_on = all((stop - start) @ (ends[1] - ends[0]) > 0 for start, stop in (tail, head))
        if runs_on and curves.length(ends) >= _SHORTEST_GAP_UM:
            gaps[before, after] = ends
    return dict(sorted(gaps.items()))


def alike_sections(overview: Overview, lines: list[Line]) -> list[list[int]]:
    """The numbers of the pieces of tissue, in groups that look like levels of the same skin."""
    groups = DisjointSet(sorted({line.section for line in lines}))
    if len(groups) > 1:
        pieces = _pieces(overview, lines)
        stain = overview.density(overview.coarse.values).sum(axis=-1)
        each = {section: _Piece(pieces == section, stain) for section in groups if (pieces == section).any()}
        for one, other in combinations(each, 2):
            if each[one].looks_like(each[other]):
                groups.merge(one, other)
    return sorted(sorted(group) for group in groups.subsets())


def _pieces(overview: Overview, lines: list[Line]) -> np.ndarray:
    """The section that each cell of tissue belongs to. Pieces that touch are parted where they are narrowest."""
    tissue, seeds = overview.tissue, np.zeros(overview.tissue.values.shape, int)
    depth = ndimage.distance_transform_edt(tissue.values)
    for line in lines:
        points = curves.resample(line.vertices)
        x, y = ((points - 150 * curves.ups(points, 100) - tissue.origin) / tissue.mpp).astype(int).T
        seeds[y.clip(0, len(seeds) - 1), x.clip(0, len(seeds[0]) - 1)] = line.section
    return watershed(-depth, seeds, mask=tissue.values)


class _Piece:
    """One piece's outline and its blurred stain. Cells are complex numbers, so that turning is a product."""

    def __init__(self, is_inside: np.ndarray, stain: np.ndarray) -> None:
        box = ndimage.find_objects(is_inside.astype(np.uint8))[0]
        inside = is_inside[box].astype(np.float32)
        cells = np.argwhere(inside) @ [1, 1j]
        self.area, self.centre = len(cells), cells.mean()
        self.samples = cells[:: max(self.area // _SAMPLES, 1)] - self.centre
        total, weight = (
            ndimage.gaussian_filter(one, self.area**0.5 / 40) for one in (stain[box] * inside, inside)
        )
        self.stain = np.where(inside, total / np.maximum(weight, 1e-3), np.nan)

    def stain_at(self, offsets: np.ndarray) -> np.ndarray:
        """NaN outside the piece."""
        cells = offsets + self.centre
        return ndimage.map_coordinates(self.stain, [cells.real, cells.imag], order=0, cval=np.nan)

    def looks_like(self, other: "_Piece") -> bool:
        """At any angle, and either way up, as a section may be floated onto the glass."""
        own = self.stain_at(self.samples)
        for theirs in other.stain_at(np.vstack([self.samples * _TURNS, self.samples.conj() * _TURNS])):
            is_shared = np.isfinite(own + theirs)
            shared = is_shared.mean() * self.area
            overlaps = shared / (self.area + other.area - shared) >= _LEAST_OVERLAP
            if overlaps and np.corrcoef(own[is_shared], theirs[is_shared])[0, 1] >= _LEAST_CORRELATION:
                return True
        return False
