"""The latent space on a UMAP, and figures of points (n, 2) on it."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.neighbors import KNeighborsRegressor

from skincaption.core.errors import InputError
from skincaption.report.style import (
    COLOURS,
    WIDTH,
    mark_generated,
    new_figure,
    show,
    styled,
    title_of,
    wrapped,
)

LEAST_POINTS = 5
_NEIGHBOURS = 15


class LatentMap:
    """A two-dimensional UMAP of latent vectors, onto which further vectors can be placed."""

    def __init__(self, latents: np.ndarray, seed: int = 0) -> None:
        import umap

        if len(latents) < LEAST_POINTS:
            raise InputError(f"A map needs at least {LEAST_POINTS} images, not {len(latents)}.")
        neighbours = min(_NEIGHBOURS, len(latents) - 1)
        reducer = umap.UMAP(neighbours, min_dist=0.3, random_state=seed, n_jobs=1, compatibility_layout=True)
        self.points: np.ndarray = reducer.fit_transform(latents)
        # UMAP's own `transform` puts a vector somewhere else depending on the rest of its batch.
        self._placer = KNeighborsRegressor(neighbours, weights=lambda d: 1 / np.maximum(d, 1e-6) ** 4)
        self._placer.fit(latents.astype(float), self.points)

    def project(self, latents: np.ndarray) -> np.ndarray:
        """Each vector's place: a mean of its nearest mapped vectors' places, weighted by closeness."""
        return self._placer.predict(latents.astype(float))


_MARKERS = "os^Dv"
_CELLS = 12


@styled
def map_by_finding(points: np.ndarray, findings: Mapping[str, Sequence[str] | pd.Categorical]) -> Figure:
    """A panel for each set of labels. "" is grey, and an ordered Categorical gets a graded scale.

    Args:
        points: (n, 2).
        findings: Title to n labels.

    Example:
        >>> points = np.random.default_rng(0).normal(size=(2, 2))
        >>> map_by_finding(points, {"dermis": ["normal", "inflammation"]}).savefig("figure.png", dpi=20)
    """
    columns = min(len(findings), 2 if len(findings) == 4 else 3)
    rows = -(-len(findings) // columns)
    figure = new_figure(rows * (WIDTH / max(columns, 2) * 0.75 + 0.8), WIDTH * min(1, columns / 2))
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes in panels[len(findings) :]:
        axes.set_axis_off()
    for axes, (name, values) in zip(panels, findings.items(), strict=False):
        labels = pd.Categorical(values)
        present = [label for label in labels.categories if label and (labels == label).any()]
        _backdrop(axes, points)
        for place, label in enumerate(present):
            graded = matplotlib.colormaps["viridis"](0.92 * (1 - place / max(len(present) - 1, 1)))
            axes.scatter(
                *points[labels == label].T,
                s=_dot_size(points),
                color=graded if labels.ordered else COLOURS[place % len(COLOURS)],
                marker=_MARKERS[place // len(COLOURS) % len(_MARKERS)],
                linewidths=0,
                label=wrapped(f"{label} ({np.sum(labels == label)})", 52),
            )
        axes.set_title(title_of(name))
        if present:
            scale = 4.5 / _dot_size(points) ** 0.5
            axes.legend(
                loc="upper left", bbox_to_anchor=(0, -0.07), fontsize=6.5, markerscale=scale, labelspacing=0.2
            )
    return figure


def spread_out(points: np.ndarray) -> np.ndarray:
    """Indices of the points that `map_with_images` shows: the most central one in each cell of a grid."""
    cells = _in_cells(points)
    order = np.argsort(np.hypot(*(cells % 1 - 0.5).T))
    return order[np.unique(cells[order].astype(int), axis=0, return_index=True)[1]]


@styled
def map_with_images(points: np.ndarray, images: Mapping[int, np.ndarray] | np.ndarray) -> Figure:
    """The map as a mosaic: each occupied cell shows one image. `images[i]` belongs to `points[i]`.

    Args:
        points: (n, 2).
        images: uint8, (n, height, width, 3), or only those that are shown, by index.

    Example:
        >>> images = np.full((2, 32, 32, 3), 200, np.uint8)
        >>> points = np.random.default_rng(0).normal(size=(2, 2))
        >>> map_with_images(points, images).savefig("figure.png", dpi=20)
    """
    figure = new_figure(WIDTH)
    axes, cells = figure.subplots(), _in_cells(points)
    axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    for index in spread_out(points):
        x, y = np.floor(cells[index])
        axes.imshow(images[index], extent=(x + 0.03, x + 0.97, y + 0.03, y + 0.97), zorder=2)
    axes.set(xlim=(-0.1, _CELLS + 0.1), ylim=(-0.1, _CELLS + 0.1))
    return figure


@styled
def interpolations(points: np.ndarray, images: Sequence[np.ndarray], paths: Sequence[np.ndarray]) -> Figure:
    """A row for each interpolation: its images, then its path over the map from circle to square.

    Args:
        points: The map, (n, 2).
        images: For each row, generated uint8 images, (steps, height, width, 3).
        paths: For each row, their places, (steps, 2).

    Example:
        >>> images = np.full((2, 32, 32, 3), 200, np.uint8)
        >>> points = np.random.default_rng(0).normal(size=(2, 2))
        >>> interpolations(points, [images], [points]).savefig("figure.png", dpi=20)
    """
    steps = len(images[0])
    figure = new_figure(len(images) * WIDTH / (steps + 1.3) + 0.2)
    grid = figure.subplots(len(images), steps + 1, squeeze=False, width_ratios=[1] * steps + [1.2])
    for step, axes in enumerate(grid[0, :-1]):
        axes.set_title(f"t = {step / (steps - 1):.2f}", fontsize=7)
    grid[0, -1].set_title("Path on the UMAP", fontsize=7)
    for (*cells, chart), row, path in zip(grid, images, paths, strict=True):
        for axes, image in zip(cells, row, strict=True):
            show(axes, image)
        chart.scatter(points[:, 0], points[:, 1], s=0.3, color="0.72", linewidths=0)
        chart.plot(*path.T, ".-", color=COLOURS[5], linewidth=0.7, markersize=2)
        for end, marker in ((path[0], "o"), (path[-1], "s")):
            chart.plot(*end, marker, color=COLOURS[0], markersize=3)
        chart.set(xticks=[], yticks=[])
    mark_generated(figure)
    return figure


def _backdrop(axes: Axes, points: np.ndarray) -> None:
    axes.scatter(points[:, 0], points[:, 1], s=_dot_size(points), color="0.85", linewidths=0)
    axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")


def _dot_size(points: np.ndarray) -> float:
    return float(np.clip(8000 / len(points), 1, 14))


def _in_cells(points: np.ndarray) -> np.ndarray:
    return (points - points.min(0)) / (np.ptp(points, axis=0) + 1e-9) * (_CELLS - 1e-3)
