"""Two devices must give the update of one. SGD shows a wrong scale, which Adam would hide."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from skincaption import models, training
from skincaption.settings.sections import RuntimeSettings, Schedule
from skincaption.training.examples import Examples
from skincaption.training.loop import Loop
from skincaption.training.workers import Workers

pytestmark = pytest.mark.slow

BATCH = 4
rng = np.random.default_rng(0)
IMAGES = rng.integers(0, 256, (7, 16, 16, 3), "uint8")
TOKENS = np.array(
    [[2, *rng.integers(4, 9, words), 3, *[0] * (3 - words)] for words in (3, 1, 2, 3, 1, 1, 2)], "int32"
)


def vqgan(**options):
    vqvae = models.VQVAE(
        4, 1, 8, 4, groups=2, attention=False, pixel_block=2, decay=options.pop("decay", None)
    )
    return training.VQGANTrainer(vqvae, models.PatchGAN(4, 1, 2), **options)


def arae(**options):
    trainer = training.ARAETrainer(
        models.ARAE(9, 5, 6, 3),
        TOKENS,
        batch_size=5,
        critic_steps=1,
        word_swap=0.3,
        encoder_weight=0.5,
        **options,
    )
    trainer.compile(*(keras.optimizers.SGD(0.05) for _ in range(4)))
    return trainer


def alignment():
    return training.AlignmentTrainer(
        models.ImageToTextCode(6, 8, filters=4), models.ARAE(9, 5, 6), method="contrastive"
    )


TRAINERS = {
    "vqgan": (vqgan, [IMAGES]),
    "captioner": (
        lambda: training.CaptionTrainer(models.CaptionTransformer(8, 9, blocks=1, dropout=0)),
        [rng.integers(0, 8, (7, 2, 2), "int32"), TOKENS],
    ),
    "features": (
        lambda: training.FeatureTrainer(models.FeatureAutoencoder(4, 2, 8, 4, 2)),
        [rng.normal(size=(7, 4, 4, 2)).astype("float32")],
    ),
    "pixel prior": (
        lambda: training.PixelPriorTrainer(models.PixelPrior(3, 2, 4, 2)),
        [IMAGES[:, :2, :2] / np.float32(255), IMAGES],
    ),
    "arae": (arae, [TOKENS]),
    "arae with penalty": (lambda: arae(gradient_penalty=0.1), [TOKENS]),
    "alignment": (alignment, [IMAGES, TOKENS]),
}


def trained(create, columns, strategy, driver, folder):
    """The change of each weight, and the logs, after one epoch."""
    keras.utils.set_random_seed(0)
    with strategy.scope():
        trainer = create()
        if not trainer.compiled:
            trainer.compile(keras.optimizers.SGD(0.002))
    before = trainer.get_weights()
    if driver == "fit":
        dataset = tf.data.Dataset.from_tensor_slices(tuple(columns) if len(columns) > 1 else columns[0])
        logs = {
            name: values[0] for name, values in trainer.fit(dataset.batch(BATCH), verbose=0).history.items()
        }
    else:
        examples, schedule = Examples(columns), Schedule(epochs=1, batch_size=BATCH)
        loop = Loop(
            trainer, trainer, examples, examples, schedule, RuntimeSettings(), folder, Workers(strategy)
        )
        logs = loop.run().details["validation"]
    for weight in trainer.weights:
        copies = strategy.experimental_local_results(weight.value)
        np.testing.assert_array_equal(
            copies[0], copies[-1], err_msg=f"{weight.path} differs between replicas"
        )
    return [after - start for after, start in zip(trainer.get_weights(), before, strict=True)], logs


def assert_same(first, second):
    assert max(np.abs(change).max() for change in first[0]) > 1e-4
    for one, other in zip(first[0], second[0], strict=True):
        np.testing.assert_allclose(other, one, rtol=0, atol=3e-7 + 5e-3 * np.abs(one).max())
    assert second[1] == pytest.approx(first[1], rel=1e-3, abs=1e-6)


@pytest.fixture
def no_empty_batches(monkeypatch):
    """Layers that become cuDNN's kernels refuse them, as those are reported to."""

    def guard(call):
        @functools.wraps(call)
        def guarded(self, *arguments, **options):
            with tf.control_dependencies([tf.debugging.assert_positive(tf.shape(arguments[0])[0])]):
                return tf.identity(call(self, *arguments, **options))

        return guarded

    for kind in (keras.layers.LSTM, keras.layers.Conv2D):
        monkeypatch.setattr(kind, "call", guard(kind.call))


