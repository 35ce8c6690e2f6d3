import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from skincaption.slides import PatchSettings
from skincaption.slides.patches.cutting import survey
from skincaption.synthetic.sections import SyntheticSection

ON_LINE = PatchSettings(anchor="line", headroom=0.5, min_focus=0)


def patches(path, annotation, mpp=None, settings=ON_LINE):
    with survey(path, annotation, mpp, settings) as surveyed:
        return [patch for patch in surveyed.patches() if patch.pixels is not None]


@pytest.mark.parametrize("angle", [0, 90, 205])
def test_a_patch_shows_its_place_level_at_the_right_scale(angle, tmp_path, geojson):
    """Dots at known offsets from the line must land where the geometry says, through an inexact level."""
    mpp, centre, turn = 0.3, 1850 + 1800j, np.exp(-1j * np.radians(angle))
    image = Image.new("RGB", (2803, 2803), (230, 150, 200))
    for offset, colour in ((0, "red"), (100 - 50j, "blue")):
        place = centre + offset * turn / mpp
        ImageDraw.Draw(image).circle((place.real - 0.5, place.imag - 0.5), 25, colour)
    with tifffile.TiffWriter(tmp_path / "dots.tif") as tiff:
        tiff.write(np.asarray(image), tile=(256, 256), metadata=None)
        tiff.write(np.asarray(image.resize((700, 700))), tile=(256, 256), subfiletype=1, metadata=None)
    ends = [[z.real, z.imag] for z in centre + np.array([-170, 170, -40j]) * turn / mpp]
    annotation = geojson(("LineString", ends[:2]), ("Point", ends[2], "Keratin"))

    (patch,) = patches(tmp_path / "dots.tif", annotation, mpp)
    assert patch.placement.angle % 360 == angle
    for colour, offset in (((255, 0, 0), [0, 0]), ((0, 0, 255), [-50, 100])):
        found = np.argwhere(np.abs(patch.pixels - np.array(colour)).max(axis=-1) < 80).mean(axis=0) + 0.5
        np.testing.assert_allclose(found, 128 + np.array(offset) * 256 / 321.5, atol=0.6)


def test_detail_finer_than_a_pixel_does_not_alias(tmp_path, geojson):
    stripes = np.where(np.arange(1500) % 3 == 0, 0, 210)[None, :, None] * np.ones((1500, 1, 1)) + [40, 0, 30]
    Image.fromarray(stripes.astype(np.uint8)).save(tmp_path / "stripes.bmp")
    (patch,) = patches(tmp_path / "stripes.bmp", geojson(("LineString", [[200, 600], [1300, 900]])), 0.31)
    assert patch.pixels[..., 1].std() < 2
    assert patch.pixels[..., 1].mean() == pytest.approx(140, abs=1)


@pytest.mark.parametrize("is_traced", [True, False])
def test_the_top_of_the_epidermis_is_a_third_of_the_way_down(is_traced, tmp_path):
    section = SyntheticSection(seed=3, angle=140, mpp=2)
    slide = section.write(tmp_path / "case.tiff")
    found = patches(slide, None if is_traced else slide.with_suffix(".geojson"), settings=PatchSettings())
    surface = section.truth(2)[["surface_x", "surface_y"]].to_numpy()
    for placement in (patch.placement for patch in found):
        across, down = ((surface - placement.corners[0]) @ np.linalg.inv(placement.axes)).T
        assert down[np.abs(across - 0.5).argmin()] == pytest.approx(1 / 3, abs=0.05)
    assert len(found) > 15


def test_the_scanner_does_not_change_the_patch(tmp_path):
    middles = []
    for mpp in (0.6, 1.2):
        slide = SyntheticSection(seed=2, length_um=400, depth_um=300, angle=20, mpp=mpp).write(
            tmp_path / "case.tiff"
        )
        patch = patches(slide, slide.with_suffix(".geojson"))[0]
        middles.append(patch.pixels.ravel())
    assert np.corrcoef(middles)[0, 1] > 0.95


def test_settings_change_the_geometry(slide, extract, tmp_path):
    table = extract(slide, settings=PatchSettings(field_um=200, step=0.5, size=64))
    assert np.diff(table["position_um"]) == pytest.approx(100, abs=0.11)
    assert Image.open(tmp_path / "out" / table["image"][0]).size == (64, 64)
    for patch in patches(slide, None, settings=PatchSettings(upright=False)):
        np.testing.assert_allclose(patch.placement.axes, np.eye(2) * 321.5 / 2)


@pytest.mark.parametrize("sigma_um", [4, 12])
def test_blurred_patches_are_dropped_in_spite_of_noise(sigma_um, picture, line, geojson, extract, tmp_path):
    pixels, half = np.asarray(picture, float), picture.width // 2
    pixels[:, half:] = np.asarray(picture.filter(ImageFilter.GaussianBlur(sigma_um / 2)))[:, half:]
    pixels += np.random.default_rng(0).normal(0, 1, pixels.shape)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / "half.bmp")
    kept = extract(tmp_path / "half.bmp", geojson(("LineString", line)), mpp=2)
    blurred = pd.read_csv(tmp_path / "out/dropped.csv").query("reason == 'out of focus'")
    assert min(len(kept), len(blurred)) >= 4
    assert kept["x"].max() < half + 80
    assert blurred["x"].min() > half


@pytest.mark.parametrize("border", [(0, 0, 0, 255), (90, 0, 90, 0)])
def test_unscanned_borders_are_background(border, picture, line, extract, compare, tmp_path):
    image = picture.convert("RGBA")
    image.paste(border, (0, 0, image.width, int(line[:, 1].min()) - 55))
    image.save(tmp_path / "stitched.png")
    table = extract(tmp_path / "stitched.png", mpp=2, settings=PatchSettings(headroom=0.6))
    tops = np.stack([np.asarray(Image.open(tmp_path / "out" / name))[:40] for name in table["image"]])
    assert compare(table, line, 2)[2] > 0.9
    assert tops.min() > 200
    assert (tops == 255).any()


def test_patches_that_the_image_cuts_off_are_dropped(picture, line, geojson, extract, tmp_path):
    picture.crop((0, 0, picture.width, int(line[:, 1].min()) + 100)).save(tmp_path / "shallow.bmp")
    kept = extract(tmp_path / "shallow.bmp", geojson(("LineString", line)), mpp=2)
    cut_off = pd.read_csv(tmp_path / "out/dropped.csv").query("reason.str.startswith('cut off')")
    assert len(cut_off)
    assert kept["y"].mean() < cut_off["y"].mean()
