"""The field and framing of a manifest's patches, from the columns that `patches` wrote."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

_DEFAULT_HEADROOM = 1 / 3
_RANGES = {"field_um": (50, 2000), "headroom": (0, 0.9)}
_CHOICES: dict[str, dict[str, Any]] = {
    "anchor": {"surface": "surface", "line": "line"},
    "upright": {"yes": True, "no": False, "true": True, "false": False},
}


def framing_of(rows: pd.DataFrame) -> dict[str, Any]:
    """The commonest value of each setting that the rows state."""
    framing = {name: values.mode().tolist()[0] for name, values in _stated(rows)}
    if round(framing.get("headroom", 0), 4) == round(_DEFAULT_HEADROOM, 4):  # the table has four digits
        framing["headroom"] = _DEFAULT_HEADROOM
    return framing


def framing_warnings(rows: pd.DataFrame, of_model: Mapping[str, Any]) -> Iterator[str]:
    framing = framing_of(rows)
    for name, values in _stated(rows):
        if values.nunique() > 1:
            yield f"the patches differ in {name}: {', '.join(map(str, values.unique()[:4]))}"
        if of_model.get(name, framing[name]) != framing[name]:
            yield f"the patches have {name} {framing[name]}, but the model learnt from {of_model[name]}"


def _stated(rows: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    for name in (name for name in (*_RANGES, *_CHOICES) if name in rows):
        if name in _RANGES:
            values = pd.to_numeric(rows[name].str.replace(",", "."), errors="coerce").astype(float)
            values = values[values.between(*_RANGES[name])]
        else:
            values = rows[name].str.lower().map(_CHOICES[name]).dropna()
        if len(values):
            yield name, values
