"""The images that a model makes, against the real ones: reconstructions, generated pictures and outlines."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from skincaption.core import progress
from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.masks import LAYERS, UNKNOWN, read_mask, with_masks
from skincaption.layers._backend import Tensor, in_graph, through
from skincaption.losses.backbones import image_grids, keras_application
from skincaption.metrics import frechet_distance, kernel_distance
from skincaption.metrics.agreement import grouped_mean
from skincaption.metrics.morphometry import dice, thicknesses
from skincaption.metrics.pixels import code_usage, fidelity, texture_statistics
from skincaption.model import Model
from skincaption.stages.editing import edited
from skincaption.study.evaluate.selection import Selection
from skincaption.training.trainer import network_pixels

_INCEPTION_SIZE = (299, 299)


class FeatureNetwork:
    """What turns uint8 images into the vectors whose distributions are compared."""

    def __init__(self, name: str, weights_file: PathLike | None) -> None:
        if weights_file is not None and name != "inception":
            raise InputError("A features weights file is for the features 'inception'. Choose those too.")
        self.is_inception = name == "inception"
        self.extract: Callable[[np.ndarray], Tensor]
        if name == "texture":
            self.description, self.extract = "colour and texture statistics", texture_statistics
        elif self.is_inception:
            network = keras_application(keras.applications.InceptionV3, name, weights_file, pooling="avg")
            self.description = f"Keras InceptionV3, weights: {weights_file or 'ImageNet'}"
            self.extract = in_graph(
                lambda batch: through([network], ops.image.resize(network_pixels(batch), _INCEPTION_SIZE))
            )
        elif name.startswith("hf://") or "/" in name:
            grids = image_grids(name)
            self.description = f"{name}, last block"
            self.extract = lambda batch: _vectors(np.asarray(grids(batch)))
        else:
            raise InputError(
                f"There are no features '{name}'. Choose texture, inception, or a hub name (hf://...)."
            )


def _vectors(features: np.ndarray) -> np.ndarray:
    """A transformer's class token, if there is one beside the square of patches. Else the mean over positions."""
    has_class_token = features.ndim == 3 and math.isqrt(features.shape[1]) ** 2 < features.shape[1]
    return features[:, 0] if has_class_token else features.mean(axis=tuple(range(1, features.ndim - 1)))


def evaluate_images(model: Model, selection: Selection, network: FeatureNetwork) -> dict[str, Any]:
    """The paper measures its FID on the training images, so those are given beside the chosen split."""
    names = dict.fromkeys(name for name in (selection.split, "train") if name in selection.splits)
    return {
        "features": network.description,
        "is_fid": network.is_inception,
        "codebook_size": model.settings.vqgan.codebook_size,
        "splits": {
            name: _measure(model, selection.splits[name], network, pixel_scores=name == selection.split)
            for name in names
        },
    }


def _measure(model: Model, rows: pd.DataFrame, network: FeatureNetwork, pixel_scores: bool) -> dict[str, Any]:
    counts: dict[str, np.ndarray] = {}
    vectors: dict[str, list[np.ndarray]] = defaultdict(list)
    scores: dict[str, list[pd.DataFrame]] = defaultdict(list)
    batches = model.read(list(rows["path"]))
    for batch in progress.track(batches, "Reconstructing", -(-len(rows) // model.batch_size)):
        originals = batch.pixels
        vectors["originals"].append(np.asarray(network.extract(originals)))
        for route, (stage, codes) in batch.routes().items():
            copies = stage.pictures(codes)
            counts[route] = counts.get(route, 0) + np.bincount(codes.ravel(), minlength=len(stage.vectors))
            vectors[route].append(np.asarray(network.extract(copies)))
            if pixel_scores:
                scores[route].append(pd.DataFrame(fidelity(originals, copies)))

    results, real = {}, np.concatenate(vectors["originals"])
    for route in counts:
        made = np.concatenate(vectors[route])
        results[route] = {
            "n": len(rows),
            "frechet_distance": frechet_distance(real, made) if len(rows) > 1 else None,
            "kernel_distance": kernel_distance(real, made, paired=True) if len(rows) > 1 else None,
            **(pd.concat(scores[route]).mean().to_dict() if pixel_scores else {}),
            "codebook_size": len(counts[route]),
            **code_usage(counts[route]),
        }
    return results


# Each picture takes a part of a second.
_MOST_IMAGES, _AMOUNT = 48, 2.0


def evaluate_generated(model: Model, selection: Selection, network: FeatureNetwork) -> dict[str, Any]:
    """Each of a random sample is rendered from its w, edited along one concept, and drawn from its caption."""
    manifest = selection.manifest
    rows = selection.rows.sample(min(_MOST_IMAGES, len(selection.rows)), random_state=0)
    edits = [{name: amount} for amount in (_AMOUNT, -_AMOUNT) for name in model.concept_names]
    made: dict[str, dict[int, np.ndarray]] = {"real": {}, "rendered": {}, "edited": {}, "drawn": {}}
    asked = manifest.findings.loc[rows.index].to_dict("records")
    for place, path in enumerate(progress.track(rows["path"], "Generating")):
        batch = model.read_one(path)
        made["real"][place] = batch.pixels[0]
        if "features" in model.stages:
            made["rendered"][place] = model.render(batch.w)[0]
        if edits:
            made["edited"][place] = edited(batch, 0, [edits[place % len(edits)]])[0][0]
        if "drawing" in model.stages:
            with suppress(InputError):  # no caption, or a finding that it has not met
                caption = manifest.vocabulary.format(
                    {layer: one for layer, one in asked[place].items() if one}
                )
                made["drawn"][place] = model.draw(caption, 1, seed=place)[0]

    def vectors(pictures: dict[int, np.ndarray]) -> np.ndarray:
        return map_batches(network.extract, np.stack(list(pictures.values())), size=model.batch_size)

    real = vectors(made.pop("real"))
    results = {
        kind: {
            "n": len(pictures),
            "kernel_distance": kernel_distance(real[list(pictures)], vectors(pictures), True),
        }
        for kind, pictures in made.items()
        if len(pictures) > 1
    }
    if "drawn" in results and "captioner" in model.stages:
        read = zip(made["drawn"], model.caption(list(made["drawn"].values())), strict=True)
        matches = [
            one.findings.get(layer) == wanted
            for at, one in read
            for layer, wanted in asked[at].items()
            if wanted
        ]
        results["drawn"]["read_back"] = float(np.mean(matches))
    return results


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
