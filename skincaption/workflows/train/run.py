"""`skincaption.train`. TensorFlow is imported only once the settings and the data have been accepted."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skincaption.core.files import PathLike
from skincaption.data.manifest import read_captions
from skincaption.settings.config import Settings, resolve_settings
from skincaption.store.bundle import Bundle, read_bundle
from skincaption.store.locations import model_folder
from skincaption.store.stages import ancestors
from skincaption.workflows.check import check_with
from skincaption.workflows.train.folder import Origin, RunFolder
from skincaption.workflows.train.plan import (
    keeping_parents,
    possible_stages,
    refuse_mistyped_concepts,
    stage_names,
)

if TYPE_CHECKING:
    import tensorflow as tf

    from skincaption.inference.model import Model


def train(
    manifest: PathLike,
    out: PathLike,
    preset: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    stages: Sequence[str] | str | None = None,
    seed: int | None = None,
    strategy: "tf.distribute.Strategy | None" = None,
    start_from: "Model | PathLike | None" = None,
) -> "Model":
    """Train on a manifest, and write the model to `out`/model. Calling it again resumes.

    Args:
        manifest: A table of images and captions. For the stage "arae" alone, it may be a .txt caption file in
            ImageCLEF's format.
        out: The run folder.
        preset: "original", "paper", "small" or "tiny". By default the settings of `start_from`, else "small".
        config: A TOML file or a nested dictionary that overrides the preset.
        stages: Some of "vqgan", "fine", "captioner", "features", "concepts", "familiarity", "prior", "drawing",
            "arae" and "alignment". By default all but the last two, as far as the preset and the data allow.
        seed: Decides initial weights, data order and dropout, but not the splits.
        strategy: By default every worker of TF_CONFIG, else every visible GPU.
        start_from: A `Model` to fine-tune, or a name for `load`: "shipped", say. Its stages that `stages`
            learn from are taken as they are.

    Example:
        >>> quick = {"familiarity": {"augmented_copies": 1}}
        >>> sc.train("data/manifest.csv", "flag", "tiny", quick, stages="familiarity")
        <skincaption.Model for 64 px: familiarity>
    """
    origin = RunFolder(Path(out)).origin()
    start = _bundle_of(
        origin.shipped if start_from == "shipped" and not Path("shipped").exists() else start_from
    )
    wanted = None if stages is None else stage_names(stages)
    base = start.settings if start and not preset else _preset(preset or "small", origin)
    settings = resolve_settings(keeping_parents(base, start, wanted or []) if start else base, config, seed)
    is_text = wanted == ["arae"] and Path(manifest).suffix.lower() == ".txt"
    data = read_captions(manifest, settings.data.split_seed) if is_text else check_with(manifest, settings)
    wanted = possible_stages(data, wanted, settings)
    if "fine" in ancestors(wanted, settings) and not (start and "fine" in start.stages):
        wanted = stage_names([*wanted, "fine"])  # so that "vqgan,captioner" is enough, with any preset
    if "concepts" in wanted:
        refuse_mistyped_concepts(settings, data)

    from skincaption.inference.model import Model
    from skincaption.workflows.train.runner import Runner

    return Model(Runner(Path(out), settings, data, start, strategy).train(wanted))


def _preset(name: str, origin: Origin) -> Settings:
    return Settings.model_validate(origin.presets[name]) if name in origin.presets else resolve_settings(name)


def _bundle_of(model: "Model | PathLike | None") -> Bundle | None:
    if isinstance(model, str | os.PathLike):
        return read_bundle(model_folder(model))
    return model.parts.current() if model else None
