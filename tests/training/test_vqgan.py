import keras
import numpy as np
import pytest
import tensorflow as tf

from skincaption import losses
from skincaption.models import VQVAE, PatchGAN
from skincaption.training import VQGANTrainer

pytestmark = pytest.mark.slow

IMAGES = np.random.default_rng(0).uniform(-1, 1, (4, 16, 16, 3)).astype("float32")


def new_trainer(optimizer, dtype=None, **options):
    keras.utils.set_random_seed(0)
    vqvae = VQVAE(4, 1, 8, 4, groups=2, attention=False, pixel_block=2, dtype=dtype)
    trainer = VQGANTrainer(vqvae, PatchGAN(4, 1, 2, dtype=dtype), dtype=dtype, **options)
    trainer.compile(optimizer)
    return trainer


def test_the_discriminator_waits_and_then_its_weight_ramps():
    trainer = new_trainer(keras.optimizers.Adam(1e-3), warmup_steps=2, ramp_steps=4, adversarial_weight=2)
    start = trainer.discriminator.get_weights()[0]
    history = trainer.fit(IMAGES, epochs=2, verbose=0).history
    assert history["adversarial_weight"] == history["discriminator"] == history["generator"] == [0, 0]
    np.testing.assert_array_equal(trainer.discriminator.get_weights()[0], start)

    trainer.fit(IMAGES, verbose=0)
    # Adam's very first step has the size of the learning rate.
    assert np.median(np.abs(trainer.discriminator.get_weights()[0] - start)) == pytest.approx(1e-3, rel=0.01)
    assert trainer.fit(IMAGES, epochs=4, verbose=0).history["adversarial_weight"] == [1, 1.5, 2, 2]


def test_the_adaptive_weight_is_the_ratio_of_gradients_at_the_last_layer():
    trainer = new_trainer(keras.optimizers.SGD(0.0), adaptive_weight=True)
    with tf.GradientTape(persistent=True) as tape:
        fake = trainer.vqvae(IMAGES)
        terms = losses.l1_loss(IMAGES, fake), losses.generator_loss(trainer.discriminator(fake))
    l1, adversarial = (
        np.linalg.norm(tape.gradient(term, trainer.vqvae.decoder.weights[-2])) for term in terms
    )
    assert trainer.train_on_batch(IMAGES, return_dict=True)["adversarial_weight"] == pytest.approx(
        l1 / adversarial, rel=1e-3
    )


def test_usage_and_perplexity_are_those_of_the_codes():
    trainer = new_trainer("sgd")
    shares = np.unique(trainer.vqvae.encode(IMAGES), return_counts=True)[1] / 64
    logs = trainer.evaluate(IMAGES, batch_size=3, return_dict=True, verbose=0)
    assert logs["codes_used"] == len(shares)
    assert logs["perplexity"] == pytest.approx(np.exp(-np.sum(shares * np.log(shares))), rel=1e-5)


@pytest.mark.thorough
def test_half_precision_on_two_devices_follows_full_precision(two_devices):
    changes = []
    for dtype in ("float32", "mixed_float16"):
        with (tf.distribute.get_strategy() if dtype == "float32" else two_devices).scope():
            scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.01), initial_scale=256.0)
            trainer = new_trainer("sgd" if dtype == "float32" else scaled, dtype)
        before = trainer.get_weights()
        trainer.fit(IMAGES, batch_size=4, verbose=0)
        changes.append(
            np.concatenate(
                [(new - old).ravel() for new, old in zip(trainer.get_weights(), before, strict=True)]
            )
        )
    assert np.linalg.norm(changes[1] - changes[0]) < 0.1 * np.linalg.norm(changes[0])
