import shutil
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import skincaption as sc
from skincaption.run.plan import plan, stages_to
from skincaption.settings.config import presets, resolve_settings
from skincaption.settings.schema import read_toml
from skincaption.stages import STAGES
from skincaption.store.bundle import read_bundle, read_weights
from skincaption.training.loop import Loop


@pytest.fixture
def run(micro_run, tmp_path):
    return shutil.copytree(micro_run, tmp_path / "run")


@pytest.fixture
def config(micro_config):
    return read_toml(micro_config)


@pytest.fixture
def rewrite(micro_manifest, tmp_path):
    """A copy of the data whose manifest went through `change`."""

    def write(change):
        path = shutil.copytree(micro_manifest.parent, tmp_path / "data", dirs_exist_ok=True) / "manifest.csv"
        change(pd.read_csv(path)).to_csv(path, index=False)
        return path

    return write


def test_a_run_leaves_history_pictures_tensorboard_and_a_model(unbroken_run):
    run = unbroken_run(("vqgan", "captioner"))
    history = pd.read_csv(run / "vqgan/history.csv")
    assert list(history["epoch"]) == [1, 2]
    assert {"l1", "discriminator", "codes_used", "perplexity", "val_loss", "val_codes_used"} <= set(history)
    assert len(list(run.glob("vqgan/reconstructions/*.png"))) == 2
    assert Image.open(run / "vqgan/reconstructions/epoch-0002.png").size == (8 * 18, 2 * 18)
    assert list(run.glob("captioner/tensorboard/events.*"))
    assert pd.read_csv(run / "splits.csv")["split"].nunique() == 3
    assert sc.load(run / "model").stages == ("vqgan", "captioner")


def test_the_stored_run_has_every_stage(micro_run):
    assert sc.load(micro_run / "model").stages == STAGES[1:], "Run scripts/make_test_fixtures.py"


@pytest.mark.slow
def test_the_default_vqgan_trains(micro_manifest, tmp_path):
    """Only the schedule is shortened: texture loss, crops, Muon and the discriminator are as users get them."""
    short = {
        "epochs": 2,
        "max_steps_per_epoch": 6,
        "max_validation_steps": 1,
        "warmup_epochs": 1,
        "ramp_epochs": 0,
    }
    model = sc.train(micro_manifest, tmp_path, config={"vqgan": short}, stages="vqgan")
    first, last = pd.read_csv(tmp_path / "vqgan/history.csv").to_dict("records")
    assert last["val_loss"] < first["val_loss"]
    assert (first["discriminator"], last["discriminator"] > 0, last["perceptual"] > 0) == (0, True, True)
    assert len(np.unique(model.encode(micro_manifest.parent / "images/synthetic_00001.png"))) > 20


def test_a_finished_run_is_not_trained_again_whatever_the_row_order(run, rewrite, config, monkeypatch):
    monkeypatch.delattr(Loop, "run")
    config["runtime"]["checkpoint_steps"] = 50
    assert sc.train(rewrite(lambda rows: rows[::-1]), run, "tiny", config).stages == STAGES[1:]


def test_other_settings_are_refused_by_name(run, micro_manifest, config):
    config["captioner"]["dropout"] = 0.3
    with pytest.raises(sc.TrainingError, match=r"captioner\.dropout was 0\.1, and is now 0\.3"):
        sc.train(micro_manifest, run, "tiny", config)


def test_other_data_is_refused_by_name(run, rewrite, config):
    image = pd.read_csv(run / "splits.csv").query("split == 'train'")["image"].iloc[0]
    manifest = rewrite(lambda rows: rows.assign(caption=rows["caption"].mask(rows["image"] == image, "Ink.")))
    with pytest.raises(sc.TrainingError, match=f"{image} has another caption"):
        sc.train(manifest, run, "tiny", config)
    Image.new("RGB", (32, 32), "pink").save(manifest.parent / image)
    with pytest.raises(sc.TrainingError, match=f"'vqgan' in (?s:.*){image} has another content"):
        sc.train(manifest, run, "tiny", config)


