import keras
import numpy as np
import pytest

from skincaption.training.trainer import ConvolutionMuon


def test_a_kernel_moves_alike_in_every_direction_of_its_gradient_and_a_bias_as_with_adam():
    rng = np.random.default_rng(0)
    gradient = (rng.normal(size=(18, 4)) * [30, 10, 3, 1]).astype("float32")
    kernel, bias = keras.Variable(np.zeros((3, 3, 2, 4), "float32")), keras.Variable(np.zeros(2, "float32"))
    ConvolutionMuon(0.01).apply(
        [gradient.reshape(3, 3, 2, 4), np.array([5, -0.1], "float32")], [kernel, bias]
    )
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    along = left.T @ -kernel.numpy().reshape(18, 4) @ right.T / (0.01 * 0.2 * 18**0.5)
    np.testing.assert_allclose(along, np.eye(4), atol=0.35)
    assert bias.numpy() == pytest.approx([-0.01, 0.01], rel=1e-3)
