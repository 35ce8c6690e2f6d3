"""What can be known of a GPU without one: its rounding, and what the user is told."""

import os
from contextlib import contextmanager
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_library

import skincaption as sc
from skincaption import losses, models, training
from skincaption.synthetic import draw_patch
from skincaption.training import workers
from skincaption.training.trainer import _orthogonalised

pytestmark = pytest.mark.slow

RESNET = "hf://timm/resnet18.a1_in1k"
PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv2D", "DepthwiseConv2d")
rng = np.random.default_rng(0)
TISSUE = draw_patch(0, 32).image / np.float32(127.5) - 1
GLASS = np.full_like(TISSUE, 0.9)
IMAGES = np.stack([TISSUE, GLASS, np.concatenate([GLASS[:16], TISSUE[16:]])])
NEAR = (IMAGES + rng.normal(0, 0.01, IMAGES.shape)).astype("float32")
TOKENS = np.array([[2, *rng.integers(4, 7, 2), 3, 0] for _ in range(32)], "int32")


@contextmanager
def tf32():
    """In graphs traced within, every product and convolution has its float32 inputs rounded to 10 bits.

    So have those of the gradients, which are made of the same operations.
    """
    build, built = op_def_library._apply_op_helper, []

    def rounded(value):
        if not (tf.is_tensor(value) or hasattr(value, "shape")) or tf.as_dtype(value.dtype) != tf.float32:
            return value
        value = tf.convert_to_tensor(value)
        bits = tf.bitcast(tf.stop_gradient(value), tf.int32) + 0x1000
        return value + tf.stop_gradient(tf.bitcast(tf.bitwise.bitwise_and(bits, ~0x1FFF), tf.float32) - value)

    def building(kind, name=None, **inputs):
        if kind.startswith(PRODUCTS):
            built.append(kind)
            inputs = tf.nest.map_structure(rounded, inputs)
        return build(kind, name, **inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(op_def_library, "_apply_op_helper", building)
        yield built


def both_ways(create, *inputs):
    """What `create()`'s function gives with exact products, then with rounded ones, and how many it has."""
    exact = tf.function(create(), autograph=False)(*inputs)
    function = tf.function(create(), autograph=False)
    with tf32() as products:
        return exact, function(*inputs), len(products)


def assert_aligned(exact, rounded, least):
    exact, rounded = (
        np.concatenate([np.ravel(one) for one in tf.nest.flatten(each)]) for each in (exact, rounded)
    )
    assert exact @ rounded > least * max(exact @ exact, rounded @ rounded) > 0


def test_the_rounding_is_that_which_breaks_a_naive_variance():
    def variance(values):
        return tf.matmul(values, values, transpose_a=True)[0, 0] / 64 - tf.reduce_mean(values) ** 2

    exact, rounded, _ = both_ways(lambda: variance, tf.fill((64, 1), 0.9))
    assert abs(exact) < 1e-6 and rounded < -1e-4


@pytest.mark.parametrize("name", ["texture", "perceptual", "ssim"])
def test_losses_on_tissue_and_on_flat_glass(name, seeded_vgg):
    loss = {
        "texture": lambda: losses.TextureLoss(RESNET),
        "perceptual": lambda: losses.PerceptualLoss("vgg16", seeded_vgg("vgg16"), blocks=2),
        "ssim": lambda: losses.ssim_loss,
    }[name]()

    def measure(target, prediction):
        with tf.GradientTape() as tape:
            tape.watch(prediction)
            values = loss(target, prediction)
        return values, tape.gradient(values, prediction)

    inputs = tf.constant(np.concatenate([IMAGES, IMAGES])), tf.constant(np.concatenate([NEAR, IMAGES]))
    exact, rounded, products = both_ways(lambda: measure, *inputs)
    assert products and np.isfinite(rounded[1]).all()
    np.testing.assert_allclose(rounded[0], exact[0], rtol=0.03, atol=1e-4)
    for example in range(len(IMAGES)):
        assert_aligned(exact[1][example], rounded[1][example], 0.9)


def test_the_other_losses_have_no_product_to_round():
    def measure(one, other):
        pairwise = losses.l1_loss, losses.l2_loss, losses.discriminator_loss, losses.adaptive_weight
        tokens = losses.caption_loss(tf.zeros((3, 32), tf.int32), one[:, 0])
        masks = losses.mask_loss(tf.zeros(one.shape[:3], tf.int32), one)
        return [loss(one, other) for loss in pairwise], losses.generator_loss(one), tokens, masks

    assert both_ways(lambda: measure, tf.constant(IMAGES), tf.constant(NEAR))[2] == 0
    assert len(losses.__all__) == 10  # a new one needs a test here


def vqgan():
    vqvae = models.VQVAE(4, 0, 8, 4, groups=2, pixel_block=8, unit_length=True, decay=0.9)
    return training.VQGANTrainer(vqvae, models.PatchGAN(4, 1, 2), adaptive_weight=True)


def arae(**options):
    trainer = training.ARAETrainer(models.ARAE(9, 5, 6, 3), TOKENS, batch_size=5, critic_steps=1, **options)
    trainer.compile(*(keras.optimizers.SGD(0.05) for _ in range(4)))
    return trainer


def alignment(method):
    return training.AlignmentTrainer(
        models.ImageToTextCode(6, 4, filters=4), models.ARAE(9, 5, 6), method=method
    )


CODES, PICTURES = rng.integers(0, 8, (32, 2, 2), "int32"), rng.integers(0, 256, (32, 4, 4, 3), "uint8")
TRAINERS = {
    "vqgan": (vqgan, IMAGES),
    "captioner": (
        lambda: training.CaptionTrainer(models.CaptionTransformer(8, 9, blocks=1)),
        (CODES, TOKENS),
    ),
    "features": (
        lambda: training.FeatureTrainer(models.FeatureAutoencoder(4, 3, 8, 4, 2)),
        IMAGES[:, :4, :4],
    ),
    "prior": (lambda: training.PriorTrainer(models.CodePrior(8, 4, 3, 2, 4)), (IMAGES[:, :1, :1], CODES[:3])),
    "pixel prior": (
        lambda: training.PixelPriorTrainer(models.PixelPrior(3, 2, 2, 4)),
        (IMAGES[:, :2, :2], IMAGES[:, :8, :8]),
    ),
    "arae": (arae, TOKENS),
    "arae with penalty": (lambda: arae(gradient_penalty=0.1), TOKENS),
    "alignment, decoded": (lambda: alignment("decoded"), (PICTURES, TOKENS)),
    "alignment, contrastive": (lambda: alignment("contrastive"), (PICTURES, TOKENS)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINERS)
def test_a_step_of_each_trainer(name):
    create, batch = TRAINERS[name]

    def stepping():
        keras.utils.set_random_seed(0)
        if not (trainer := create()).compiled:
            trainer.compile(keras.optimizers.SGD(0.01))
        before = [weight.numpy() for weight in trainer.trainable_weights]

        def step(batch):
            logs = trainer.train_step(batch)
            return logs, [
                weight - start for weight, start in zip(trainer.trainable_weights, before, strict=True)
            ]

        return step

    exact, rounded, products = both_ways(stepping, tf.nest.map_structure(tf.constant, batch))
    assert products
    for key, value in exact[0].items():
        assert float(rounded[0][key]) == pytest.approx(float(value), rel=0.03, abs=1e-3), key
    assert_aligned(exact[1], rounded[1], 0.95)


def test_muons_update():
    exact, rounded, products = both_ways(
        lambda: _orthogonalised, tf.constant(rng.normal(size=(36, 8)), tf.float32)
    )
    assert products
    assert_aligned(exact, rounded, 0.99)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA A100\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return program


def test_a_card_that_cannot_be_used_is_named_unless_it_was_hidden(driver, monkeypatch, capsys):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])

    def told():
        workers.announce(tf.distribute.get_strategy())
        return capsys.readouterr().err

    assert "Training on the CPU" in (text := told()) and "cannot use this machine's NVIDIA A100" in text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "Warning" not in told()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    driver.unlink()
    assert "Warning" not in told()


def test_the_cards_in_use_are_named_and_memory_grows(driver, monkeypatch, capsys):
    for listing in ("list_physical_devices", "get_visible_devices"):
        monkeypatch.setattr(tf.config, listing, lambda _: ["A100", "A100", "T4"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda card: {"device_name": card})
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    used = SimpleNamespace(
        worker_devices=["/job:worker/task:1/device:GPU:0", "/job:worker/task:1/device:GPU:1"]
    )
    workers.announce(SimpleNamespace(num_replicas_in_sync=4, extended=used))
    text = capsys.readouterr().err
    assert "on 2 x A100, with 1 processor; 4 replicas" in text and "--cpus-per-task" in text
    assert "cannot use" not in text
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_what_windows_cannot_train_is_refused_at_once(micro_manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("skincaption.stages.captioner.find_spec", lambda _: None)
    with pytest.raises(sc.InputError, match="WSL2"):
        sc.train(micro_manifest, tmp_path / "run", "tiny")
    assert not (tmp_path / "run").exists()
