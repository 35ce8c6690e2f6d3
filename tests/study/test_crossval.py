from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import skincaption as sc
from skincaption.data.manifest import read_manifest
from skincaption.study.crossval import _never_taught, folds_of, splits_for
from skincaption.synthetic import write_patches

pytestmark = pytest.mark.slow
SETTINGS = "[captioner]\nepochs = 2\nmin_steps_per_epoch = 120\nwidth = 32\n"
VOCABULARY = sc.Vocabulary.load()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Forty patients, each with one dermis finding. Features name the patient and, in the first column, the finding."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    rows = pd.read_csv(write_patches(folder, 400, size=32))[["image", "slide"]]
    patients = pd.factorize(rows["slide"])[0]
    features = rng.normal(size=(40, 24))[patients] + 0.05 * rng.normal(size=(400, 24))
    features[:, :8] += 3 * (patients % 2)[:, None]
    np.savez(folder / "features.npz", images=rows["image"].to_numpy(str), features=features)
    (folder / "settings.toml").write_text(SETTINGS)
    for name, is_inflamed in {"true": np.arange(40) % 2, "shuffled": rng.permutation(40) % 2}.items():
        findings = [
            {"keratin": "keratosis", "epidermis": "normal", "dermis": ("normal", "inflammation")[one]}
            for one in is_inflamed
        ]
        rows.assign(caption=[VOCABULARY.format(findings[one]) for one in patients]).to_csv(
            folder / f"{name}.csv", index=False
        )
    return folder


def dermis(study, name):
    options = {
        "folds": 2,
        "preset": "tiny",
        "config": study / "settings.toml",
        "encoder": study / "features.npz",
    }
    scores = sc.crossval(study / f"{name}.csv", study / name, **options).results["captions"]["methods"][
        "transformer"
    ]
    return scores["accuracy"]["dermis"], scores["lead_over_shuffled"]["accuracy"]["dermis"]


def test_a_real_signal_is_found_once_for_each_image_and_a_rerun_trains_nothing(study, cli, tmp_path):
    accuracy, lead = dermis(study, "true")
    assert accuracy["value"] > 0.85
    assert lead["low"] > 0.2
    table = pd.read_csv(study / "true/predictions.csv")
    assert sorted(table["image"]) == sorted(pd.read_csv(study / "true.csv")["image"])
    assert table.groupby("slide")["fold"].nunique().max() == 1
    assert (table["dermis_truth"] == table["dermis_finding"]).mean() == pytest.approx(accuracy["value"])
    assert table["dermis_probability"].between(0.2, 1).all()
    for fold, rows in table.groupby("fold"):
        splits = pd.read_csv(study / f"true/fold-{fold}/splits.csv")
        assert set(splits["split"][splits["slide"].isin(rows["slide"])]) == {"test"}

    options = (
        "--folds",
        2,
        "--preset",
        "tiny",
        "--config",
        study / "settings.toml",
        "--encoder",
        study / "features.npz",
    )
    (study / "true/fold-1/predictions.json").write_text("")
    status, out, err = cli("crossval", study / "true.csv", "--out", study / "true", *options)
    assert (status, err.count("captioner: trained already")) == (0, 2)
    assert "regression on pixels" in out
    assert "the keratin is always 'keratosis'" in out
    pd.testing.assert_frame_equal(pd.read_csv(study / "true/predictions.csv"), table)

    corrected = dict(np.load(study / "features.npz"))
    corrected["features"][0] += 1
    np.savez(tmp_path / "features.npz", **corrected)
    with pytest.raises(sc.TrainingError, match="features"):
        sc.crossval(
            study / "true.csv",
            study / "true",
            2,
            "tiny",
            study / "settings.toml",
            encoder=tmp_path / "features.npz",
        )


def test_features_that_only_identify_the_patient_give_chance_and_no_lead(study):
    accuracy, lead = dermis(study, "shuffled")
    assert accuracy["low"] < 0.5 < accuracy["high"] + 0.05
    assert lead["low"] <= 0


def test_folds_share_what_the_encoder_makes(micro_manifest, tmp_path):
    seen = []

    def colours(images):
        seen.append(len(images))
        return images.mean(axis=(1, 2))

    sc.crossval(
        micro_manifest, tmp_path, 2, "tiny", {"captioner": {"epochs": 1, "width": 8}}, encoder=colours
    )
    # Its probe; each image and its mirror image for training; each once to test; and 10 to calibrate each fold.
    assert sum(seen) == 2 + 2 * 60 + 60 + 2 * 10


def test_a_finding_of_one_patient_gets_a_note(study, tmp_path):
    rows = pd.read_csv(study / "true.csv")
    rows.loc[:9, "caption"] = VOCABULARY.format({"epidermis": "severe dysplasia"})
    rows.assign(image=[study / image for image in rows["image"]]).to_csv(tmp_path / "rare.csv", index=False)
    data = read_manifest(tmp_path / "rare.csv")
    folds = folds_of(data, 2, 0)
    splits = [replace(data, rows=data.rows.assign(split=splits_for(data, folds, fold, 0))) for fold in (1, 2)]
    (note,) = _never_taught(splits)
    assert note.startswith("10 images with 'severe dysplasia' in the epidermis")
