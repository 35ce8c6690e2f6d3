import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from skincaption.core.errors import InputError
from skincaption.slides.reading import pyramids
from skincaption.slides.reading.reader import open_slide

PIXELS = np.random.default_rng(0).integers(0, 256, (70, 100, 3), np.uint8)
PALETTE = Image.fromarray(PIXELS).quantize(64)
TURNED = Image.Exif()
TURNED[0x0112] = 6


def whole(path, mpp=1.0):
    with open_slide(path, mpp) as slide:
        return np.asarray(slide.read(0, (0, 0, *slide.size)))


def write_ome(path, pixels, **metadata):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(pixels, tile=(32, 32), subifds=1, metadata=metadata)
        tiff.write(pixels[::2, ::2], tile=(32, 32), subfiletype=1)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("Häut 1.PNG", lambda path: Image.fromarray(PIXELS).save(path)),
        ("strips.TIF", lambda path: tifffile.imwrite(path, PIXELS, rowsperstrip=16, compression="lzw")),
        ("tiles é.tif", lambda path: tifffile.imwrite(path, PIXELS, tile=(32, 32))),
        ("deep.tif", lambda path: tifffile.imwrite(path, PIXELS.astype(np.uint16) * 257, byteorder=">")),
        (
            "deep-tiles.tif",
            lambda path: tifffile.imwrite(path, PIXELS.astype(np.uint16) * 257, tile=(32, 32)),
        ),
        ("planes.tif", lambda path: tifffile.imwrite(path, PIXELS.transpose(2, 0, 1), photometric="rgb")),
        ("inks.tif", lambda path: Image.fromarray(PIXELS).convert("CMYK").save(path)),
        ("case.ome.tif", lambda path: write_ome(path, PIXELS)),
        ("turned.png", lambda path: Image.fromarray(np.rot90(PIXELS)).save(path, exif=TURNED)),
        ("turned.tif", lambda path: Image.fromarray(np.rot90(PIXELS)).save(path, exif=TURNED)),
    ],
)
def test_the_same_picture_however_it_is_saved(name, write, tmp_path):
    write(tmp_path / name)
    np.testing.assert_array_equal(whole(tmp_path / name), PIXELS)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (PALETTE, np.asarray(PALETTE.convert("RGB"))),
        (Image.fromarray(PIXELS[..., 0]), PIXELS[..., [0, 0, 0]]),
        (Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), PIXELS[..., [0, 0, 0]]),
        (Image.new("RGBA", (100, 70), (9, 9, 9, 0)), np.full_like(PIXELS, 255)),
    ],
)
def test_palette_grey_and_transparency(image, expected, suffix, tmp_path):
    image.save(path := tmp_path / f"case{suffix}")
    np.testing.assert_array_equal(whole(path), expected)


def test_a_jpeg_is_turned_upright(tmp_path):
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "case.jpg", exif=TURNED, quality=100, subsampling=0)
    np.testing.assert_allclose(whole(tmp_path / "case.jpg").astype(int), PIXELS, atol=5)


@pytest.fixture(scope="module")
def chunked(tmp_path_factory):
    write_ome(path := tmp_path_factory.mktemp("ome") / "case.ome.tif", PIXELS)
    with open_slide(path, 1.0) as slide:
        yield slide


@given(
    st.integers(-20, 49), st.integers(-20, 34), st.integers(21, 60), st.integers(21, 60), st.integers(0, 1)
)
def test_any_box_at_any_level(chunked, left, top, width, height, level):
    padded = np.pad(PIXELS[:: 2**level, :: 2**level], ((80, 80), (80, 80), (0, 0)), constant_values=255)
    region = chunked.read(level, (left, top, left + width, top + height))
    np.testing.assert_array_equal(region, padded[80 + top :, 80 + left :][:height, :width])


