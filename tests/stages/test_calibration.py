import numpy as np
import pytest
from scipy.special import softmax

from skincaption.stages.captioner import fit_temperature, tempered


@pytest.mark.parametrize("sharpening", [0.5, 1, 3])
def test_the_temperature_undoes_a_known_miscalibration(sharpening):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    stated = softmax(sharpening * logits, axis=1)
    temperature = fit_temperature(stated, truth)
    assert temperature == pytest.approx(sharpening, rel=0.1)
    assert np.abs(tempered(stated, temperature) - softmax(logits, axis=1)).max() < 0.04


def test_a_few_right_answers_do_not_make_it_certain():
    stated = np.tile([0.7, 0.3], (4, 1))
    assert tempered(stated, fit_temperature(stated, np.zeros(4, int)))[0, 0] < 0.78
