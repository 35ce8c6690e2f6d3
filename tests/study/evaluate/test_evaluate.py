import json

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import pairwise_distances_argmin

import skincaption as sc
from skincaption import report
from skincaption.data.manifest import read_manifest
from skincaption.metrics.baselines import thumbnails
from skincaption.report.style import save
from skincaption.study.evaluate.images import FeatureNetwork
from skincaption.synthetic import draw_patch

CHANCE = {"keratin": 1 / 11, "epidermis": 1 / 5, "dermis": 1 / 3}


@pytest.fixture(scope="module")
def evaluated(skin_manifest, skin_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation")
    return sc.evaluate(skin_manifest, skin_model, out=out), out


def test_captions_are_right_on_unseen_patches_and_at_chance_on_shuffled_ones(evaluated):
    methods = evaluated[0].results["captions"]["methods"]
    for layer, chance in CHANCE.items():
        assert methods["transformer"]["accuracy"][layer]["value"] > 0.75
        for blind in ("transformer, shuffled images", "arae, shuffled images", "commonest caption"):
            assert methods[blind]["accuracy"][layer]["value"] == pytest.approx(chance, abs=0.08)
    for method in ("transformer", "arae"):
        assert methods[method]["lead_over_shuffled"]["mean_accuracy"]["low"] > 0.1
    # The token score flatters: it is high even for a model that is shown the wrong image.
    token_scores = [
        methods[name]["teacher_forced_token_accuracy"]
        for name in ("transformer, shuffled images", "transformer")
    ]
    assert 0.8 < token_scores[0] < token_scores[1]


def test_images_and_concepts_are_measured(evaluated):
    results = evaluated[0].results
    assert results["images"]["is_fid"] is False
    tested, trained = (results["images"]["splits"][split] for split in ("test", "train"))
    assert tested["features"]["psnr"] > 18
    assert trained["vqgan"]["codes_used"] > 0.9 * 256
    for splits in results["concepts"].values():
        assert list(splits) == ["train", "validation", "test"]
        assert splits["test"]["accuracy"] > 0.9


def test_the_folder_holds_the_same_results(evaluated):
    evaluation, out = evaluated
    assert json.loads((out / "evaluation.json").read_text()) == evaluation.results
    assert "this is not FID" in (out / "evaluation.txt").read_text()
    assert len(pd.read_csv(out / "predictions.csv")) == evaluation.results["n"]
    assert {path.stem for path in out.glob("*.png")} == {
        "caption_scores",
        "concept_accuracy",
        "confusion_transformer",
        "confusion_arae",
    }


@pytest.mark.parametrize(("low", "high", "said"), [(0.4, 0.6, "95% interval"), (None, None, "no interval")])
def test_the_figure_claims_an_interval_only_if_it_has_one(low, high, said):
    figure = report.caption_scores({"arae": {"imageclef_bleu": {"value": 0.5, "low": low, "high": high}}})
    assert said in figure.get_supxlabel()


def test_slides_that_the_model_has_seen_are_not_scored_as_test(micro_run, micro_manifest, tmp_path):
    rows = read_manifest(micro_manifest).rows.assign(image=lambda rows: rows["path"])[
        ["image", "slide", "caption", "split"]
    ]
    rows.to_csv(tmp_path / "all.csv", index=False)
    results = sc.evaluate(tmp_path / "all.csv", micro_run / "model", "all").results
    assert results["n"] == (rows["split"] == "test").sum()
    assert {kind: one["n"] for kind, one in results["generated"].items() if kind != "drawn"} == dict.fromkeys(
        ["rendered", "edited"], results["n"]
    )
    assert list(results["images"]["splits"]["all"]) == ["fine", "vqgan", "features"]
    assert f"{60 - results['n']} images are left out" in results["notes"][0]
    rows.replace({"split": {"train": "test", "test": "train"}}).to_csv(tmp_path / "swapped.csv", index=False)
    with pytest.raises(sc.InputError, match="trained or chosen on every slide"):
        sc.evaluate(tmp_path / "swapped.csv", micro_run / "model")


@pytest.mark.thorough
def test_inception_and_hub_features(tmp_path):
    keras.applications.InceptionV3(include_top=False, weights=None).save_weights(
        tmp_path / "inception.weights.h5"
    )
    batch = np.stack([draw_patch(seed, 64).image for seed in range(2)])
    for name, file, width in (
        ("inception", tmp_path / "inception.weights.h5", 2048),
        ("hf://timm/resnet18.a1_in1k", None, 512),
        ("hf://facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056", None, 384),
    ):
        network = FeatureNetwork(name, file)
        vectors = np.asarray(network.extract(batch))
        assert (vectors.shape, network.is_inception) == ((2, width), name == "inception")
        assert (vectors[0] != vectors[1]).any()


def test_the_nearest_image_baseline_agrees_with_the_published_one(shared):
    data = read_manifest(shared / "data/iec-generated/manifest.csv")
    known, tested = (data.rows[data.rows["split"] == split] for split in ("train", "test"))
    pixels = (thumbnails(list(rows["path"]), 256) for rows in (tested, known))
    nearest = known.index[pairwise_distances_argmin(*pixels)]
    right = data.findings.loc[nearest].to_numpy() == data.findings.loc[tested.index].to_numpy()
    assert right.mean(axis=0) == pytest.approx([0.661, 0.643, 0.711], abs=0.02)


def test_explore_draws_every_figure(micro_run, micro_manifest, tmp_path, cli):
    status, out, _ = cli("explore", micro_manifest, "--model", micro_run / "model", "--out", tmp_path)
    names = "reconstructions code_textures nearest_codes captions attention"
    names += " umap_findings umap_images interpolations concept_sweeps drawings"
    assert (status, out.split()) == (0, [str(tmp_path / f"{name}.png") for name in names.split()])
    for path in out.split():
        assert np.asarray(Image.open(path).convert("L")).std() > 5


def test_text_in_a_figure_is_never_a_formula(tmp_path):
    text = r"costs $\undefined{$ <script>"
    figure = report.caption_examples([draw_patch(0, 32).image], [text], [text])
    assert save(figure, tmp_path / "a.png").exists()
    assert text in [one.get_text() for axes in figure.axes for one in axes.texts]


def test_two_models_are_compared_image_by_image(skin_model, skin_manifest, micro_run, cli, tmp_path):
    skin_model.save(tmp_path / "good")
    rows = pd.read_csv(skin_manifest)[-60:].drop(columns="mask")
    rows.assign(image=[skin_manifest.parent / image for image in rows["image"]]).to_csv(
        tmp_path / "few.csv", index=False
    )
    models = "--model", micro_run / "model", "--model", tmp_path / "good"
    status, out, _ = cli(
        "evaluate",
        tmp_path / "few.csv",
        *models,
        "--split",
        "all",
        "--include-seen",
        "--out",
        tmp_path / "scores",
    )
    assert (status, "second less first" in out) == (0, True)
    difference = json.loads((tmp_path / "scores/evaluation.json").read_text())["comparison"]["difference"][
        "accuracy"
    ]["dermis"]
    table = pd.read_csv(tmp_path / "scores/predictions.csv")
    first, second = (
        table[column].eq(table["dermis_truth"]).mean() for column in ("dermis_finding", "dermis_finding_2")
    )
    assert difference["value"] == pytest.approx(second - first)
    assert difference["low"] > 0
