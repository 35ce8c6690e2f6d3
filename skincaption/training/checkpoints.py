"""Everything that a stage needs to go on exactly where it stopped."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import tensorflow as tf

from skincaption.core import progress
from skincaption.core.errors import TrainingError
from skincaption.training.trainer import Trainer


@dataclass
class Position:
    """Finished epochs, each a row of `history`, and finished steps of the current one.

    Data order and dropout follow from these and the seed, so no random state is saved.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    step: int = 0


class Checkpoints:
    def __init__(self, trainer: Trainer, folder: Path) -> None:
        self._metrics = [variable.value for metric in trainer.metrics for variable in metric.variables]
        self._local = trainer.distribute_strategy.experimental_local_results
        optimizers = [
            variable for optimizer in trainer.optimizers.values() for variable in optimizer.variables
        ]
        self._variables = [variable.value for variable in (*trainer.weights, *optimizers)]
        self._notes = tf.Variable("")
        self._checkpoint = tf.train.Checkpoint(variables=self._variables, notes=self._notes)
        self._manager = tf.train.CheckpointManager(self._checkpoint, str(folder), max_to_keep=1)

    def restore(self) -> Position:
        if (latest := self._manager.latest_checkpoint) is None:
            return Position()
        try:
            self._checkpoint.restore(latest).assert_consumed()
        except (tf.errors.OpError, AssertionError, ValueError, IndexError) as error:
            raise TrainingError(
                f"The checkpoint {latest} is damaged. Delete {self._manager.directory} to start this stage again."
            ) from error
        notes = json.loads(self._notes.numpy())
        for variable, value in zip(self._metrics, notes["metrics"], strict=True):
            for copy in self._local(variable):
                copy.assign(value)
        return Position(**notes["position"])

    def save(self, position: Position) -> None:
        if not all(tf.reduce_all(tf.math.is_finite(v)) for v in self._variables if v.dtype.is_floating):
            raise FloatingPointError("a weight")
        # Every replica holds the same totals. Reading one copy needs no other worker.
        metrics = [self._local(variable)[0].numpy().tolist() for variable in self._metrics]
        self._notes.assign(json.dumps({"position": asdict(position), "metrics": metrics}))
        self._manager.save()


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that gains a signal when it arrives, and deliver it on leaving. A second one acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: old for number, old in handlers.items() if old not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        restore()
    if received:
        progress.note("Stopped and saved. The same command resumes.")
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the program's own handler let it pass, but the stage is unfinished
