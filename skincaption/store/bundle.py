"""The model folder: `model.json`, one .npz of weights for each stage, and a model card. It holds no code."""

import hashlib
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skincaption import __version__
from skincaption.core import files
from skincaption.core.errors import InputError, ModelError
from skincaption.settings.config import Settings
from skincaption.store.card import model_card
from skincaption.store.stages import KINDS, STAGES, parents
from skincaption.store.subjects import Subjects
from skincaption.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
SEEN_DIGITS = 16
_LFS_POINTER = b"version https://git-lfs"


def lineage(stage: str, settings: Settings, stages: Mapping[str, "Stage"]) -> str | None:
    """What the stage's `trained_on` must be, to belong with `stages`."""
    return (
        " ".join(stages[name].digest if name in stages else "?" for name in parents(stage, settings)) or None
    )


@dataclass(frozen=True)
class Stage:
    """What one stage of training leaves. `trained_on` holds the digests of its parents."""

    weights: Sequence[np.ndarray]
    details: Mapping[str, Any] = field(default_factory=dict)
    trained_on: str | None = None

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in self.weights:
            digest.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()

    def record(self) -> dict[str, Any]:
        return {"digest": self.digest, "trained_on": self.trained_on, "details": self.details}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], weights_file: Path) -> "Stage":
        stage = cls(read_weights(weights_file), record["details"], record["trained_on"])
        if stage.digest != record["digest"]:
            raise ModelError(f"{weights_file} does not hold the weights that were saved. Copy it again.")
        return stage


@dataclass(frozen=True)
class Bundle:
    """`seen` has, for "train" and "validation", the start of each image file's SHA-256.

    `notice` is the model's limits in one line. Without a `card`, one is made from the rest. `framing` has the
    settings with which its patches were cut, as far as they are known. `history` says what its own run did: the
    stages `trained`, on how many `train` and `validation` images, and the `parent_card` of a model that it tuned.
    """

    settings: Settings
    stages: Mapping[str, Stage]
    seen: Mapping[str, Sequence[str]]
    notice: str = "For research, not diagnosis."
    card: str | None = None
    subjects: Subjects = field(default_factory=dict)
    framing: Mapping[str, Any] = field(default_factory=dict)
    history: Mapping[str, Any] = field(default_factory=dict)

    def index(self) -> dict[str, Any]:
        """What `model.json` holds."""
        return {
            "format_version": FORMAT_VERSION,
            "written_by": f"skincaption {__version__}",
            "notice": self.notice,
            **_stored_settings(self),
            "stages": {name: stage.record() for name, stage in self.stages.items()},
            "seen": self.seen,
            "subjects": self.subjects,
            "framing": self.framing,
            "history": self.history,
        }

    def stage(self, name: str) -> Stage:
        if "encoder" in self.stages and KINDS[name].needs_vqgan:
            raise ModelError(
                f"This model reads images through the encoder {self.stages['encoder'].details['name']}. Codes, "
                "pictures, edits and exports need a VQ-GAN: train a model without --encoder for those."
            )
        if name not in self.stages:
            raise ModelError(
                f"This model has no '{name}' stage. Add it with `skincaption train --stages {name}`."
            )
        return self.stages[name]

    @property
    def vocabulary(self) -> Vocabulary:
        """The one that the model was trained with."""
        saved = [stage.details for stage in self.stages.values() if "vocabulary" in stage.details]
        return Vocabulary.model_validate(saved[0]["vocabulary"]) if saved else Vocabulary.load()


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """Weights are named by content and `model.json` is replaced last, so a reader always finds one whole model."""
    names = set()
    for name, stage in bundle.stages.items():
        names.add(file := _file_name(name, stage.digest))
        write_weights(stage.weights, folder / file)
    index = bundle.index()
    files.write_text(folder / "model.json", json.dumps(index, indent=1))
    files.write_text(folder / "README.md", bundle.card or model_card(bundle.settings, index))
    for name in STAGES:
        for outdated in folder.glob(_file_name(name, "?" * 12)):
            if outdated.name not in names:
                outdated.unlink()


def refuse_to_replace(folder: Path, bundle: Bundle, overwrite: bool) -> None:
    """Unasked, a model may replace only one of which it has every array."""
    if not (folder / "model.json").exists():
        if folder.is_file() or any(folder.glob("*")):
            raise InputError(f"{folder} holds other files. Save the model to a new or empty folder.")
    elif not overwrite:
        for name, stage in read_bundle(folder).stages.items():
            kept = bundle.stages[name].weights[: len(stage.weights)] if name in bundle.stages else []
            if Stage(kept).digest != stage.digest:
                raise InputError(
                    f"{folder} holds a different model, whose '{name}' would be lost. "
                    "Choose another folder, or pass overwrite=True."
                )


def read_bundle(folder: Path) -> Bundle:
    if not (folder / "model.json").is_file():
        hint = (
            f"Did you mean {folder / 'model'}?"
            if (folder / "model").is_dir()
            else "Training writes RUN/model."
        )
        raise ModelError(f"{folder} is not a model folder: it has no model.json. {hint}")
    index = read_index(folder / "model.json", FORMAT_VERSION)
    try:
        settings, stages = _read_settings(index), dict[str, Stage]()
        for name, record in index["stages"].items():
            if missing := [key for key in KINDS[name].details if key not in record["details"]]:
                raise KeyError(f"stages.{name}.details.{missing[0]}")
            if record["trained_on"] != lineage(name, settings, stages):
                sources = " and ".join(parents(name, settings))
                raise ModelError(
                    f"In {folder}, '{name}' was trained on another {sources}. Train '{name}' again."
                )
            stages[name] = Stage.from_record(record, folder / _file_name(name, record["digest"]))
        readme = folder / "README.md"
        card = readme.read_text("utf-8", errors="replace") if readme.is_file() else None
        seen = {split: list(index["seen"][split]) for split in ("train", "validation")}
        subjects = {str(salt): [*map(str, hashes)] for salt, hashes in index.get("subjects", {}).items()}
        records = (dict(index.get(key, {})) for key in ("framing", "history"))
        return Bundle(
            settings, stages, seen, str(index.get("notice", Bundle.notice)), card, subjects, *records
        )
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        fault = f"the key {error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ModelError(
            f"{folder / 'model.json'} is damaged or from a newer skincaption ({fault}). Copy it again, or upgrade."
        ) from error


def linked(settings: Settings, stages: Mapping[str, Stage]) -> dict[str, Stage]:
    """`stages` in training order, each recorded as having learnt from those of them that are its parents."""
    return {
        name: replace(stages[name], trained_on=lineage(name, settings, stages))
        for name in STAGES
        if name in stages
    }


def _stored_settings(bundle: Bundle) -> dict[str, Any]:
    """Only what differs from the defaults, so that a setting that it does not use never makes a model foreign.

    The sections of stages that it lacks serve only as defaults for training those stages later.
    """
    unwanted: dict[str, Any] = {
        "runtime": True,
        "data": {"vocabulary"},
    }  # its stages hold the vocabulary itself
    values = bundle.settings.model_dump(mode="json", exclude_defaults=True, exclude=unwanted)
    unused = {name: values.pop(name) for name in STAGES if name in values and name not in bundle.stages}
    return {"settings": values, "unused_settings": unused}


def _read_settings(index: Mapping[str, Any]) -> Settings:
    known = Settings().model_dump()
    unused = {
        name: {key: value for key, value in section.items() if key in known[name]}
        for name, section in index.get("unused_settings", {}).items()
        if name in known
    }
    return Settings.model_validate(unused | index["settings"])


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
