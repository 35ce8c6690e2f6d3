"""Figures of an evaluation. Each takes the part of `Evaluation.results` that it names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skincaption.report.style import COLOURS, WIDTH, ShownFigure, new_figure, styled, title_of, wrapped

_CELL, _GAP = 0.26, 0.7


@styled
def caption_scores(methods: Mapping[str, Any]) -> Figure:
    """From `captions.methods`: accuracy per layer, or for free text the ImageCLEF score, with 95% intervals.

    Args:
        methods: `Evaluation.results["captions"]["methods"]`.

    Example:
        >>> score = {"value": 0.5, "low": 0.4, "high": 0.6}
        >>> caption_scores({"arae": {"imageclef_bleu": score}}).savefig("figure.png", dpi=20)
    """

    def panels(scores: Mapping[str, Any]) -> dict[str, Any]:
        if "accuracy" in scores:
            return {**scores["accuracy"], "mean of layers": scores["mean_accuracy"]}
        return {"ImageCLEF score": scores["imageclef_bleu"]}

    first = next(iter(methods.values()))
    names, is_accuracy = list(panels(first)), "accuracy" in first
    figure = new_figure(0.7 + 0.22 * len(methods), WIDTH if is_accuracy else 4.5)
    figure.set_layout_engine("constrained", wspace=0.06)
    grid = figure.subplots(1, len(names), sharex=True, sharey=True, squeeze=False)[0]
    for axes, name in zip(grid, names, strict=True):
        for place, scores in enumerate(methods.values()):
            if (score := panels(scores)[name])["value"] is None:
                continue
            colour = COLOURS[0] if "lead_over_shuffled" in scores else "0.45"
            if score["low"] is not None:
                axes.hlines(place, 100 * score["low"], 100 * score["high"], colour, linewidth=1)
            axes.plot(100 * score["value"], place, "o", color=colour, markersize=3.5, clip_on=False)
        axes.set_title(title_of(name))
        axes.grid(axis="x", color="0.9", linewidth=0.5)
    grid[0].set_yticks(range(len(methods)), [title_of(name).replace("Arae", "ARAE") for name in methods])
    grid[0].set(ylim=(len(methods) - 0.5, -0.5), xlim=(0, 100 if is_accuracy else None))
    label = "Generated sentences that are right" if is_accuracy else "Score"
    has_interval = any(score["low"] is not None for score in panels(first).values())
    interval = "with 95% interval" if has_interval else "with no interval: too few patients or slides"
    figure.supxlabel(f"{label} (%), {interval}", fontsize=7)
    return figure


@styled
def confusion_matrices(confusion: Mapping[str, Any]) -> Figure:
    """From a method's `confusion`: counts, shaded by their share of the true finding's row.

    Args:
        confusion: Layer to its n `labels` and its `counts`, (n, n), with a row for each true finding.

    Example:
        >>> counts = {"labels": ["normal", "inflammation"], "counts": [[8, 1], [2, 5]]}
        >>> confusion_matrices({"dermis": counts}).savefig("figure.png", dpi=20)
    """
    sizes = [len(matrix["labels"]) for matrix in confusion.values()]
    # Placed in inches, so that every cell of every matrix has the same size.
    margin = 0.55 + 0.052 * max(
        min(len(label), 60) for matrix in confusion.values() for label in matrix["labels"]
    )
    width, height = margin + _CELL * max(sizes) + 0.9, sum(_CELL * size + _GAP for size in sizes)
    figure = ShownFigure((width, height))
    tops = height - 0.25 - np.cumsum([0, *(_CELL * np.array(sizes) + _GAP)])

    def placed(left: float, top: float, across: float, down: float) -> Axes:
        return figure.add_axes((left / width, (top - down) / height, across / width, down / height))

    grid = [placed(margin, top, _CELL * size, _CELL * size) for top, size in zip(tops, sizes, strict=False)]
    for axes, (layer, matrix) in zip(grid, confusion.items(), strict=True):
        counts, numbers = np.array(matrix["counts"]), range(1, len(matrix["labels"]) + 1)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        shading = axes.imshow(100 * shares, "Blues", vmin=0, vmax=100)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "w" if shares[row, column] > 0.55 else "k"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=6)
        labels = [f"{wrapped(label, 60, 1)}  {n}" for n, label in zip(numbers, matrix["labels"], strict=True)]
        axes.set_xticks(range(len(counts)), map(str, numbers))
        axes.set_yticks(range(len(counts)), labels)
        axes.set(title=title_of(layer), xlabel="Predicted", ylabel="True")
        axes.tick_params(length=0)
        axes.spines[:].set(visible=True, color="0.6")
    bar = placed(width - 0.7, tops[0], 0.1, min(1.5, _CELL * sizes[0]))
    figure.colorbar(shading, bar, label="Share of the row (%)")
    return figure


@styled
def concept_accuracy(concepts: Mapping[str, Any]) -> Figure:
    """From `concepts`: accuracy, sensitivity and specificity on each split.

    Args:
        concepts: `Evaluation.results["concepts"]`.

    Example:
        >>> scores = {"accuracy": 0.9, "sensitivity": 0.8, "specificity": 1.0}
        >>> concept_accuracy({"dysplasia": {"test": scores}}).savefig("figure.png", dpi=20)
    """
    figure = new_figure(0.9 + 0.3 * len(concepts))
    figure.set_layout_engine("constrained", wspace=0.06)
    grid, splits = figure.subplots(1, 3, sharex=True, sharey=True), list(next(iter(concepts.values())))
    for axes, measure in zip(grid, ("accuracy", "sensitivity", "specificity"), strict=True):
        for place, split in enumerate(splits):
            values = 100 * np.array([scores[split][measure] for scores in concepts.values()], float)
            rows = np.arange(len(concepts)) + 0.2 * (place - (len(splits) - 1) / 2)
            axes.plot(
                values, rows, "os^"[place], color=COLOURS[place], markersize=3.5, label=split, clip_on=False
            )
        axes.set(xlim=(0, 100), xlabel=f"{title_of(measure)} (%)")
        axes.grid(axis="x", color="0.9", linewidth=0.5)
    grid[0].set_yticks(range(len(concepts)), map(title_of, concepts))
    grid[0].set_ylim(len(concepts) - 0.5, -0.5)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
