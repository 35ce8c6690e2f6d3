import keras
import numpy as np
import pytest
import tensorflow as tf

from skincaption import InputError, layers, losses
from skincaption.data.images import read_batches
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


def test_pixels_from_0_to_255_are_refused_before_any_update():
    trainer, raw = new_trainer("sgd"), (IMAGES + 1) * 127.5
    before = trainer.vqvae.get_weights()[0]
    for use, pixels in (
        (trainer.fit, tf.data.Dataset.from_tensors(raw)),
        (trainer.vqvae.encode, raw),
        (trainer.vqvae.encode, tf.constant(raw)),
        (trainer.vqvae.encode, raw.astype("uint8")),
    ):
        with pytest.raises(InputError, match=r"^The networks take float pixels from -1 to 1"):
            use(pixels)
    np.testing.assert_array_equal(trainer.vqvae.get_weights()[0], before)


def test_a_users_own_encoder_and_decoder_train_and_reload(tmp_path):
    keras.utils.set_random_seed(0)
    encoder = keras.Sequential([layers.ResidualBlock(4, 2), layers.Downsample(), keras.layers.Conv2D(8, 1)])
    features = keras.Input((8, 8, 8))
    decoder = keras.Model(features, keras.layers.Conv2D(3, 1)(layers.Upsample(4)(features)))
    vqvae = VQVAE(codebook_size=16, code_width=8, encoder=encoder, decoder=decoder)
    trainer = VQGANTrainer(vqvae, PatchGAN(4, 1, 2), adaptive_weight=True, adversarial_weight=0.1)
    trainer.compile(keras.optimizers.Adam(0.02))
    before = encoder.get_weights()[0]
    first, *_, last = trainer.fit(IMAGES / 4 + 0.5, epochs=20, verbose=0).history["l1"]
    assert last < first / 2 and (encoder.get_weights()[0] != before).any()
    for name, model in {"vqvae": vqvae, "trainer": trainer}.items():
        model.save(tmp_path / f"{name}.keras")
        np.testing.assert_array_equal(
            keras.saving.load_model(tmp_path / f"{name}.keras")(IMAGES), vqvae(IMAGES)
        )
    with pytest.raises(ValueError, match=r"\b4\b"):
        VQVAE(code_width=4, encoder=encoder).encode(IMAGES)


def test_a_tensor_serves_as_images():
    pixels = ((IMAGES + 1) * 127.5).astype("uint8")
    for given in (tf.constant(pixels), list(tf.constant(pixels))):
        np.testing.assert_array_equal(next(read_batches(given, 16, 4)), pixels)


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
