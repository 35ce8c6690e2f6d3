"""The model folder: `model.json`, one .npz of weights for each stage, and a model card. It holds no code."""

import hashlib
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skincaption import __version__
from skincaption.core import files
from skincaption.core.errors import InputError, ModelError
from skincaption.data.manifest import scan_ids
from skincaption.data.splits import id_key
from skincaption.settings.config import Settings
from skincaption.store.locations import weights_file
from skincaption.store.migrations import migrated_model

FORMAT_VERSION = 2
SEEN_DIGITS = 16
_LFS_POINTER = b"version https://git-lfs"
# The slides and patients that a model learnt from, in a form that can be checked but not read: by salt, the
# hashes of their ids. Each run has its own salt, and a fine-tuned model has its parent's too.
Subjects = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class StoredStage:
    """What training a stage leaves. `details` is its `Record` as JSON, and `trained_on` its parents' digests."""

    weights: Sequence[np.ndarray]
    details: Mapping[str, Any] = field(default_factory=dict)
    trained_on: str | None = None

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in self.weights:
            digest.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()

    def entry(self) -> dict[str, Any]:
        return {"digest": self.digest, "trained_on": self.trained_on, "details": self.details}

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], path: Path) -> "StoredStage":
        stage = cls(read_weights(path), entry["details"], entry["trained_on"])
        if stage.digest != entry["digest"]:
            raise ModelError(f"{path} does not hold the weights that were saved. Copy it again.")
        return stage


@dataclass(frozen=True)
class Bundle:
    """All that a model folder holds.

    Attributes:
        seen: For "train" and "validation", the start of each image file's SHA-256.
        notice: The model's limits in one line.
        card: Its README, or None for one that only gives the notice.
        framing: The settings with which its patches were cut, as far as they are known.
        history: The stages that its own run `trained`, and on how many `train` and `validation` images.
    """

    settings: Settings
    stages: Mapping[str, StoredStage]
    seen: Mapping[str, Sequence[str]]
    notice: str = "For research, not diagnosis."
    card: str | None = None
    subjects: Subjects = field(default_factory=dict)
    framing: Mapping[str, Any] = field(default_factory=dict)
    history: Mapping[str, Any] = field(default_factory=dict)

    @property
    def readme(self) -> str:
        return self.card or f"# skincaption model\n\n{self.notice} Open it with `skincaption.load`.\n"

    def index(self) -> dict[str, Any]:
        """What `model.json` holds. The stages have the vocabulary itself, so the path of its file is left out."""
        return {
            "format_version": FORMAT_VERSION,
            "written_by": f"skincaption {__version__}",
            "notice": self.notice,
            "settings": self.settings.model_dump(
                mode="json", exclude={"runtime": True, "data": {"vocabulary"}}
            ),
            "stages": {name: stage.entry() for name, stage in self.stages.items()},
            "seen": self.seen,
            "subjects": self.subjects,
            "framing": self.framing,
            "history": self.history,
        }


def seen_by(bundles: Sequence[Bundle], rows: pd.DataFrame) -> pd.Series:
    """For each row of a manifest, whether a model has met an image, slide, scan or patient of its group."""
    images = {digest for bundle in bundles for digests in bundle.seen.values() for digest in digests}
    is_met = rows["digest"].str[:SEEN_DIGITS].isin(images)
    for bundle in bundles:
        is_met |= is_among(rows, bundle.subjects)
    return rows["group"].isin(rows["group"][is_met])


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """Weights are named by content and `model.json` is replaced last, so a reader always finds one whole model."""
    stages = {_file_name(name, stage.digest): stage for name, stage in bundle.stages.items()}
    for file, stage in stages.items():
        write_weights(stage.weights, folder / file)
    files.write_text(folder / "model.json", json.dumps(bundle.index(), indent=1))
    files.write_text(folder / "README.md", bundle.readme)
    for section in Settings.model_fields:  # each stage has one
        for path in folder.glob(_file_name(section, "?" * 12)):
            if path.name not in stages:
                path.unlink()


