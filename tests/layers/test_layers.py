import keras
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from skincaption import layers
from skincaption.layers.convolution import fold_blocks, unfold_blocks
from skincaption.layers.normalization import GroupNorm


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def randomised(layer, *inputs):
    layer(*inputs)
    layer.set_weights([normal(*weight.shape, seed=n) / 2 for n, weight in enumerate(layer.weights)])
    return layer


def test_group_norm_equals_that_of_keras():
    x = 3 + normal(2, 5, 6, 12)
    ours, theirs = (randomised(kind(4), x) for kind in (GroupNorm, keras.layers.GroupNormalization))
    np.testing.assert_allclose(ours(x), theirs(x), atol=1e-5)


def test_upsample_equals_doubling_and_then_convolving():
    x = normal(2, 3, 5, 4)
    ours, doubled = randomised(layers.Upsample(6), x), x.repeat(2, 1).repeat(2, 2)
    theirs = randomised(keras.layers.Conv2D(6, 3, padding="same", activation="silu"), doubled)
    np.testing.assert_allclose(ours(x), theirs(doubled), atol=1e-5)


def test_spatial_attention_against_numpy():
    x = normal(1, 2, 3, 4)
    layer = randomised(layers.SpatialAttention(2), x)
    normed, weights = np.reshape(layer.norm(x), (6, 4)), layer.get_weights()
    q, k, v = (normed @ weights[at][0, 0] + weights[at + 1] for at in (2, 4, 6))
    expected = x + (softmax(q @ k.T / 2, axis=1) @ v @ weights[8][0, 0] + weights[9]).reshape(x.shape)
    np.testing.assert_allclose(layer(x), expected, atol=1e-5)


def test_several_heads_equal_those_of_keras():
    x = normal(2, 5, 8)
    ours, theirs = (
        randomised(layers.TransformerEncoderBlock(8, heads=2), x),
        keras.layers.MultiHeadAttention(2, 4),
    )
    theirs(x, x)
    pairs = zip(ours.attentions[0].get_weights(), theirs.weights, strict=True)
    theirs.set_weights([values.reshape(weight.shape) for values, weight in pairs])
    np.testing.assert_allclose(ours.attentions[0](x), theirs(x, x), atol=1e-4)


def test_the_decoder_block_cannot_see_ahead():
    x, memory = normal(1, 5, 16), normal(1, 3, 16)
    block, changed = layers.TransformerDecoderBlock(), x.copy()
    changed[:, 3] = 9
    moved = np.abs(block(x, memory) - block(changed, memory)).max(axis=(0, 2))
    assert list(moved > 1e-6) == [False, False, False, True, True]


def test_folding_gathers_squares_and_can_be_undone():
    x = normal(2, 4, 6, 3)
    np.testing.assert_array_equal(fold_blocks(x, 2)[0, 1, 2], x[0, 2:4, 4:6].ravel())
    np.testing.assert_array_equal(unfold_blocks(fold_blocks(x, 2), 2), x)


def test_the_quantizer_against_numpy():
    x = normal(3, 7, 4)
    quantizer = randomised(layers.VectorQuantizer(9, 4, commitment=0.25), x)
    codebook = quantizer.get_weights()[0].T
    codes = cdist(x.reshape(-1, 4), codebook).argmin(axis=1).reshape(3, 7)
    quantized, chosen, loss = quantizer.snap(x)
    np.testing.assert_array_equal(chosen, codes)
    np.testing.assert_allclose(quantized, codebook[codes], atol=1e-6)
    np.testing.assert_allclose(loss, 1.25 * np.mean((x - codebook[codes]) ** 2, axis=(1, 2)), rtol=1e-5)


def test_half_precision_still_tells_close_codes_apart():
    quantizer = layers.VectorQuantizer(2, 1, dtype="mixed_float16")
    quantizer.set_weights([np.array([[1.0, 1.002]], "float32")])
    assert list(quantizer.encode(np.array([[1.0008], [1.0012]], "float32"))) == [0, 1]


def test_decay_uses_the_whole_codebook_even_after_the_data_moves():
    quantizer = layers.VectorQuantizer(32, 2, decay=0.5)
    assert len(np.unique(quantizer.encode(5 + normal(4000, 2)))) < 8
    for centre in (5, -40):
        for step in range(25):
            quantizer(centre + normal(512, 2, seed=step), training=True)
        assert len(np.unique(quantizer.encode(centre + normal(4000, 2, seed=99)))) == 32


def test_a_revived_code_has_its_count_reset_and_moves_to_the_worst_served_vector():
    quantizer = layers.VectorQuantizer(2, 1, decay=0.9)
    quantizer.set_weights([np.array([[0.0, 99.0]]), np.array([10.0, 0.01])])
    x = np.array([[0.1], [0.1], [0.1], [3.0]], "float32")
    quantizer(x)
    assert quantizer.get_weights()[0][0, 1] == 99
    quantizer(x, training=True)
    codebook, counts = quantizer.get_weights()
    np.testing.assert_allclose(codebook[0], [0.33 / 9.4, 3.0], rtol=1e-5)
    np.testing.assert_allclose(counts, [9.4, 2.0], rtol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.VectorQuantizer(8, 4)(normal(2, 3, 8)), "code_width is 4, but its input has 8"),
        (lambda: layers.TransformerEncoderBlock(16)(normal(2, 3, 8)), "width is 16, but its input has 8"),
        (lambda: layers.ResidualBlock(48), "multiple of groups"),
        (lambda: layers.TransformerDecoderBlock(16, heads=3), "multiple of heads"),
    ],
)
def test_a_wrong_width_names_the_fix(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
