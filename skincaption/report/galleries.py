"""Figures that are grids of patches."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skincaption.data.images import tile
from skincaption.report.style import (
    CHANGED,
    WIDTH,
    mark_generated,
    new_figure,
    show,
    styled,
    title_of,
    wrapped,
)


@styled
def image_rows(rows: Mapping[str, np.ndarray]) -> Figure:
    """A labelled row for each batch of images: originals over their reconstructions, for example.

    Args:
        rows: Label to uint8 images, (n, height, width, 3).

    Example:
        >>> images = np.full((2, 32, 32, 3), 200, np.uint8)
        >>> image_rows({"Original": images, "Darker": images // 2}).savefig("figure.png", dpi=20)
    """
    columns = max(map(len, rows.values()))
    side = min(1.5, (WIDTH - 0.35) / columns)
    figure = new_figure(side * len(rows), side * columns + 0.35)
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for line, (label, images) in zip(grid, rows.items(), strict=True):
        _fill(line, images)
        line[0].set_ylabel(wrapped(label, 18))
    return figure


@styled
def caption_examples(
    images: Sequence[np.ndarray] | np.ndarray, truth: Sequence[str], predicted: Sequence[str]
) -> Figure:
    """Each patch with its true and predicted caption. Predicted sentences that differ are red.

    Args:
        images: uint8, (n, height, width, 3).
        truth, predicted: n captions each.

    Example:
        >>> images = np.full((2, 32, 32, 3), 200, np.uint8)
        >>> caption_examples(images, ["Thin.", "Thick."], ["Thin.", "Thin."]).savefig("figure.png", dpi=20)
    """
    rows = math.ceil(len(images) / 2)
    figure = new_figure(1.42 * rows)
    cells = figure.subplots(rows, 4, squeeze=False, width_ratios=[1, 1.6] * 2).reshape(-1, 2)
    for axes in cells.flat:
        axes.set_axis_off()
    for (picture, words), image, wanted, given in zip(cells, images, truth, predicted, strict=False):
        picture.set_axis_on()
        show(picture, image)
        true, made = _sentences(wanted), _sentences(given)
        lines = [("True", "bold", "k"), *((one, "normal", "k") for one in true), ("Predicted", "bold", "k")]
        lines += [(one, "normal", "k" if one in true else CHANGED) for one in made]
        _write(words, lines, size=6.3, width=45)
    return figure


@styled
def concept_sweeps(
    amounts: Sequence[float],
    images: Mapping[str, np.ndarray],
    findings: Mapping[str, Sequence[Mapping[str, str]]],
) -> Figure:
    """For each concept, a patch moved by each amount, over the findings of its new caption.

    Findings that differ from those at the amount nearest 0 are red. The figure says that it shows generated pictures.

    Args:
        amounts: In standard deviations.
        images: Concept to uint8 images, (amounts, height, width, 3).
        findings: Concept to the findings, by layer, of each of its images.

    Example:
        >>> images = np.full((2, 32, 32, 3), 200, np.uint8)
        >>> concept_sweeps([0, 2], {"ink": images}, {"ink": [{"dermis": "normal"}] * 2}).savefig("figure.png", dpi=20)
    """
    side, start = (WIDTH - 0.3) / len(amounts), int(np.argmin(np.abs(amounts)))
    figure = new_figure(len(images) * (side + 0.54) + 0.2)
    grid = figure.subplots(
        2 * len(images), len(amounts), squeeze=False, height_ratios=[side, 0.52] * len(images)
    )
    for axes, amount in zip(grid[0], amounts, strict=True):
        axes.set_title(f"{amount:+g} SD".replace("-", "\N{MINUS SIGN}") if amount else "Unedited")
    for pictures, texts, name in zip(grid[::2], grid[1::2], images, strict=True):
        _fill(pictures, images[name])
        pictures[0].set_ylabel(title_of(name), fontsize=8)
        for axes in texts:
            axes.set_axis_off()
        for axes, stated in zip(texts, findings[name], strict=False):
            before = findings[name][start]
            lines = [
                (f"{title_of(layer)}: {finding}", "normal", "k" if finding == before.get(layer) else CHANGED)
                for layer, finding in stated.items()
            ]
            _write(axes, lines, size=5.3, width=int(side * 25))
    mark_generated(figure)
    return figure


@styled
def textures(panels: Mapping[str, np.ndarray]) -> Figure:
    """A titled square mosaic for each batch of small images, filled row by row.

    Args:
        panels: Title to generated uint8 images, (n, height, width, 3).

    Example:
        >>> images = np.full((2, 32, 32, 3), 200, np.uint8)
        >>> textures({"Used codes": images}).savefig("figure.png", dpi=20)
    """
    side = min(3.0, WIDTH / len(panels))
    figure = new_figure(side + 0.3, side * len(panels))
    figure.set_layout_engine("constrained", w_pad=0.06)
    (grid,) = figure.subplots(1, len(panels), squeeze=False)
    for axes, (label, images) in zip(grid, panels.items(), strict=True):
        across = math.ceil(math.sqrt(len(images)))
        cells = [*images, *[np.full_like(images[0], 255)] * (across**2 - len(images))]
        axes.imshow(tile([cells[start : start + across] for start in range(0, len(cells), across)]))
        axes.set_axis_off()
        axes.set_title(label)
    mark_generated(figure)
    return figure


@styled
def attention_maps(images: np.ndarray, maps: Sequence[Sequence[tuple[str, np.ndarray]]]) -> Figure:
    """Each patch, then each (sentence, grid of attention weights) over it, relative to even attention.

    Args:
        images: uint8, (n, height, width, 3).
        maps: As from `Model.attention`.

    Example:
        >>> images = np.full((2, 32, 32, 3), 200, np.uint8)
        >>> attention_maps(images, [[("Thin.", np.eye(4))]] * 2).savefig("figure.png", dpi=20)
    """
    columns = 1 + max(map(len, maps))
    side = min(1.55, (WIDTH - 0.7) / columns)
    figure = new_figure(len(images) * (side + 0.27), side * columns + 0.7)
    grid = figure.subplots(len(images), columns, squeeze=False)
    relative = [[weights * weights.size / weights.sum() for _, weights in sentences] for sentences in maps]
    top = max(2.0, float(np.quantile([weights.max() for row in relative for weights in row] or [0], 0.5)))
    heat = None
    for line, image, sentences, row in zip(grid, images, maps, relative, strict=True):
        grey = np.repeat(image.mean(axis=-1, keepdims=True), 3, axis=-1).astype(np.uint8)
        _fill(line, [image, *[grey] * len(sentences)])
        for axes, (sentence, _), weights in zip(line[1:], sentences, row, strict=False):
            heat = axes.imshow(weights, "inferno", extent=(0, 1, 1, 0), alpha=0.6, vmin=0, vmax=top)
            axes.set_xlabel(wrapped(sentence, int(side * 23), 3), fontsize=5.8, labelpad=2)
    if heat is not None:
        figure.colorbar(
            heat, ax=grid, shrink=0.4, extend="max", pad=0.02, label="Attention (1 = spread evenly)"
        )
    return figure


def _fill(line: Sequence[Axes], images: Sequence[np.ndarray] | np.ndarray) -> None:
    for axes, image in zip(line, images, strict=False):
        show(axes, image)
    for axes in line[len(images) :]:
        axes.set_axis_off()


def _sentences(caption: str) -> list[str]:
    sentences = caption.replace(". ", ".\n").splitlines()
    return sentences if len(sentences) <= 3 and len(caption) < 180 else [" ".join(sentences)]


def _write(axes: Axes, lines: Sequence[tuple[str, str, str]], size: float, width: int) -> None:
    """Stack (text, weight, colour) downward from the top left."""
    drop = 0.0
    for text, weight, colour in lines:
        block = wrapped(text, width, 4)
        if weight == "bold" and drop > 0:  # a gap above each heading but the first
            drop += 0.4 * size
        font: dict[str, Any] = {"fontsize": size, "weight": weight, "color": colour}
        axes.annotate(
            block, (0, 1), (1, -drop), "axes fraction", "offset points", va="top", in_layout=False, **font
        )
        drop += 1.22 * size * (block.count("\n") + 1)
