import numpy as np
from scipy import ndimage

from skincaption.stages.familiarity import TURNED, UNLIKE, FaultDetector
from skincaption.synthetic import draw_patch


def test_a_flag_says_what_is_unlike():
    patches = np.stack([draw_patch(seed, 64).image for seed in range(260)])
    familiarity, unseen = FaultDetector.fit([patches[:220]] * 3, [patches[220:240]]), patches[240:]
    assert familiarity.flags(unseen).count(None) >= 19
    assert familiarity.flags(unseen[:, ::-1]).count(TURNED) >= 16
    for fault, images in {
        "colour": 255 - unseen,
        "blur": ndimage.gaussian_filter(unseen, (0, 1.4, 1.4, 0)),
        "layout": np.full_like(unseen, 240),
    }.items():
        assert familiarity.flags(images).count(f"{UNLIKE} in {fault}") >= 16, fault


def test_images_with_no_up_are_not_called_turned():
    noise = np.random.default_rng(0).integers(256, size=(500, 16, 16, 3), dtype=np.uint8)
    assert FaultDetector.fit([noise[:300]], [noise[300:400]]).flags(noise[400:]).count(None) >= 90
