"""Taking Keras networks out of a model, and making a model of one's own."""

import functools
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import skincaption as sc
from skincaption import layers, models
from skincaption.data.images import read_image
from skincaption.settings.schema import read_toml
from skincaption.stages.concepts import Concepts
from skincaption.stages.vqgan import VQGAN

PARTS = ("vqvae", "captioner", "tokenizer", "vocabulary", "feature_autoencoder", "concepts")


@pytest.fixture
def model(micro_run):
    return sc.load(micro_run / "model")


@pytest.fixture(scope="module")
def images(micro_manifest):
    return np.stack(
        [read_image(micro_manifest.parent / one, 16) for one in pd.read_csv(micro_manifest)["image"]]
    )


def test_a_vqvae_from_plain_fit_goes_on_to_captions_and_an_export(
    images, micro_manifest, micro_config, tmp_path
):
    keras.utils.set_random_seed(0)
    vqvae, pixels = (
        models.VQVAE(4, 1, 16, 4, None, False, pixel_block=2, decay=0.9),
        images / np.float32(127.5) - 1,
    )
    vqvae.compile("adam", "mse")
    first, last = vqvae.fit(pixels, pixels, batch_size=10, epochs=2, verbose=0).history["loss"]
    own = sc.Model.from_parts(vqvae=vqvae, image_size=16)
    config = {"captioner": read_toml(micro_config)["captioner"]}
    trained = sc.train(micro_manifest, tmp_path / "run", "tiny", config, "captioner", start_from=own)
    assert (last < first, own.stages, trained.stages) == (True, ("vqgan",), ("vqgan", "captioner"))
    for name, one in {"own": own, "trained": trained}.items():
        saved = tf.saved_model.load(sc.export(tmp_path / name, model=one))
        np.testing.assert_array_equal(saved.encode(images), vqvae.encode(pixels))
    assert [text.decode() for text in saved.caption(images).numpy()] == [
        one.text for one in trained.caption(images)
    ]


def test_a_model_of_another_s_parts_gives_its_results(model, images, tmp_path):
    sc.Model.from_parts(image_size=16, **{name: getattr(model, name) for name in PARTS}).save(
        tmp_path / "copy"
    )
    copy = sc.load(tmp_path / "copy")
    assert [one.text for one in copy.caption(images)] == [one.text for one in model.caption(images)]
    pd.testing.assert_frame_equal(copy.concept_scores(images), model.concept_scores(images))
    assert copy.stage(Concepts).definitions == model.stage(Concepts).definitions
    assert model.concepts["dysplasia"].direction.shape == (8,)


def test_the_networks_are_those_that_the_model_uses(model, images):
    features = model.vqvae.quantizer.prepare(model.vqvae.encoder(images / np.float32(127.5) - 1))
    np.testing.assert_allclose(model.feature_autoencoder.encode(features), model.embed(images), atol=1e-4)
    texts = [model.tokenizer.decode(row) for row in model.captioner.generate(model.encode(images[:3]))]
    assert texts == [one.text for one in model.caption(images[:3], decoding="greedy")]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda model: {"vqvae": model.captioner}, "must be a skincaption.models.VQVAE"),
        (lambda model: {"captioner": model.captioner}, "needs its tokenizer"),
        (lambda model: {"tokenizer": model.tokenizer}, "needs its captioner"),
        (
            lambda model: {
                "captioner": models.CaptionTransformer(99, blocks=1),
                "tokenizer": model.tokenizer,
            },
            "codebook_size is 99, but the vqvae gives 16",
        ),
        (lambda model: {"feature_autoencoder": model.feature_autoencoder, "image_size": 32}, "grid is 4"),
        (lambda model: {"concepts": model.concepts}, "need the feature_autoencoder"),
        (lambda model: {"image_size": 18}, "multiple of"),
    ],
)
def test_parts_that_do_not_fit_are_refused(parts, message, model):
    with pytest.raises(sc.InputError, match=message):
        sc.Model.from_parts(**{"vqvae": model.vqvae, "image_size": 16} | parts(model))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda model: model.decode(np.zeros((1, 4, 4))),
        lambda model: model.vqvae.decode(np.zeros((1, 4, 4), "float32")),
        lambda model: model.vqvae.decode(np.zeros((4, 4), int)),
        lambda model: model.captioner.generate(np.zeros((1, 4, 4), "float32")),
        lambda model: model.captioner.generate(np.zeros((1, 4, 4, 4), int)),
        lambda model: layers.VectorQuantizer(4, 2).lookup(np.array([0.5])),
    ],
)
def test_float_or_misshapen_codes_are_refused(mistake, model):
    with pytest.raises(sc.InputError, match=r"(?i)codes"):
        mistake(model)


