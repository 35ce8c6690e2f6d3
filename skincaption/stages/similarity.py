"""The patches of a manifest that are nearest to an image or a caption."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
from PIL import Image

from skincaption.core.errors import InputError, ModelError
from skincaption.core.files import PathLike
from skincaption.data.images import ImageLike
from skincaption.data.manifest import read_manifest
from skincaption.stages import StagedModel
from skincaption.stages.batch import Batch
from skincaption.stages.captioner import Captioner
from skincaption.store.bundle import read_weights, write_weights

_PLACE = ("x", "y", "position_um")


def nearest(model: StagedModel, query: ImageLike, among: PathLike, count: int) -> pd.DataFrame:
    """See `Model.similar`."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"k must be a whole number from 1, not {count}.")
    if isinstance(query, str) and not _is_path(query):
        kind, (describe, distances) = "findings", _from_caption(model, query)
    else:
        kind, (describe, distances) = "structure", _from_image(model, query)
    rows = read_manifest(among, model.vocabulary).rows
    place = {name: pd.to_numeric(rows[name], errors="coerce") for name in _PLACE if name in rows}
    table = rows[["image", "slide"]].assign(
        **place,
        caption=rows["caption"],
        path=rows["path"],
        distance=distances(_remembered(model, kind, Path(among), rows, describe)),
    )
    return table.sort_values("distance", kind="stable").head(count).reset_index(drop=True)


def _is_path(text: str) -> bool:
    has_suffix = Path(text).suffix.lower() in Image.registered_extensions()
    return has_suffix or os.path.isfile(text)  # noqa: PTH113  Path raises an error for a long caption


def _from_image(
    model: StagedModel, image: ImageLike
) -> tuple[Callable[[Batch], np.ndarray], Callable[[np.ndarray], np.ndarray]]:
    w = model.image_features.structure(model.read_one(image))
    return model.image_features.structure, lambda rows: np.linalg.norm(rows - w, axis=1)


def _from_caption(
    model: StagedModel, caption: str
) -> tuple[Callable[[Batch], np.ndarray], Callable[[np.ndarray], np.ndarray]]:
    """Each image's probability of every finding, and from those minus the log probability of the stated ones."""
    if not model.stage(Captioner).is_controlled:
        raise InputError("This model learnt free text, so it can search by an image but not by a caption.")
    every = [(layer.name, finding) for layer in model.vocabulary.layers for finding in layer.findings]
    wanted = [every.index(stated) for stated in model.vocabulary.stated_in(caption).items()]

    def probabilities(batch: Batch) -> np.ndarray:
        captions = model.stage(Captioner).caption(batch.captioner_inputs, "vocabulary")
        return np.array([[one.probabilities[layer][finding] for layer, finding in every] for one in captions])

    return probabilities, lambda rows: -np.log(rows[:, wanted]).sum(axis=1)


def _remembered(
    model: StagedModel, kind: str, manifest: Path, rows: pd.DataFrame, describe: Callable[[Batch], np.ndarray]
) -> np.ndarray:
    """Kept by the contents of the model, the images and any file of features, so that no row is ever stale."""
    key = hashlib.sha256(f"{manifest.resolve()} {kind} {model.fingerprint()}".encode()).hexdigest()
    path = platformdirs.user_cache_path("skincaption") / f"similar-{key[:20]}.npz"
    rows = rows.assign(key=rows["digest"] + rows["path"].map(model.image_features.source_of))
    known: dict[str, np.ndarray] = {}
    with suppress(ModelError):
        known = dict(zip(*read_weights(path), strict=True))
    if len(new := rows[~rows["key"].isin(known)].drop_duplicates("key")):
        batches = model.read(list(new["path"]), "Reading")
        known |= zip(new["key"], np.concatenate([describe(batch) for batch in batches]), strict=True)
    vectors = np.stack([known[name] for name in rows["key"]])
    if len(new):
        with suppress(OSError):  # a read-only home only makes the next query slower
            write_weights([rows["key"].to_numpy(str), vectors], path)
    return vectors
