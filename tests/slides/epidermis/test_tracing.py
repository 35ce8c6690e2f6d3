import json

import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw, ImageOps

from skincaption.core.errors import InputError
from skincaption.slides import PatchSettings
from skincaption.slides.patches.cutting import survey
from skincaption.slides.patches.placement import COVERED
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
    # In pale stain, one patch of this section lies over the mouth of a follicle, which the reference goes round.
    excused = stain == "paler" and name == "44yr_4x.PNG"
    assert np.sum((distance >= 80) | (error >= 45)) <= excused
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


@pytest.mark.parametrize("mpp", [0.5, 1])
def test_a_tumour_with_a_dark_rim_has_no_epidermis(mpp, shared, extract):
    with pytest.raises(InputError, match="Found no epidermis"):
        extract(shared / "data/slide-formats/tcga-cr-7395-01a-01-ts1.svs", mpp=mpp)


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


def surveyed(picture, folder):
    """The lines and every placement, kept or dropped, of a picture at two microns per pixel."""
    picture.save(folder / "case.bmp")
    with survey(folder / "case.bmp", None, 2, PatchSettings(size=32)) as found:
        return found.lines, [patch.placement for patch in found.patches()]


def with_glass_around(picture, margin):
    return ImageOps.expand(picture, margin, picture.getpixel((0, 0)))


@pytest.mark.parametrize(
    ("shade", "field", "cast", "least_covered"),
    [
        (0.15, 9, 1, 0.9),
        (0.45, 9, 1, 0.9),
        (0, 0.55, 1, 0.5),
        (0.8, 0.55, 1, 0.5),
        (0, 9, (1, 0.84, 0.95), 0.9),
        (0, 9, (1, 0.8, 0.5), 0.9),
    ],
    ids=["dim corners", "dark corners", "round field", "shaded round field", "pink", "warm"],
)
def test_a_microscope_camera_s_light(
    shade, field, cast, least_covered, picture, line, tmp_path, extract, compare
):
    y, x = np.mgrid[: picture.height, : picture.width]
    radius = np.hypot(x - picture.width / 2, y - picture.height / 2)[..., None]
    radius /= radius.max()
    light = (1 - shade * radius**2) * (radius < field) * cast
    Image.fromarray((np.asarray(picture) * light).astype(np.uint8)).save(tmp_path / "photo.bmp")
    distance, error, covered = compare(extract(tmp_path / "photo.bmp", mpp=2), line, 2)
    assert distance.max() < 80
    assert error.max() < 45
    assert covered > least_covered


@pytest.mark.parametrize(
    "colour", [(40, 130, 95), (30, 30, 35), (200, 40, 60)], ids=["green", "black", "red"]
)
def test_a_marker_s_ring_hides_nothing(colour, picture, tmp_path):
    ringed = with_glass_around(picture, 120)
    _, clean = surveyed(ringed, tmp_path)
    ImageDraw.Draw(ringed).rounded_rectangle(
        (20, 20, ringed.width - 20, ringed.height - 20), 150, None, colour, 90
    )
    lines, placements = surveyed(ringed, tmp_path)
    assert len(lines) == 1
    np.testing.assert_allclose([one.point for one in placements], [one.point for one in clean], atol=10)


@pytest.mark.parametrize(
    ("light", "width"),
    [((0.15, 0.5, 0.4), 200), ((0.15, 0.25, 0.7), 120), ((0.1, 0.1, 0.1), 300), ((0.2, 0.2, 0.2), 25)],
    ids=["green marker", "blue marker", "black marker", "bubble's rim"],
)
def test_both_sides_of_a_mark_are_followed_and_the_rest_is_dropped(light, width, tmp_path):
    section = SyntheticSection(seed=3, length_um=2800, mpp=2)
    pixels = section.paint(0, 0, *section.size)
    middle = section.size[0] // 2
    stroke = np.s_[:, middle - width // 2 : middle + width // 2]
    pixels[stroke] = pixels[stroke] * light
    (line,), placements = surveyed(Image.fromarray(pixels), tmp_path)
    assert np.ptp(line.vertices[:, 0]) > 0.9 * 2 * np.ptp(section.truth()["x"])
    # Half a patch is 80 pixels.
    assert {one.dropped for one in placements if abs(one.point[0] - middle) < width / 2 + 50} == {COVERED}
    assert COVERED not in {one.dropped for one in placements if abs(one.point[0] - middle) > width / 2 + 90}


def test_sections_are_numbered_in_order_and_an_ulcer_does_not_split_one(tmp_path):
    section = SyntheticSection(seed=3, length_um=2400, mpp=2)
    whole = Image.fromarray(section.paint(0, 0, *section.size))
    eroded = whole.copy()
    x, y = section.truth()[["x", "y"]].to_numpy()[120]
    ImageDraw.Draw(eroded).rectangle((x - 130, 0, x + 130, y + 90), whole.getpixel((0, 0)))
    lines, placements = surveyed(Image.fromarray(np.vstack([whole, eroded, whole])), tmp_path)
    assert [line.section for line in lines] == [1, 2, 2, 3]
    assert all(one.section == 1 + one.point[1] // whole.height for one in placements)
    assert min(line.confidence for line in lines) > 0.8


@pytest.mark.parametrize(
    ("colour", "count"), [((120, 70, 150), 1), ((235, 175, 205), 2)], ids=["carcinoma", "bare dermis"]
)
def test_the_line_goes_on_through_cellular_tissue_that_is_unlike_epidermis(colour, count, tmp_path):
    section = SyntheticSection(seed=3, length_um=2400, mpp=2)
    pixels, rng = section.paint(0, 0, *section.size), np.random.default_rng(0)
    x, y = section.truth()[["x", "y"]].to_numpy()[120].astype(int)
    pixels[: y - 20, x - 160 : x + 160] = pixels[0, 0]
    block = pixels[y - 20 :, x - 160 : x + 160]
    block[...] = np.multiply(colour, rng.uniform(0.92, 1.08, (*block.shape[:2], 1)))
    lines, placements = surveyed(Image.fromarray(pixels), tmp_path)
    assert len(lines) == count
    within = [one.is_doubtful for one in placements if abs(one.point[0] - x) < 80 and not one.dropped]
    assert all(within) and bool(within) == (count == 1)


def test_an_inked_margin_with_no_skin_gives_nothing(picture, line, tmp_path):
    margin = picture.copy()
    above = [(0, 0), (0, line[0, 1] + 110), *map(tuple, line + np.array([0, 110]))]
    above += [(picture.width, line[-1, 1] + 110), (picture.width, 0)]
    ImageDraw.Draw(margin).polygon(above, picture.getpixel((0, 0)))
    ImageDraw.Draw(margin).line((line + np.array([0, 112])).ravel().tolist(), (60, 50, 130), 16)
    assert surveyed(margin, tmp_path) == ([], [])


@pytest.mark.parametrize("name", ["fistula", "molluscum"])
def test_pale_epidermis_and_cautery_are_told_apart(name, shared, extract):
    slide = shared / f"data/real-skin/slides/{name}.tiff"
    reference = shapely.from_geojson(slide.with_suffix(".geojson").read_text())
    points = shapely.points(extract(slide, settings=PatchSettings(size=32))[["x", "y"]])
    assert shapely.dwithin(points, reference, 120 / 1.25).mean() >= 0.95
    lines = [part for part in shapely.get_parts(reference) if part.geom_type == "LineString"]
    assert len(points) * 107 / 1.25 > 0.75 * shapely.length(lines).sum()
