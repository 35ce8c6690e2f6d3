"""`skincaption.train`. TensorFlow is imported only once the settings and the data have been accepted."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skincaption import progress
from skincaption.bundle import PARENTS, SEEN_DIGITS, Bundle, Stage, write_bundle
from skincaption.checking import check_with
from skincaption.config import Settings, flattened, resolve_settings
from skincaption.errors import InputError, TrainingError
from skincaption.files import PathLike
from skincaption.manifest import Manifest
from skincaption.stages.folder import Inputs, RunFolder
from skincaption.tables import write_table

if TYPE_CHECKING:
    import tensorflow as tf

    from skincaption.pipeline import Model

_NEED_CAPTIONS = ("captioner", "concepts")
_LEARNT_FROM = ("train", "validation")


def train(
    manifest: PathLike,
    out: PathLike,
    preset: str = "small",
    config: PathLike | Mapping[str, Any] | None = None,
    stages: Sequence[str] | str | None = None,
    seed: int | None = None,
    strategy: "tf.distribute.Strategy | None" = None,
) -> "Model":
    """Train on a manifest, and write the model to `out`/model. Calling it again resumes.

    Args:
        preset: "original", "paper", "small" or "tiny".
        config: A TOML file or a nested dictionary that overrides the preset.
        stages: Some of "vqgan", "captioner", "features" and "concepts"; by default all that the data allows.
        seed: Decides initial weights, data order and dropout, but not the splits.
        strategy: By default, a MirroredStrategy if there are several GPUs.
    """
    settings = resolve_settings(preset, config, seed)
    wanted = _stage_names(stages)
    data = check_with(manifest, settings)
    wanted = _possible_stages(data, wanted)
    run = RunFolder(Path(out))
    with run.locked():
        inputs = {name: _inputs(name, settings, data) for name in PARENTS}
        for name in PARENTS:
            run.refuse_changes(name, inputs[name])
        write_table(data.rows[["image", "slide", "patient", "split"]], run.path / "splits.csv")
        bundle = _train_stages(run, wanted, inputs, settings, data, strategy)
        shutil.rmtree(run.path / "cache", ignore_errors=True)

    from skincaption.pipeline import Model

    return Model(bundle)


def _train_stages(
    run: RunFolder,
    wanted: Sequence[str],
    inputs: Mapping[str, Inputs],
    settings: Settings,
    manifest: Manifest,
    strategy: "tf.distribute.Strategy | None",
) -> Bundle:
    import keras
    import tensorflow as tf

    from skincaption.pipeline import Model
    from skincaption.stages.data import RunData
    from skincaption.stages.recipes import RECIPES, Job

    if strategy is None:
        is_mirrored = len(tf.config.list_logical_devices("GPU")) > 1 and not tf.distribute.has_strategy()
        strategy = tf.distribute.MirroredStrategy() if is_mirrored else tf.distribute.get_strategy()
    data = RunData(manifest, settings.data, run.path / "cache")
    seen = {split: sorted(data.rows(split)["digest"].str[:SEEN_DIGITS]) for split in _LEARNT_FROM}
    bundle = Bundle(settings, _finished(run), seen)
    for name in wanted:
        if name in bundle.stages:
            progress.note(f"{name}: trained already")
            continue
        if (parent := PARENTS[name]) and parent not in bundle.stages:
            raise InputError(
                f"'{name}' learns from '{parent}', which {run.path} lacks. Add it to the stages."
            )
        digest = bundle.stages[parent].digest if parent else None
        run.begin(name, inputs[name], digest)
        keras.utils.set_random_seed(settings.seed)
        try:
            result = RECIPES[name](
                Job(settings, data, Model(bundle), digest or "", strategy, run.path / name)
            )
            run.finish(name, replace(result, trained_on=digest))
            bundle = replace(bundle, stages=_finished(run))
            write_bundle(bundle, run.path / "model")
        except (OSError, tf.errors.ResourceExhaustedError) as error:
            raise TrainingError(
                f"Training '{name}' stopped: {error}\nThe last checkpoint is kept, and the same command resumes. "
                f"If the disk is full, free some; if memory ran out, lower {name}.batch_size."
            ) from error
    write_bundle(bundle, run.path / "model")
    return bundle


def _finished(run: RunFolder) -> dict[str, Stage]:
    stages: dict[str, Stage] = {}
    for name, parent in PARENTS.items():
        if parent is None or parent in stages:
            result = run.result(name, stages[parent].digest if parent else None)
            stages |= {name: result} if result else {}
    return stages


def _stage_names(stages: Sequence[str] | str | None) -> list[str] | None:
    if stages is None:
        return None
    names = [name.strip() for name in (stages.split(",") if isinstance(stages, str) else stages)]
    if not names or set(names) - set(PARENTS):
        raise InputError(f"The stages are {', '.join(PARENTS)}; not '{', '.join(names)}'.")
    return [name for name in PARENTS if name in names]


def _possible_stages(manifest: Manifest, wanted: list[str] | None) -> list[str]:
    rows = manifest.rows
    for split in _LEARNT_FROM:
        if not (rows["split"] == split).any():
            raise InputError(
                f"{manifest.path} has no {split} images. Mark some in the split column or, "
                "without that column, list at least two slides or patients."
            )
    uncaptioned = [split for split in _LEARNT_FROM if (rows["caption"][rows["split"] == split] == "").all()]
    if wanted is None and (rows["caption"] == "").all():
        progress.note("The manifest has no captions, so the captioner and the concepts are left out.")
        return [name for name in PARENTS if name not in _NEED_CAPTIONS]
    if wanted is None:
        wanted = [name for name in PARENTS if name != "concepts" or manifest.is_controlled]
    if uncaptioned and set(wanted) & set(_NEED_CAPTIONS):
        raise InputError(
            f"No {uncaptioned[0]} image in {manifest.path} has a caption. Add some, "
            "or train only the stages vqgan and features."
        )
    return wanted


def _inputs(stage: str, settings: Settings, manifest: Manifest) -> Inputs:
    """All that decides a stage's result, but for its parent."""
    values = flattened(
        settings.model_dump(mode="json", include={"seed": True, stage: True, "data": {"image_size", "flips"}})
    )
    rows = manifest.rows.assign(caption=manifest.clean_captions)
    rows = rows[rows["split"].isin(_LEARNT_FROM)].set_index("image")
    data = rows[["split"]].assign(content=rows["digest"].str[:SEEN_DIGITS])
    if stage in _NEED_CAPTIONS:
        values["the vocabulary's hash"] = _short_hash(manifest.vocabulary.model_dump_json())
        data["caption"] = rows["caption"].map(_short_hash)
    return {"settings": values, "data": data.to_dict("index")}


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
