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
    np.testing.assert_array_equal(file.of(IMAGES[::-1]), ROWS[::-1])
    with pytest.raises(sc.InputError, match=r"no features for 1\.png"):
        file.of([Path("/data/c/1.png")])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": ROWS}, "which image each row"),
        ({"features": ROWS, "images": NAMES[:2]}, "2 names, but 3 rows"),
        ({"features": ROWS, "images": np.array(NAMES, object)}, "astype"),
        ({"features": ROWS, "images": ["1.png", "1.png", "é 2.png"]}, "2 rows that could be"),
        (dict(zip(NAMES, [ROWS, ROWS[0], ROWS], strict=True)), "differ in shape"),
        ({}, "holds no features"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, arrays, message):
    with pytest.raises(sc.InputError, match=message):
        FeatureFile(write(tmp_path / "features.npz", arrays)).of(IMAGES)


@pytest.mark.parametrize("name", ["features.npz", "features.h5"])
def test_a_damaged_or_missing_file_gets_a_message(tmp_path, name):
    with pytest.raises(sc.InputError, match="Cannot read"):
        FeatureFile(tmp_path / name)
    path = write(tmp_path / name, {"features": ROWS, "images": NAMES})
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(sc.InputError, match="Cannot read"):
        FeatureFile(path)
