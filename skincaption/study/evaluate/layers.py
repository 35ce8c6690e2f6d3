"""The segmenter's outlines and thicknesses, against a manifest's masks."""

from typing import Any

import numpy as np
import pandas as pd

from skincaption.data.masks import LAYERS, UNKNOWN, read_mask, with_masks
from skincaption.metrics.agreement import grouped_mean
from skincaption.metrics.morphometry import dice, thicknesses
from skincaption.model import Model
from skincaption.study.evaluate.selection import Selection


def evaluate_layers(model: Model, selection: Selection) -> dict[str, Any] | None:
    """Dice is the mean over groups. Pixels that a mask leaves unknown count on neither side."""
    rows, size = with_masks(selection.rows, selection.manifest.path), model.settings.data.image_size
    if rows.empty:
        return None
    mpp, scores, found, true = model.patch_settings.field_um / size, {}, [], []
    for group, own in rows.groupby("group"):
        masks = np.stack(
            [read_mask(mask, image, size) for mask, image in own[["mask_path", "path"]].to_numpy()]
        )
        outlines = np.where(masks == UNKNOWN, UNKNOWN, model.segment(list(own["path"])))
        scores[group] = dice(outlines, masks)
        found += [thicknesses(one, mpp) for one in outlines]
        true += [thicknesses(one, mpp) for one in masks]
    by_group, errors = pd.DataFrame(scores).T, pd.DataFrame(found) - pd.DataFrame(true)
    results = {name: {"dice": grouped_mean(by_group[name].to_numpy(), by_group.index)} for name in LAYERS}
    for name in ("keratin", "epidermis"):
        results[name] |= _errors(errors[f"{name}_um"].dropna(), pd.DataFrame(true)[f"{name}_um"].dropna())
    return {"n": len(rows), "layers": results}


def _errors(errors: pd.Series, true: pd.Series) -> dict[str, Any]:
    """The patches that could be measured from the mask but not from the outline are counted, not hidden."""
    medians = {
        "error_um": errors.abs().median(),
        "bias_um": errors.median(),
        "relative_error": (errors.abs() / true[true > 0]).median(),
    }
    known = {name: None if np.isnan(value) else float(value) for name, value in medians.items()}
    return known | {"measured": len(errors), "measurable": len(true)}
