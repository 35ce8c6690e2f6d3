import numpy as np
import pytest
from PIL import Image

from skincaption import InputError
from skincaption.data.masks import QUEENSLAND, read_mask

VALUES = np.repeat(np.array([0, 1, 2, 3], np.uint8), 8)[:, None].repeat(32, axis=1)
COLOURS = np.array([QUEENSLAND[name][0] for name in ("BKG", "KER", "IEC", "BCC")], np.uint8)


def with_palette(indices, colours):
    picture = Image.fromarray(indices)
    picture.putpalette(np.asarray(colours, np.uint8).tobytes())
    return picture


@pytest.fixture
def read(tmp_path):
    def read(picture, name="mask.png", image_size=(32, 32), size=32):
        Image.new("RGB", image_size, "pink").save(tmp_path / "image.png")
        picture.save(tmp_path / name)
        return read_mask(str(tmp_path / name), str(tmp_path / "image.png"), size)

    return read


@pytest.mark.parametrize(
    "picture",
    [
        Image.fromarray(VALUES),
        Image.fromarray(VALUES).convert("RGB"),
        Image.fromarray(VALUES).convert("RGBA"),
        Image.fromarray(VALUES.astype(np.uint16)),
        Image.fromarray(COLOURS[VALUES]),
        with_palette(3 - VALUES, COLOURS[::-1]),
        with_palette(VALUES, [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)]),
    ],
)
@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
def test_every_way_to_save_a_mask_gives_the_same_layers(read, picture, name):
    np.testing.assert_array_equal(read(picture, name), VALUES)


def test_a_mask_is_cropped_and_scaled_as_its_image_is(read):
    wide = np.pad(VALUES, ((0, 0), (8, 8)), constant_values=255)
    np.testing.assert_array_equal(read(Image.fromarray(wide), image_size=(48, 32), size=16), VALUES[::2, ::2])


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (Image.fromarray(VALUES[:16]), "32 x 16 pixels, but its image is 32 x 32"),
        (Image.fromarray(VALUES * 85), "unknown values, such as 85"),
        (Image.fromarray(VALUES == 2), "black and white"),
        (Image.fromarray(255 * np.eye(4, 3, dtype=np.uint8)[VALUES]), "unknown colours"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(read, picture, message):
    with pytest.raises(InputError, match=message):
        read(picture)
