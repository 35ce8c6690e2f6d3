"""`skincaption.check`: everything about a manifest that can be known before training."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from skincaption.core import progress
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest, listed, read_manifest
from skincaption.settings.config import Settings, resolve_settings
from skincaption.text.vocabulary import Vocabulary


def check(manifest: PathLike, config: PathLike | Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Validate a manifest and its images, and count images and findings per split.

    Faults raise one `InputError` that lists them all; warnings go to standard error.

    Args:
        manifest: A CSV or .xlsx file with an `image` column.
        config: As for `train`. It can name another vocabulary or split seed.

    Example:
        >>> int(sc.check("data/manifest.csv").loc["all", "images"].sum())
        60
    """
    return check_with(manifest, resolve_settings(config=config)).counts()


def check_with(path: PathLike, settings: Settings, vocabulary: Vocabulary | None = None) -> Manifest:
    vocabulary = vocabulary or Vocabulary.load(settings.data.vocabulary)
    manifest = read_manifest(path, vocabulary, settings.data.split_seed, decode_images=True)
    if manifest.warnings:
        progress.note(f"Warnings for {path}:{listed(manifest.warnings)}")
    return manifest
