import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pydantic import create_model

import skincaption as sc
from skincaption.core import files
from skincaption.settings.config import Settings
from skincaption.settings.sections import VQGANSettings
from skincaption.store import bundle
from skincaption.store.bundle import StoredStage, read_bundle, write_bundle
from skincaption.store.locations import model_folder

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1 / "run/model", tmp_path / "model")


def test_a_format_1_model_gives_what_it_gave_when_written():
    model, expected = sc.load(FORMAT_1 / "run/model"), json.loads((FORMAT_1 / "expected.json").read_text())
    image = FORMAT_1 / "data/images/synthetic_00000.png"
    assert model.stages == ("vqgan", "captioner", "features", "concepts", "familiarity", "arae", "alignment")
    assert model.encode(image).tolist() == expected["codes"]
    assert model.caption(image)[0].confidence == pytest.approx(expected["confidence"], abs=1e-4)
    assert model.concept_scores(image).iloc[0].to_dict() == pytest.approx(expected["concepts"], abs=1e-3)
    assert model.reader("arae").inputs(model.read_one(image))[0] == pytest.approx(
        expected["text_code"], abs=1e-4
    )
    assert model.text_space.encode("The dermis appears normal.")[0] == pytest.approx(
        expected["sentence_code"], abs=1e-4
    )
    assert model.render(model.embed(image)).mean(axis=(0, 2, 3)) == pytest.approx(
        expected["rendered_rows"], abs=0.1
    )


def test_a_format_1_run_resumes_from_its_checkpoint(tmp_path, capsys):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    shutil.rmtree(run / "features")
    shutil.copytree(FORMAT_1 / "interrupted_features", run / "features")
    settings = sc.load(run / "model").settings.model_dump()
    model = sc.train(
        FORMAT_1 / "data/manifest.csv", run, "tiny", settings, "vqgan,captioner,features,arae,alignment"
    )
    notes = capsys.readouterr().err
    assert (notes.count("trained already"), "features: resuming at epoch 2, step 1" in notes) == (4, True)
    kept = read_bundle(FORMAT_1 / "run/model").stages["features"].weights
    np.testing.assert_allclose(model.bundle.stages["features"].weights[0], kept[0], atol=1e-4)


def edit_index(folder, change):
    index = json.loads((folder / "model.json").read_text())
    change(index)
    (folder / "model.json").write_text(json.dumps(index))


def weights_file(folder):
    return next(folder.glob("vqgan-*.npz"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "has no model.json"),
        (lambda folder: (folder / "model.json").write_text("{"), "model.json is damaged"),
        (
            lambda folder: edit_index(folder, lambda index: index.update(format_version=3)),
            "Upgrade skincaption",
        ),
        (lambda folder: edit_index(folder, lambda index: index.pop("settings")), "damaged"),
        (
            lambda folder: edit_index(
                folder, lambda index: index["stages"]["captioner"].update(trained_on="0")
            ),
            "another vqgan",
        ),
        (
            lambda folder: edit_index(folder, lambda index: index["settings"]["vqgan"].update(filters=8)),
            "do not fit",
        ),
        (
            lambda folder: edit_index(
                folder, lambda index: index["stages"]["captioner"]["details"].pop("tokens")
            ),
            "stages.captioner.details.tokens",
        ),
        (lambda folder: edit_index(folder, lambda index: index["seen"].pop("train")), "'train' is missing"),
        (lambda folder: weights_file(folder).write_text(POINTER), "git lfs pull"),
        (lambda folder: (folder / "model.json").write_text(POINTER), "git lfs pull"),
        (lambda folder: weights_file(folder).unlink(), "missing or damaged"),
        (lambda folder: weights_file(folder).write_bytes(b"PK\3\4"), "missing or damaged"),
        (
            lambda folder: np.savez(weights_file(folder), np.zeros(3)),
            "does not hold the weights that were saved",
        ),
        (lambda folder: np.savez(weights_file(folder), np.array([{}])), "allow_pickle"),
    ],
)
def test_a_damaged_folder_gets_a_message(damage, message, folder):
    damage(folder)
    with pytest.raises(sc.ModelError, match=message):
        sc.load(folder).decode(np.zeros((1, 4, 4), int))


def test_a_write_that_fails_leaves_the_old_model_whole(folder, monkeypatch):
    old = read_bundle(folder)
    new = replace(old, stages={"vqgan": StoredStage([array + 1 for array in old.stages["vqgan"].weights])})

    def fail(*_):
        raise OSError("disk full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(files, "write_text", fail)
        write_bundle(new, folder)
    assert read_bundle(folder).stages["vqgan"].digest == old.stages["vqgan"].digest
    write_bundle(new, folder)
    assert [path.name for path in folder.glob("*.npz")] == [
        bundle._file_name("vqgan", new.stages["vqgan"].digest)
    ]


def test_a_model_keeps_its_settings_when_a_default_changes(folder, tmp_path, monkeypatch):
    """Format 1 left out what was then the default, and format 2 leaves out nothing."""
    old = read_bundle(folder).settings
    sc.load(folder).save(tmp_path / "new")
    edit_index(folder, lambda index: index["settings"]["vqgan"].pop("grain"))
    stored = json.loads((tmp_path / "new/model.json").read_text())["settings"]
    assert (stored["vqgan"]["grain"], stored["prior"]) == (False, old.prior.model_dump(mode="json"))

    class Later(Settings):
        vqgan: create_model("Grainy", __base__=VQGANSettings, grain=(bool, True))

    monkeypatch.setattr(bundle, "Settings", Later)
    assert [read_bundle(one).settings.vqgan.grain for one in (folder, tmp_path / "new")] == [False, False]


def test_shipped_models_share_their_weights_and_a_copy_is_whole(tmp_path):
    assert not list(model_folder("shipped-1").glob("vqgan-*"))
    sc.load("shipped-1").save(tmp_path)
    assert sc.load(tmp_path).fingerprint() == sc.load("shipped-1").fingerprint() != sc.load().fingerprint()
    weights_file(tmp_path).unlink()
    with pytest.raises(sc.ModelError, match="missing"):
        sc.load(tmp_path)
