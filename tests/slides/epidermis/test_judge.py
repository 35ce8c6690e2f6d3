import numpy as np
from scipy import special

from skincaption.slides.epidermis import curves, judge, strips
from skincaption.slides.reading.overview import Overview
from skincaption.slides.reading.reader import open_slide


def test_the_judge_finds_upright_epidermis_only(slide, line):
    points = curves.resample(line * 2)[20:101]
    with open_slide(slide) as opened:
        strip = strips.straightened(opened, points, curves.ups(points, 100), 200, 280)
        glass = Overview(opened).glass
    odds = judge.log_odds(strip, glass)
    assert odds.shape == (40, 24)
    assert np.abs(judge.depths(200, 280)[odds.argmax(axis=1)]).max() <= 50
    assert np.median(special.logsumexp(odds, axis=1)) > 2
    assert np.median(special.logsumexp(judge.log_odds(strip[::-1], glass), axis=1)) < -2


def test_the_slide_and_its_overview_give_the_same_strip(slide, line):
    points = curves.resample(line * 2)
    with open_slide(slide) as opened:
        fine, coarse = (
            strips.straightened(source, points, curves.ups(points, 100), 400, 1200).astype(float)
            for source in (opened, Overview(opened).picture)
        )
    errors = [np.abs(np.roll(fine, shift, axis=0) - coarse).mean() for shift in (-2, 0, 2)]
    assert np.argmin(errors) == 1
    assert errors[1] < 8
