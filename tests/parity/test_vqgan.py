"""Our networks against outputs of the authors' code on TensorFlow 2.5."""

import keras
import numpy as np
import pytest

from skincaption import losses
from skincaption.core.errors import ModelError
from skincaption.original import load_captioner, load_discriminator, load_vqvae
from skincaption.training import VQGANTrainer


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "reference" / "vqgan"


@pytest.fixture(scope="module")
def expected(folder):
    return dict(np.load(folder / "expected.npz"))


@pytest.fixture(scope="module")
def perceptual(folder, seeded_vgg):
    return losses.PerceptualLoss("vgg19", seeded_vgg("vgg19"), folder / "perceptual_channel_weights.npz")


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4)


def test_forward_pass_and_losses(folder, expected, perceptual):
    vqvae, discriminator = load_vqvae(folder / "vqvae.h5"), load_discriminator(folder / "discriminator.h5")
    real = expected["images"].astype("float32") / 127.5 - 1
    fake = vqvae(real)
    np.testing.assert_array_equal(vqvae.encode(real), expected["codes"])
    assert_close(vqvae.losses, [expected["embedding_loss"]])
    assert_close(vqvae.encoder(real), expected["z_e"])
    assert_close(vqvae.quantizer(expected["z_e"]), expected["z_q"])
    assert_close(fake, expected["reconstruction"])
    assert_close(vqvae.decode(expected["codes"]), expected["reconstruction"])
    real_logit, fake_logit = discriminator(real), discriminator(fake)
    assert_close(real_logit, expected["real_logit"])
    assert_close(fake_logit, expected["fake_logit"])
    for name, values in {
        "l1_loss": losses.l1_loss(real, fake),
        "perceptual_loss": perceptual(real, fake),
        "discriminator_loss": losses.discriminator_loss(real_logit, fake_logit),
        "generator_loss": losses.generator_loss(fake_logit),
    }.items():
        assert values.shape == (4,)
        np.testing.assert_allclose(np.mean(values), expected[name], rtol=1e-4)


def test_five_training_steps(folder, expected, perceptual):
    vqvae, discriminator = load_vqvae(folder / "vqvae.h5"), load_discriminator(folder / "discriminator.h5")
    trainer = VQGANTrainer(vqvae, discriminator, perceptual)
    trainer.compile(keras.optimizers.Adam(2e-5, 0.5, 0.9))
    history = trainer.fit(expected["images"], batch_size=4, epochs=5, shuffle=False, verbose=0).history
    measured = np.transpose([history[name] for name in ("loss", "embedding", "discriminator", "generator")])
    np.testing.assert_allclose(measured, expected["training_losses"], rtol=1e-3)

    real = expected["images"].astype("float32") / 127.5 - 1
    moved = np.abs(expected["z_e_after_training"] - expected["z_e"]).mean()
    assert np.abs(vqvae.encoder(real) - expected["z_e_after_training"]).mean() < 0.01 * moved
    np.testing.assert_allclose(discriminator(real), expected["real_logit_after_training"], rtol=1e-3)


@pytest.mark.parametrize(
    ("load", "file"),
    [(load_vqvae, "discriminator.h5"), (load_discriminator, "vqvae.h5"), (load_captioner, "vqvae.h5")],
)
def test_the_wrong_file_is_named(folder, load, file):
    with pytest.raises(ModelError, match=f"{file} does not hold the authors'"):
        load(folder / file)


def test_a_file_that_is_not_hdf5_is_named(folder):
    with pytest.raises(ModelError, match=r"Cannot read .*expected\.npz"):
        load_vqvae(folder / "expected.npz")
