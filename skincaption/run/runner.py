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
from skincaption.run.data import RunData
from skincaption.run.folder import RunFolder
from skincaption.run.job import Job
from skincaption.run.plan import refuse_changes_to, stage_inputs
from skincaption.run.publishing import published
from skincaption.run.recipes import RECIPES
from skincaption.run.request import Request
from skincaption.stages.parts import Parts
from skincaption.store.bundle import Bundle, Stage, lineage, write_bundle
from skincaption.store.stages import STAGES, parents
from skincaption.training.workers import LOST_WORKER, Workers, announce, default_strategy


class Runner:
    """Runs that split one manifest differently can have a `shared_cache`, which is left for the next."""

    def __init__(
        self,
        out: Path,
        request: Request,
        manifest: Manifest,
        strategy: tf.distribute.Strategy | None,
        shared_cache: Path | None = None,
    ) -> None:
        self._run, self._request, self._settings, self._start = (
            RunFolder(out),
            request,
            request.settings,
            request.start,
        )
        self._workers = Workers(strategy or default_strategy())
        self._data = RunData(
            manifest, self._settings, shared_cache or out / "cache", self._workers, bool(shared_cache)
        )
        self._inputs = stage_inputs(self._settings, manifest, self._start)

    def train(self, wanted: Sequence[str]) -> Bundle:
        run, workers = self._run, self._workers
        with run.locked() if workers.is_chief else nullcontext():
            for name in STAGES:
                run.refuse_changes(name, self._inputs[name])
            announce(workers.strategy)
            rows = self._data.manifest.rows[["image", "slide", "patient", "split"]]
            workers.by_chief(lambda: write_table(rows, run.path / "splits.csv"))
            for name in wanted:
                if name in self._finished():
                    progress.note(f"{name}: trained already")
                    continue
                try:
                    self._train_stage(name)
                    self._publish(wanted)
                except LOST_WORKER as error:
                    raise TrainingError(
                        f"Training '{name}' lost contact with another worker. Start all of them again to resume."
                    ) from error
                except (OSError, tf.errors.ResourceExhaustedError) as error:
                    raise TrainingError(
                        f"Training '{name}' stopped: {error}\nThe last checkpoint is kept, and the same command "
                        "resumes. If the disk is full, free some; if memory ran out, set runtime.micro_batch_size."
                    ) from error
            bundle = self._publish(wanted)
            workers.by_chief(lambda: shutil.rmtree(run.path / "cache", ignore_errors=True))
            workers.part()
        return bundle

    def _train_stage(self, name: str) -> None:
        run, workers = self._run, self._workers
        for parent in parents(name, self._settings):
            self._adopt(parent, name)
        bundle = Bundle(self._settings, self._finished(), {})
        trained_on = lineage(name, self._settings, bundle.stages)
        workers.by_chief(lambda: run.begin(name, self._inputs[name], trained_on))
        start = self._start.stages.get(name) if self._start else None
        encoder = self._request.encoder
        job = Job(
            self._settings, self._data, Parts(bundle, encoder), start, workers, run.path / name, encoder
        )
        result = replace(RECIPES[name](job), trained_on=trained_on)
        workers.by_chief(lambda: run.finish(name, result))

    def _adopt(self, name: str, child: str) -> None:
        """A stage that is needed but was not trained here comes, as it is, from the model to start from."""
        if name in self._finished():
            return
        run, stage = self._run, self._start.stages.get(name) if self._start else None
        if self._start and stage and not (run.path / name / "checkpoints").exists():
            refuse_changes_to(name, self._start.settings, self._settings)
            for parent in parents(name, self._settings):
                self._adopt(parent, child)
            if stage.trained_on == lineage(name, self._settings, self._finished()):
                self._workers.by_chief(lambda: run.begin(name, self._inputs[name], stage.trained_on))
                return self._workers.by_chief(lambda: run.finish(name, stage))
        raise InputError(f"'{child}' learns from '{name}', which {run.path} lacks. Add it to the stages.")

    def _publish(self, wanted: Sequence[str]) -> Bundle:
        bundle = published(self._request, self._data.manifest, self._finished(), wanted)
        self._workers.by_chief(lambda: write_bundle(bundle, self._run.path / "model"))
        return bundle

    def _finished(self) -> dict[str, Stage]:
        stages: dict[str, Stage] = {}
        for name in STAGES:
            if result := self._run.result(name, lineage(name, self._settings, stages)):
                stages[name] = result
        return stages
