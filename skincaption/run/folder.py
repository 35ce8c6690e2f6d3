"""The run folder: what each stage was started with, and what it left when it finished."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock

from skincaption.core import files
from skincaption.core.errors import InputError, ModelError, TrainingError
from skincaption.data.manifest import Manifest, listed
from skincaption.data.masks import mask_digests, with_masks
from skincaption.settings.config import Settings, presets, resolve_settings
from skincaption.settings.schema import flattened
from skincaption.stages import KINDS, lineage
from skincaption.store.bundle import SEEN_DIGITS, Bundle, StoredStage, read_index, write_weights
from skincaption.store.locations import LATEST_SHIPPED
from skincaption.store.migrations import migrated_run

FORMAT_VERSION = 3
LEARNT_FROM = ("train", "validation")
_LOCK = ".lock"

Inputs = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Origin:
    """What the names of presets, and "shipped", meant when a run began. A later release may change both."""

    presets: dict[str, dict[str, Any]]
    shipped: str

    @classmethod
    def now(cls) -> "Origin":
        return cls(
            {name: resolve_settings(name).model_dump(mode="json") for name in presets()}, LATEST_SHIPPED
        )

    def preset(self, name: str) -> Settings:
        return Settings.model_validate(self.presets[name]) if name in self.presets else resolve_settings(name)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def origin(self) -> Origin:
        path = self.path / "run.json"
        if not path.is_file():
            return Origin.now()
        try:
            index = migrated_run(read_index(path, FORMAT_VERSION))
            return Origin(dict(index["presets"]), index["shipped"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ModelError(f"{path} is damaged ({error}). Copy it again.") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Claim the folder. The system releases the lock however the process ends."""
        index, origin = self.path / "run.json", self.origin()
        is_in_use = self.path.is_file() or any(not file.name.startswith(".") for file in self.path.glob("*"))
        if is_in_use and not index.exists():
            raise InputError(f"{self.path} holds other files and is not a run. Choose a new or empty folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise TrainingError(
                f"Another run is using {self.path}. Wait for it, or choose another folder."
            ) from None
        with lock:
            files.write_text(index, json.dumps({"format_version": FORMAT_VERSION, **asdict(origin)}))
            yield

    def refuse_changes(self, stage: str, inputs: Inputs) -> None:
        """A stage goes on only with the settings and data that it began with."""
        if (before := self._begun_with(stage)) is None:
            return
        differences = [
            f"{key} was {old}, and is now {new}"
            for key, new in inputs["settings"].items()
            if (old := before["settings"].get(key, new)) != new
        ]
        for image in sorted(before["data"].keys() | inputs["data"].keys()):
            old, new = before["data"].get(image), inputs["data"].get(image)
            if old is None or new is None:
                differences.append(
                    f"{image} has {'joined' if new else 'left'} the training and validation data"
                )
            else:
                differences += [f"{image} has another {key}" for key in old if old[key] != new.get(key)]
        if differences:
            raise TrainingError(
                f"'{stage}' in {self.path} was started with other settings or data:{listed(differences)}\n"
                f"Choose another folder, or delete {self.path / stage} to train that stage anew."
            )

    def begin(self, stage: str, inputs: Inputs, parent: str | None) -> None:
        """Record the stage's inputs. What it learnt from an earlier parent is discarded."""
        before = self._begun_with(stage)
        if before is not None and before["trained_on"] == parent:
            return
        (self.path / stage / "inputs.json").unlink(missing_ok=True)  # first, in case the removal is cut off
        if (self.path / stage).exists():
            shutil.rmtree(self.path / stage)
        self._write(stage, "inputs.json", {**inputs, "trained_on": parent})

    def finish(self, stage: str, result: StoredStage) -> None:
        write_weights(result.weights, self.path / stage / "result.npz")
        self._write(stage, "result.json", result.entry())
        shutil.rmtree(self.path / stage / "checkpoints", ignore_errors=True)
        for copy in (self.path / stage).glob("best-*.npz"):
            copy.unlink()

    def finished(self, settings: Settings) -> dict[str, StoredStage]:
        """The stages that have a result, unless a parent of theirs has been trained again since."""
        stages: dict[str, StoredStage] = {}
        for name in KINDS:
            entry = self._read(name, "result.json")
            if entry and entry["trained_on"] == lineage(name, settings, stages):
                stages[name] = StoredStage.from_entry(entry, self.path / name / "result.npz")
        return stages

    def _begun_with(self, stage: str) -> dict[str, Any] | None:
        """None until there is something to lose, so that a stage that failed to start can be set up anew."""
        saved = self.path / stage / "result.json", self.path / stage / "checkpoints" / "checkpoint"
        return self._read(stage, "inputs.json") if any(path.exists() for path in saved) else None

    def _read(self, stage: str, name: str) -> dict[str, Any] | None:
        path = self.path / stage / name
        return read_index(path, FORMAT_VERSION) if path.exists() else None

    def _write(self, stage: str, name: str, content: Mapping[str, Any]) -> None:
        files.write_text(self.path / stage / name, json.dumps({"format_version": FORMAT_VERSION, **content}))


def stage_inputs(
    settings: Settings, manifest: Manifest, start: Bundle, features: str | None
) -> dict[str, Inputs]:
    """For each stage, all that decides its result, apart from the stages that it learns from."""
    rows = manifest.rows.assign(
        caption=manifest.clean_captions.map(_short_hash), content=manifest.rows["digest"].str[:SEEN_DIGITS]
    )
    rows["mask"] = mask_digests(with_masks(rows, manifest.path)).reindex(rows.index, fill_value="")
    rows = rows[rows["split"].isin(LEARNT_FROM)].set_index("image")
    inputs: dict[str, Inputs] = {}
    for name, kind in KINDS.items():
        values = flattened(settings.model_dump(mode="json", include={"seed", name}))
        values["the model to start from"] = start.stages[name].digest[:12] if name in start.stages else None
        if "encoder" in {name, *kind.parents(settings)}:
            values["the hash of the file of features"] = features
        if kind.needs_patches:
            values |= {"data.image_size": settings.data.image_size, "data.flips": settings.data.flips}
        if kind.needs_captions:
            values["the vocabulary's hash"] = _short_hash(manifest.vocabulary.model_dump_json())
        facts = ["split", *kind.learns_from]
        if values.get("features.findings_weight"):
            facts.append("caption")
        inputs[name] = {"settings": values, "data": rows.filter(facts).to_dict("index")}
    return inputs


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
