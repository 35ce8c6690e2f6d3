"""One look for every figure: two columns of a journal wide, with text that is legible in print."""

import io
import textwrap
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skincaption.core.files import replacing

WIDTH = 7.2
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
CHANGED = "#B2182B"
_DPI = 300

# Without parse_math, a caption with two dollar signs would be run as a formula.
styled = matplotlib.rc_context(
    {
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": 7,
        "axes.titlesize": 8,
        "figure.titlesize": 9,
        "axes.linewidth": 0.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


class ShownFigure(Figure):
    """Jupyter shows a plain figure only once pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=144)
        return buffer.getvalue()


def new_figure(height: float, width: float = WIDTH) -> Figure:
    figure = ShownFigure((width, height), layout="constrained")
    figure.set_layout_engine("constrained", w_pad=0.02, h_pad=0.02, wspace=0, hspace=0)
    return figure


def show(axes: Axes, image: np.ndarray) -> None:
    """An image in a thin frame, without which pale glass would melt into the page."""
    axes.imshow(image, extent=(0, 1, 1, 0))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.6", linewidth=0.3)


def wrapped(text: str, width: int, lines: int | None = None) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder=" …", break_on_hyphens=False)


def title_of(name: str) -> str:
    return name[:1].upper() + name[1:].replace("_", " ")


def save(figure: Figure, path: Path) -> Path:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=_DPI)
    return path


def mark_generated(figure: Figure) -> None:
    figure.supxlabel("Generated pictures, not tissue", fontsize=7)