# Seven examples split the last batch two to one. Five leave one replica with nothing.
@pytest.mark.parametrize(
    ("name", "driver", "count"),
    [
        ("vqgan", "fit", 7),
        pytest.param("vqgan", "loop", 7, marks=pytest.mark.thorough),
        ("captioner", "fit", 5),
        pytest.param("captioner", "loop", 7, marks=pytest.mark.thorough),
        ("features", "fit", 7),
        ("pixel prior", "loop", 5),
        ("arae", "loop", 5),
        pytest.param("arae with penalty", "fit", 7, marks=pytest.mark.thorough),
        ("alignment", "loop", 5),
    ],
)
def test_two_devices_equal_one(name, driver, count, two_devices, tmp_path, no_empty_batches):
    create, columns = TRAINERS[name]
    columns = [column[:count] for column in columns]
    one = trained(create, columns, tf.distribute.get_strategy(), driver, tmp_path / "one")
    assert_same(one, trained(create, columns, two_devices, driver, tmp_path / "two"))


@pytest.mark.thorough
def test_revived_codes_and_accumulated_gradients_on_two_devices_equal_one_whole_batch(two_devices, tmp_path):
    options = {"decay": 0.5, "adaptive_weight": True, "adversarial_loss": "hinge"}
    whole = trained(
        lambda: vqgan(**options), [IMAGES[:5]], tf.distribute.get_strategy(), "loop", tmp_path / "a"
    )
    parts = trained(
        lambda: vqgan(**options, micro_batch_size=1), [IMAGES[:5]], two_devices, "loop", tmp_path / "b"
    )
    assert_same(whole, parts)


@pytest.mark.thorough
def test_xla_on_two_devices_equals_one_without(two_devices, tmp_path):
    def least(xla):
        vqvae = models.VQVAE(4, 0, 8, 4, groups=None, attention=False, pixel_block=4)
        return training.VQGANTrainer(vqvae, models.PatchGAN(4, 1, None), xla=xla)

    one = trained(lambda: least(False), [IMAGES[:4]], tf.distribute.get_strategy(), "fit", tmp_path)
    assert_same(one, trained(lambda: least(True), [IMAGES[:4]], two_devices, "fit", tmp_path))


@pytest.mark.slow
def test_xla_draws_new_dropout_at_each_step():
    trainer = training.VQGANTrainer(
        models.VQVAE(4, 0, 8, 4, 2, False, 0.5), None, xla=True, micro_batch_size=2
    )
    trainer.compile(keras.optimizers.SGD(0.0))
    step = tf.function(trainer.train_step, autograph=False)
    assert "_XlaMustCompile" in str(step.get_concrete_function(IMAGES[:4]).graph.as_graph_def())
    assert abs(float(step(IMAGES[:4])["l1"]) - float(step(IMAGES[:4])["l1"])) > 1e-6


def test_dropout_depends_on_the_replica_and_the_step_alone(two_devices):
    with two_devices.scope():
        trainer = training.CaptionTrainer(models.CaptionTransformer(8, 9, blocks=1, dropout=0.5))
        trainer.compile("sgd")

    def masks():
        def draw():
            trainer._reseed()
            return trainer.captioner.dropout(tf.ones(200), training=True)

        return [mask.numpy().tolist() for mask in two_devices.run(draw).values]

    first = masks()
    assert first[0] != first[1]
    assert masks() == first
    trainer.optimizer.iterations.assign(1)
    assert masks()[0] not in first
