import json

import numpy as np
import openslide
import pytest

from skincaption.core.errors import InputError
from skincaption.synthetic.sections import SyntheticSection
from skincaption.text.vocabulary import Vocabulary


def test_the_file_is_a_pyramid_of_the_painted_tissue(tmp_path):
    section = SyntheticSection(seed=1, length_um=1000, angle=30, mpp=1.25)
    with openslide.OpenSlide(section.write(tmp_path / "case.tiff")) as slide:
        assert slide.dimensions == section.size
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(1.25)
        full, quarter = (
            slide.read_region((0, 0), n, slide.level_dimensions[n]).convert("RGB") for n in (0, 1)
        )
    assert np.abs(np.asarray(full, int) - section.paint(0, 0, *section.size)).mean() < 4
    assert (
        np.abs(np.asarray(quarter, int) - np.asarray(full.reduce(4).crop((0, 0, *quarter.size)))).mean() < 3
    )
    written = json.loads((tmp_path / "case.geojson").read_text())["geometry"]["coordinates"]
    np.testing.assert_allclose(written, section.truth()[["x", "y"]], atol=0.01)


@pytest.mark.parametrize(("seed", "angle"), [(0, 0), (1, 90), (2, 200), (5, 300)])
def test_the_true_line_is_in_the_epidermis_with_glass_on_its_keratin_side(seed, angle):
    section = SyntheticSection(seed, angle=angle, mpp=4)
    red = section.paint(0, 0, *section.size)[..., 0]
    truth = section.truth(50).iloc[1:-1]
    up = -np.stack([np.sin(np.radians(truth["angle"])), np.cos(np.radians(truth["angle"]))])

    def red_at(height_um):
        x, y = (truth[["x", "y"]].to_numpy().T + up * height_um / 4).astype(int)
        return red[y, x]

    assert red_at(0).max() < 0.82 * red[0, 0]
    assert (red_at(190) == red[0, 0]).all()
    assert (red_at(-150) != red[0, 0]).mean() > 0.95
    assert np.ptp(np.unwrap(truth["angle"], period=360)) > 15
    assert abs((truth["angle"].iloc[len(truth) // 2] - angle + 180) % 360 - 180) < 20


def test_findings_change_along_the_surface_and_are_in_the_vocabulary():
    findings = SyntheticSection(length_um=8000).truth()[["keratin", "epidermis", "dermis"]].drop_duplicates()
    assert (findings.nunique() > 1).all()
    vocabulary = Vocabulary.load()
    for stated in findings.to_dict("records"):
        assert vocabulary.parse(vocabulary.format(stated)).findings == stated


def test_the_seed_decides_the_pixels():
    first, again, other = (SyntheticSection(seed, mpp=8).paint(0, 0, 200, 120) for seed in (4, 4, 5))
    assert (first == again).all()
    assert (first != other).any()


def test_an_impossible_shape_is_refused():
    with pytest.raises(InputError, match="length_um"):
        SyntheticSection(length_um=10)
