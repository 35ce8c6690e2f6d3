"""Trains the stages of one run in order, and keeps its model folder up to date."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from skincaption.core import progress
from skincaption.core.errors import InputError, TrainingError
from skincaption.data.manifest import Manifest
from skincaption.data.tables import write_table
from skincaption.inference.parts import Parts
from skincaption.settings.config import Settings
from skincaption.store.bundle import SEEN_DIGITS, Bundle, Stage, lineage, write_bundle
from skincaption.store.stages import STAGES, parents
from skincaption.training.devices import announce
from skincaption.training.workers import LOST_WORKER, Workers, default_strategy
from skincaption.workflows.train.data import RunData
from skincaption.workflows.train.folder import RunFolder
from skincaption.workflows.train.job import Job
from skincaption.workflows.train.plan import LEARNT_FROM, refuse_changes_to, stage_inputs
from skincaption.workflows.train.recipes import RECIPES


class Runner:
    def __init__(
        self,
        out: Path,
        settings: Settings,
        manifest: Manifest,
        start: Bundle | None,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        self._run, self._settings, self._start = RunFolder(out), settings, start
        self._workers = Workers(strategy or default_strategy())
        self._data = RunData(manifest, settings, out / "cache", self._workers)
        self._inputs = stage_inputs(settings, manifest, start)

    def train(self, wanted: Sequence[str]) -> Bundle:
        run, workers = self._run, self._workers
        with run.locked() if workers.is_chief else nullcontext():
            for name in STAGES:
                run.refuse_changes(name, self._inputs[name])
            announce(workers.strategy)
            rows = self._data.manifest.rows[["image", "slide", "patient", "split"]]
            workers.by_chief(lambda: write_table(rows, run.path / "splits.csv"))
            for name in wanted:
                if name in self._finished().stages:
                    progress.note(f"{name}: trained already")
                    continue
                try:
                    self._train_stage(name)
                except LOST_WORKER as error:
                    raise TrainingError(
                        f"Training '{name}' lost contact with another worker. Start all of them again to resume."
                    ) from error
                except (OSError, tf.errors.ResourceExhaustedError) as error:
                    raise TrainingError(
                        f"Training '{name}' stopped: {error}\nThe last checkpoint is kept, and the same command "
                        "resumes. If the disk is full, free some; if memory ran out, set runtime.micro_batch_size."
                    ) from error
            bundle = self._publish()
            workers.by_chief(lambda: shutil.rmtree(run.path / "cache", ignore_errors=True))
            workers.part()
        return bundle

    def _train_stage(self, name: str) -> None:
        run, workers = self._run, self._workers
        for parent in parents(name, self._settings):
            self._adopt(parent, name)
        bundle = self._finished()
        trained_on = lineage(name, self._settings, bundle.stages)
        workers.by_chief(lambda: run.begin(name, self._inputs[name], trained_on))
        start = self._start.stages.get(name) if self._start else None
        job = Job(self._settings, self._data, Parts(bundle), start, workers, run.path / name)
        result = replace(RECIPES[name](job), trained_on=trained_on)
        workers.by_chief(lambda: run.finish(name, result))
        self._publish()

    def _adopt(self, name: str, child: str) -> None:
        """A stage that is needed but was not trained here comes, as it is, from the model to start from."""
        if name in self._finished().stages:
            return
        run, stage = self._run, self._start.stages.get(name) if self._start else None
        if self._start and stage and not (run.path / name / "checkpoints").exists():
            refuse_changes_to(name, self._start.settings, self._settings)
            for parent in parents(name, self._settings):
                self._adopt(parent, child)
            if stage.trained_on == lineage(name, self._settings, self._finished().stages):
                self._workers.by_chief(lambda: run.begin(name, self._inputs[name], stage.trained_on))
                return self._workers.by_chief(lambda: run.finish(name, stage))
        raise InputError(f"'{child}' learns from '{name}', which {run.path} lacks. Add it to the stages.")

    def _publish(self) -> Bundle:
        bundle = self._finished()
        self._workers.by_chief(lambda: write_bundle(bundle, self._run.path / "model"))
        return bundle

    def _finished(self) -> Bundle:
        stages: dict[str, Stage] = {}
        for name in STAGES:
            if result := self._run.result(name, lineage(name, self._settings, stages)):
                stages[name] = result
        seen = {}
        for split in LEARNT_FROM:
            earlier = self._start.seen[split] if self._start else []
            seen[split] = sorted({*self._data.rows(split)["digest"].str[:SEEN_DIGITS], *earlier} - {""})
        return Bundle(self._settings, stages, seen)
