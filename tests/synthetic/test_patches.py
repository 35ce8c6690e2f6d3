import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency, f_oneway

from skincaption import InputError, Vocabulary
from skincaption.synthetic import draw_patch, tissue


@pytest.fixture(scope="module")
def patches():
    return [draw_patch(seed, 64) for seed in range(300)]


def test_a_seed_decides_the_patch(patches):
    np.testing.assert_array_equal(draw_patch(0, 64).image, patches[0].image)
    assert len({patch.image.tobytes() for patch in patches}) == 300


def test_masks_and_captions_agree_with_the_findings(patches):
    for patch in patches:
        assert Vocabulary.load().parse(patch.caption).findings == patch.findings
        assert (np.diff(patch.mask.astype(int), axis=0) >= 0).all()
        low, high = tissue.EPIDERMIS_SHARES[patch.findings["epidermis"]]
        assert low - 0.01 < np.mean(patch.mask == 2) < high + 0.01
        first = patch.findings["keratin"].split()[0]
        low, high = tissue.KERATIN_SHARES[first if first in ("thin", "thick") else ""]
        assert 0.85 * low < np.mean(patch.mask == 1) < 1.15 * high


def test_stain_shape_and_the_layers_are_independent(patches):
    findings = pd.DataFrame([patch.findings for patch in patches])
    assert chi2_contingency(pd.crosstab(findings["epidermis"], findings["dermis"])).pvalue > 0.01
    level = pd.Series([np.mean(patch.mask < 2) for patch in patches])
    assert f_oneway(*(group for _, group in level.groupby(findings["keratin"]))).pvalue > 0.01
    calm, inflamed = (draw_patch(7, 128, {"dermis": state}) for state in ("normal", "inflammation"))
    np.testing.assert_array_equal(calm.image[calm.mask < 3], inflamed.image[calm.mask < 3])
    assert calm.image[calm.mask == 3].mean() > inflamed.image[calm.mask == 3].mean()


def test_a_finding_that_cannot_be_drawn_is_named():
    with pytest.raises(InputError, match="Cannot draw dermis 'displaced'"):
        draw_patch(0, findings={"dermis": "displaced"})