def test_retraining_the_vqgan_drops_what_learnt_from_it(run, micro_manifest, config):
    shutil.rmtree(run / "vqgan")
    config["vqgan"]["epochs"] = 1
    model = sc.train(micro_manifest, run, "tiny", config, "vqgan")
    assert model.stages == ("vqgan", "fine", "segmenter", "familiarity", "arae", "alignment")
    assert not list(run.glob("model/captioner-*"))
    stages = sc.train(micro_manifest, run, "tiny", config, "features").bundle.stages
    assert stages["features"].trained_on == stages["vqgan"].digest


def test_a_stage_that_failed_to_start_accepts_mended_settings(micro_manifest, config, tmp_path):
    for name in ("vgg17", "vgg18"):
        config["vqgan"] |= {"perceptual": name, "perceptual_weight": 1}
        with pytest.raises(sc.InputError, match=f"'{name}' is not vgg16"):
            sc.train(micro_manifest, tmp_path, "tiny", config)


def test_two_runs_in_one_folder_are_refused(run, micro_manifest, config):
    with filelock.FileLock(run / ".lock"), pytest.raises(sc.TrainingError, match="Another run is using"):
        sc.train(micro_manifest, run, "tiny", config)


def test_a_folder_of_other_files_is_left_alone(micro_manifest, config, tmp_path):
    (tmp_path / "cache").mkdir()
    with pytest.raises(sc.InputError, match="holds other files"):
        sc.train(micro_manifest, tmp_path, "tiny", config)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


@pytest.mark.parametrize(
    ("change", "stages", "message"),
    [
        (lambda rows: rows, "captioner", "'captioner' learns from 'vqgan'"),
        (lambda rows: rows, "vqgan,caption", "The stages are"),
        (lambda rows: rows.assign(slide="one"), None, "has no validation rows"),
        (lambda rows: rows.drop(columns="caption"), "vqgan,captioner", "has a caption"),
    ],
)
def test_what_cannot_be_trained_is_refused_at_once(change, stages, message, rewrite, config, tmp_path):
    with pytest.raises(sc.InputError, match=message):
        sc.train(rewrite(change), tmp_path / "run", "tiny", config, stages)


def test_the_best_epoch_is_kept_and_patience_ends_the_stage(run, micro_manifest, config, monkeypatch):
    losses, weights = iter([3, 1, 2, 2, 0]), []

    def validate(loop):
        weights.append(loop.network.get_weights())
        return {"val_loss": next(losses)}

    monkeypatch.setattr(Loop, "_validate", validate)
    shutil.rmtree(run / "features")
    config["features"] |= {"epochs": 5, "patience": 2}
    stage = sc.train(micro_manifest, run, "tiny", config, "features").bundle.stages["features"]
    assert (stage.details["epoch"], len(weights)) == (2, 4)
    np.testing.assert_array_equal(stage.weights[0], weights[1][0])


def test_fine_tuning_starts_from_the_weights_and_keeps_the_stages_it_needs(
    micro_run, micro_manifest, tmp_path
):
    source, gently = read_bundle(micro_run / "model"), {"captioner": {"learning_rate": 1e-5}}
    tuned = sc.train(
        micro_manifest, tmp_path / "a", None, gently, "captioner", 5, start_from=micro_run / "model"
    )
    assert tuned.bundle.stages["vqgan"].digest == source.stages["vqgan"].digest
    before, after = (bundle.stages["captioner"].weights[-2] for bundle in (source, tuned.bundle))
    assert 0 < np.abs(after - before).max() < 1e-3
    with pytest.raises(sc.InputError, match="other sizes than the model to start from"):
        sc.train(
            micro_manifest, tmp_path / "b", None, {"vqgan": {"filters": 8}}, start_from=micro_run / "model"
        )
    with pytest.raises(sc.InputError, match=r"vqgan\.unit_length_codes"):
        changed = {"vqgan": {"unit_length_codes": True}}
        sc.train(micro_manifest, tmp_path / "c", None, changed, "captioner", start_from=micro_run / "model")


