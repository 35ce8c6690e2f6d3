"""`skincaption.crossval`: every captioned image, judged by a model that never met its patient."""

import json
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest
from skincaption.model import Model
from skincaption.run.folder import RunFolder
from skincaption.run.plan import announce
from skincaption.run.request import Request, read_request
from skincaption.run.runner import Runner
from skincaption.run.train import check_with
from skincaption.stages import STAGES, ancestors
from skincaption.stages.encoders import EncoderLike
from skincaption.store.bundle import seen_by
from skincaption.study.evaluate import FORMAT_VERSION, Evaluation, write_evaluation
from skincaption.study.evaluate.predictions import (
    Predictions,
    add_baselines,
    caption_scores,
    predict,
    prediction_table,
)
from skincaption.study.evaluate.selection import cautions

if TYPE_CHECKING:
    import tensorflow as tf

_READERS = {"captioner": "transformer", "alignment": "arae"}


def crossval(
    manifest: PathLike,
    out: PathLike,
    folds: int = 5,
    preset: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    stages: Sequence[str] | str | None = None,
    seed: int | None = None,
    strategy: "tf.distribute.Strategy | None" = None,
    start_from: Model | PathLike | None = None,
    encoder: EncoderLike | None = None,
) -> Evaluation:
    """Train without each fold in turn, and score the pooled predictions. Calling it again resumes.

    Args:
        manifest: Images and captions. All rows take part: a `split` column is ignored.
        out: A folder for each fold's run, the scores and `predictions.csv`.
        folds: How many. They hold whole patients, else slides, and are balanced by finding. The setting
            `data.split_seed` decides them, so other models get the same ones.
        stages: By default the captioner, and what it learns from if `start_from` lacks that.
        preset, config, seed, strategy, start_from, encoder: As for `train`.

    Example:
        >>> def colours(images):
        ...     return images.reshape(len(images), 4, -1, 3).mean(axis=2).reshape(len(images), 12)
        >>> scores = sc.crossval("data/manifest.csv", "folds", 2, "tiny", {"captioner": {"epochs": 1}}, encoder=colours)
        >>> scores.predictions["fold"].value_counts().to_dict()
        {1: 30, 2: 30}
    """
    folder = Path(out)
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / "fold-1").is_dir()):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder.")
    request = read_request(
        RunFolder(folder / "fold-1").origin(), preset, config, stages, seed, start_from, encoder
    )
    request = replace(request, stages=request.stages or _default_stages(request))
    if not set(request.stages or ()) & set(_READERS):
        raise InputError("Cross-validation scores captions. Add 'captioner' or 'alignment' to the stages.")
    data = check_with(manifest, request.settings, request.vocabulary, keep_splits=False)
    split_seed = request.settings.data.split_seed
    numbers = folds_of(data, folds, split_seed)
    splits = [
        replace(data, rows=data.rows.assign(split=splits_for(data, numbers, fold, split_seed)))
        for fold in range(1, folds + 1)
    ]
    wanted, *_ = map(request.stages_for, splits)  # every fold is checked before any is trained
    announce(splits[0], request, wanted)

    methods = [_READERS[name] for name in wanted if name in _READERS]
    tested, parts = [], []
    for fold, split in enumerate(splits, 1):
        progress.note(f"Fold {fold} of {folds}")
        run = folder / f"fold-{fold}"
        model = Model(Runner(run, request, split, strategy, folder / "cache").train(wanted), request.encoder)
        rows = split.rows.query("split == 'test' and caption != ''").sort_values("image")
        tested.append(rows.assign(fold=fold))
        parts.append(_predictions(model, split, rows, methods, run / "predictions.json"))
    shutil.rmtree(folder / "cache", ignore_errors=True)

    rows, pooled = pd.concat(tested), Predictions.joined(parts)
    results = {
        "format_version": FORMAT_VERSION,
        "split": "all",
        "folds": folds,
        "n": len(rows),
        "groups": rows["group"].nunique(),
        "notes": [*_notes(data, rows, request), *_never_taught(splits)],
        "captions": caption_scores(data, rows, pooled),
    } | dict.fromkeys(("comparison", "images", "generated", "concepts"))
    evaluation = Evaluation(
        results, prediction_table(data, rows, pooled).assign(fold=rows["fold"].to_numpy())
    )
    write_evaluation(evaluation, folder)
    return evaluation


def _default_stages(request: Request) -> list[str]:
    needed = ancestors(["captioner"], request.settings) - set(request.start.stages if request.start else ())
    return [name for name in STAGES if name in {*needed, "captioner"}]


