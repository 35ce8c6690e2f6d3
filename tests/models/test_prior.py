import keras
import numpy as np
import pytest

from skincaption.models import CodePrior, PixelPrior
from skincaption.training import PixelPriorTrainer, PriorTrainer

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


@pytest.fixture(scope="module")
def painter():
    """The first context is for red pictures and the second for blue. Each is either dark or bright throughout."""
    keras.utils.set_random_seed(0)
    kinds, signs = rng.integers(2, size=38400), rng.choice([-0.6, 0.6], 38400)
    colours = np.float32(np.column_stack([0.5 - kinds, signs, kinds - 0.5]))
    images = np.tile(colours[:, None, None], (1, 4, 4, 1))
    prior = PixelPrior(2, stride=2, pixel_block=2, filters=16)
    prior.set_components(images)
    trainer = PixelPriorTrainer(prior)
    trainer.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, 1200)))
    trainer.fit(context(kinds), images, batch_size=32, verbose=0)
    return prior


def painted(painter, kinds, **options):
    noise = np.random.default_rng(1).standard_normal((len(kinds), 2, 2, painter.width), np.float32)
    return np.asarray(painter.sample(context(kinds), noise, 12, **options))


def test_pictures_follow_the_context_and_are_either_dark_or_bright(painter):
    kinds = np.arange(40) % 2
    red, green, _ = painted(painter, kinds).reshape(40, 16, 3).T
    assert np.abs(red - (0.5 - kinds)).mean() < 0.1
    assert np.mean(np.abs(np.abs(green.mean(axis=0)) - 0.6) < 0.15) > 0.8
    assert 10 < np.sum(green.mean(axis=0) > 0) < 30


def test_blocks_without_freedom_are_kept_and_the_rest_suit_them(painter):
    signs = np.float32(np.arange(40) % 2 * 1.2 - 0.6)
    pixels = np.zeros((40, 4, 4, 3), np.float32) + [0.5, 0, -0.5] + signs[:, None, None, None] * [0, 1, 0]
    pixels[:, 2:, 2:] = 0
    freedom = np.tile(np.float32([[0, 0], [0, 1]]), (40, 1, 1))
    redrawn = painted(painter, np.zeros(40, int), pixels=np.float32(pixels), freedom=freedom)
    np.testing.assert_allclose(redrawn[:, :2], pixels[:, :2], atol=1e-6)
    assert np.mean(np.abs(redrawn[:, 3, 3, 1] - signs) < 0.3) > 0.8
