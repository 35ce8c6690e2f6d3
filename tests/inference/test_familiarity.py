import numpy as np

from skincaption.inference.familiarity import TURNED, UNLIKE, Familiarity
from skincaption.synthetic import draw_patch


def test_strangers_and_turned_patches_are_told_apart():
    patches = np.stack([draw_patch(seed, 64).image for seed in range(160)])
    familiarity, unseen = Familiarity.fit([patches[:120]], [patches[120:140]]), patches[140:]
    assert familiarity.flags(unseen).count(None) >= 19
    assert familiarity.flags(unseen[:, ::-1]).count(TURNED) >= 19
    assert familiarity.flags(np.stack([np.full_like(unseen[0], 240), 255 - unseen[0]])) == [UNLIKE] * 2


def test_images_with_no_up_are_not_called_turned():
    noise = np.random.default_rng(0).integers(256, size=(500, 16, 16, 3), dtype=np.uint8)
    assert Familiarity.fit([noise[:300]], [noise[300:400]]).flags(noise[400:]).count(None) >= 90
