"""`skincaption.train`, and `skincaption.check`, which stops before training.

TensorFlow is imported only once the settings and the data have been accepted.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from skincaption.core import progress
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest, listed, read_captions, read_manifest
from skincaption.metrics.agreement import between_raters, raters_table
from skincaption.model import Model
from skincaption.run.folder import Origin, RunFolder
from skincaption.run.plan import announce
from skincaption.run.request import read_request
from skincaption.settings.config import Settings
from skincaption.stages.encoders import EncoderLike
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import tensorflow as tf


def train(
    manifest: PathLike,
    out: PathLike,
    preset: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    stages: Sequence[str] | str | None = None,
    seed: int | None = None,
    strategy: "tf.distribute.Strategy | None" = None,
    start_from: Model | PathLike | None = None,
    encoder: EncoderLike | None = None,
) -> Model:
    """Train on a manifest, and write the model to `out`/model. Calling it again resumes.

    Args:
        manifest: A table of images and captions. For the stage "arae" alone, it may be a .txt caption file in
            ImageCLEF's format.
        out: The run folder.
        preset: "original", "paper", "small" or "tiny". By default the settings of `start_from`, else "small".
        config: A TOML file or a nested dictionary that overrides the preset.
        stages: Some of "vqgan", "fine", "captioner", "features", "concepts", "familiarity", "prior", "drawing",
            "segmenter", "arae" and "alignment". By default all but the last two, as far as the preset and the
            data allow.
        seed: Decides initial weights, data order and dropout, but not the splits.
        strategy: By default every worker of TF_CONFIG, else every visible GPU.
        start_from: A `Model` to fine-tune, or a name for `load`: "shipped", say. Its other stages are kept,
            unless they learnt from one that is trained anew.
        encoder: A frozen encoder in place of the VQ-GAN: a keras-hub name such as "hf://facebook/dinov2-small";
            a function from uint8 images, (n, 256, 256, 3), to a vector or a grid for each; or an .npz or .h5
            file of such features by image. The model then captions and has concepts, but makes no pictures.

    Example:
        >>> quick = {"familiarity": {"augmented_copies": 1}}
        >>> sc.train("data/manifest.csv", "flag", "tiny", quick, stages="familiarity")
        <skincaption.Model for 64 px: familiarity>
    """
    request = read_request(RunFolder(Path(out)).origin(), preset, config, stages, seed, start_from, encoder)
    settings = request.settings
    is_text = request.stages == ["arae"] and Path(manifest).suffix.lower() == ".txt"
    data = (
        read_captions(manifest, settings.data.split_seed)
        if is_text
        else check_with(manifest, settings, request.vocabulary)
    )
    wanted = request.stages_for(data)
    announce(data, request, wanted)

    from skincaption.run.runner import Runner

    return Model(Runner(Path(out), request, data, strategy).train(wanted), request.encoder)


def check(
    manifest: PathLike,
    config: PathLike | Mapping[str, Any] | None = None,
    start_from: Model | PathLike | None = None,
    stages: Sequence[str] | str | None = None,
    encoder: EncoderLike | None = None,
) -> pd.DataFrame:
    """Validate a manifest and its images, and count images and findings per split.

    Faults raise one `InputError` that lists them all. Warnings go to standard error, with what training would
    lose or could not learn. With several raters, so does their kappa, which is also in the result's `attrs["raters"]`.

    Args:
        manifest: A CSV or .xlsx file with an `image` column.
        config: As for `train`. It can name another vocabulary or split seed.
        start_from, stages, encoder: As for `train`.

    Example:
        >>> int(sc.check("data/manifest.csv").loc["all", "images"].sum())
        60
    """
    request = read_request(Origin.now(), None, config, stages, None, start_from, encoder)
    data = check_with(manifest, request.settings, request.vocabulary)
    is_for_a_run = any(option is not None for option in (start_from, stages, encoder))
    announce(data, request, request.stages_for(data) if is_for_a_run else ["captioner"])
    counts = data.counts()
    counts.attrs["raters"] = between_raters(data.raters, data.rows["group"], data.vocabulary.layers)
    if counts.attrs["raters"]:
        progress.note(f"The raters' agreement, before any settling:\n{raters_table(counts.attrs['raters'])}")
    return counts


def check_with(
    path: PathLike, settings: Settings, vocabulary: Vocabulary, keep_splits: bool = True
) -> Manifest:
    manifest = read_manifest(path, vocabulary, settings.data.split_seed, True, keep_splits)
    if manifest.warnings:
        progress.note(f"Warnings for {path}:{listed(manifest.warnings)}")
    return manifest