def _predictions(
    model: Model, manifest: Manifest, rows: pd.DataFrame, methods: list[str], path: Path
) -> Predictions:
    """Kept in `path` with what they were made from. A model knows its file of features by its contents."""
    source = [model.fingerprint(), methods, list(rows["digest"])]
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):  # a damaged file is made again
        if (kept := json.loads(path.read_text("utf-8")))["source"] == source:
            return Predictions(**kept["predictions"])
    predictions = predict(model, manifest, rows, methods)
    known = manifest.rows.query("split != 'test' and caption != ''").sort_values("image")
    add_baselines(predictions, model, manifest, rows, known)
    files.write_text(path, json.dumps({"source": source, "predictions": asdict(predictions)}))
    return predictions


def _notes(manifest: Manifest, rows: pd.DataFrame, request: Request) -> list[str]:
    notes = [warning for warning in manifest.warnings if "too high" in warning]
    if request.start and (seen := seen_by([request.start.bundle], manifest.rows)[rows.index].sum()):
        notes.append(
            f"the model to start from was trained or chosen on the slides of {seen} images, so these figures flatter"
        )
    return [*notes, *cautions(manifest, rows)]


def _never_taught(splits: Sequence[Manifest]) -> Iterator[str]:
    """A note for each finding that a fold was tested on but not trained on, as when one patient alone has it."""
    untaught: Counter[tuple[str, str]] = Counter()
    for split in (one for one in splits if one.is_controlled):
        for layer, stated in split.findings.items():
            tested, taught = (stated[split.rows["split"] == name] for name in ("test", "train"))
            untaught.update((layer, finding) for finding in tested[~tested.isin({*taught, ""})])
    for (layer, finding), count in untaught.items():
        yield (
            f"{count} images with '{finding}' in the {layer} were tested in a fold that had no training image of "
            "it, so its sensitivity says little"
        )


_VALIDATION_PARTS = 5


def folds_of(manifest: Manifest, count: int, seed: int) -> pd.Series:
    """Each row's fold, from 1. A group without any caption is in none, and gets 0."""
    rows = manifest.rows[manifest.rows["caption"] != ""]
    groups = rows["group"].nunique()
    if not isinstance(count, int | np.integer) or count < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {count}.")
    if groups < max(count, 4 if count == 2 else 3):
        raise InputError(
            f"{manifest.path} has captions of {groups} independent patients or slides, too few for {count} folds. "
            "Each fold needs one to test on, and two more to train and validate on."
        )
    return manifest.rows["group"].map(_dealt(manifest, rows, count, seed)).fillna(0).astype(int)


def splits_for(manifest: Manifest, folds: pd.Series, fold: int, seed: int) -> pd.Series:
    """The fold is the test split. About a fifth of the other folds' groups is for validation."""
    rest = manifest.rows[(folds != fold) & (manifest.rows["caption"] != "")]
    parts = rest["group"].map(_dealt(manifest, rest, min(_VALIDATION_PARTS, rest["group"].nunique()), seed))
    sizes = parts.value_counts().sort_index()
    chosen = (sizes - len(rest) / _VALIDATION_PARTS).abs().idxmin()
    is_validation = manifest.rows["group"].isin(rest["group"][parts == chosen])
    return pd.Series(np.select([folds == fold, is_validation], ["test", "validation"], "train"), folds.index)


def _dealt(manifest: Manifest, rows: pd.DataFrame, count: int, seed: int) -> pd.Series:
    """By group, its part from 1. Each row counts once for each layer, so that every finding is spread."""
    stated = (
        manifest.findings.loc[rows.index]
        .assign(_group=rows["group"], _any="")
        .melt("_group")
        .sort_values(["_group", "variable", "value"])
    )
    labels, groups = stated["variable"] + " " + stated["value"], stated["_group"].to_numpy()
    dealt = pd.Series(0, np.unique(groups))
    with warnings.catch_warnings(action="ignore"):  # of findings that are rarer than the folds
        for part, (_, held) in enumerate(
            StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(labels, labels, groups), 1
        ):
            dealt[np.unique(groups[held])] = part
    # Balancing can leave a part empty, or one with nearly all of a few groups.
    while np.ptp(sizes := np.bincount(dealt, minlength=count + 1)[1:]) > 1 and sizes.min() < min(
        2, len(dealt) // count
    ):
        dealt[dealt.index[dealt == sizes.argmax() + 1][0]] = sizes.argmin() + 1
    return dealt
