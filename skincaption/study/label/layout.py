"""How the page is laid out: the order of the patches, their places on the slide, and the findings' keys."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skincaption.study.folder import numbers
from skincaption.text.vocabulary import TissueLayer

# The keyboard's rows, without the page's own h, n and u.
_ROWS = ("1234567890", "qwertyiop", "asdfgjkl", "zxcvbm")
_ALL_KEYS = "".join(_ROWS) + "".join(_ROWS[1:]).upper()


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Slide by slide along the epidermis, however the table has been sorted. Without positions, as it stands."""
    keys = {"slide": pd.factorize(rows["slide"])[0], "line": numbers(rows, "line")}
    order = pd.DataFrame(keys | {"position": numbers(rows, "position_um")}, index=rows.index)
    return rows.loc[order.sort_values(list(order)).index]


def page_slides(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """`share` is how much of a patch's width its neighbours leave to it."""
    slides, lines = rows["slide"], numbers(rows, "line").fillna(0)
    along = numbers(rows, "position_um").groupby([slides, lines]).diff()
    steps = along.fillna(np.hypot(*(numbers(rows, axis).groupby(slides).diff() for axis in "xy")))
    is_far = steps > 1.6 * steps.groupby(slides).transform("median")
    shares = (along / numbers(rows, "field_um")).groupby(slides).median().fillna(1).clip(0.02, 1)
    patches = pd.DataFrame(
        {
            "name": rows["image"],
            "afterGap": is_far | (lines.groupby(slides).diff().fillna(0) != 0),
            "field": numbers(rows, "field_um").fillna(0),
            "doubtful": rows["doubtful"] == "yes" if "doubtful" in rows else False,
        }
    )
    by_slide: dict[str, list[Any]] = {}
    for slide, patch in zip(slides, patches.to_dict("records"), strict=True):
        by_slide.setdefault(slide, []).append(patch)
    return [{"name": name, "share": shares[name], "patches": own} for name, own in by_slide.items()]


def slide_map(folder: Path, rows: pd.DataFrame) -> dict[str, Any]:
    """One slide's picture, with a place or None for each row. Without a picture, the points alone."""
    points = np.column_stack([numbers(rows, "x"), numbers(rows, "y")])
    if not (is_placed := ~np.isnan(points).any(axis=1)).any():
        return {}
    # Found in the listing, since a slide's name is the user's text and must not be taken for a path.
    for path in (path for path in folder.glob("maps/*.json") if path.stem == rows["slide"].iloc[0]):
        with suppress(OSError, ValueError, KeyError):
            saved = json.loads(path.read_bytes())
            places = [saved["places"].get(f"{x:.0f},{y:.0f}") for x, y in points]
            turned = zip(places, numbers(rows, "angle").fillna(0), strict=True)
            drawn = {name: saved.get(name) for name in ("picture", "size", "lines", "gaps")}
            return drawn | {"places": [place and place | {"angle": angle} for place, angle in turned]}
    margin = max(0.05 * np.ptp(points[is_placed], axis=0).max(), 100)
    points += margin - np.nanmin(points, axis=0)
    return {
        "size": (points[is_placed].max(axis=0) + margin).tolist(),
        "places": [
            {"stretch": [point.tolist()] * 2} if placed else None
            for point, placed in zip(points, is_placed, strict=True)
        ],
    }


def finding_keys(layers: Sequence[TissueLayer]) -> list[dict[str, str]]:
    """For each layer, its words by key.

    Terms, and then modifiers, each start a row of the keyboard. Words that find no room take the keys that are
    left over, so that a longer vocabulary moves no key of a row.
    """
    groups = [
        (number, words)
        for number, layer in enumerate(layers)
        for words in (list(layer.terms), list(chain(*layer.modifiers)))
        if words
    ]
    keys: list[dict[str, str]] = [{} for _ in layers]
    homeless = []
    for (number, words), row in zip(groups, chain(_ROWS, repeat("")), strict=False):
        keys[number] |= dict(zip(row, words, strict=False))
        homeless += [(number, word) for word in words[len(row) :]]
    spare = [key for key in _ALL_KEYS if not any(key in taken for taken in keys)]
    for key, (number, word) in zip(spare, homeless, strict=False):
        keys[number][key] = word
    return keys
