"""The devices and machines of a run. Of several machines the chief alone writes, and the others wait for it."""

import functools
import json
import os
import subprocess
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import loky
import tensorflow as tf

from skincaption.core import progress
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

    def download(self, fetch: Callable[[], object]) -> None:
        """Workers that share a home folder would all write one file at once. After this they find the chief's."""
        if self._are_several:
            self.by_chief(fetch)

    def part(self) -> None:
        """Call this last: a worker that exits can cut off its own last answer, and nobody needs this one."""
        with suppress(*LOST_WORKER):
            self.any(False)


def announce(strategy: tf.distribute.Strategy) -> None:
    cards, processors = _cards_of(strategy), loky.cpu_count()
    named = " and ".join(f"{count} x {name}" for name, count in Counter(cards).items())
    replicas = strategy.num_replicas_in_sync
    in_all = f"; {replicas} replicas in all" if replicas > max(len(cards), 1) else ""
    plural = "s" if processors > 1 else ""
    progress.note(f"Training on {named or 'the CPU'}, with {processors} processor{plural}{in_all}")
    if cards and processors <= len(cards):
        progress.note(
            "Warning: so few processors can starve a GPU. Under SLURM, ask for more with --cpus-per-task."
        )
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not tf.config.list_physical_devices("GPU") and not is_hidden and (unusable := _nvidia_cards()):
        progress.note(
            f"Warning: TensorFlow cannot use this machine's {unusable[0]}. On Linux or WSL2, run "
            "`pip install 'skincaption[gpu]'`. Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's reason."
        )


def _cards_of(strategy: tf.distribute.Strategy) -> list[str]:
    """The model of each of this machine's GPUs that the strategy uses."""
    if not (visible := tf.config.get_visible_devices("GPU")):
        return []
    # The default strategy names no device, and TensorFlow then takes the first GPU.
    devices = ["GPU:0"] if strategy is tf.distribute.get_strategy() else strategy.extended.worker_devices
    specs = [spec for spec in map(tf.DeviceSpec.from_string, devices) if spec.device_type == "GPU"]
    cards = [visible[min(spec.device_index or 0, len(visible) - 1)] for spec in specs]  # one may be split up
    return [tf.config.experimental.get_device_details(card).get("device_name", "GPU") for card in cards]


def _nvidia_cards() -> list[str]:
    """As the driver lists them, which needs none of CUDA's libraries."""
    try:
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=10, check=True
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
