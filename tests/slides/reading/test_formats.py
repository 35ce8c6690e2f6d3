"""Slides as scanners and converters write them."""

import io
import struct

import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from skincaption.core.errors import InputError
from skincaption.data.images import read_image
from skincaption.slides.patches.cohort import slide_files
from skincaption.slides.reading.reader import open_slide
from skincaption.slides.reading.tiff import Level, downsamples

PICTURE = Image.fromarray(np.random.default_rng(0).integers(120, 240, (5, 7, 3), np.uint8)).resize((280, 200))
PIXELS = np.asarray(PICTURE)
HALF_MICRON = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
OME_HALF_MICRON = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}


def assert_shows_picture(path, tolerance=0):
    with open_slide(path) as slide:
        assert (slide.size, slide.mpp) == (PICTURE.size, pytest.approx(0.5))
        assert np.abs(np.asarray(slide.read(0, (0, 0, *slide.size)), int) - PIXELS).mean() <= tolerance


def padded(picture, tile):
    margins = [(0, -side % tile) for side in picture.size[::-1]]
    return np.pad(np.asarray(picture), [*margins, (0, 0)], constant_values=255)


def write_dicom(folder, picture, mpp, factors=(1, 4), pad=False, prefix="level"):
    folder.mkdir(exist_ok=True)
    series, tile = pydicom.uid.generate_uid(), 32
    for number, factor in enumerate(factors):
        pixels = padded(level := picture.reduce(factor), tile)
        frames = pixels.reshape(-1, tile, pixels.shape[1] // tile, tile, 3).swapaxes(1, 2)
        file, measures, group = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        file.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
        file.SOPInstanceUID, file.SeriesInstanceUID = pydicom.uid.generate_uid(), series
        file.ImageType = ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED" if number else "NONE"]
        file.DimensionOrganizationType, file.PhotometricInterpretation = "TILED_FULL", "RGB"
        file.TotalPixelMatrixColumns, file.TotalPixelMatrixRows = pixels.shape[1::-1] if pad else level.size
        file.Rows = file.Columns = tile
        file.NumberOfFrames, file.TotalPixelMatrixFocalPlanes = len(frames) * len(frames[0]), 1
        file.SamplesPerPixel, file.PlanarConfiguration, file.PixelRepresentation = 3, 0, 0
        file.BitsAllocated, file.BitsStored, file.HighBit = 8, 8, 7
        measures.PixelSpacing = [mpp * factor / 1000] * 2
        group.PixelMeasuresSequence = [measures]
        file.SharedFunctionalGroupsSequence = [group]
        file.PixelData = frames.tobytes()
        file.save_as(folder / f"{prefix}-{number}.dcm", enforce_file_format=True)
    return sorted(folder.glob(f"{prefix}-*.dcm"))


def test_a_dicom_slide_is_cut_once_however_it_is_named(picture, line, geojson, extract, tmp_path):
    files, drawn = write_dicom(tmp_path / "case", picture, mpp=2), geojson(("LineString", line))
    by_files, by_folder, by_one = (extract(given, drawn) for given in (files, tmp_path / "case", files[1]))
    assert by_files.equals(by_folder)
    assert (set(by_files["slide"]), by_files["x"].is_unique) == ({"case"}, True)
    assert by_one[["x", "source_id"]].equals(by_files[["x", "source_id"]])


def test_a_folder_of_several_dicom_slides(tmp_path):
    files = [file for prefix in "ab" for file in write_dicom(tmp_path, PICTURE, 0.5, prefix=prefix)]
    for given_paths in (files, [tmp_path]):
        assert [slide.name for slide in slide_files(given_paths)] == ["a-0", "b-0"]


@pytest.mark.parametrize("kind", ["recorded", "unrecorded", "ome", "dicom"])
def test_levels_padded_to_whole_tiles_do_not_shift(kind, tmp_path):
    path = tmp_path / "padded.tif"
    with tifffile.TiffWriter(path, ome=kind == "ome") as tiff:
        tiff.write(PIXELS, tile=(32, 32), subifds=2 if kind == "ome" else None, **HALF_MICRON)
        for factor in (2, 4):
            scale = HALF_MICRON | {"resolution": (2e4 / factor,) * 2} if kind == "recorded" else {}
            tiff.write(padded(PICTURE.reduce(factor), 32), tile=(32, 32), subfiletype=1, **scale)
    if kind == "dicom":
        path = write_dicom(tmp_path, PICTURE, 0.5, (1, 2, 4), pad=True)[0]
    with open_slide(path) as slide:
        assert slide.pyramid.downsamples == [1, 2, 4]
        region = np.asarray(slide.read(2, (40, 28, 68, 48)), int)
    assert np.abs(region - np.asarray(PICTURE.reduce(4))[28:48, 40:68]).mean() < 1.5


@given(
    st.tuples(st.integers(600, 99_000), st.integers(600, 99_000)),
    st.sampled_from([2, 4]),
    st.sampled_from([1, 240, 256, 512]),
)
def test_a_level_is_placed_to_within_its_rounding_or_left_out(size, factor, multiple):
    truth = [factor**power for power in range(5) if min(size) // factor**power > 30]
    sizes = [tuple(-(-(side // one) // multiple) * multiple for side in size) for one in truth]
    found = downsamples([Level(one, (max(multiple, 16),) * 2) for one in [size, *sizes[1:]]])
    for number, downsample in found.items():
        assert downsample == pytest.approx(truth[number], rel=2.5 * truth[number] / min(size))
    assert multiple > 1 or len(found) == len(truth)


def test_a_label_stored_as_the_last_page_is_no_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "case.tif") as tiff:
        tiff.write(PIXELS, tile=(32, 32), metadata=None, **HALF_MICRON)
        for smaller in (np.asarray(PICTURE.reduce(2)), np.zeros((20, 60, 3), np.uint8)):
            tiff.write(smaller, tile=(32, 32), subfiletype=1, metadata=None)
    with open_slide(tmp_path / "case.tif") as slide:
        assert slide.pyramid.sizes == [(280, 200), (140, 100)]


@pytest.mark.parametrize(
    ("other", "facts", "is_first", "is_named"),
    [
        (PIXELS[::-1], OME_HALF_MICRON, False, True),
        (PIXELS[::4, ::4], {"PhysicalSizeX": 2}, True, True),
        (PIXELS[::4, ::4], {"PhysicalSizeX": 2, "Name": "macro image"}, True, False),
        (np.zeros((300, 400, 3), np.uint8), {}, True, False),
    ],
    ids=["scene", "overview", "macro", "label"],
)
def test_the_scan_is_found_among_other_images(other, facts, is_first, is_named, tmp_path, capsys):
    with tifffile.TiffWriter(tmp_path / "case.ome.tif") as tiff:
        for pixels, metadata in [(PIXELS, OME_HALF_MICRON), (other, facts)][:: -1 if is_first else 1]:
            tiff.write(pixels, tile=(32, 32), metadata=dict(metadata))
    assert_shows_picture(tmp_path / "case.ome.tif")
    assert ("left out" in capsys.readouterr().err) == is_named


def wide_profile():
    """ProPhoto's primaries, with a gamma of 1.8."""
    points = {b"wtpt": (0.9642, 1, 0.8249), b"rXYZ": (0.7977, 0.288, 0), b"gXYZ": (0.1352, 0.7119, 0)}
    points[b"bXYZ"] = (0.0313, 0, 0.8249)
    tags = {
        name: struct.pack(">4s4x3i", b"XYZ ", *(int(value * 2**16) for value in point))
        for name, point in points.items()
    }
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), struct.pack(">4s4xIH6x", b"curv", 1, 461))
    start = 132 + 12 * len(tags)
    index = b"".join(struct.pack(">4sII", name, start + 20 * place, 20) for place, name in enumerate(tags))
    header = struct.pack(
        ">I4xI12s12x4s88xI", start + 20 * len(tags), 2 << 24, b"mntrRGB XYZ ", b"acsp", len(tags)
    )
    return header + index + b"".join(tags.values())


@pytest.mark.parametrize("kind", ["svs", "tiles", "strips", "png", "transparent"])
def test_a_colour_profile_is_applied(kind, tmp_path):
    profile, path = wide_profile(), tmp_path / "case"
    wide = ImageCms.profileToProfile(PICTURE, ImageCms.createProfile("sRGB"), io.BytesIO(profile))
    assert np.abs(np.asarray(wide, int) - PIXELS).mean() > 10
    if kind in ("png", "transparent"):
        wide.convert("RGB" if kind == "png" else "RGBA").save(
            path, "png", icc_profile=profile, dpi=(50800, 50800)
        )
    else:
        options = {"description": "Aperio Image Library\n|MPP = 0.5"} if kind == "svs" else HALF_MICRON
        tile = None if kind == "strips" else (32, 32)
        tifffile.imwrite(path, np.asarray(wide), tile=tile, iccprofile=profile, metadata=None, **options)
    assert_shows_picture(path, 1)
    assert np.abs(read_image(path).astype(int) - PIXELS).mean() < 1


def test_a_damaged_colour_profile_is_named(tmp_path, capsys):
    PICTURE.save(tmp_path / "case.png", icc_profile=b"no profile", dpi=(50800, 50800))
    assert_shows_picture(tmp_path / "case.png")
    assert "damaged colour profile" in capsys.readouterr().err


@pytest.mark.parametrize("codec", ["jpeg2000", "webp", "jpegxl"])
def test_tiles_that_openslide_cannot_decode(codec, tmp_path):
    tifffile.imwrite(tmp_path / "case.tif", PIXELS, tile=(128, 128), compression=codec, **HALF_MICRON)
    assert_shows_picture(tmp_path / "case.tif", 2)


@pytest.mark.parametrize("tile", [None, (32, 32)])
def test_jpeg_with_brightness_and_colour_in_separate_planes(tile, tmp_path):
    planes = np.moveaxis(np.asarray(PICTURE.convert("YCbCr")), 2, 0)
    options = {
        "photometric": "ycbcr",
        "planarconfig": "separate",
        "subsampling": (1, 1),
        "compression": "jpeg",
    }
    tifffile.imwrite(tmp_path / "case.tif", planes, tile=tile, **options, **HALF_MICRON)
    assert_shows_picture(tmp_path / "case.tif", 2)


@pytest.mark.parametrize(("stated", "used"), [(12, 12), (14, 14), (12, 16)])
def test_significant_bits(stated, used, tmp_path):
    deep = PIXELS.astype(np.uint16) << used - 8
    tifffile.imwrite(tmp_path / "case.ome.tif", deep, metadata=OME_HALF_MICRON | {"SignificantBits": stated})
    assert_shows_picture(tmp_path / "case.ome.tif", 1)


@pytest.mark.parametrize(
    ("names", "order"), [(["Red", "Green", "Blue"], [0, 1, 2]), (list("BGR"), [2, 1, 0])]
)
def test_a_grey_channel_for_each_colour(names, order, tmp_path):
    planes, facts = np.moveaxis(PIXELS, 2, 0)[order], {"axes": "CYX", "Channel": {"Name": names}}
    with tifffile.TiffWriter(tmp_path / "case.ome.tif") as tiff:
        tiff.write(
            planes, photometric="minisblack", tile=(32, 32), subifds=1, metadata=facts | OME_HALF_MICRON
        )
        tiff.write(planes[:, ::2, ::2], photometric="minisblack", tile=(32, 32), subfiletype=1)
    assert_shows_picture(tmp_path / "case.ome.tif")
    with open_slide(tmp_path / "case.ome.tif") as slide:
        np.testing.assert_array_equal(slide.read(1, (0, 0, 140, 100)), PIXELS[::2, ::2])


@pytest.mark.parametrize("codec", [None, "lzw"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(3, PIXELS[::-1, ::-1]), (4, PIXELS[::-1]), (6, np.rot90(PIXELS))]
)
def test_turned_tiles(orientation, stored, codec, tmp_path):
    tag = (274, "H", 1, orientation, True)
    tifffile.imwrite(
        tmp_path / "case.tif", stored, tile=(32, 32), compression=codec, extratags=[tag], **HALF_MICRON
    )
    assert_shows_picture(tmp_path / "case.tif")


@pytest.mark.parametrize(("unit", "per_unit"), [("mm", 2000), ("nm", 0.002), ("microns", 2), ("\\u00B5m", 2)])
def test_imagej_units(unit, per_unit, tmp_path):
    tifffile.imwrite(
        tmp_path / "case.tif", PIXELS, imagej=True, resolution=(per_unit,) * 2, metadata={"unit": unit}
    )
    assert_shows_picture(tmp_path / "case.tif")


def test_each_axis_has_its_own_unit_and_oblong_pixels_are_refused(tmp_path):
    facts = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    tifffile.imwrite(path := tmp_path / "case.ome.tif", PIXELS, metadata=dict(facts))
    assert_shows_picture(path)
    tifffile.imwrite(path, PIXELS, metadata=facts | {"PhysicalSizeY": 0.75})
    for mpp in (None, 0.5):
        with pytest.raises(InputError, match="Resample"), open_slide(path, mpp):
            pass


def test_a_stitched_picture_of_220_megapixels(tmp_path):
    usual_limit = Image.MAX_IMAGE_PIXELS
    Image.new("1", (20_000, 11_000), 1).save(tmp_path / "stitched.png", compress_level=1)
    with open_slide(tmp_path / "stitched.png", 0.5) as slide:
        assert (
            slide.read(0, (19_999, 10_999, 20_000, 11_000), beyond=(0, 0, 0)).getpixel((0, 0)) == (255,) * 3
        )
    assert usual_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(("suffix", "maker"), [(".vsi", "Olympus"), (".CZI", "Zeiss")])
def test_a_format_that_needs_converting_is_named(suffix, maker, tmp_path):
    if suffix == ".vsi":
        tifffile.imwrite(tmp_path / "case.vsi", PIXELS)
    else:
        (tmp_path / "case.CZI").write_bytes(b"ZISRAWFILE".ljust(600, b"\0"))
    with pytest.raises(InputError, match=f"{maker}.*OME-TIFF"), open_slide(tmp_path / f"case{suffix}", 0.5):
        pass


def write_ndpi(path, pixels):
    """Hamamatsu's TIFF has longer offsets, whose upper halves follow the directory."""
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "jpeg", subsampling=0, quality=95)
    height, width, _ = pixels.shape
    tags = {256: width, 257: height, 259: 7, 262: 6, 273: 12, 277: 3, 278: height, 279: jpeg.tell(), 65420: 1}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items()]
    entries += [struct.pack("<HHIf", 65421, 11, 1, 20), struct.pack("<HHIi", 65424, 9, 1, 0)]
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(8 + 4 * len(entries))
    path.write_bytes(struct.pack("<4sQ", b"II*\0", 12 + jpeg.tell()) + jpeg.getvalue() + directory)


def test_fluorescence_is_named(tmp_path, extract):
    write_ndpi(tmp_path / "bright.ndpi", PIXELS)
    with open_slide(tmp_path / "bright.ndpi", 0.5) as slide:
        assert slide.size == PICTURE.size
    write_ndpi(tmp_path / "dark.ndpi", dark := PIXELS * np.uint8([0, 0, 1]))
    Image.fromarray(dark).save(tmp_path / "dark.png")
    for name, message in {"dark.ndpi": "Hamamatsu.*fluorescence", "dark.png": "fluorescence"}.items():
        with pytest.raises(InputError, match=message):
            extract(tmp_path / name, mpp=0.5)
