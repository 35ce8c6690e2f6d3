"""Telling the user what a run is about to train on, since a run on the wrong device is only slow, not wrong."""

import os
import subprocess
from collections import Counter

import loky
import tensorflow as tf

from skincaption.core import progress


def announce(strategy: tf.distribute.Strategy) -> None:
    cards, processors = _cards_of(strategy), loky.cpu_count()
    named = " and ".join(f"{count} x {name}" for name, count in Counter(cards).items())
    replicas = strategy.num_replicas_in_sync
    in_all = f"; {replicas} replicas in all" if replicas > max(len(cards), 1) else ""
    progress.note(
        f"Training on {named or 'the CPU'}, with {processors} processor{'s' * (processors > 1)}{in_all}"
    )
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
