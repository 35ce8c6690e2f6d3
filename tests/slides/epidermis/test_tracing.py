import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from skincaption.core.errors import InputError
from skincaption.synthetic.sections import SyntheticSection

STAINS = {
    "as it is": lambda pixels: pixels,
    "paler": lambda pixels: 255 - (255 - pixels) * 0.5,
    "darker": lambda pixels: pixels * 0.65,
    "overstained": lambda pixels: 255 * (pixels / 255) ** 1.6,
    "yellow lamp": lambda pixels: pixels * [1, 0.97, 0.8],
}


@pytest.mark.parametrize("seed", range(8))
def test_synthetic_sections_are_level_at_any_rotation(seed, tmp_path, extract, compare):
    section = SyntheticSection(seed, angle=47 * seed, mpp=2.5, depth_um=[600, 300][seed % 2])
    slide = section.write(tmp_path / "case.tiff")
    for annotation in (None, slide.with_suffix(".geojson")):
        distance, error, covered = compare(
            extract(slide, annotation), section.truth()[["x", "y"]], section.mpp
        )
        assert np.median(error) < 5
        assert error.max() < 45
        assert distance.max() < 80
        assert covered > 0.8


@pytest.mark.parametrize(("name", "mpp"), [("skin.jpg", 0.5), ("44yr_4x.PNG", 2.21)])
@pytest.mark.parametrize(
    ("stain", "angle", "is_mirrored", "padding"),
    [
        ("as it is", 0, False, None),
        ("as it is", 90, True, None),
        ("as it is", 37, False, "white"),
        ("paler", 180, False, None),
        ("paler", 213, True, "black"),
        ("darker", 0, True, None),
        ("darker", 130, False, "white"),
        ("overstained", 270, False, None),
        ("yellow lamp", 300, True, "white"),
    ],
)
def test_real_skin_is_traced(
    name, mpp, stain, angle, is_mirrored, padding, shared, tmp_path, extract, compare
):
    source = shared / "data/slides" / name
    given = json.loads(source.with_suffix(".geojson").read_text())["features"][0]["geometry"]["coordinates"]
    original = Image.open(source).convert("RGB")
    image = Image.fromarray(STAINS[stain](np.asarray(original, np.float32)).astype(np.uint8))
    image = image.rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=padding)
    places = (np.array(given) @ [1, 1j] - complex(*original.size) / 2) * np.exp(-1j * np.radians(angle))
    if is_mirrored:
        image, places = ImageOps.mirror(image), -places.conj()[::-1]
    image.save(tmp_path / "case.bmp")

    true_line = np.column_stack([places.real, places.imag]) + np.divide(image.size, 2)
    distance, error, covered = compare(extract(tmp_path / "case.bmp", mpp=mpp), true_line, mpp)
    assert np.mean((distance < 80) & (error < 45)) >= 0.95
    assert covered >= 0.8


def test_inked_margins_of_a_real_excision_are_not_followed(shared, extract):
    table = extract(shared / "data/slides/Stitch_1.png", mpp=10)
    assert len(table) > 120
    # The skin is the upper right side of this section; the inked margins lie below this diagonal.
    assert (table["y"] < 0.8 * table["x"] + 250).all()


def test_dermis_with_glands_has_no_epidermis(shared, tmp_path, extract):
    dermis = Image.open(shared / "data/slides/44yr_4x.PNG").convert("RGB").crop((640, 190, 1320, 775))
    ImageOps.expand(dermis, 100, (233, 228, 225)).save(tmp_path / "dermis.bmp")
    with pytest.raises(InputError, match="Found no epidermis"):
        extract(tmp_path / "dermis.bmp", mpp=2.21)


def test_a_tumour_with_a_dark_rim_has_no_epidermis(shared, extract):
    with pytest.raises(InputError, match="Found no epidermis"):
        extract(shared / "data/slide-formats/tcga-cr-7395-01a-01-ts1.svs", mpp=0.5)


@pytest.mark.parametrize("colour", ["white", "black", "pink", "purple"])
def test_a_blank_image_has_no_epidermis(colour, tmp_path, extract):
    Image.new("RGB", (500, 400), colour).save(tmp_path / "blank.png")
    with pytest.raises(InputError, match=r"Found no epidermis in .*blank\.png \(1 x 0\.8 mm"):
        extract(tmp_path / "blank.png", mpp=2)


def test_grey_and_coarse_images_are_not_traced(picture, tmp_path, extract):
    picture.convert("L").save(tmp_path / "grey.bmp")
    with pytest.raises(InputError, match="it is grey"):
        extract(tmp_path / "grey.bmp", mpp=2)
    with pytest.raises(InputError, match="too coarse"):
        extract(tmp_path / "grey.bmp", mpp=20)


def test_every_piece_of_tissue_is_followed(picture, tmp_path, extract):
    Image.fromarray(np.vstack([picture, picture.rotate(180)])).save(tmp_path / "two.bmp")
    table = extract(tmp_path / "two.bmp", mpp=2)
    upper = table["y"] < picture.height
    assert table["line"].nunique() == 2
    assert abs(upper.sum() - (~upper).sum()) <= 1
    assert ((table["angle"].abs() < 90) == upper).all()


def test_a_short_traced_line_brings_a_warning(picture, tmp_path, extract, capsys):
    picture.crop((300, 0, 700, picture.height)).save(tmp_path / "short.bmp")
    extract(tmp_path / "short.bmp", mpp=2)
    assert "is only 0.8 mm" in capsys.readouterr().err
