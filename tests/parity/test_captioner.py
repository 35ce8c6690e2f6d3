"""Our transformer, holding the authors' published weights, against outputs of their code."""

import numpy as np
import pytest

from skincaption.original import load_captioner


@pytest.fixture(scope="module")
def captioner(shared):
    return load_captioner(shared / "reference/captioner/25_10_2021_transformer_model_weights.h5")


@pytest.fixture(scope="module")
def expected(shared):
    return dict(np.load(shared / "reference/captioner/expected.npz"))


def test_logits_and_attention(captioner, expected):
    inputs = expected["codes"], expected["greedy_tokens"][:, :-1]
    np.testing.assert_allclose(captioner(inputs), expected["logits"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(
        captioner.attention(*inputs), expected["last_cross_attention"], rtol=0, atol=1e-4
    )


def test_greedy_tokens(captioner, expected):
    np.testing.assert_array_equal(captioner.generate(expected["codes"]), expected["greedy_tokens"])
    grids = expected["codes"].reshape(-1, 16, 16)
    np.testing.assert_array_equal(captioner.generate(grids), expected["greedy_tokens"])