def test_a_rare_concept_is_skipped_and_users_can_define_more(run, micro_manifest, config, capsys):
    shutil.rmtree(run / "concepts")
    config["concepts"]["define"] = {
        "any_dysplasia": {
            "layer": "epidermis",
            "negative": ["normal"],
            "positive": ["mild dysplasia", "severe dysplasia"],
        },
        "erosion": {"layer": "keratin", "negative": ["keratosis"], "positive": ["eroded"]},
    }
    names = list(sc.train(micro_manifest, run, "tiny", config, "concepts").concepts)
    assert (names[0], names[-1]) == ("keratin_thickness", "any_dysplasia")
    assert "Skipping the concept 'erosion': 0 positive" in capsys.readouterr().err


@pytest.mark.thorough
def test_train_takes_a_strategy(run, micro_run, micro_manifest, config, two_devices):
    shutil.rmtree(run / "captioner")
    model = sc.train(micro_manifest, run, "tiny", config, "captioner", strategy=two_devices)
    first, second = pd.read_csv(run / "captioner/history.csv")["val_loss"]
    assert second < first
    # Dropout differs by replica, so the run is not that of one device, but it must learn as much.
    assert second == pytest.approx(pd.read_csv(micro_run / "captioner/history.csv")["val_loss"][1], rel=0.03)
    assert model.bundle.stages["captioner"].details["validation"]["loss"] == pytest.approx(second)


@pytest.mark.thorough
def test_free_text_on_grey_images_trains_both_captioners(rewrite, config, tmp_path):
    texts = ["X-ray shows a 2.5 cm mass (left).", "=SUM(A1) <script> costs $5 or $6"]
    manifest = rewrite(lambda rows: rows.assign(caption=[texts[n % 5 == 0] for n in range(len(rows))]))
    for path in manifest.parent.glob("images/*.png"):
        Image.open(path).convert("L").save(path)
    config["captioner"] |= {"epochs": 12, "learning_rate": 0.03, "width": 16, "vocabulary_size": 120}
    config["alignment"] |= {"source": "vqgan"}
    model = sc.train(manifest, tmp_path / "run", "tiny", config, "vqgan,captioner,arae,alignment")
    (caption,) = model.caption(manifest.parent / "images/synthetic_00001.png")
    assert (caption.text, caption.findings, caption.confidence) == (texts[0], {}, {})
    with pytest.raises(sc.InputError, match="learnt free text"):
        model.caption(manifest.parent / "images/synthetic_00001.png", decoding="vocabulary")

    methods = sc.evaluate(manifest, model, out=tmp_path / "scores").results["captions"]["methods"]
    assert {"transformer", "arae", "arae, shuffled images", "best fixed caption"} <= set(methods)
    assert "accuracy" not in methods["transformer"]
    assert ",'=SUM(A1)" in (tmp_path / "scores/predictions.csv").read_text()


def test_the_arae_trains_from_a_caption_file_alone(micro_manifest, config, tmp_path):
    rows = pd.read_csv(micro_manifest)
    (tmp_path / "captions.txt").write_text(
        "".join(f"ID_{n}\t {text}\n" for n, text in enumerate(rows["caption"]))
    )
    model = sc.train(tmp_path / "captions.txt", tmp_path / "run", "tiny", config, "arae")
    assert model.stages == ("arae",)
    assert np.linalg.norm(model.text_space.encode(rows["caption"][:3]), axis=1) == pytest.approx(
        [1, 1, 1], abs=1e-5
    )
    with pytest.raises(sc.ModelError, match="no 'captioner' stage"):
        model.caption(micro_manifest.parent / rows["image"][0])


@pytest.mark.thorough
def test_the_paper_preset_trains_when_narrowed(micro_manifest, seeded_vgg, tmp_path):
    short = {"epochs": 1, "max_steps_per_epoch": 2, "max_validation_steps": 1, "batch_size": 2}
    narrow = {
        "filters": 4,
        "discriminator_filters": 4,
        "groups": 2,
        "halvings": 1,
        "discriminator_halvings": 1,
    }
    weights = {"perceptual_weights_file": seeded_vgg("vgg16"), "warmup_epochs": 0}
    config = {"data": {"image_size": 16}, "vqgan": short | narrow | weights}
    sc.train(micro_manifest, tmp_path, "paper", config, "vqgan")
    assert (pd.read_csv(tmp_path / "vqgan/history.csv")[["perceptual", "discriminator"]] > 0).all(axis=None)


