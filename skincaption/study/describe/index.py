"""The first page of a large cohort: a row for each slide, which leads to its report. It runs no script."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import pandas as pd

from skincaption.core import files
from skincaption.study import lengths, viewer
from skincaption.study.cohort_tables import column_name
from skincaption.study.describe.page import report_file
from skincaption.study.viewer.colours import finding_colours
from skincaption.text.vocabulary import TissueLayer


def write_index(path: Path, slides: pd.DataFrame, layers: Sequence[TissueLayer], notice: str) -> None:
    """`slides` is the table slides.csv."""
    layers = sorted(layers, key=lambda layer: not layer.graded)
    colours = {
        layer.name: {
            finding: colour
            for finding, colour in (finding_colours(layer) | lengths.APART).items()
            if (column := f"{column_name(layer.name, finding)}_mm") in slides and slides[column].sum() > 0
        }
        for layer in layers
    }
    rows = [_row(row, colours) for row in slides.astype(object).fillna("").to_dict("records")]
    loaders = [jinja2.PackageLoader(name, ".") for name in (__package__, viewer.__name__)]
    page = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True).get_template("index.html")
    graded = [layer.name for layer in layers if layer.graded]
    files.write_text(path, page.render(rows=rows, colours=colours, graded=graded, notice=notice))


def _row(row: dict[str, Any], colours: dict[str, dict[str, str]]) -> dict[str, Any]:
    bars = {
        layer: [
            (finding, colour, length)
            for finding, colour in shades.items()
            if (length := row[f"{column_name(layer, finding)}_mm"])
        ]
        for layer, shades in colours.items()
    }
    return {"cells": row, "link": quote(report_file(row["slide"])), "bars": bars}
