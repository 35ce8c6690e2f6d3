"""Files that a release wrote must open, whole, in every later one."""

import json
import re
import tarfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.training.trainer import ConvolutionMuon

pytestmark = pytest.mark.slow

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"
FORMAT_2 = FORMAT_1.with_name("format_2")
IMAGE = FORMAT_1 / "data/images/synthetic_00000.png"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


def test_a_keras_file_with_every_class_gives_what_it_gave_when_written():
    config = zipfile.ZipFile(FORMAT_1 / "every_class.keras").read("config.json").decode()
    assert len(set(re.findall(r"skincaption>\w+", config))) == 19
    model, arrays = (
        keras.saving.load_model(FORMAT_1 / "every_class.keras"),
        np.load(FORMAT_1 / "every_class.npz"),
    )
    outputs = model({name: arrays[f"input_{name}"] for name in model.input})
    assert (len(outputs), type(model.optimizer)) == (9, ConvolutionMuon)
    for name, values in outputs.items():
        np.testing.assert_allclose(values, arrays[f"output_{name}"], atol=1e-4, err_msg=name)


def test_an_export_opens_in_the_library_and_in_tensorflow(tmp_path):
    with tarfile.open(FORMAT_1 / "export.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model, saved = sc.load(tmp_path / "export"), tf.saved_model.load(tmp_path / "export")
    pixels = read_image(IMAGE)[None]
    assert model.encode(IMAGE).tolist() == saved.encode(pixels).numpy().tolist() == EXPECTED["codes"]
    assert model.caption(IMAGE)[0].text == saved.caption(pixels).numpy()[0].decode()
    assert model.concept_scores(IMAGE).iloc[0].to_dict() == pytest.approx(EXPECTED["concepts"], abs=1e-3)


def test_a_format_2_run_resumes_and_its_model_gives_what_it_gave_when_written(tmp_path, capsys):
    with tarfile.open(FORMAT_2 / "run.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, expected = tmp_path / "run", json.loads((FORMAT_2 / "expected.json").read_text())
    model = sc.load(run / "model")
    assert list(model.stages) == expected["stages"]
    assert model.caption(IMAGE)[0].confidence == pytest.approx(expected["confidence"], abs=1e-4)
    assert model.reconstruct(IMAGE).mean(axis=(0, 2, 3)) == pytest.approx(expected["rows"], abs=0.1)
    drawn = model.draw("The dermis appears normal.", 8)
    assert drawn.mean(axis=(0, 1, 2)) == pytest.approx(expected["drawn"], abs=1)
    sc.train(FORMAT_1 / "data/manifest.csv", run, "tiny", FORMAT_2 / "config.toml", model.stages)
    assert capsys.readouterr().err.count("trained already") == len(model.stages)