def test_each_image_is_encoded_once(model, images, monkeypatch):
    codes, seen = model.stage(VQGAN), []
    features = codes.features
    monkeypatch.setattr(codes, "features", lambda pixels: (seen.append(len(pixels)), features(pixels))[1])
    (batch,) = model.read(images)
    assert (len(batch.captions()), len(batch.w), len(batch.codes), seen) == (60, 60, 60, [60])


def test_training_encodes_each_copy_once_for_all_its_stages(
    micro_run, micro_manifest, micro_config, tmp_path, monkeypatch
):
    run, seen, features = shutil.copytree(micro_run, tmp_path / "run"), [], VQGAN.features
    counting = property(lambda stage: lambda pixels: (seen.append(len(pixels)), graph(stage)(pixels))[1])
    graph = functools.cache(features.func)
    monkeypatch.setattr(VQGAN, "features", counting)
    for stage in ("features", "concepts"):
        shutil.rmtree(run / stage)
    sc.train(micro_manifest, run, "tiny", micro_config, "features,concepts")
    counts = pd.read_csv(run / "splits.csv")["split"].value_counts()
    assert sum(seen) == 2 * counts["train"] + counts["validation"]


def test_save_keeps_a_network_s_new_weights_but_not_stale_children(model, tmp_path):
    model.save(tmp_path / "model")
    model.captioner.weights[-1].assign_add(np.ones(model.captioner.weights[-1].shape))
    with pytest.raises(sc.InputError, match="holds a different model, whose 'captioner'"):
        model.save(tmp_path / "model")
    model.save(tmp_path / "model", overwrite=True)
    np.testing.assert_array_equal(
        sc.load(tmp_path / "model").captioner.weights[-1], model.captioner.weights[-1]
    )
    model.vqvae.weights[0].assign(0 * model.vqvae.weights[0])
    with pytest.raises(sc.ModelError, match="have changed since 'captioner' learnt from them"):
        model.save(tmp_path / "other")


def test_a_model_with_a_further_concept_replaces_itself_but_not_the_reverse(
    model, images, micro_run, tmp_path
):
    model.save(tmp_path)
    model.add_concept("turned", images[:5, ::-1], images[:5])
    model.save(tmp_path)
    assert list(sc.load(tmp_path).concepts)[-1] == "turned"
    with pytest.raises(sc.InputError, match="whose 'concepts' would be lost"):
        sc.load(micro_run / "model").save(tmp_path)


def own_vqvae(*extra):
    """A Sequential encoder of stride 4, and a functional decoder."""
    convolution = functools.partial(keras.layers.Conv2D, kernel_size=3, padding="same")
    chain = [
        convolution(4, strides=2),
        layers.ResidualBlock(4, 2),
        *extra,
        layers.Downsample(),
        convolution(8),
    ]
    features = keras.Input((None, None, 8))
    hidden = keras.layers.UpSampling2D(4)(features + convolution(8, activation="relu")(features))
    decoder = keras.Model(features, convolution(3)(hidden))
    return models.VQVAE(codebook_size=16, code_width=8, encoder=keras.Sequential(chain), decoder=decoder)


@pytest.mark.slow
def test_a_user_s_own_encoder_and_decoder_are_saved_tuned_and_exported(images, micro_manifest, tmp_path):
    vqvae, pixels = own_vqvae(), images / np.float32(127.5) - 1
    sc.Model.from_parts(vqvae, 16).save(tmp_path / "own")
    own = sc.load(tmp_path / "own")
    saved = tf.saved_model.load(sc.export(tmp_path / "saved", own))
    for codes in (own.encode(images), saved.encode(images)):
        assert np.mean(np.equal(codes, vqvae.encode(pixels))) > 0.99
    short = {"epochs": 1, "max_steps_per_epoch": 2, "augmented_copies": 0}
    config = {"vqgan": short | {"perceptual_weight": 0, "adversarial_weight": 0}, "features": short}
    sc.train(micro_manifest, tmp_path / "run", None, config, "vqgan,features", start_from=own)
    trained = sc.load(tmp_path / "run/model")
    assert type(trained.vqvae.encoder) is keras.Sequential
    assert trained.render(trained.embed(images)).shape == images.shape
    assert 0 < np.abs(trained.vqvae.get_weights()[0] - vqvae.get_weights()[0]).max() < 0.1


def test_own_networks_that_could_run_code_are_neither_saved_nor_loaded(images, tmp_path):
    with pytest.raises(sc.InputError, match="cannot hold 'Lambda'"):
        sc.Model.from_parts(own_vqvae(keras.layers.Lambda(lambda values: values)), 16)
    sc.Model.from_parts(own_vqvae(), 16).save(tmp_path)
    text = (tmp_path / "model.json").read_text()
    for name in ("Lambda", "TFSMLayer", "StringLookup"):
        (tmp_path / "model.json").write_text(text.replace('"UpSampling2D"', f'"{name}"'))
        with pytest.raises(sc.ModelError, match=f"'{name}', which could run code"):
            sc.load(tmp_path).encode(images)
