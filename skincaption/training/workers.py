"""Several machines on one run folder: the chief alone writes, and the others wait for it."""

import functools
import json
import os
from collections.abc import Callable
from contextlib import suppress

import tensorflow as tf

from skincaption.core.errors import InputError

LOST_WORKER = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError


def default_strategy() -> tf.distribute.Strategy:
    """Every worker of TF_CONFIG, else every visible GPU."""
    if tf.distribute.has_strategy():
        raise InputError("Pass the strategy as `strategy=`, and call `train` outside its scope.")
    return _shared_strategy()


@functools.cache
def _shared_strategy() -> tf.distribute.Strategy:
    """One for the whole process: the collective operations of two strategies get the same keys, and clash."""
    try:
        has_cluster = bool(json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster"))
        if has_cluster:
            return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(f"Cannot use the TF_CONFIG environment variable: {error}") from error
    has_several = len(tf.config.list_logical_devices("GPU")) > 1
    return tf.distribute.MirroredStrategy() if has_several else tf.distribute.get_strategy()


class Workers:
    """The processes of a strategy. Every one of them must make the same calls in the same order."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self._are_several = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.is_chief = not self._are_several or strategy.extended.should_checkpoint
        self._count = tf.function(
            lambda flag: strategy.reduce("sum", strategy.run(tf.identity, (flag,)), None)
        )

    def any(self, flag: bool) -> bool:
        """Whether any worker says so. It returns once all have asked."""
        return bool(self._count(tf.constant(float(flag))) > 0) if self._are_several else flag

    def by_chief(self, action: Callable[[], object]) -> None:
        """Change the folder when no worker is reading it, and let all go on once that is done."""
        self.any(False)
        if self.is_chief:
            action()
        self.any(False)

    def part(self) -> None:
        """Call this last: a worker that exits can cut off its own last answer, and nobody needs this one."""
        with suppress(*LOST_WORKER):
            self.any(False)