@pytest.mark.parametrize(
    "write",
    [
        lambda path: tifffile.imwrite(path, PIXELS, resolution=(2e4, 2e4), resolutionunit="centimeter"),
        lambda path: tifffile.imwrite(
            path, PIXELS, tile=(32, 32), resolution=(50800, 50800), resolutionunit="inch"
        ),
        lambda path: tifffile.imwrite(path, PIXELS, imagej=True, resolution=(2, 2), metadata={"unit": "um"}),
        lambda path: write_ome(path, PIXELS, PhysicalSizeX=500, PhysicalSizeXUnit="nm"),
    ],
)
def test_the_recorded_scale_is_used_unless_one_is_given(write, tmp_path):
    write(path := tmp_path / "case.tif")
    with open_slide(path) as recorded, open_slide(path, 3.0) as overridden:
        assert (recorded.mpp, overridden.mpp) == pytest.approx((0.5, 3.0))


@pytest.mark.parametrize(
    ("dpi", "cause"),
    [(None, "does not record"), ((72, 72), "352.8"), ((25.4, 25.4), "1000"), ((5e4, 2e4), "square")],
)
def test_a_missing_or_absurd_scale_asks_for_mpp(dpi, cause, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "case.tif", **({"dpi": dpi} if dpi else {}))
    with pytest.raises(InputError, match=f"{cause}.*--mpp"):
        whole(tmp_path / "case.tif", None)


@pytest.mark.parametrize(("axes", "cause"), [("CYX", "3 channels"), ("ZYX", "3 focal planes")])
@pytest.mark.parametrize("tile", [None, (32, 32)])
def test_stacks_are_refused(axes, cause, tile, tmp_path):
    path = tmp_path / "stack.ome.tif"
    tifffile.imwrite(
        path, PIXELS.transpose(2, 0, 1), tile=tile, photometric="minisblack", metadata={"axes": axes}
    )
    with pytest.raises(InputError, match=cause):
        whole(path)


@pytest.mark.parametrize("share", [0, 0.0001, 0.3, 0.9, 0.999])
@pytest.mark.parametrize("kind", ["pyramid", "png", "jpeg", "tiff"])
def test_a_truncated_file_is_named(kind, share, slide, picture, tmp_path):
    path = tmp_path / f"cut.{kind}"
    if kind != "pyramid":
        picture.reduce(2).save(path)
    content = (slide if kind == "pyramid" else path).read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=f"cut.{kind}"):
        whole(path)


def test_an_untiled_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pyramids, "MAX_UNTILED_PIXELS", 5000)
    for name in ("big.png", "big.tif"):
        Image.fromarray(PIXELS).save(tmp_path / name)
        with pytest.raises(InputError, match="tiled TIFF"):
            whole(tmp_path / name)


def test_an_inexact_downsample_still_counts_as_its_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "case.tif") as tiff:
        for side in (1027, 256, 64):
            tiff.write(
                np.zeros((side, side, 3), np.uint8),
                tile=(16, 16),
                subfiletype=int(side < 1027),
                metadata=None,
            )
    with open_slide(tmp_path / "case.tif", 0.25) as slide:
        assert [slide.level_for(mpp) for mpp in (0.1, 0.9, 1, 3.5, 4, 50)] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("boxes.tiff", "claims 352.8"),
        ("boxes_0.dcm", "Found no epidermis"),
        ("boxes_1.dcm", "Found no epidermis"),
        ("grey10kx5k.tif", "claims 352.8"),
        ("multi-channel-z-series.ome.tif", "3 channels and 5 focal planes"),
        ("sample.tif", "claims 84.67"),
        ("small.svs", "Found no epidermis"),
        ("small_la.tiff", "claims 1000"),
        ("tcga-cr-7395-01a-01-ts1.svs", "does not record"),
        ("yb10kx5k.zstd.tiff", "claims 352.9"),
    ],
)
def test_other_programs_files_are_read_or_explained(name, outcome, shared, extract):
    path = shared / "data/slide-formats" / name
    with pytest.raises(InputError, match=outcome):
        extract(path)
    if "claims" in outcome:
        with pytest.raises(InputError, match="Found no epidermis"):
            extract(path, mpp=0.5)
