import keras
import numpy as np
import pytest

from skincaption.models import CodePrior
from skincaption.training import PriorTrainer

rng = np.random.default_rng(0)
NOISE = rng.random((40, 2, 2), np.float32)


@pytest.fixture(scope="module")
def prior():
    """Under the first context a grid is all 0 or all 1, and under the second all 2 or all 3."""
    keras.utils.set_random_seed(0)
    prior, codes = CodePrior(4, 2, 2, stride=2, filters=16), rng.integers(4, size=6400, dtype="int32")
    prior.set_codebook(np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], "float32"))
    trainer = PriorTrainer(prior, context_groups=(2,))
    trainer.compile(keras.optimizers.Adam(5e-3))
    trainer.fit(
        context(codes // 2), np.tile(codes[:, None, None], (1, 2, 2)), batch_size=32, epochs=1, verbose=0
    )
    return prior


def context(kinds):
    return np.eye(2, dtype="float32")[kinds][:, None, None]


def test_samples_follow_the_context_agree_within_a_grid_and_vary(prior):
    kinds = np.arange(40) % 2
    codes = np.asarray(prior.sample(context(kinds), NOISE)).reshape(40, 4)
    assert np.mean(codes // 2 == kinds[:, None]) > 0.9
    assert np.mean(np.ptp(codes, axis=1) == 0) > 0.75
    assert np.bincount(codes[:, 0], minlength=4).min() >= 4


def test_given_codes_are_kept_and_the_rest_suit_them(prior):
    given = np.where([[0, 0], [0, 1]], -1, (np.arange(40) % 2)[:, None, None])
    codes = np.asarray(prior.sample(context(np.zeros(40, int)), NOISE, codes=given))
    np.testing.assert_array_equal(codes[given >= 0], given[given >= 0])
    assert np.mean(codes[:, 1, 1] == given[:, 0, 0]) > 0.75


def test_every_place_is_drawn_in_any_number_of_steps():
    prior = CodePrior(5, 2, 3, stride=2, filters=2)
    for steps in (1, 5, 30):
        codes = prior.sample(np.zeros((1, 2, 3, 3), "float32"), np.full((1, 4, 6), 0.5, "float32"), steps)
        np.testing.assert_array_equal(codes, np.full((1, 4, 6), 2))  # untrained, all codes are equally likely