def refuse_to_replace(folder: Path, bundle: Bundle, overwrite: bool) -> None:
    """Without `overwrite`, a model may only replace one whose arrays it has too."""
    if not (folder / "model.json").exists():
        if folder.is_file() or any(folder.glob("*")):
            raise InputError(f"{folder} holds other files. Save the model to a new or empty folder.")
    elif not overwrite:
        for name, stage in read_bundle(folder).stages.items():
            kept = bundle.stages[name].weights[: len(stage.weights)] if name in bundle.stages else []
            if StoredStage(kept).digest != stage.digest:
                raise InputError(
                    f"{folder} holds a different model, whose '{name}' would be lost. "
                    "Choose another folder, or pass overwrite=True."
                )


def read_bundle(folder: Path) -> Bundle:
    path, readme = folder / "model.json", folder / "README.md"
    if not path.is_file():
        is_run = (folder / "model").is_dir()
        hint = f"Did you mean {folder / 'model'}?" if is_run else "Training writes RUN/model."
        raise ModelError(f"{folder} is not a model folder: it has no model.json. {hint}")
    try:
        index = migrated_model(read_index(path, FORMAT_VERSION))
        return Bundle(
            Settings.model_validate(index["settings"]),
            {
                name: StoredStage.from_entry(entry, weights_file(folder, _file_name(name, entry["digest"])))
                for name, entry in index["stages"].items()
            },
            {split: list(index["seen"][split]) for split in ("train", "validation")},
            str(index["notice"]),
            readme.read_text("utf-8", errors="replace") if readme.is_file() else None,
            {str(salt): [*map(str, hashes)] for salt, hashes in index["subjects"].items()},
            dict(index["framing"]),
            dict(index["history"]),
        )
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        fault = f"the key {error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ModelError(
            f"{path} is damaged or from a newer skincaption ({fault}). Copy it again, or upgrade."
        ) from error


def read_index(path: Path, newest_version: int) -> dict[str, Any]:
    try:
        _refuse_pointer(path)
        index = json.loads(path.read_text(encoding="utf-8"))
        if index["format_version"] > newest_version:
            raise ModelError(
                f"{path} has format {index['format_version']}, and this skincaption reads up to "
                f"{newest_version}. Upgrade skincaption."
            )
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ModelError(f"{path} is damaged ({error}). Copy it again.") from error
    return index


def write_weights(weights: Sequence[np.ndarray], path: Path) -> None:
    with files.replacing(path) as scratch:
        np.savez(scratch, *weights)


def read_weights(path: Path) -> list[np.ndarray]:
    try:
        _refuse_pointer(path)
        with np.load(path, allow_pickle=False) as arrays:
            return [arrays[f"arr_{index}"] for index in range(len(arrays))]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Copy it again.") from error


def _refuse_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ModelError(
                f"{path} is a Git LFS pointer, not the file. Run `git lfs pull` in its repository."
            )


def _file_name(stage: str, digest: str) -> str:
    return f"{stage}-{digest[:12]}.npz"


def subjects_of(rows: pd.DataFrame) -> Subjects:
    salt = hashlib.sha256("".join(sorted(rows["digest"])).encode()).hexdigest()[:16]
    hashes = sorted(_hashed(name, salt) for name in _names(rows).unique())
    return {salt: hashes} if hashes else {}


def is_among(rows: pd.DataFrame, subjects: Subjects) -> pd.Series:
    """For each row of a manifest, whether its slide, its patient or its scan is one of `subjects`."""
    names, known = _names(rows), {salt: set(hashes) for salt, hashes in subjects.items()}
    met = [name for name in names.unique() if any(_hashed(name, salt) in known[salt] for salt in known)]
    return pd.Series(rows.index.isin(names.index[names.isin(met)]), rows.index)


def _names(rows: pd.DataFrame) -> pd.Series:
    """Each id as it is typed, which every model has stored, and in the form that all its spellings share."""
    ids = {"slide": rows["slide"], "patient": rows["patient"], "scan": scan_ids(rows)}
    return pd.concat(
        f"{kind} " + column[column != ""].map(form).astype(str)
        for kind, column in ids.items()
        for form in (str.casefold, id_key)
    )


@cache
def _hashed(name: str, salt: str) -> str:
    """Slow on purpose, since ids are short and could be guessed."""
    return hashlib.scrypt(name.encode(), salt=salt.encode(), n=2**11, r=8, p=1, dklen=8).hex()
