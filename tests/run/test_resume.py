"""However a run is cut off, the same command ends with the model of an unbroken run."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import skincaption as sc
from skincaption.stages import STAGES
from skincaption.store.bundle import read_bundle
from skincaption.training import CaptionTrainer, checkpoints
from skincaption.training.workers import Workers

SCRIPT = Path(__file__).with_name("interrupted.py")


def digests(run):
    return {name: stage.digest for name, stage in read_bundle(run / "model").stages.items()}


SOME_STAGES = ("vqgan", "captioner")
SOME_DEATHS = ["vqgan:save:SIGKILL", "captioner:step:SIGTERM"]
EVERY_DEATH = ["vqgan:save:SIGKILL", "vqgan:step:SIGKILL", "vqgan:publish:SIGKILL", "captioner:step:SIGTERM"]
EVERY_DEATH += [
    "captioner:save:SIGKILL",
    "features:step:SIGKILL",
    "concepts:fit:SIGKILL",
    "prior:step:SIGKILL",
]
EVERY_DEATH += ["arae:step:SIGKILL", "alignment:step:SIGKILL"]


@pytest.mark.parametrize(
    ("deaths", "stages"),
    [(SOME_DEATHS, SOME_STAGES), pytest.param(EVERY_DEATH, STAGES[1:], marks=pytest.mark.thorough)],
)
def test_kills_in_a_stage_and_during_a_save(
    deaths, stages, unbroken_run, micro_manifest, micro_config, tmp_path
):
    command = [
        sys.executable,
        SCRIPT,
        micro_manifest,
        tmp_path,
        micro_config,
        ",".join(stages),
        *deaths,
        "",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    expected = [-getattr(signal, death.split(":")[2]) for death in deaths]
    assert list(map(int, result.stdout.split())) == [*expected, 0], result.stderr
    assert "captioner: resuming at epoch 2, step 3" in result.stderr  # SIGTERM lost no step
    assert digests(tmp_path) == digests(unbroken_run(stages))
    for stage in set(stages) - {"concepts", "familiarity"}:
        assert (tmp_path / stage / "history.csv").read_text() == (
            unbroken_run(stages) / stage / "history.csv"
        ).read_text()


@pytest.mark.parametrize(
    "event", ["nan", *(pytest.param(one, marks=pytest.mark.thorough) for one in ("full disk", "ctrl-c"))]
)
def test_a_stop_keeps_the_last_good_checkpoint(
    event, unbroken_run, micro_manifest, micro_config, tmp_path, monkeypatch
):
    unbroken = unbroken_run(SOME_STAGES)

    def train():
        sc.train(micro_manifest, tmp_path, "tiny", micro_config, "captioner")

    (tmp_path / "run.json").write_bytes((unbroken / "run.json").read_bytes())
    (tmp_path / "vqgan").symlink_to(unbroken / "vqgan")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    steps, save = CaptionTrainer.steps_of_epoch, checkpoints.Checkpoints.save

    def spoil(trainer, epoch):
        if epoch == 2 and event == "nan":
            trainer.weights[-1].assign(trainer.weights[-1] * np.nan)
        if int(trainer.optimizer.iterations) == 7 and event == "ctrl-c":
            signal.raise_signal(signal.SIGINT)
        return steps(trainer, epoch)

    def fill_up(self, position):
        if position.history and event == "full disk":
            raise OSError(28, "No space left on device")
        save(self, position)

    stops = {"nan": "diverged in epoch 2", "full disk": "No space left"}
    with monkeypatch.context() as patch:
        patch.setattr(CaptionTrainer, "steps_of_epoch", spoil)
        patch.setattr(checkpoints.Checkpoints, "save", fill_up)
        with (
            pytest.raises(sc.TrainingError, match=stops[event])
            if event in stops
            else pytest.raises(KeyboardInterrupt)
        ):
            train()
    assert list((tmp_path / "captioner" / "checkpoints").glob("*.index"))
    train()
    assert digests(tmp_path)["captioner"] == digests(unbroken)["captioner"]


def test_a_worker_that_exits_first_does_not_fail_a_finished_run(
    micro_run, micro_manifest, micro_config, tmp_path, monkeypatch
):
    run, meetings = shutil.copytree(micro_run, tmp_path / "run"), []

    def meet(_, flag):
        meetings.append(flag)
        if not (run / "cache").exists():
            if "cache removed" in meetings:
                raise tf.errors.UnavailableError(None, None, "Socket closed")
            meetings.append("cache removed")

    (run / "cache").mkdir()
    monkeypatch.setattr(Workers, "any", meet)
    assert sc.train(micro_manifest, run, "tiny", micro_config, STAGES[1:]).stages == STAGES[1:]
    assert meetings[-2:] == ["cache removed", False]


def run_workers(arguments, deaths):
    with socket.socket() as first, socket.socket() as second:
        for one in (first, second):
            one.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{one.getsockname()[1]}" for one in (first, second)]}
    workers = [
        subprocess.Popen(
            [sys.executable, SCRIPT, *arguments, death],
            env=os.environ
            | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        for index, death in enumerate(deaths)
    ]
    try:
        return [int(worker.communicate(timeout=400)[0]) for worker in workers]
    finally:
        for worker in (worker for worker in workers if worker.poll() is None):
            os.killpg(worker.pid, signal.SIGKILL)


@pytest.mark.thorough
def test_two_workers_resume_after_one_is_killed_and_match_one_device(micro_manifest, micro_config, tmp_path):
    # Without dropout, which differs by replica; and slowly, since Adam magnifies rounding where gradients vanish.
    config = tmp_path / "config.toml"
    config.write_text(
        micro_config.read_text().replace("dropout = 0.1", "dropout = 0.0\nlearning_rate = 1e-4")
    )
    arguments = [micro_manifest, tmp_path / "two", config, "vqgan,features"]
    survivor, killed = run_workers(arguments, ["", "vqgan:step:SIGKILL"])
    assert (survivor != 0, killed) == (True, -signal.SIGKILL)
    assert list((tmp_path / "two/vqgan/checkpoints").glob("*.index"))
    assert run_workers(arguments, ["", ""]) == [0, 0]

    sc.train(micro_manifest, tmp_path / "one", "tiny", config, "vqgan,features")
    for stage in ("vqgan", "features"):
        one, two = (pd.read_csv(tmp_path / run / stage / "history.csv") for run in ("one", "two"))
        pd.testing.assert_frame_equal(one, two, rtol=2e-3)
    one, two = (read_bundle(tmp_path / run / "model").stages["vqgan"].weights for run in ("one", "two"))
    for first, second in zip(one, two, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-3, atol=2e-5)
