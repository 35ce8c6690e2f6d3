"""The one training loop. It drives any trainer's `train_step` through `strategy.run`, and can resume."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import pandas as pd
import tensorflow as tf

from skincaption import progress
from skincaption.bundle import Stage, read_weights, write_weights
from skincaption.config import RuntimeSettings, Schedule
from skincaption.datasets import Examples
from skincaption.errors import TrainingError
from skincaption.tables import write_table
from skincaption.training.checkpoints import Checkpoints
from skincaption.training.interruption import deferred_signals
from skincaption.training.trainer import Trainer

Logs = dict[str, float]
_PRINTED = ("loss", "val_loss", "val_codes_used", "val_perplexity")


def new_optimizer(schedule: Schedule, steps_per_epoch: int, decays: bool = True) -> keras.Optimizer:
    rate: Any = schedule.learning_rate
    if schedule.cosine_decay:
        steps = schedule.epochs * steps_per_epoch
        rising = min(100, steps // 10)
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 10 if rising else rate,
            steps - rising,
            0.02,
            warmup_target=rate if rising else None,
            warmup_steps=rising,
        )
    return keras.optimizers.Adam(
        rate, *schedule.betas, weight_decay=(decays and schedule.weight_decay) or None
    )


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
    after_epoch: Callable[[int], None] | None = None

    def run(self) -> Stage:
        self._train_step = self._on_replicas(self.trainer.train_step)
        self._test_step = self._on_replicas(self.trainer.test_step)
        self._checkpoints = Checkpoints(self.trainer, self.folder / "checkpoints")
        self._position = position = self._checkpoints.restore()
        if position.history or position.step:
            progress.note(
                f"{self.folder.name}: resuming at epoch {len(position.history) + 1}, step {position.step}"
            )
        self._saved_at = time.monotonic()
        try:
            with deferred_signals() as self._signals:
                while len(position.history) < self.schedule.epochs and not self._signals:
                    if logs := self._train_epoch():
                        self._finish_epoch(
                            logs | {f"val_{name}": value for name, value in self._validate().items()}
                        )
        except FloatingPointError as error:
            raise TrainingError(
                f"Training '{self.folder.name}' diverged in epoch {len(position.history) + 1}: {error} is not a "
                "finite number. The last good checkpoint is kept. If it happens again, lower the learning rate."
            ) from error
        best = self._best()
        validation = {
            name.removeprefix("val_"): value for name, value in best.items() if name.startswith("val_")
        }
        return Stage(read_weights(self._best_file(best)), {"epoch": best["epoch"], "validation": validation})

    def _train_epoch(self) -> Logs | None:
        """The epoch's means, or None if a signal cut it short."""
        position, schedule = self._position, self.schedule
        epoch = len(position.history) + 1
        batches = self.training.shuffled(
            schedule.batch_size, schedule.max_steps_per_epoch, (self.trainer.seed, epoch)
        )
        remaining = batches[position.step :]
        dataset = self.training.distribute(remaining, self.trainer.distribute_strategy)
        for batch in progress.track(dataset, f"{self.folder.name} {epoch}/{schedule.epochs}", len(remaining)):
            logs = self._train_step(batch)
            position.step += 1
            if position.step == len(batches):
                return logs
            is_due = time.monotonic() - self._saved_at > 60 * self.runtime.checkpoint_minutes
            if (
                (is_stopping := bool(self._signals))
                or is_due
                or position.step % self.runtime.checkpoint_steps == 0
            ):
                self._save()
            if is_stopping:
                break
        return None

    def _validate(self) -> Logs:
        self.trainer.reset_metrics()
        batches = self.validation.shuffled(self.schedule.batch_size, self.schedule.max_validation_steps, (0,))
        dataset = self.validation.distribute(batches, self.trainer.distribute_strategy)
        for batch in progress.track(dataset, "validating", len(batches)):
            logs = self._test_step(batch)
        self.trainer.reset_metrics()
        return logs

    def _finish_epoch(self, logs: Logs) -> None:
        """The checkpoint comes last: an epoch that is cut off before it is simply done again."""
        history, name = self._position.history, self.folder.name
        epoch = len(history) + 1
        history.append({"epoch": epoch, **logs})
        self._position.step = 0
        if self._best() is history[-1]:
            write_weights(self.network.get_weights(), self._best_file(history[-1]))
        write_table(pd.DataFrame(history), self.folder / "history.csv")
        writer = tf.summary.create_file_writer(str(self.folder / "tensorboard"))
        with writer.as_default(step=epoch):
            for key, value in logs.items():
                tf.summary.scalar(f"{name}/{key}", value)
            if self.after_epoch:
                self.after_epoch(epoch)
        writer.close()
        self._save()
        for outdated in set(self.folder.glob("best-*.npz")) - {self._best_file(self._best())}:
            outdated.unlink()
        figures = "  ".join(f"{key} {logs[key]:.4g}" for key in _PRINTED if key in logs)
        progress.note(f"{name} {epoch}/{self.schedule.epochs}  {figures}")

    def _save(self) -> None:
        self._checkpoints.save(self._position)
        self._saved_at = time.monotonic()

    def _best(self) -> Logs:
        return min(self._position.history, key=lambda row: row["val_loss"])

    def _best_file(self, row: Logs) -> Path:
        return self.folder / f"best-{row['epoch']:04d}.npz"

    def _on_replicas(self, step: Callable[[Any], Any]) -> Callable[[Any], Logs]:
        strategy = self.trainer.distribute_strategy

        @tf.function(autograph=False, reduce_retracing=True)
        def run(batch: Any) -> Any:
            return strategy.experimental_local_results(strategy.run(step, (batch,)))[0]

        def checked(batch: Any) -> Logs:
            logs = {name: float(value) for name, value in run(batch).items()}
            for name, value in logs.items():
                if not math.isfinite(value):
                    raise FloatingPointError(f"'{name}'")
            return logs

        return checked
