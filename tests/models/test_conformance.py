"""One suite for every exported layer and model."""

import os
import subprocess
import sys
from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf

from skincaption import layers, models

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
IMAGES, FEATURES, SEQUENCES = (
    rng.uniform(-1, 1, shape).astype("float32") for shape in [(2, 16, 16, 3), (2, 4, 4, 4), (2, 5, 8)]
)
CODES, TOKENS = rng.integers(0, 16, (2, 4, 4), "int32"), np.array([[2, 5, 6, 7, 3], [2, 8, 3, 0, 0]], "int32")
# Only the second image has fine codes, so that both ways of reading are used.
LAYERED_CODES = np.stack([CODES, *[np.where([[[False]], [[True]]], CODES, -1)] * 4], axis=-1)
PRIORS = models.CodePrior, models.PixelPrior
CONVOLUTIONAL = {"filters": 8, "halvings": 1, "code_width": 4, "groups": 2, "dropout": 0.1}


@dataclass
class Case:
    kind: type
    config: dict
    inputs: tuple
    label: str = ""

    def create(self, **options):
        keras.utils.set_random_seed(0)
        return self.kind(**self.config, **options)

    def call(self, layer, inputs, **options):
        return (
            layer(tuple(inputs), **options)
            if self.kind in (models.CaptionTransformer, *PRIORS)
            else layer(*inputs, **options)
        )

    def in_a_users_model(self):
        inputs = [keras.Input(array.shape[1:], dtype=array.dtype.name) for array in self.inputs]
        return keras.Model(inputs if len(inputs) > 1 else inputs[0], self.call(self.create(), inputs))

    def __str__(self):
        return self.kind.__name__ + self.label


CASES = [
    Case(layers.ResidualBlock, {"filters": 8, "groups": 2, "dropout": 0.1}, (IMAGES,)),
    Case(layers.SpatialAttention, {"groups": 2}, (FEATURES,)),
    Case(layers.Downsample, {}, (IMAGES,)),
    Case(layers.Upsample, {"filters": 5}, (FEATURES,)),
    Case(layers.VectorQuantizer, {"codebook_size": 16, "code_width": 4, "commitment": 0.5}, (FEATURES,)),
    Case(
        layers.VectorQuantizer,
        {"codebook_size": 8, "code_width": 4, "unit_length": True, "decay": 0.9},
        (FEATURES,),
        "Full",
    ),
    Case(layers.SingleHeadAttention, {"width": 6}, (SEQUENCES,)),
    Case(layers.TransformerEncoderBlock, {"width": 8, "feed_forward": 6, "heads": 2}, (SEQUENCES,)),
    Case(layers.TransformerDecoderBlock, {"width": 8, "heads": 2}, (SEQUENCES, SEQUENCES[:, :3, :4])),
    Case(models.Encoder, CONVOLUTIONAL | {"pixel_block": 2}, (IMAGES,)),
    Case(models.Decoder, CONVOLUTIONAL | {"pixel_block": 2}, (FEATURES,)),
    Case(models.Decoder, CONVOLUTIONAL | {"groups": None, "attention": False}, (FEATURES,), "Unnormalised"),
    Case(models.VQVAE, CONVOLUTIONAL | {"codebook_size": 2, "attention": False}, (IMAGES[:, :4, :4],)),
    Case(models.PatchGAN, {"filters": 4, "halvings": 1, "groups": 2}, (IMAGES,)),
    Case(
        models.FeatureAutoencoder,
        {"grid": 4, "code_width": 4, "filters": 16, "latent_width": 6, "groups": 2},
        (FEATURES,),
    ),
    Case(
        models.CaptionTransformer, {"codebook_size": 16, "vocabulary_size": 9, "blocks": 1}, (CODES, TOKENS)
    ),
    Case(
        models.CaptionTransformer,
        {"codebook_size": 16, "blocks": 1, "code_width": 4, "merge_codes": 2},
        (CODES, TOKENS),
        "Merged",
    ),
    Case(
        models.CaptionTransformer,
        {
            "codebook_size": 16,
            "blocks": 1,
            "fine_codes": (4, 2, 2),
            "sentence_layers": (2, 0),
            "sentence_end": 8,
        },
        (LAYERED_CODES, TOKENS),
        "ByLayer",
    ),
    Case(
        models.ARAE,
        {
            "vocabulary_size": 9,
            "length": 5,
            "width": 6,
            "noise_width": 3,
            "copy_bias": True,
            "reverse_input": True,
        },
        (TOKENS,),
    ),
    Case(
        models.CodePrior,
        {"codebook_size": 8, "code_width": 4, "context_width": 3, "stride": 2, "filters": 2},
        (rng.integers(-1, 8, (len(IMAGES), 4, 4), "int32"), IMAGES[:, :2, :2]),
    ),
    Case(
        models.PixelPrior,
        {"context_width": 3, "stride": 2, "pixel_block": 2, "filters": 2},
        (np.tile(IMAGES[:, :4, :4], 2), 1 + IMAGES[:, :1, :1, :1], IMAGES[:, :2, :2]),
    ),
    Case(models.LayerSegmenter, {"filters": 1}, (IMAGES,)),
    Case(models.ImageToTextCode, {"code_width": 6, "image_size": 16, "filters": 4}, (IMAGES,)),
]
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def randomise(layer):
    """Whichever tests ran before. Biases are positive, or a ReLU over two channels may never fire."""
    draw = np.random.default_rng(0)
    layer.set_weights(
        [np.ones(one.shape) if one.ndim == 1 else draw.normal(0, 0.1, one.shape) for one in layer.weights]
    )


