"""What a model keeps, learns and records when it is tuned on a user's own patches."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import skincaption as sc
from skincaption.data.manifest import read_manifest
from skincaption.run.folder import Origin
from skincaption.run.plan import plan
from skincaption.run.request import read_request
from skincaption.stages.sparing import Sentence, Spared, stated_choices, training_sentences
from skincaption.store.locations import SHIPPED
from skincaption.synthetic import draw_patch, write_patches
from skincaption.text.tokenizer import padded
from skincaption.training.captioner import _scored

ROOT = Path(__file__).parents[2]
SKIN = (ROOT / "skincaption/text/skin_vocabulary.toml").read_text()
MARGIN = """"basal cell carcinoma" = "shows"

[[layers]]
name = "margin"
subject = "The margin"
terms = { "clear" = "is", "involved" = "is" }
"""


def rewritten(manifest, path, change):
    rows = pd.read_csv(manifest).drop(columns="mask")
    change(rows.assign(image=[manifest.parent / image for image in rows["image"]])).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    return write_patches(tmp_path_factory.mktemp("own"), 120, size=64, seed=7)


@pytest.mark.slow
def test_the_readmes_command_keeps_every_stage_and_records_the_parent(cli, monkeypatch, tmp_path, shipped):
    command = re.search(
        r"^skincaption (train .*--start-from.*?)(  #|$)", (ROOT / "README.md").read_text(), re.M
    )[1]
    manifest = write_patches(tmp_path / "patches", 12, size=64, seed=7)
    pd.read_csv(manifest).replace(r"epidermis [^.]*", "epidermis appears normal", regex=True).assign(
        slide=[*"aaaaaabbbccc"], patient=["Ada Doe"] * 6 + [*"xxxyyy"], field_um=160
    ).to_csv(manifest, index=False)
    # One epoch of one step, in the model that the command names.
    short = shutil.copytree(SHIPPED, tmp_path / "short") / "model.json"
    index = json.loads(short.read_text())
    index["settings"]["captioner"] |= {"epochs": 1, "min_steps_per_epoch": 0, "augmented_copies": 0}
    short.write_text(json.dumps(index))
    monkeypatch.setattr("skincaption.store.locations.SHIPPED", short.parent)
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli(*shlex.split(command))
    tuned, folder = sc.load(out.strip()), Path(out.strip())
    assert (status, tuned.stages, list(tuned.concepts)) == (0, shipped.stages, list(shipped.concepts))
    assert tuned.patch_settings.field_um == 160
    is_held = [
        all(map(np.array_equal, old.get_weights(), new.get_weights()))
        for old, new in zip(shipped.captioner.cells.readers, tuned.captioner.cells.readers, strict=True)
    ]
    assert is_held == [False, True, False]  # the epidermis is the same in every caption
    card = (folder / "README.md").read_text()
    assert "Fine-tuned on 6 images" in card
    assert "Pathology Atlas" in card
    assert shipped.notice in tuned.notice
    assert "ada doe" not in (card + (folder / "model.json").read_text()).lower()


@pytest.mark.slow
def test_a_new_finding_and_a_fourth_layer_are_learnt_and_travel_with_the_model(skin_model, patches, tmp_path):
    def extended(rows):
        is_inflamed = rows["caption"].str.contains("inflammation")
        caption = rows["caption"].str.replace("inflammation", "basal cell carcinoma")
        return rows.assign(
            caption=caption + np.where(is_inflamed, " The margin is involved.", " The margin is clear.")
        )

    manifest, vocabulary = rewritten(patches, tmp_path / "new.csv", extended), tmp_path / "own.toml"
    vocabulary.write_text(SKIN + MARGIN)
    config = {"data": {"vocabulary": vocabulary}, "captioner": {"min_steps_per_epoch": 10}}
    sc.train(manifest, tmp_path / "run", config=config, stages="captioner", start_from=skin_model)
    vocabulary.unlink()
    tuned = sc.load(tmp_path / "run/model")
    assert tuned.tokenizer.tokens[: len(skin_model.tokenizer.tokens)] == skin_model.tokenizer.tokens
    scores = sc.evaluate(manifest, tuned).results["captions"]["methods"]["transformer"]
    assert scores["findings"]["dermis"]["basal cell carcinoma"]["sensitivity"]["value"] > 0.7
    assert scores["balanced_accuracy"]["margin"]["value"] > 0.8
    assert sc.check(manifest, start_from=tmp_path / "run/model").loc["margin"].to_numpy().sum() == 120


@pytest.mark.slow
def test_free_text_is_learnt(skin_model, patches, tmp_path, capsys):
    texts = "Brisk lymphocytic infiltrate, 2 foci.", "Quiet stroma with no infiltrate."
    manifest = rewritten(
        patches,
        tmp_path / "free.csv",
        lambda rows: rows.assign(caption=np.where(rows["caption"].str.contains("inflammation"), *texts)),
    )
    tuned = sc.train(
        manifest,
        tmp_path / "run",
        None,
        {"captioner": {"min_steps_per_epoch": 30}},
        "captioner",
        start_from=skin_model,
    )
    assert "will write free text" in capsys.readouterr().err
    rows = pd.read_csv(manifest)
    assert np.mean([one.text for one in tuned.caption(rows["image"])] == rows["caption"]) > 0.85


@pytest.mark.slow
def test_tuning_on_benign_patches_does_not_unteach_dysplasia(skin_model, patches, tmp_path, capsys):
    larger = write_patches(tmp_path / "larger", 300, size=64, seed=8)
    benign = rewritten(
        larger,
        tmp_path / "benign.csv",
        lambda rows: rows[rows["caption"].str.contains("epidermis appears normal")],
    )
    tuned = sc.train(benign, tmp_path / "run", stages="captioner,concepts", start_from=skin_model)
    assert "the epidermis is 'normal' in every training caption" in capsys.readouterr().err
    lesions = pd.read_csv(patches).query("caption.str.contains('severe|full-thickness')")
    grades = [
        one.findings["epidermis"]
        for one in tuned.caption([patches.parent / name for name in lesions["image"]])
    ]
    assert grades.count("normal") < 0.1 * len(grades)
    np.testing.assert_array_equal(tuned.concepts["dysplasia"].normal, skin_model.concepts["dysplasia"].normal)


@pytest.mark.slow
def test_tuning_on_one_layer_moves_that_layer_and_leaves_the_rest(skin_model, patches, tmp_path):
    swapped = {"mild": "moderate", "moderate": "mild"}

    def corrected(rows):
        epidermis = rows["caption"].str.extract(r"(The epidermis [^.]*\.)")[0]
        return rows.assign(
            caption=epidermis.str.replace("mild|moderate", lambda word: swapped[word[0]], regex=True)
        )

    manifest, config = (
        rewritten(patches, tmp_path / "own.csv", corrected),
        {"captioner": {"epochs": 6, "min_steps_per_epoch": 30, "tuning_share": 0.3}},
    )
    tuned = sc.train(manifest, tmp_path / "run", None, config, "captioner", start_from=skin_model)
    unseen = [draw_patch((5, index), 64).image for index in range(100)]
    before, after = (
        pd.DataFrame(one.findings for one in model.caption(unseen)) for model in (skin_model, tuned)
    )
    was_mild = before["epidermis"] == "mild dysplasia"
    assert was_mild.sum() >= 8
    assert (after["epidermis"][was_mild] == "moderate dysplasia").mean() > 0.7
    assert (before == after)[["keratin", "dermis"]].mean().min() > 0.85


def test_a_missing_layer_gets_a_filler_that_is_not_scored(micro_manifest, tmp_path):
    lone = "The epidermis appears normal."
    manifest = read_manifest(
        rewritten(micro_manifest, tmp_path / "one.csv", lambda rows: rows.assign(caption=lone))
    )
    sentences = [
        [[first, 9]] * len(layer.findings) for first, layer in enumerate(manifest.vocabulary.layers, 4)
    ]
    alone, filled = (
        training_sentences(manifest, manifest.rows[:1], sentences, None, list, every)
        for every in (False, True)
    )
    assert alone == [[Sentence([5, 9])]]
    tokens = padded([[token for sentence in filled[0] for token in sentence.tokens]])
    assert tokens.tolist() == [[2, 4, 9, 5, 9, 6, 9, 3]]
    assert np.asarray(_scored(tokens, Spared(filled, 8, 10)[np.arange(1)])).tolist() == [
        [2, 0, 0, 5, 9, 0, 0, 3]
    ]


def test_beside_a_lacking_finding_the_softmax_is_over_the_stated_ones_alone(micro_manifest):
    spelt, lacking = {"x": [4, 5, 9], "y one": [4, 6, 7, 9], "y two": [4, 6, 8, 9]}, {"x", "y two"}
    captions = [[Sentence(spelt[one], stated_choices(spelt, one, lacking))] for one in ("y one", "x")]
    stated, other = Spared(captions, 6, 10)[np.arange(2)]
    assert [np.flatnonzero(~place).tolist() for place in stated[1:3]] == [[6], [7]]
    assert not stated[[0, 3, 4]].any() and not other.any()

    manifest = read_manifest(micro_manifest)
    known = sc.Vocabulary(layers=[{"name": "dermis", "subject": "It", "terms": {"absent": "is"}}])
    sentences = [
        [[place, 999] for place in range(len(layer.findings))] for layer in manifest.vocabulary.layers
    ]
    as_new = training_sentences(manifest, manifest.rows, sentences, known, list, True)
    assert not Spared(as_new, 8, 1000)[np.arange(60)].any()
    assert Spared(
        training_sentences(manifest, manifest.rows, sentences, manifest.vocabulary, list, True), 8, 1000
    )[np.arange(60)].any()


def test_check_says_what_would_be_lost_and_how_to_add_a_finding(micro_manifest, tmp_path, capsys):
    def with_new_words(rows):
        rows.loc[0, "caption"] = "The epidermis appears normal. The dermis shows basal cell carcinoma."
        rows.loc[1, "caption"] = "The epidermis appears normal. The dermis shows inflamation."
        return rows

    sc.check(
        rewritten(micro_manifest, tmp_path / "new.csv", with_new_words),
        start_from="shipped",
        stages="captioner,features",
    )
    notes = capsys.readouterr().err
    assert '`"basal cell carcinoma" = "shows"` under the [layers.terms] of dermis' in notes
    assert "solar damaged" not in notes.split("Before training")[0]
    assert "the nearest is 'inflammation'" in notes
    assert "the stage 'concepts' will be lost, as it learnt from 'features'" in notes
    assert "too few to learn from" in notes


def test_the_shipped_captioner_outlasts_a_new_segmenter_but_cannot_do_without_one(
    shipped, micro_manifest, tmp_path
):
    steps = plan(shipped.settings, shipped, ["segmenter"])
    assert (steps["segmenter"].action, steps["captioner"].action) == ("train", "keep")
    own = shipped.bundle.stages["segmenter"]
    stages = shipped.bundle.stages | {
        "segmenter": replace(own, weights=[array * 0.99 for array in own.weights])
    }
    assert sc.Model(replace(shipped.bundle, stages=stages)).stages == shipped.stages

    with pytest.raises(sc.InputError, match="'captioner' learns from 'segmenter', which this run lacks"):
        sc.train(
            micro_manifest,
            tmp_path,
            None,
            {"captioner": {"by_layer": True}},
            "captioner",
            start_from="shipped-2",
        )


def test_a_preset_leaves_a_parent_s_way_of_reading_as_it_is():
    for name, expected in (("shipped", True), ("shipped-2", False)):
        request = read_request(Origin.now(), "small", None, "captioner", None, name, None)
        assert request.settings.captioner.by_layer == expected
