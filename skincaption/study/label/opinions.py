"""What a model makes of a patch, in the terms of the page's vocabulary."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from skincaption.core.errors import InputError, ModelError
from skincaption.data.images import read_image
from skincaption.study.label.rows import RowForm, cells_of
from skincaption.study.lengths import numbers

if TYPE_CHECKING:
    from skincaption.model import Model

_THUMBNAIL_PX = 16
# For a finding that comes with no probability.
_EVEN_ODDS = 0.5


@dataclass(frozen=True)
class Opinion:
    """`shares` has, by layer, the probability of some of its findings."""

    shares: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    flag: str = ""


def recorded(rows: pd.DataFrame, form: RowForm) -> dict[str, Opinion]:
    """By image, what `describe` wrote in the manifest."""
    rows = rows[cells_of(rows, "model_caption") != ""]
    shares = {name: numbers(rows, f"{name}_probability").fillna(_EVEN_ODDS).tolist() for name in form.fields}
    columns = (cells_of(rows, name) for name in ("image", "model_caption", "flag"))
    return {
        image: Opinion({name: {one: shares[name][at]} for name, one in _stated(caption, form)}, flag)
        for at, (image, caption, flag) in enumerate(zip(*columns, strict=True))
    }


def embeddings(model: "Model", paths: Sequence[Path]) -> dict[Path, np.ndarray]:
    """Of the images that can be read. A model without the stage for it makes do with thumbnails."""
    thumbnails = {}
    for path in paths:
        with suppress(InputError):
            thumbnails[path] = read_image(path, _THUMBNAIL_PX).ravel().astype(np.float32)
    if thumbnails and model.parts.w_stage in model.parts:
        return dict(zip(thumbnails, model.embed(list(thumbnails)), strict=True))
    return thumbnails


def opinions(model: "Model", paths: Sequence[Path], form: RowForm) -> dict[Path, Opinion]:
    """None, from a model that cannot caption."""
    try:
        captions = model.caption(paths) if paths else []
    except ModelError:
        return {}
    return {
        path: Opinion(
            {name: {one: _EVEN_ODDS} for name, one in _stated(caption.text, form)} | caption.probabilities,
            caption.flag or "",
        )
        for path, caption in zip(paths, captions, strict=True)
    }


def _stated(caption: str, form: RowForm) -> Iterator[tuple[str, str]]:
    return ((name, one) for name, one in zip(form.fields, form.split(caption)[0], strict=False) if one)
