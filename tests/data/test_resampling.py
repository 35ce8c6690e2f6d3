"""Runs that began with Pillow's filters must go on with the same pictures, to within rounding."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from skincaption.data.resampling import blurred, enlarged_from, warped
from skincaption.synthetic import draw_patch

IMAGE = np.array(draw_patch(0, 48).image)
PICTURE = Image.fromarray(IMAGE)


def assert_close(ours, pillows, most):
    errors = ours.astype(int) - np.asarray(pillows)
    assert np.abs(errors).max() <= most and abs(errors.mean()) < 0.5


def test_a_warp():
    padded = Image.fromarray(np.pad(IMAGE, ((16, 16), (16, 16), (0, 0)), "reflect"))
    matrix, middles = (1.1, 0, 16 - 4.3, 0.15, 1.1, 16 - 6.6), np.arange(48) + 0.5
    ours = warped(IMAGE, 1.1 * middles - 4.8, 0.15 * middles - 6.55, 1.1)
    assert_close(
        ours, padded.transform((48, 48), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC), 1
    )


@pytest.mark.parametrize("deviation", [0.3, 1, 1.7])
def test_a_blur(deviation):
    assert_close(blurred(IMAGE, deviation), PICTURE.filter(ImageFilter.GaussianBlur(deviation)), 2)


@pytest.mark.parametrize("side", [16, 37])
def test_a_coarser_scan(side):
    smaller = PICTURE.resize((side, side), Image.Resampling.LANCZOS)
    assert_close(enlarged_from(IMAGE, side), smaller.resize((48, 48), Image.Resampling.BICUBIC), 2)
