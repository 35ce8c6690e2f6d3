"""`skincaption.check`: everything about a manifest that can be known before training."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from skincaption.core import progress
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest, listed, read_manifest
from skincaption.metrics.agreement import between_raters, raters_table
from skincaption.run.folder import Origin
from skincaption.run.plan import announce
from skincaption.run.request import read_request
from skincaption.settings.config import Settings
from skincaption.stages.encoders import EncoderLike
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from skincaption.model import Model


def check(
    manifest: PathLike,
    config: PathLike | Mapping[str, Any] | None = None,
    start_from: "Model | PathLike | None" = None,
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
