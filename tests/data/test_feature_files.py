import os
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import skincaption as sc
from skincaption.data.feature_files import FeatureFile

ROWS = np.arange(6, dtype="float16").reshape(3, 2)
NAMES = ["a/1.png", "b/1.png", "a/é 2.png"]
IMAGES = [Path("/data") / name for name in NAMES]


def write(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize(
    "arrays",
    [
        {"features": ROWS, "images": NAMES},
        {"features": ROWS, "paths": [f"/elsewhere/{name}" for name in NAMES]},
        {"features": ROWS, "names": [f"C:/slides/{name}".replace("/", "\\") for name in NAMES]},
        {"features": ROWS, "ids": [f"./{name}".removesuffix(".png") for name in NAMES]},
        dict(zip(NAMES, ROWS, strict=True)),
    ],
)
def test_each_way_of_naming_gives_the_same_rows(tmp_path, suffix, arrays):
    file = FeatureFile(write(tmp_path / f"features{suffix}", arrays))
    np.testing.assert_array_equal([*map(file.of, IMAGES[::-1])], ROWS[::-1])
    with pytest.raises(sc.InputError, match=r"no features for 1\.png"):
        file.of(Path("/data/c/1.png"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": ROWS}, "which image each row"),
        ({"features": ROWS, "images": NAMES[:2]}, "2 names, but 3 rows"),
        ({"features": ROWS, "images": np.array(NAMES, object)}, "astype"),
        ({"features": ROWS, "images": ["1.png", "1.png", "é 2.png"]}, "2 rows that could be"),
        (dict(zip(NAMES, [ROWS, ROWS[0], ROWS], strict=True)), "differ in shape"),
        ({"features": ROWS, "coords": ROWS}, "CLAM and TRIDENT.*skincaption patches"),
        ({"features": ROWS * [[1], [np.nan], [1]], "images": NAMES}, r"b.1\.png in .* hold a NaN"),
        ({}, "holds no features"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, arrays, message):
    with pytest.raises(sc.InputError, match=message):
        list(map(FeatureFile(write(tmp_path / "features.npz", arrays)).of, IMAGES))


@pytest.mark.parametrize("name", ["features.npz", "features.h5"])
def test_a_damaged_or_missing_file_gets_a_message(tmp_path, name):
    with pytest.raises(sc.InputError, match="Cannot read"):
        FeatureFile(tmp_path / name)
    path = write(tmp_path / name, {"features": ROWS, "images": NAMES})
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(sc.InputError, match="Cannot read"):
        FeatureFile(path)


def test_a_small_file_that_declares_too_much_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "wide.h5", "w") as file:
        file.create_dataset("features", (1, 2**40), "f4", chunks=(1, 2**10))
        file["images"] = ["0.png"]
    with h5py.File(tmp_path / "long.h5", "w") as file:
        file.create_dataset("features", (2**40, 1), "f4", chunks=(2**10, 1))
        file.create_dataset("images", (2**40,), "S8", chunks=(2**10,))
    with zipfile.ZipFile(tmp_path / "wide.npz", "w") as archive, archive.open("0.png.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
        )
    for name in ("wide.h5", "long.h5", "wide.npz"):
        with pytest.raises(sc.InputError, match="the limit is"):
            FeatureFile(tmp_path / name)


def test_one_row_serves_copies_of_an_image_but_not_two_images(tmp_path):
    images = [tmp_path / folder / "0.png" for folder in ("a", "copy", "b")]
    for image, content in zip(images, "aab", strict=True):
        image.parent.mkdir()
        image.write_text(content)
    file = FeatureFile(write(tmp_path / "features.npz", {"0.png": ROWS[0]}))
    file.refuse_missing(images[:2])
    with pytest.raises(sc.InputError, match="with its folder"):
        file.of(images[2])


def test_a_file_is_known_by_its_contents(tmp_path):
    first = FeatureFile(write(tmp_path / "first.npz", {"features": ROWS, "images": NAMES}))
    digest = first.digest
    assert FeatureFile(shutil.copy(first.path, tmp_path / "copy.npz")).digest == digest
    assert FeatureFile(write(first.path, {"features": ROWS[::-1], "images": NAMES})).digest != digest
    os.utime(first.path, (0, 0))
    for use in (lambda: first.digest, lambda: first.of(IMAGES[0])):
        with pytest.raises(sc.InputError, match="has changed"):
            use()
