"""`skincaption.train`. TensorFlow is imported only once the settings and the data have been accepted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skincaption.core.files import PathLike
from skincaption.data.manifest import read_captions
from skincaption.model import Model
from skincaption.run.check import check_with
from skincaption.run.folder import RunFolder
from skincaption.run.plan import announce
from skincaption.run.request import read_request
from skincaption.stages.encoders import EncoderLike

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
