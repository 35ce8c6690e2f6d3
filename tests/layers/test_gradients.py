"""A ResidualBlock uses hand-written gradients in training, and TensorFlow's own otherwise."""

import numpy as np
import pytest
import tensorflow as tf

from skincaption.layers import ResidualBlock


def block_and_inputs(groups=2, dtype="float32"):
    rng = np.random.default_rng(0)
    block = ResidualBlock(8, groups, dtype=dtype)
    block.build((None, None, None, 3))
    block.set_weights([rng.normal(0, 0.5, weight.shape) for weight in block.weights])
    return block, tf.constant(rng.normal(1, 1, (2, 5, 7, 3)), tf.float32)


def gradients(block, inputs, training):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = tf.cast(block(inputs, training=training), tf.float32)
        loss = tf.reduce_sum(tf.sin(outputs))
    return [outputs, *tape.gradient(loss, [inputs, *block.weights])]


def assert_alike(ours, automatic, tolerance=1e-5):
    largest = max(np.abs(one).max() for one in automatic)
    for one, other in zip(ours, automatic, strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance * largest)


@pytest.mark.parametrize(
    ("groups", "dtype", "tolerance"),
    [(2, "float32", 1e-5), (None, "float32", 1e-5), (4, "mixed_float16", 1e-2)],
)
def test_they_equal_the_automatic_ones_at_any_size(groups, dtype, tolerance):
    block, inputs = block_and_inputs(groups, dtype)
    ours = tf.function(
        lambda inputs: gradients(block, inputs, True), [tf.TensorSpec((None, None, None, 3))], autograph=False
    )
    assert "IdentityN" in {op.type for op in ours.get_concrete_function().graph.get_operations()}
    assert_alike(ours(inputs), gradients(block, inputs, False), tolerance)


@pytest.mark.parametrize("traced", [False, True])
def test_a_gradient_penalty_can_differentiate_them(traced):
    block, inputs = block_and_inputs()

    def second_order(training):
        with tf.GradientTape() as tape:
            penalty = tf.reduce_sum(tf.square(gradients(block, inputs, training)[1]))
        return tape.gradient(penalty, block.weights)

    ours = tf.function(second_order, autograph=False) if traced else second_order
    assert_alike(ours(True), second_order(False), 1e-4)
