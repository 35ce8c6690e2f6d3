"""Every command with every kind of model, trained and used through the command line. Each works, or says why not."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.study.label.server import LabelPage
from skincaption.synthetic import SyntheticSection

pytestmark = pytest.mark.slow

DINO = "hf://facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
IMAGE = "data/images/synthetic_00001.png"
COMMANDS = {
    "caption": ["caption", IMAGE, "--model", "run/model"],
    "describe": ["describe", "case.svs", "--out", "described", "--model", "run/model", "--workers", 1],
    "label": ["label", "data/manifest.csv", "--model", "run/model", "--no-browser"],
    "evaluate": ["evaluate", "data/manifest.csv", "--model", "run/model"],
    "explore": ["explore", "data/manifest.csv", "--model", "run/model", "--out", "figures"],
    "draw": ["draw", "The dermis appears normal.", "--n", 1, "--model", "run/model", "--out", "drawn"],
    "export": ["export", "--model", "run/model", "--out", "saved"],
    "check": ["check", "data/manifest.csv", "--start-from", "run/model"],
}
NO_PICTURES = dict.fromkeys(["explore", "draw", "export"], "need a VQ-GAN")
# For each kind, what the commands that cannot work with it say. All others must work.
REFUSALS = {
    "vqgan": {},
    "hub": NO_PICTURES | {"check": f"needs the encoder {DINO}. Name it with --encoder"},
    "function": NO_PICTURES
    | dict.fromkeys(["caption", "describe", "evaluate"], "pass that function")
    | {"check": "needs the encoder colours"},
    "file": NO_PICTURES
    | {
        "describe": "Name a file with the features of these images",
        "check": "needs the encoder features.npz",
    },
    "arae alone": dict.fromkeys(["caption", "describe"], "no 'captioner' stage")
    | {"evaluate": "nothing of images that could be scored"}
    | {"explore": "no 'vqgan' stage", "draw": "no 'drawing' stage", "export": "reads no images"},
    "free text": {"draw": "no 'drawing' stage"},
}


def colours(images):
    return images.reshape(len(images), 4, -1, 3).mean(axis=2).reshape(len(images), 12)


def train(kind, config, cli):
    rows, options = pd.read_csv("data/manifest.csv"), ["--stages", "captioner"]
    if kind == "function":  # only Python can name one
        sc.train("data/manifest.csv", "run", "tiny", config, "captioner", encoder=colours)
        return
    if kind == "hub":
        options += ["--encoder", DINO]
    elif kind == "file":
        features = colours(np.stack([read_image(Path("data", image)) for image in rows["image"]]))
        np.savez("data/features.npz", images=list(rows["image"]), features=features)
        options += ["--encoder", "data/features.npz"]
    elif kind == "arae alone":
        options = ["--stages", "arae"]
    else:
        rows.assign(caption="A quiet stroma, seen with Surname.").to_csv("data/manifest.csv", index=False)
        options = ["--stages", "vqgan,captioner"]
    assert (
        cli("train", "data/manifest.csv", "--out", "run", "--preset", "tiny", "--config", config, *options)[0]
        == 0
    )


@pytest.mark.parametrize(
    "kind", [kind if kind == "hub" else pytest.param(kind, marks=pytest.mark.thorough) for kind in REFUSALS]
)
def test_each_command_works_or_says_why_not(kind, micro_run, micro_config, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LabelPage, "wait", lambda page: None)
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1/data", "data")
    SyntheticSection(length_um=900, mpp=2).write("case.svs")
    if kind == "vqgan":
        shutil.copytree(micro_run, "run")
        shutil.copytree(micro_run.parent / "data", "data", dirs_exist_ok=True)
    else:
        train(kind, micro_config, cli)

    statuses = {name: cli(*command)[0] for name, command in COMMANDS.items()}
    refused = {name: status for name, status in statuses.items() if status}
    assert refused.keys() == REFUSALS[kind].keys(), refused
    assert all(reason in refused[name] for name, reason in REFUSALS[kind].items()), refused
    if "caption" not in refused:
        (printed,) = json.loads(cli(*COMMANDS["caption"], "--json")[1])
        assert printed["confidence"] == pytest.approx(
            sc.load("run/model").caption(IMAGE)[0].confidence, abs=1e-3
        )
