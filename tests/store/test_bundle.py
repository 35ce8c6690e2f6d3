import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import skincaption as sc
from skincaption.core import files
from skincaption.store import bundle
from skincaption.store.bundle import Stage, read_bundle, write_bundle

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
    assert next(model.parts.read(image)).text_codes[0] == pytest.approx(expected["text_code"], abs=1e-4)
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
    settings = json.loads((run / "model/model.json").read_text())["settings"]
    model = sc.train(
        FORMAT_1 / "data/manifest.csv", run, "tiny", settings, "vqgan,captioner,features,arae,alignment"
    )
    notes = capsys.readouterr().err
    assert (notes.count("trained already"), "features: resuming at epoch 2, step 1" in notes) == (4, True)
    kept = read_bundle(FORMAT_1 / "run/model").stage("features").weights
    np.testing.assert_allclose(model.parts.bundle.stage("features").weights[0], kept[0], atol=1e-4)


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
            lambda folder: edit_index(folder, lambda index: index.update(format_version=2)),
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
    new = replace(old, stages={"vqgan": Stage([array + 1 for array in old.stage("vqgan").weights])})

    def fail(*_):
        raise OSError("disk full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(files, "write_text", fail)
        write_bundle(new, folder)
    assert read_bundle(folder).stage("vqgan").digest == old.stage("vqgan").digest
    write_bundle(new, folder)
    assert [path.name for path in folder.glob("*.npz")] == [
        bundle._file_name("vqgan", new.stage("vqgan").digest)
    ]


def test_settings_that_a_model_does_not_use_cannot_make_it_foreign(folder):
    old = read_bundle(folder)
    write_bundle(replace(old, stages={"vqgan": old.stage("vqgan")}), folder)
    stored = json.loads((folder / "model.json").read_text())["settings"]
    assert (set(stored), "grain" in stored["vqgan"]) == ({"data", "vqgan"}, False)
    edit_index(folder, lambda index: index["unused_settings"].update(later={"a": 1}))
    edit_index(folder, lambda index: index["unused_settings"]["captioner"].update(later=1))
    assert read_bundle(folder).settings.captioner == old.settings.captioner
