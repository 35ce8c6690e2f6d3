"""Suggestions, worked out in the background. TensorFlow is not loaded until the page asks for some."""

import atexit
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skincaption.core.errors import InputError, ModelError
from skincaption.data.findings import REJECTED, RowForm
from skincaption.data.images import read_image
from skincaption.data.manifest import cells_of
from skincaption.model import Model, as_model
from skincaption.stages.editing import Edit
from skincaption.study.folder import numbers
from skincaption.study.label.manifest import LiveManifest, Snapshot
from skincaption.text.vocabulary import TissueLayer

_THUMBNAIL_PX = 16
# For a finding that comes with no probability.
_EVEN_ODDS = 0.5
_BATCH = 8
_REST_S = 0.2
MIN_EXAMPLES = 3
_PENALTIES = (0.03, 0.3, 3, 30)
_TRUST = (0, 0.5, 1)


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
        image: Opinion({name: {one: shares[name][at]} for name, one in form.stated(caption).items()}, flag)
        for at, (image, caption, flag) in enumerate(zip(*columns, strict=True))
    }


def embeddings(model: Model, paths: Sequence[Path]) -> dict[Path, np.ndarray]:
    """Of the images that can be read. A model without the stage for it makes do with thumbnails."""
    thumbnails = {}
    for path in paths:
        with suppress(InputError):
            thumbnails[path] = read_image(path, _THUMBNAIL_PX).ravel().astype(np.float32)
    if thumbnails and model.has_w:
        return dict(zip(thumbnails, model.embed(list(thumbnails)), strict=True))
    return thumbnails


def opinions(model: Model, paths: Sequence[Path], form: RowForm) -> dict[Path, Opinion]:
    """None, from a model that cannot caption."""
    try:
        captions = model.caption(paths) if paths else []
    except ModelError:
        return {}
    return {
        path: Opinion(
            {name: {one: _EVEN_ODDS} for name, one in form.stated(caption.text).items()}
            | caption.probabilities,
            caption.flag or "",
        )
        for path, caption in zip(paths, captions, strict=True)
    }


