"""Trainers are Keras models: they save, reload and go on."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from skincaption import losses, models, training

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
IMAGES, CODES = rng.integers(0, 256, (2, 16, 16, 3), "uint8"), rng.integers(0, 8, (2, 2, 2), "int32")
TOKENS = np.array([[2, 5, 6, 3], [2, 7, 3, 0]], "int32")


def vqvae():
    return models.VQVAE(2, 0, 8, 2, groups=None, attention=False, pixel_block=4)


TRAINERS = {
    "vqgan": lambda: training.VQGANTrainer(
        vqvae(), models.PatchGAN(2, 1, None), losses.ssim_loss, ramp_steps=3
    ),
    "captioner": lambda: training.CaptionTrainer(models.CaptionTransformer(8, 9, blocks=1), seed=4),
    "features": lambda: training.FeatureTrainer(models.FeatureAutoencoder(4, 2, 4, 4, 2)),
    "prior": lambda: training.PriorTrainer(models.CodePrior(8, 2, 3, 2, 2), context_groups=(1, 2)),
    "pixel prior": lambda: training.PixelPriorTrainer(models.PixelPrior(3, 2, 2, 2), seed=3),
    "arae": lambda: training.ARAETrainer(models.ARAE(9, 4, 4, 2), TOKENS, gradient_penalty=2.0),
    "alignment": lambda: training.AlignmentTrainer(
        models.ImageToTextCode(4, 4, filters=1), models.ARAE(9, 4, 4), method="decoded"
    ),
}


def state(trainer):
    optimizers = [variable for one in trainer.optimizers.values() for variable in one.variables]
    return [variable for variable in (*trainer.weights, *optimizers) if variable.dtype == "float32"]


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_reloads_with_its_arguments_weights_and_optimizers(name, tmp_path):
    trainer = TRAINERS[name]()
    trainer.compile(keras.optimizers.Adam(0.25))
    for variable in state(trainer):
        variable.assign(rng.uniform(size=variable.shape))
    trainer.save(tmp_path / "trainer.keras")
    copy = keras.saving.load_model(tmp_path / "trainer.keras")
    assert (type(copy), list(copy.optimizers)) == (type(trainer), list(trainer.optimizers))
    plain = {
        key: value
        for key, value in trainer.get_config().items()
        if not hasattr(getattr(trainer, key), "weights")
    }
    assert plain.items() <= copy.get_config().items()
    for ours, theirs in zip(state(trainer), state(copy), strict=True):
        np.testing.assert_array_equal(theirs, ours, err_msg=ours.path)


def test_a_reloaded_trainer_goes_on_and_its_network_exports(tmp_path):
    trainer = training.VQGANTrainer(vqvae(), None, losses.TextureLoss("hf://timm/resnet18.a1_in1k", blocks=0))
    trainer.compile("adam")
    trainer.save(tmp_path / "trainer.keras")
    copy, images = keras.saving.load_model(tmp_path / "trainer.keras"), IMAGES.repeat(2, 1).repeat(2, 2)
    assert copy.fit(images, verbose=0).history["perceptual"][0] > 0
    assert not np.array_equal(copy.vqvae.get_weights()[0], trainer.vqvae.get_weights()[0])
    copy.vqvae.export(tmp_path / "saved", verbose=False)
    pixels = (images / 127.5 - 1).astype("float32")
    saved = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(saved.serve(pixels), copy.vqvae(pixels), atol=1e-5)


@pytest.mark.parametrize(
    ("network", "inputs"),
    [
        (lambda: models.CaptionTransformer(8, 9, blocks=1), (CODES, TOKENS)),
        (lambda: models.CaptionTransformer(8, 9, blocks=1, merge_codes=2), (CODES, TOKENS)),
        (lambda: models.FeatureAutoencoder(4, 2, 4, 4, 2), np.ones((2, 4, 4, 2), "float32")),
    ],
)
def test_a_network_exports_once_it_has_been_used(network, inputs, tmp_path):
    network = network()
    expected = network(inputs)
    network.export(tmp_path, verbose=False)
    saved = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(saved.serve(inputs), expected, atol=1e-5)