RELOAD = """
import sys
from pathlib import Path
import keras, numpy as np
import skincaption.models
for file in Path(sys.argv[1]).glob(sys.argv[2]):
    inputs = list(np.load(file.with_suffix(".npz")).values())
    model = keras.saving.load_model(file)
    # JAX compiles each operation of an eager call apart, which is slow.
    run = model.predict_on_batch if keras.backend.backend() == "jax" else model
    outputs = run(inputs if len(inputs) > 1 else inputs[0])
    np.save(file.with_suffix(f".{keras.backend.backend()}.npy"), outputs)
"""


def test_every_export_has_a_case():
    exported = {getattr(module, name) for module in (layers, models) for name in module.__all__}
    assert {case.kind for case in CASES} == exported


@every_case
def test_config_round_trip(case):
    layer = case.create(name="chosen")
    expected = case.call(layer, case.inputs)
    assert case.config.items() <= layer.get_config().items()
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    copy.set_weights(layer.get_weights())
    assert copy.get_config() == layer.get_config()
    np.testing.assert_array_equal(case.call(copy, case.inputs), expected)


def test_a_part_of_a_model_has_its_own_config():
    encoder = models.VQVAE(**CONVOLUTIONAL, dtype="mixed_float16").encoder
    copy = models.Encoder.from_config(encoder.get_config())
    assert (copy.count_params(), copy.compute_dtype) == (encoder.count_params(), "float16")


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    """Each case is saved inside a user's model and, if it is a model, alone; then new processes run them."""
    folder, expected = tmp_path_factory.mktemp("saved"), {}
    for case in CASES:
        saved = {"inside": case.in_a_users_model()}
        saved |= {"alone": case.create()} if issubclass(case.kind, keras.Model) else {}
        for name, model in saved.items():
            for weight in model.trainable_weights:  # so that only loading, not seeding, can give these back
                weight.assign(weight + rng.normal(0, 0.02, weight.shape))
            inputs = list(case.inputs) if len(case.inputs) > 1 else case.inputs[0]
            expected[f"{case}_{name}"] = np.asarray(model(inputs))
            model.save(folder / f"{case}_{name}.keras")
            np.savez(folder / f"{case}_{name}.npz", *case.inputs)
    for backend, pattern in (("tensorflow", "*.keras"), ("jax", "*_inside.keras")):
        options = {"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        subprocess.run([sys.executable, "-c", RELOAD, folder, pattern], env=os.environ | options, check=True)
    return folder, expected


@every_case
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_reloads_in_a_new_process(case, backend, reloaded):
    folder, expected = reloaded
    is_saved_alone = issubclass(case.kind, keras.Model) and backend == "tensorflow"
    for name in [f"{case}_inside", *[f"{case}_alone"] * is_saved_alone]:
        np.testing.assert_allclose(np.load(folder / f"{name}.{backend}.npy"), expected[name], atol=1e-4)


@every_case
def test_gradients_reach_every_weight(case):
    layer, inputs = case.create(), [tf.constant(array) for array in case.inputs]
    if case.kind in PRIORS:  # their last layers start at zero, which would stop every gradient
        randomise(layer)
    floats = [tensor for tensor in inputs if tensor.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        outputs = [case.call(layer, inputs, training=True)]
        if case.kind is models.ARAE:
            outputs.append(
                layer.criticise(layer.invent(tf.random.normal((2, 3)), TOKENS, training=True), TOKENS)
            )
        loss = sum(tf.reduce_sum(part * tf.random.normal(part.shape)) for part in outputs) + sum(layer.losses)
    sources = [*floats, *layer.trainable_weights]
    for source, gradient in zip(sources, tape.gradient(loss, sources), strict=True):
        assert gradient is not None, source
        values = np.asarray(tf.convert_to_tensor(gradient))
        assert np.isfinite(values).all()
        # A bias before a softmax or a batch norm has no effect, so its gradient may be exactly zero.
        assert values.any() or values.ndim == 1, source


@every_case
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(case, policy):
    exact, mixed = case.create(), case.create(dtype=policy)
    if case.kind in PRIORS:
        randomise(exact)
    expected = np.asarray(case.call(exact, case.inputs))
    case.call(mixed, case.inputs)
    mixed.set_weights(exact.get_weights())
    outputs = case.call(mixed, case.inputs)
    assert {weight.dtype for weight in mixed.weights} <= {"float32"}
    assert outputs.dtype.name == (
        "float32" if isinstance(mixed, keras.Model) else policy.removeprefix("mixed_")
    )
    error = np.abs(np.asarray(outputs, "float32") - expected).mean()
    assert 0 < error < 0.1 * np.abs(expected).mean()