class Suggester:
    """Reads the patches near the chosen one first, and the confirmed ones, which it learns from."""

    def __init__(self, manifest: LiveManifest, model: Model | Path, prefers_recorded: bool) -> None:
        self._manifest, self._model, self._prefers_recorded = manifest, as_model(model), prefers_recorded
        self._using_model = threading.Lock()  # Keras builds a network at its first use
        self._features: dict[str, np.ndarray] = {}
        self._opinions: dict[str, Opinion] = {}
        self._tried: set[str] = set()
        self._near = 0
        self._latest: dict[str, Any] = {"version": 0, "status": "Loading the model"}
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._starting, self._stopping = threading.Lock(), threading.Event()

    def ask(self, near: int) -> dict[str, Any]:
        """The latest: `findings` and `margins` have a list for each layer, in the order of `layout`."""
        self._near = near
        with self._starting:
            if self._thread.ident is None:
                atexit.register(self.stop)  # TensorFlow aborts if Python ends while it computes
                self._thread.start()
        return self._latest

    def edit(self, path: Path, amounts: Mapping[str, float]) -> Edit:
        with self._using_model:
            return self._model.edit(path, amounts)

    def stop(self) -> None:
        self._stopping.set()
        atexit.unregister(self.stop)
        if self._thread.is_alive():
            self._thread.join()
        with self._using_model:  # an edit may still be under way
            pass

    def _work(self) -> None:
        try:
            self._opinions = recorded(self._manifest.snapshot().rows, self._manifest.form)
            self._publish(self._manifest.snapshot())
            self._keep_up()
        except Exception as error:  # whatever the model's fault, labelling goes on, and the page says why
            self._latest = self._latest | {"version": -1, "status": f"The model has stopped: {error}"}

    def _keep_up(self) -> None:
        published, learning_s = None, 0.0
        while not self._stopping.is_set():
            try:
                now = self._manifest.snapshot()
            except InputError:  # a spreadsheet may be half way through saving it
                self._stopping.wait(_REST_S)
                continue
            until = time.monotonic() + 2 * learning_s
            while self._read_some(now) and time.monotonic() < until and not self._stopping.is_set():
                pass
            if published == (published := (now.version, len(self._tried))):
                self._stopping.wait(_REST_S)
                continue
            start = time.monotonic()
            self._publish(now)
            learning_s = min(time.monotonic() - start, 2)

    def _read_some(self, now: Snapshot) -> bool:
        images, layers = now.rows["image"].tolist(), len(self._manifest.vocabulary.layers)
        unread = [at for at, image in enumerate(images) if image not in self._tried]
        unread.sort(key=lambda at: at - self._near if at >= self._near else 4 * (self._near - at))
        confirmed = [at for at in unread if any(now.labels[at][:layers])][: _BATCH // 2]
        batch = [images[at] for at in list(dict.fromkeys([*confirmed, *unread[:_BATCH]]))[:_BATCH]]
        paths = {image: self._manifest.image_path(image) for image in batch}

        with self._using_model:
            features = embeddings(self._model, list(paths.values()))
        readable = {image: path for image, path in paths.items() if path in features}
        self._features |= {image: features[path] for image, path in readable.items()}
        new = {
            image: path
            for image, path in readable.items()
            if not (self._prefers_recorded and image in self._opinions)
        }
        with self._using_model:
            said = opinions(self._model, list(new.values()), self._manifest.form)
        self._opinions |= {image: said[path] for image, path in new.items() if path in said}
        self._tried.update(batch)
        return bool(batch)

    def _publish(self, now: Snapshot) -> None:
        images, rejected = now.rows["image"].tolist(), self._manifest.form.fields.index(REJECTED)
        known = [self._opinions.get(image, Opinion()) for image in images]
        read = [at for at, image in enumerate(images) if image in self._features]
        features = standardised(np.array([self._features[images[at]] for at in read])) if read else None
        findings, margins, examples = [], [], 0
        for number, layer in enumerate(self._manifest.vocabulary.layers):
            places = {finding: place for place, finding in enumerate(layer.findings)}
            scores = _prior(known, layer, places)
            confirmed = np.array(
                [-1 if now.labels[at][rejected] else places.get(now.labels[at][number], -1) for at in read]
            )
            if features is not None:
                scores[read] = corrected(features, scores[read], confirmed)
            chosen = np.where(scores.max(axis=1) > 0, scores.argmax(axis=1), -1)
            if self._prefers_recorded:  # what the tables count is what is shown
                counted = np.array([places.get(one.get(layer.name, ""), -1) for one in now.recorded])
                chosen = np.where(counted >= 0, counted, chosen)
            # The margin is negative where a person's findings speak against the one that is shown.
            is_chosen = chosen[:, None] == np.arange(len(places))
            rivals = np.where(is_chosen, 0, scores).max(axis=1)
            findings.append(chosen.tolist())
            margins.append(((scores * is_chosen).sum(axis=1) - rivals).round(3).tolist())
            examples = max(examples, int((confirmed >= 0).sum()))
        status = _status(sum(image in self._tried for image in images), len(images), examples)
        self._latest = {
            "version": self._latest["version"] + 1,
            "status": "As the tables count them" if self._prefers_recorded and any(now.recorded) else status,
            "layout": now.layout,
            "concepts": self._model.concept_names if "features" in self._model.stages else [],
            "findings": findings,
            "margins": margins,
            "flags": [opinion.flag for opinion in known],
        }


def _prior(known: list[Opinion], layer: TissueLayer, places: dict[str, int]) -> np.ndarray:
    prior = np.zeros((len(known), len(places)))
    for row, opinion in zip(prior, known, strict=True):
        for finding, share in opinion.shares.get(layer.name, {}).items():
            if finding in places:
                row[places[finding]] = share
    return prior


def _status(read: int, total: int, examples: int) -> str:
    if not read:
        return "Loading the model"
    source = f"Learnt from {examples:,} of yours" if examples >= MIN_EXAMPLES else "The model's own"
    return source if read == total else f"{source}; {read:,} of {total:,} read"


def standardised(features: np.ndarray) -> np.ndarray:
    """Centred, and of length 1 on average, so that the same penalties suit any embedding."""
    centred = features - features.mean(axis=0)
    return centred / max(np.sqrt(np.square(centred).sum(axis=1).mean()), 1e-9)


def corrected(features: np.ndarray, prior: np.ndarray, confirmed: np.ndarray) -> np.ndarray:
    """A model's scores, `prior`, corrected by a person's findings.

    Both have the shape (patches, findings). `confirmed` has each patch's finding, or -1.

    Ridge regression learns what the prior gets wrong. The leave-one-out error decides how much of the prior
    to keep, so a good model is not overruled by a few examples, and a poor one is soon ignored.
    """
    from sklearn.linear_model import RidgeCV

    known = confirmed >= 0
    if known.sum() < MIN_EXAMPLES:
        return prior
    truth = np.eye(prior.shape[1])[confirmed[known]]
    fits = {trust: RidgeCV(_PENALTIES).fit(features[known], truth - trust * prior[known]) for trust in _TRUST}
    trust = max(fits, key=lambda trust: fits[trust].best_score_)
    return fits[trust].predict(features).reshape(prior.shape) + trust * prior
