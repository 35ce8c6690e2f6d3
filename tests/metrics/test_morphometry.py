import numpy as np
import pytest

from skincaption.metrics.morphometry import dice, measure
from skincaption.synthetic import draw_patch

PIXELS = np.full((256, 256, 3), 200, np.uint8)


def strata(keratin, epidermis, degrees=0, ridges=0, size=256):
    """Layers of those thicknesses in pixels, whose surface passes a third of the way down the middle."""
    y, x = np.mgrid[:size, :size] + 0.5
    turn = np.radians(degrees)
    depth = (y - size / 3) * np.cos(turn) + (x - size / 2) * np.sin(turn)
    base = epidermis + ridges * np.sin(2 * np.pi * x / 64)
    return (depth > -keratin).astype(np.uint8) + (depth > 0) + (depth > base)


@pytest.mark.parametrize("degrees", [0, 7, -20])
@pytest.mark.parametrize("mpp", [0.5, 1.256, 2.5])
def test_thickness_is_measured_across_the_layer_and_not_down_the_image(degrees, mpp):
    values = measure(PIXELS, strata(15, 60, degrees), mpp)
    assert values["keratin_um"] == pytest.approx(15 * mpp, rel=0.02)
    assert values["epidermis_um"] == pytest.approx(60 * mpp, rel=0.01)
    assert values["junction_ratio"] == pytest.approx(1, abs=0.02)


def test_rete_ridges_lengthen_the_junction_and_leave_the_thickness():
    values = measure(PIXELS, strata(15, 60, ridges=15), 1.256)
    slopes = 15 * 2 * np.pi / 64 * np.cos(np.linspace(0, 2 * np.pi, 1000))
    assert values["junction_ratio"] == pytest.approx(np.hypot(1, slopes).mean(), rel=0.05)
    assert values["epidermis_um"] == pytest.approx(60 * 1.256, rel=0.02)


def test_a_horn_cyst_is_neither_surface_nor_keratin():
    plain, with_cyst = strata(15, 100), strata(15, 100)
    with_cyst[120:150, 100:140] = 1
    before, after = (measure(PIXELS, mask, 1) for mask in (plain, with_cyst))
    assert after["keratin_um"] == pytest.approx(before["keratin_um"])


def test_a_gland_in_the_dermis_is_not_epidermis_even_at_the_edge():
    with_gland = strata(15, 60)
    with_gland[200:, 100:180] = 2
    assert measure(PIXELS, with_gland, 1) == pytest.approx(measure(PIXELS, strata(15, 60), 1))


@pytest.mark.parametrize(
    ("mask", "missing"),
    [
        (strata(15, 200), {"epidermis_um", "junction_ratio", "dermis_cellularity"}),
        (strata(100, 60), {"keratin_um"}),
        (strata(15, 167), {"dermis_cellularity"}),
        (strata(15, 0), {"keratin_um", "epidermis_um", "junction_ratio", "dermis_cellularity"}),
        (
            np.zeros((256, 256), np.uint8),
            {"keratin_um", "epidermis_um", "junction_ratio", "dermis_cellularity"},
        ),
    ],
)
def test_what_is_not_in_view_is_not_guessed(mask, missing):
    assert {name for name, value in measure(PIXELS, mask, 1).items() if np.isnan(value)} == missing


@pytest.mark.parametrize("strength", [0.5, 1, 1.5])
def test_an_infiltrate_is_cellular_however_strong_the_stain(strength):
    def cellularity(dermis):
        patch = draw_patch(3, findings={"epidermis": "normal", "dermis": dermis})
        pixels = (255 * (patch.image / 255) ** strength).astype(np.uint8)
        return measure(pixels, patch.mask, 1.256)["dermis_cellularity"]

    assert cellularity("normal") < 0.03
    assert 0.1 < cellularity("inflammation") < 0.35


def test_dice_leaves_out_unknown_pixels_and_absent_layers():
    scores = dice(np.array([2, 2, 2, 3, 0]), np.array([2, 3, 255, 3, 0]))
    assert scores == pytest.approx({"keratin": np.nan, "epidermis": 2 / 3, "dermis": 2 / 3}, nan_ok=True)
