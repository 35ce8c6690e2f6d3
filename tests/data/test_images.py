import numpy as np
import pytest
import tifffile
from PIL import Image

from skincaption import InputError
from skincaption.data import images
from skincaption.data.images import as_sequence, from_network, read_image, to_network, unscanned
from skincaption.synthetic import draw_patch

PATCH = draw_patch(0, 64).image
GREY = np.asarray(Image.fromarray(PATCH).convert("L"))


def saved(tmp_path, picture, name="patch.png", **options):
    picture.save(tmp_path / name, **options)
    return tmp_path / name


@pytest.mark.parametrize(("mode", "name"), [("RGBA", "a.png"), ("CMYK", "a.tif"), ("RGB", "Häut 1 é.PNG")])
def test_other_modes_and_names_give_the_same_picture(mode, name, tmp_path):
    np.testing.assert_array_equal(
        read_image(saved(tmp_path, Image.fromarray(PATCH).convert(mode), name)), PATCH
    )


def test_grey_and_palette(tmp_path):
    for mode in ("L", "P", "LA"):
        path = saved(tmp_path, Image.fromarray(GREY).convert(mode))
        np.testing.assert_array_equal(read_image(path), np.dstack([GREY] * 3))


@pytest.mark.parametrize("order", "<>")
def test_sixteen_bits_are_scaled_not_clipped(order, tmp_path):
    for pixels in (GREY, PATCH):
        tifffile.imwrite(tmp_path / "deep.tif", pixels.astype("uint16") * 257, byteorder=order)
        np.testing.assert_array_equal(read_image(tmp_path / "deep.tif"), read_image(pixels))
    path = saved(tmp_path, Image.fromarray(GREY.astype("uint16") * 257))
    np.testing.assert_array_equal(read_image(path)[..., 0], GREY)


def test_transparent_areas_become_white(tmp_path):
    pixels = np.dstack([PATCH, np.full((64, 64), 255, "uint8")])
    pixels[:, :9] = 0
    for source in (pixels, saved(tmp_path, Image.fromarray(pixels))):
        assert (read_image(source)[:, :9] == 255).all()
        np.testing.assert_array_equal(read_image(source)[:, 9:], PATCH[:, 9:])


def test_black_borders_are_glass_but_ink_and_radiographs_stay_black():
    scan = PATCH.copy()
    scan[:6], scan[30:34, 30:34] = 0, 0
    assert (read_image(scan)[:6] == 255).all()
    assert (read_image(scan)[30:34, 30:34] == 0).all()
    assert (read_image(np.pad(GREY, 5))[:5] == 0).all()


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = saved(
        tmp_path, Image.fromarray(np.rot90(PATCH)), "turned.jpg", exif=exif, quality=100, subsampling=0
    )
    for source in (path, Image.open(path)):
        assert np.abs(read_image(source).astype(int) - PATCH).mean() < 2


def test_a_wide_image_is_cropped_not_squeezed():
    wide = np.pad(PATCH, ((0, 0), (20, 20), (0, 0)), "edge")
    np.testing.assert_array_equal(read_image(wide, 64), PATCH)


def test_unreadable_images_are_named(tmp_path, monkeypatch):
    path = saved(tmp_path, Image.fromarray(PATCH))
    (tmp_path / "cut.png").write_bytes(path.read_bytes()[:2000])
    (tmp_path / "notes.png").write_text("no picture")
    tifffile.imwrite(tmp_path / "float.tif", GREY / np.float32(255))
    for name in ("cut.png", "notes.png", "absent.png", "float.tif"):
        with pytest.raises(InputError, match=name):
            read_image(tmp_path / name)
    with pytest.raises(InputError, match="must be uint8"):
        read_image(PATCH / 255)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="megapixels"):
        read_image(path)


def test_one_image_or_many():
    cases = [
        PATCH,
        GREY,
        "a.png",
        np.stack([PATCH] * 3),
        np.stack([GREY] * 5),
        np.array(["a", "b"]),
        (PATCH, "a"),
    ]
    assert [len(as_sequence(case)) for case in cases] == [1, 1, 1, 3, 5, 2, 2]


def test_channels_first_is_refused():
    first = np.moveaxis(PATCH, -1, 0)
    for given in (first, np.stack([first] * 2), [first], first / 255):
        with pytest.raises(InputError, match="channels first"):
            list(images.read_batches(given, 32, 4))


def test_black_inside_a_scan_is_unscanned_only_if_wider_than_ink():
    scan = PATCH.copy()
    scan[:2], scan[10:13, 10:13], scan[30:40, 30:40] = 0, 0, 0
    assert (unscanned(scan).sum(), unscanned(scan, widest_ink=8).sum()) == (128, 228)


def test_every_level_survives_the_networks_range():
    levels = np.arange(256, dtype="float32")
    assert (to_network(levels)[[0, -1]] == [-1, 1]).all()
    np.testing.assert_array_equal(from_network(to_network(levels)), levels)
