"""An encoder gets the pixels that its files ask for, and a model knows its own encoder's features from others."""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from PIL import Image

import skincaption as sc
from skincaption.losses.backbones import Preset
from skincaption.settings.config import Settings
from skincaption.stages import StagedModel
from skincaption.stages.encoders import Encoder, FrozenEncoder
from skincaption.store.bundle import Bundle

DINO, SETTINGS = "facebook/dinov2-small", Settings()
FIXTURES = Path(__file__).parents[1] / "fixtures"
Y, X = np.mgrid[:256, :256]
PICTURE = np.stack([X, Y, X * Y % 251], axis=-1).astype(np.uint8)[None]


@pytest.fixture(scope="module")
def renamed_dino(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        (folder / name).symlink_to(huggingface_hub.hf_hub_download(DINO, name))
    return folder


@pytest.mark.slow
def test_dinov2_gives_the_features_of_transformers_under_any_name(renamed_dino):
    # From AutoImageProcessor and AutoModel: the mean of the patch tokens in last_hidden_state.
    expected = [-1.902, 1.724, -1.499, -1.039, -0.980, 0.315]
    w = Encoder(renamed_dino, SETTINGS).features(PICTURE, []).mean(axis=(0, 1, 2))
    np.testing.assert_allclose(
        w[:6], expected, atol=0.05
    )  # Keras interpolates the positions a little otherwise


@pytest.mark.slow
def test_a_model_that_learnt_from_guessed_preprocessing_still_gets_it(renamed_dino):
    """The fixture is what version 0.2 made of its probe and of PICTURE, with hf://facebook/dinov2-small."""
    probe, expected = np.split(np.load(FIXTURES / "dinov2_0.2.npy"), [2])
    details = {"kind": "hub", "name": f"hf://{DINO}", "shape": [8, 8, 384]}
    stage = FrozenEncoder.Record(**details), [np.zeros(384, "float32"), np.ones(384, "float32"), probe]
    fitted = opened(stage, Encoder(renamed_dino, SETTINGS))
    np.testing.assert_allclose(fitted.features(PICTURE, [PICTURE[0]]).mean(axis=(1, 2)), expected, atol=2e-3)


MEAN, DEVIATION = np.array([0.707, 0.576, 0.722]), np.array([0.2, 0.25, 0.18])
STATED = {"image_mean": [*MEAN], "image_std": [*DEVIATION], "resample": 3}
TIMM = {"mean": [*MEAN], "std": [*DEVIATION], "interpolation": "bicubic"}
KERAS = {"scale": [*(1 / 255 / DEVIATION)], "offset": [*(-MEAN / DEVIATION)], "interpolation": "bicubic"}


@pytest.mark.parametrize(
    ("name", "content", "resized"),
    [
        ("preprocessor_config", STATED | {"size": 32}, 32),
        ("preprocessor_config", STATED | {"size": {"height": 32, "width": 32}}, 32),
        (
            "preprocessor_config",
            STATED | {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": 32},
            40,
        ),
        ("config", {"pretrained_cfg": TIMM | {"input_size": [3, 32, 32], "crop_pct": 0.8}}, 40),
        ("image_converter", {"config": KERAS | {"image_size": [32, 32]}}, 32),
    ],
)
def test_each_library_s_way_of_stating_the_preprocessing_is_read(tmp_path, name, content, resized):
    (tmp_path / f"{name}.json").write_text(json.dumps(content))
    preprocessing, margin = Preset(str(tmp_path)).preprocessing(), (resized - 32) // 2
    whole = np.asarray(Image.fromarray(PICTURE[0]).resize((resized, resized), Image.Resampling.BICUBIC))
    expected = (whole[margin : margin + 32, margin : margin + 32] / 255 - MEAN) / DEVIATION
    fed = preprocessing.standardised(preprocessing.cropped(PICTURE) / 127.5 - 1)
    np.testing.assert_allclose(fed[0], expected, atol=1e-5)


def test_a_revision_is_downloaded_and_a_network_that_keras_lacks_points_to_other_ways(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda name, revision, **_: asked.append((name, revision)) or tmp_path,
    )
    (tmp_path / "config.json").write_text('{"architecture": "vit_large_patch16_224"}')
    with pytest.raises(sc.InputError, match=r"(?s)Keras cannot load.*a function.*\.npz or \.h5"):
        Encoder("hf://owner/name@v2", SETTINGS).features(PICTURE, [])
    assert asked == [("owner/name", "v2")]


def test_a_network_that_states_no_preprocessing_is_not_guessed_at(tmp_path):
    import keras_nlp

    keras_nlp.models.ViTBackbone((16, 16, 3), 8, 1, 1, 4, 4).save_to_preset(str(tmp_path))
    with pytest.raises(sc.InputError, match=r"Put a preprocessor_config\.json"):
        Encoder(tmp_path, SETTINGS).features(PICTURE, [])
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(STATED | {"size": 16}))
    assert Encoder(tmp_path, SETTINGS).features(PICTURE, []).shape == (1, 2, 2, 4)


def saved(path, rows):
    path.parent.mkdir(exist_ok=True)
    np.savez(path, features=rows, images=[f"{number}.png" for number in range(len(rows))])
    return Encoder(path, SETTINGS)


@pytest.fixture
def z_scored(tmp_path):
    """Features of 120 images, and the stage that learnt from the first 100."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(120, 12)) @ rng.normal(size=(12, 64)) + rng.normal(size=(120, 64))
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    return rows, FrozenEncoder.fitted(
        saved(tmp_path / "training/features.npz", rows[:100]), rows[:100, None, None]
    )


def test_centred_features_are_told_from_noise_and_from_other_encoders(z_scored, tmp_path):
    (rows, stage), rng = z_scored, np.random.default_rng(1)
    assert opened(stage, saved(tmp_path / "new.npz", rows[100:])).given
    for other in (rng.normal(size=rows.shape), rng.permutation(rows, axis=1), 10 * rows):
        with pytest.raises(sc.ModelError, match="other features"):
            _ = opened(stage, saved(tmp_path / "other.npz", other)).given


def test_each_slide_gets_the_file_beside_it(z_scored, tmp_path):
    rows, stage = z_scored
    saved(tmp_path / "a/features.npz", rows[100:110])
    saved(tmp_path / "b/features.npz", rows[110:])
    fitted = opened(stage, None)
    found = fitted.features(None, [tmp_path / "a/0.png", tmp_path / "b/0.png"])
    np.testing.assert_allclose(found, fitted.standardised(rows[[100, 110], None, None]), atol=1e-6)


def opened(stage, given):
    return FrozenEncoder(StagedModel(Bundle(SETTINGS, {}, {}), given), *stage)
