import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.run import export, exported_pixels
from skincaption.settings.config import resolve_settings
from skincaption.slides.epidermis import judge
from skincaption.stages.familiarity import Familiarity
from skincaption.synthetic import draw_patch
from skincaption.text.tokenizer import Tokenizer

pytestmark = pytest.mark.slow

MICRO = Path(__file__).parents[1] / "fixtures/format_1/run/model"
IMAGES = np.stack([draw_patch(seed).image for seed in range(5)])
ALONE = """
import sys
sys.modules.update(dict.fromkeys(["skincaption", "keras_nlp", "tensorflow_text"]))
import keras, numpy as np, tensorflow as tf
saved, images = tf.saved_model.load("saved"), np.load("images.npy")
codes, w = saved.encode(images), saved.embed(images)
layer = keras.layers.TFSMLayer("saved", call_endpoint="caption")
np.savez(
    "results.npz", caption=saved.caption(images).numpy().astype("S"), layer=layer(images).numpy().astype("S"),
    wide=saved.caption(np.load("wide.npy")).numpy().astype("S"), names=saved.concept_names.numpy().astype("S"),
    encode=codes, decode=saved.decode(codes[:1]), embed=w, render=saved.render(w[:1]),
    reconstruct=saved.reconstruct(images), draw=saved.draw(["The epidermis shows full-thickness dysplasia."]),
    flag=saved.flag(np.concatenate([images[:, ::-1], np.full_like(images, 240), images])).numpy().astype("S"),
    scores=saved.concept_scores(images),
)
"""


def texts(captions):
    return [caption.text.encode() for caption in captions]


def is_same_layout(picture, own_and_other):
    """Rounding can change one drawn code and so the cells after it, so squares of 16 px are compared."""
    squares = (picture.astype(float) - own_and_other).reshape(2, 16, 16, 16, 16, 3).mean(axis=(2, 4))
    own, other = np.abs(squares).mean(axis=(1, 2, 3))
    return own < other / 5


def test_the_export_gives_the_same_results_with_tensorflow_alone(cli, tmp_path):
    assert cli("export", "--out", tmp_path / "saved")[:2] == (0, f"{tmp_path / 'saved'}\n")
    wide = np.pad(IMAGES.repeat(2, 1).repeat(2, 2), ((0, 0), (0, 0), (45, 46), (0, 0)), "reflect")
    np.save(tmp_path / "images.npy", IMAGES)
    np.save(tmp_path / "wide.npy", wide)
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, check=True)
    results, model = np.load(tmp_path / "results.npz"), sc.load(tmp_path / "saved")
    assert list(results["caption"]) == list(results["layer"]) == texts(model.caption(IMAGES))
    assert len(set(results["caption"])) > 2
    flags = [one.flag or "" for one in model.caption([*IMAGES[:, ::-1], *np.full_like(IMAGES, 240), *IMAGES])]
    assert (list(results["flag"].astype(str)), all(flags[:10])) == (flags, True)
    assert list(results["wide"]) == texts(model.caption(wide))
    assert (results["encode"] == model.encode(IMAGES)).mean() > 0.999
    assert is_same_layout(results["decode"], model.decode(results["encode"][:2]))
    assert np.abs(results["reconstruct"].astype(int) - model.reconstruct(IMAGES)).mean() < 0.1
    assert model.caption(results["draw"])[0].findings["epidermis"].startswith(("severe", "full"))
    np.testing.assert_allclose(results["embed"], model.embed(IMAGES), atol=1e-3)
    assert is_same_layout(results["render"], model.render(results["embed"][:2]))
    scores = model.concept_scores(IMAGES)
    np.testing.assert_allclose(results["scores"], scores, atol=1e-3)
    assert list(results["names"].astype(str)) == list(scores)


def test_greedy_and_arae_captions_are_exported_and_replace_an_earlier_export(tmp_path):
    bundle = sc.load(MICRO).bundle
    greedy = resolve_settings(bundle.settings, {"captioner": {"decoding": "greedy"}})
    warm_up = tmp_path / "saved/assets.extra/tf_serving_warmup_requests"
    for names in (("vqgan", "captioner"), ("arae", "alignment")):
        model = sc.Model(
            replace(bundle, settings=greedy, stages={name: bundle.stages[name] for name in names})
        )
        saved = tf.saved_model.load(sc.export(tmp_path / "saved", model))
        assert warm_up.exists() == ("arae" in names)
        warm_up.write_text("the user's")
        assert list(saved.caption(IMAGES).numpy()) == texts(model.caption(IMAGES))
        assert "vqgan" not in names or (saved.encode(IMAGES) == model.encode(IMAGES)).numpy().mean() > 0.98
        assert (hasattr(saved, "encode"), sc.load(tmp_path / "saved").stages) == ("vqgan" in names, names)


TOKENS = [*"_?<>", "é", "b", "##c", "2", "5", *".-/,()!'"]


@given(st.lists(st.integers(0, len(TOKENS)), min_size=1, max_size=14))
def test_text_is_written_as_the_tokenizer_writes_it(ids):
    (text,) = export._as_text(tf.constant([ids]), TOKENS).numpy()
    assert text.decode() == Tokenizer(TOKENS).decode(ids)


@pytest.mark.parametrize("shape", [(64, 64), (200, 131), (30, 47)])
def test_images_are_scaled_as_the_library_scales_them(shape):
    image = IMAGES[0, -shape[0] :, : shape[1]]
    np.testing.assert_allclose(exported_pixels.fitted(image[None], 64)[0], read_image(image, 64), atol=1)


@pytest.mark.parametrize("name", ["shipped-1", "shipped"])
def test_the_flag_is_the_library_s_on_real_skin_and_on_radiology(name, shared):
    skin, scans = (sorted(shared.glob(f"data/{folder}/images/*")) for folder in ("real-skin", "medpix"))
    upright = np.stack([read_image(path, 256) for path in (*skin[::10], *scans[:4])])
    dermis = np.tile(upright[:12, -64:], (1, 4, 1, 1))
    images, stage = np.concatenate([upright, upright[:6, ::-1], dermis]), sc.load(name).stage(Familiarity)
    flags = [flag or "" for flag in stage.flags(images)]
    assert list(exported_pixels.flags(stage, tf.constant(images)).numpy().astype(str)) == flags
    assert {"", "not upright"} < set(flags)
    assert ("no epidermis" in flags) == stage.record.needs_epidermis
    probabilities = [*map(judge._patch_probability, images)]
    np.testing.assert_allclose(exported_pixels.epidermis_probabilities(images), probabilities, atol=0.01)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "variables").mkdir()
    with pytest.raises(sc.InputError, match="holds other files"):
        sc.export(tmp_path, MICRO)
