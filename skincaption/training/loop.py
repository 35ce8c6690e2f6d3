"""The one training loop. It drives any trainer's `train_step` through `strategy.run`, and can resume."""

import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import pandas as pd
import tensorflow as tf

from skincaption.core import progress
from skincaption.core.errors import TrainingError
from skincaption.data.tables import write_table
from skincaption.settings.sections import RuntimeSettings, Schedule
from skincaption.store.bundle import StoredStage, read_weights, write_weights
from skincaption.training.checkpoints import Checkpoints, deferred_signals
from skincaption.training.examples import Examples
from skincaption.training.trainer import ConvolutionMuon, Trainer
from skincaption.training.workers import Workers

Logs = dict[str, float]
_PRINTED = (
    "loss",
    "val_loss",
    "val_codes_used",
    "val_perplexity",
    "val_teacher_forced_token_accuracy",
    "val_cosine",
)


def learning_rate(schedule: Schedule, steps_per_epoch: int) -> Any:
    """Constant, or a short rise and then a cosine down to 2%."""
    peak, steps = float(schedule.learning_rate), schedule.epochs * steps_per_epoch
    if not schedule.cosine_decay:
        return peak
    rising = min(100, steps // 10) + 1
    return keras.optimizers.schedules.CosineDecay(
        peak / 10, steps, 0.02, warmup_target=peak, warmup_steps=rising
    )


def new_optimizer(
    schedule: Schedule, steps_per_epoch: int, decays: bool = True, muon: bool = False
) -> keras.Optimizer:
    decay = schedule.weight_decay if decays and schedule.weight_decay else None
    kind = ConvolutionMuon if muon else keras.optimizers.Adam
    return kind(learning_rate(schedule, steps_per_epoch), *schedule.betas, weight_decay=decay)


@dataclass
class Loop:
    """Trains `trainer`, and keeps the weights that `network` had at the lowest validation loss."""

    trainer: Trainer
    network: keras.Model
    training: Examples
    validation: Examples
    schedule: Schedule
    runtime: RuntimeSettings
    folder: Path
    workers: Workers
    after_epoch: Callable[[int], None] | None = None

    def run(self) -> StoredStage:
        self._compiled = cache(self._on_replicas)
        self._checkpoints = Checkpoints(self.trainer, self.folder / "checkpoints")
        self._position = position = self._checkpoints.restore()
        if position.history or position.step:
            progress.note(f"{self.folder.name}: resuming at epoch {self._epoch}, step {position.step}")
        if (size := self.schedule.batch_size) < (replicas := self.workers.strategy.num_replicas_in_sync):
            progress.note(
                f"Warning: {self.folder.name}.batch_size is {size} in all, so it keeps only {size} of {replicas} "
                "devices busy."
            )
        self._saved_at = time.monotonic()
        try:
            with deferred_signals() as self._signals:
                while not self._is_done() and not self._is_stopping():
                    if logs := self._train_epoch():
                        self._finish_epoch(logs | self._validate())
                if self._signals:
                    self.workers.part()
        except FloatingPointError as error:
            raise TrainingError(
                f"Training '{self.folder.name}' diverged in epoch {self._epoch}: {error} is not a finite number. "
                "The last good checkpoint is kept. If it happens again, lower the learning rate."
            ) from error
        self.workers.any(False)  # the chief has written the best weights
        best = self._best()
        validation = {key.removeprefix("val_"): best[key] for key in best if key.startswith("val_")}
        return StoredStage(
            read_weights(self._best_file(best)), {"epoch": best["epoch"], "validation": validation}
        )

    @property
    def _epoch(self) -> int:
        return len(self._position.history) + 1

    def _is_done(self) -> bool:
        done, patience = len(self._position.history), self.schedule.patience
        return done >= self.schedule.epochs or bool(
            done and patience and done - self._best()["epoch"] >= patience
        )

    def _is_stopping(self) -> bool:
        """A signal to one worker stops them all, at the same step."""
        is_stopping = self.workers.any(bool(self._signals))
        if is_stopping and not self._signals:
            self._signals.append(signal.SIGTERM)
        return is_stopping

    def _train_epoch(self) -> Logs | None:
        """The epoch's means, or None if a signal cut it short."""
        position, schedule, epoch = self._position, self.schedule, self._epoch
        seed = self.trainer.seed, epoch
        batches = self.training.shuffled(schedule.batch_size, schedule.max_steps_per_epoch, seed)
        remaining, label = batches[position.step :], f"{self.folder.name} {epoch}/{schedule.epochs}"
        dataset, logs = self.training.distribute(remaining, self.workers.strategy), Logs()
        for batch in progress.track(dataset, label, len(remaining)):
            for step in self.trainer.steps_of_epoch(epoch):
                logs |= self._compiled(step, self.training)(batch)
            position.step += 1
            if position.step == len(batches):
                return logs
            is_stopping = self._is_stopping()
            is_late = time.monotonic() - self._saved_at > 60 * self.runtime.checkpoint_minutes
            if is_stopping or is_late or position.step % self.runtime.checkpoint_steps == 0:
                self._save()
            if is_stopping:
                break
        return None

    def _validate(self) -> Logs:
        self.trainer.reset_metrics()
        batches = self.validation.shuffled(self.schedule.batch_size, self.schedule.max_validation_steps, (0,))
        dataset = self.validation.distribute(batches, self.workers.strategy)
        for batch in progress.track(dataset, "validating", len(batches)):
            logs = self._compiled(self.trainer.test_step, self.validation)(batch)
        self.trainer.reset_metrics()
        return {f"val_{name}": value for name, value in logs.items()}

    def _finish_epoch(self, logs: Logs) -> None:
        """The checkpoint comes last: an epoch that is cut off before it is simply done again."""
        epoch = self._epoch
        self._position.history.append(row := {"epoch": epoch, **logs})
        self._position.step = 0
        if not self.workers.is_chief:
            return
        if self._best() is row:
            write_weights(self.network.get_weights(), self._best_file(row))
        write_table(pd.DataFrame(self._position.history), self.folder / "history.csv")
        writer = tf.summary.create_file_writer(str(self.folder / "tensorboard"))
        with writer.as_default(step=epoch):
            for key, value in logs.items():
                tf.summary.scalar(f"{self.folder.name}/{key}", value)
            if self.after_epoch:
                self.after_epoch(epoch)
        writer.close()
        self._save()
        for outdated in set(self.folder.glob("best-*.npz")) - {self._best_file(self._best())}:
            outdated.unlink()
        figures = "  ".join(f"{key} {logs[key]:.4g}" for key in _PRINTED if key in logs)
        progress.note(f"{self.folder.name} {epoch}/{self.schedule.epochs}  {figures}")

    def _save(self) -> None:
        if self.workers.is_chief:
            self._checkpoints.save(self._position)
        self._saved_at = time.monotonic()

    def _best(self) -> Logs:
        return min(self._position.history, key=lambda row: row["val_loss"])

    def _best_file(self, row: Logs) -> Path:
        return self.folder / f"best-{row['epoch']:04d}.npz"

    def _on_replicas(self, step: Callable[[Any], Any], examples: Examples) -> Callable[[Any], Logs]:
        strategy = self.workers.strategy
        graph = tf.function(
            partial(lambda batch: strategy.experimental_local_results(strategy.run(step, (batch,)))[0]),
            [examples.batch_spec(strategy)],
            autograph=False,
        )

        def checked(batch: Any) -> Logs:
            logs = {name: float(value) for name, value in graph(batch).items()}
            for name, value in logs.items():
                if not math.isfinite(value):
                    raise FloatingPointError(f"'{name}'")
            return logs

        return checked
