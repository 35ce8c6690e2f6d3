import socket

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from skincaption.tfds import ManifestBuilder

CAPTION = (
    "The upper layer shows parakeratosis. The epidermis shows mild dysplasia. The dermis appears normal."
)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds a two-image manifest, and fails if Python or the library's cloud reader is asked to connect."""
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "exists", lambda path: attempts.append(path))

    def built(red=10, caption=CAPTION):
        Image.new("RGB", (6, 4), (red, 20, 30)).save(tmp_path / "a.png")
        Image.new("L", (5, 5), 99).save(tmp_path / "b.tif")
        (tmp_path / "m.csv").write_text(
            f"image;slide;split;caption\na.png;007;train;{caption}\nb.tif;8;val;\n"
        )
        builder = ManifestBuilder(tmp_path / "m.csv", data_dir=tmp_path / "data")
        builder.download_and_prepare()
        return builder

    yield built
    assert not attempts


def only(builder, split):
    (example,) = tfds.as_numpy(builder.as_dataset(split=split))
    return example


def test_examples_match_the_manifest(build):
    builder = build()
    assert set(builder.info.splits) == {"train", "validation"}
    captioned, bare = only(builder, "train"), only(builder, "validation")
    np.testing.assert_array_equal(captioned["image"], np.full((4, 6, 3), (10, 20, 30)))
    assert (captioned["caption"].decode(), captioned["slide"], captioned["file"]) == (
        CAPTION,
        b"007",
        b"a.png",
    )
    assert (
        builder.info.features["findings"]["epidermis"].int2str(captioned["findings"]["epidermis"])
        == "mild dysplasia"
    )
    assert (bare["image"].shape, set(bare["findings"].values())) == ((5, 5, 3), {-1})


def test_changed_content_is_never_served_from_the_cache(build):
    assert build().data_dir == build().data_dir
    assert only(build(red=200), "train")["image"][0, 0, 0] == 200
    assert only(build(caption="Other."), "train")["caption"] == b"Other."
