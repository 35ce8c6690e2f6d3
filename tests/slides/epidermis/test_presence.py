import numpy as np
import pytest
from PIL import Image

from skincaption.slides.epidermis.judge import shows_epidermis
from skincaption.synthetic import draw_patch


def read(paths, box=None):
    return np.stack([Image.open(path).convert("RGB").resize((256, 256), box=box) for path in sorted(paths)])


def test_drawn_skin_passes_but_not_upside_down():
    patches = np.stack([draw_patch(seed, 64).image for seed in range(12)])
    assert shows_epidermis(patches).all()
    assert not shows_epidermis(patches[:, ::-1]).any()


@pytest.mark.parametrize("colour", [0, 255, (230, 150, 200)])
def test_a_blank_patch_is_refused(colour):
    assert shows_epidermis(np.full((1, 32, 32, 3), colour, np.uint8)).tolist() == [False]


def test_an_empty_batch_gives_an_empty_mask():
    found = shows_epidermis(np.empty((0, 64, 64, 3), np.uint8))
    assert (found.shape, found.dtype) == ((0,), bool)


def test_real_carcinoma_in_situ_passes_and_tumour_alone_does_not(shared):
    assert shows_epidermis(read((shared / "data/real-iec").glob("*.png"))).all()
    cores = (shared / "data/squamous/carcinoma").glob("BA-*_0.jpg")
    assert not shows_epidermis(read(cores, (183, 183, 329, 329))).any()