@pytest.mark.parametrize(
    ("layer", "positive", "message"),
    [("Dermis", "inflammation", "only keratin, epidermis, dermis"), ("dermis", "inflamation", "nearest is")],
)
def test_a_mistyped_concept_is_refused_before_training(layer, positive, message, micro_manifest, tmp_path):
    config = {
        "concepts": {"define": {"red": {"layer": layer, "negative": ["normal"], "positive": [positive]}}}
    }
    with pytest.raises(sc.InputError, match=message):
        sc.train(micro_manifest, tmp_path / "run", "tiny", config)
    assert not (tmp_path / "run").exists()


def test_a_run_keeps_the_preset_that_it_began_with(micro_manifest, tmp_path, monkeypatch):
    sc.train(micro_manifest, tmp_path, "tiny", stages="familiarity")
    changed = presets()
    changed["tiny"]["data"]["image_size"] = 32
    monkeypatch.setattr("skincaption.settings.config.presets", lambda: changed)
    assert sc.train(micro_manifest, tmp_path, "tiny", stages="familiarity").settings.data.image_size == 64
    assert (
        sc.train(micro_manifest, tmp_path / "new", "tiny", stages="familiarity").settings.data.image_size
        == 32
    )


def test_a_run_of_the_first_release_resumes_with_the_preset_that_it_began_with(tmp_path, capsys):
    """It was cut off in the captioner's second epoch. `unbroken.npz` is how that release ended without the cut."""
    first = Path(__file__).parents[1] / "fixtures/format_1"
    shutil.unpack_archive(first / "small_run.tar.xz", tmp_path, filter="data")
    options = {"config": tmp_path / "config.toml", "stages": "vqgan,captioner"}
    model = sc.train(first / "data/manifest.csv", tmp_path / "run", **options)
    assert "captioner: resuming at epoch 2" in capsys.readouterr().err
    assert model.settings.captioner != resolve_settings("small", options["config"]).captioner
    for ours, unbroken in zip(
        model.captioner.get_weights(), read_weights(tmp_path / "unbroken.npz"), strict=True
    ):
        np.testing.assert_allclose(ours, unbroken, atol=1e-3)
    assert sc.train(first / "data/manifest.csv", tmp_path / "run", **options).settings == model.settings


def test_a_run_of_the_first_release_keeps_its_shipped_model(micro_manifest, tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1}')
    first, config = sc.load("shipped-1"), {"familiarity": {"augmented_copies": 0}}
    for _ in range(2):  # the second finds the folder as the first has left it
        tuned = sc.train(micro_manifest, tmp_path, None, config, "familiarity", start_from="shipped")
        assert (tuned.stages, tuned.settings.captioner) == (first.stages, first.settings.captioner)
        assert tuned.bundle.stages["captioner"].digest == first.bundle.stages["captioner"].digest


def test_the_plan_gives_each_stage_a_fate_and_a_reason(micro_run):
    start = sc.load(micro_run / "model")
    steps = plan(start.settings, start, ["features"], done=["arae"])
    assert (stages_to("train", steps), stages_to("drop", steps)) == (
        ["features", "arae"],
        ["concepts", "alignment"],
    )
    assert (steps["concepts"].reason, steps["vqgan"].action) == (
        "it learnt from 'features', which is trained anew",
        "keep",
    )
    larger = resolve_settings(start.settings, {"data": {"image_size": 32}})
    assert stages_to("keep", plan(larger, start, ["vqgan"])) == ["arae", "alignment"]


def test_check_says_that_the_parent_saw_the_test_slides(micro_run, micro_manifest, rewrite, capsys):
    sc.check(micro_manifest, start_from=micro_run / "model")
    assert "cannot test the tuned model" not in capsys.readouterr().err
    swapped = pd.read_csv(micro_run / "splits.csv")["split"].replace(
        {"test": "validation", "validation": "test"}
    )
    sc.check(rewrite(lambda rows: rows.assign(split=swapped)), start_from=micro_run / "model")
    assert "on the slides of 10 of the 10 test images" in capsys.readouterr().err
