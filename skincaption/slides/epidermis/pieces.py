"""Which piece of tissue each line lies on, so that the levels of one biopsy can be told apart."""

import numpy as np
from scipy import ndimage, spatial
from scipy.cluster.hierarchy import DisjointSet

from skincaption.slides.epidermis import curves
from skincaption.slides.reading.overview import Overview

# Pieces that touch only by loose keratin or a thread are separate.
_NARROWEST_UM = 150.0


def section_numbers(overview: Overview, lines: list[np.ndarray]) -> list[int]:
    """From 1, from left to right, or from top to bottom if the pieces are spread more that way."""
    tissue, stained = overview.tissue, overview.stained.values
    width = round(_NARROWEST_UM / tissue.mpp) | 1
    is_solid = tissue.values & (ndimage.uniform_filter(stained, width, np.float32) > 0.6)
    labels, _ = ndimage.label(ndimage.minimum_filter(is_solid, width))
    rims = np.argwhere((labels > 0) & (ndimage.minimum_filter(labels, 3, mode="constant") == 0))
    if not len(rims):
        return [1] * len(lines)
    tree, rim_labels = spatial.KDTree(tissue.places(rims)), labels[tuple(rims.T)]
    # A line that crosses from one part to another, as under a marker's stroke, makes them one piece.
    same = DisjointSet(np.unique(rim_labels))
    firsts = []
    for line in lines:
        under = line[::5] - _NARROWEST_UM * curves.ups(line, 100)[::5]
        found, counts = np.unique(rim_labels[tree.query(under)[1]], return_counts=True)
        firsts.append(found[counts.argmax()])
        for label in found[counts > 0.15 * counts.sum()]:
            same.merge(firsts[-1], label)
    pieces = np.array([same[label] for label in firsts])
    middles = np.array([line.mean(axis=0) for line in lines])
    centres = {piece: middles[pieces == piece].mean(axis=0) for piece in pieces}
    axis = np.ptp(list(centres.values()), axis=0).argmax()
    order = sorted(centres, key=lambda piece: centres[piece][axis])
    return [order.index(piece) + 1 for piece in pieces]
