"""The model in the box, and the other names that `load` takes."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import skincaption as sc
from skincaption.data.masks import DERMIS, EPIDERMIS, KERATIN
from skincaption.settings.config import resolve_settings
from skincaption.stages import STAGES
from skincaption.store.locations import SHIPPED
from skincaption.synthetic import draw_patch


def test_it_is_small_whole_and_made_with_the_small_preset(shipped):
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 25e6
    assert shipped.stages == STAGES[1:]
    assert shipped.settings == resolve_settings(
        "small",
        {
            "captioner": {"by_layer": True, "optimizer": "adam"},
            "prior": {"draws_pixels": True, "sampling_steps": 9},
        },
    )
    assert len(shipped.concept_scores(draw_patch(0).image).columns) == 5


def test_it_beats_the_best_baseline_on_the_generated_test_images(shipped, shared):
    rows = pd.read_csv(shared / "data/iec-generated/manifest.csv").query("split == 'test'")[::5]
    captions = shipped.caption([shared / "data/iec-generated" / image for image in rows["image"]])
    truth = pd.DataFrame([sc.Vocabulary.load().parse(text).findings for text in rows["caption"]])
    assert (pd.DataFrame([one.findings for one in captions]) == truth).mean(axis=None) > 0.761


def test_normal_skin_from_other_laboratories_is_normal_and_not_flagged(shipped, shared, tmp_path):
    for name, mpp in (("skin.jpg", 0.5), ("44yr_4x.PNG", 2.21)):
        patches = sc.extract_patches(shared / "data/slides" / name, tmp_path, mpp=mpp)
        captions = shipped.caption([tmp_path / image for image in patches["image"]])
        assert np.mean([one.findings["epidermis"] == "normal" for one in captions]) >= 0.8
        assert np.mean([bool(one.flag) for one in captions]) <= 0.2


def test_real_carcinoma_in_situ_is_not_called_normal(shipped, shared):
    rows = pd.read_csv(shared / "data/real-iec/grades.csv").query("grade == 'high'")
    captions = shipped.caption([shared / "data/real-iec" / image for image in rows["image"]])
    assert sum(not one.findings["epidermis"].startswith(("normal", "mild")) for one in captions) >= 6


@pytest.mark.parametrize("name", ["shipped", "shipped-2"])
def test_a_caption_never_contradicts_its_probabilities(name):
    normal, lesion = (
        draw_patch(0, findings={"epidermis": one}).image for one in ("normal", "full-thickness dysplasia")
    )
    captions = sc.load(name).caption(np.linspace(lesion, normal, 16).astype(np.uint8))
    high = np.array([list(one.probabilities["epidermis"].values())[2:] for one in captions]).sum(axis=1)
    is_lesion = np.array([not one.findings["epidermis"].startswith(("normal", "mild")) for one in captions])
    assert is_lesion.any() and not is_lesion.all()
    np.testing.assert_array_equal(is_lesion, high > 0.5)
    assert not any(
        "epidermis" in one.unsure for one, share in zip(captions, high, strict=True) if share > 0.6
    )


def test_the_second_paper_s_method_needs_no_training(shipped):
    text = "The upper layer shows thin keratosis. The epidermis appears normal. The dermis appears normal."
    assert shipped.text_space.decode(shipped.text_space.encode(text)) == [text]
    captions = shipped.caption([draw_patch(seed).image for seed in range(8)], method="arae")
    assert all(len(one.findings) == 3 for one in captions) and len({*map(str, captions)}) > 2


def test_radiology_is_flagged(shipped, shared):
    captions = shipped.caption(sorted((shared / "data/medpix/images").iterdir())[::50])
    assert np.mean([bool(one.flag) for one in captions]) >= 0.95


def test_the_caption_command_states_the_limits_and_flags(shipped, cli, tmp_path):
    patch = shipped.draw("The epidermis shows mild dysplasia.", 1)[0]
    pictures = {"upright": patch, "turned": patch[::-1], "glass": np.full_like(patch, 240)}
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    status, out, err = cli("caption", *(tmp_path / f"{name}.png" for name in pictures), "--json")
    flags = [result["flag"] for result in json.loads(out)]
    assert (status, flags[:2], bool(flags[2])) == (0, [None, "not upright"], True)
    assert (err.count("checked by no pathologist"), err.count("Do not trust")) == (1, 2)


def test_a_copy_keeps_the_card_and_its_credit(shipped, tmp_path):
    shipped.save(tmp_path)
    assert "S. M. Thomas" in (tmp_path / "README.md").read_text()
    assert sc.load(tmp_path).notice == shipped.notice


def test_a_hub_name_downloads_only_data(cli, monkeypatch, tmp_path):
    asked = []

    def download(repository, revision, allow_patterns):
        asked.append((repository, revision, {pattern.rsplit(".")[-1] for pattern in allow_patterns}))
        if repository == "lab/absent":
            raise OSError("404")
        return SHIPPED if repository == "lab/skin" else tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert "captioner" in sc.load("hf://lab/skin@v2").stages
    assert asked == [("lab/skin", "v2", {"json", "npz", "md"})]
    assert (
        "hf://lab/other is not a skincaption model" in cli("caption", "a.png", "--model", "hf://lab/other")[0]
    )
    with pytest.raises(sc.ModelError, match="Cannot download hf://lab/absent"):
        sc.load("hf://lab/absent")


def test_a_program_s_own_graph_and_precision_do_not_change_the_weights(shipped):
    import keras
    import tensorflow as tf

    model, pixels = sc.load(), np.stack([draw_patch(seed).image for seed in range(2)])
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        tf.function(lambda: model.vqvae.decode(tf.zeros((2, 4, 4), tf.int32))).get_concrete_function()
    finally:
        keras.config.set_dtype_policy("float32")
    np.testing.assert_array_equal(model.encode(pixels), shipped.encode(pixels))


def test_another_dermis_changes_only_the_last_sentence(shipped):
    plain, inflamed = (
        [draw_patch(seed, findings={"epidermis": "normal", "dermis": one}) for seed in range(6)]
        for one in ("normal", "inflammation")
    )
    texture = np.stack([np.tile(one.image[-64:], (4, 1, 1)) for one in inflamed])
    images = np.stack([one.image for one in plain])
    grafted = np.where(shipped.segment(images)[..., None] == DERMIS, texture, images)
    before, after = (
        pd.DataFrame([one.findings for one in shipped.caption(each)]) for each in (images, grafted)
    )
    assert (after["dermis"] != before["dermis"]).sum() >= 4
    assert (after == before)[["keratin", "epidermis"]].sum(axis=None) >= 11


def test_attention_stays_on_each_sentence_s_own_layer(shipped):
    image = draw_patch(0, findings={"dermis": "normal"}).image
    squares = shipped.segment(image)[0].reshape(8, 32, 8, 32)
    for layer, (_, weights) in zip((KERATIN, EPIDERMIS, DERMIS), shipped.attention(image)[0], strict=True):
        assert weights[(squares == layer).any(axis=(1, 3))].sum() == pytest.approx(1, abs=1e-4)


def test_its_captioner_takes_plain_codes_and_travels_with_what_it_reads(shipped):
    images = [draw_patch(seed).image for seed in range(4)]
    texts = [
        shipped.tokenizer.decode(row)
        for row in np.asarray(shipped.captioner.generate(shipped.encode(images)))
    ]
    assert all(len(shipped.vocabulary.parse(text).findings) == 3 for text in texts) and len(set(texts)) > 1
    own = sc.Model.from_parts(shipped.vqvae, captioner=shipped.captioner, tokenizer=shipped.tokenizer)
    assert [*map(str, own.caption(images))] == [*map(str, shipped.caption(images))]
