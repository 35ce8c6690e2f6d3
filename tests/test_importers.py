import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from skincaption import cli as commands
from skincaption.core.errors import InputError
from skincaption.data.manifest import read_manifest
from skincaption.data.tables import read_table
from skincaption.importers import import_captions


@pytest.fixture
def lay_out(tmp_path):
    def write(images, **texts):
        (tmp_path / "images").mkdir(exist_ok=True)
        for number, name in enumerate(images):
            Image.new("RGB", (8, 8), (20 * number, 0, 0)).save(tmp_path / "images" / name)
        for name, text in texts.items():
            (tmp_path / f"{name}.txt").write_bytes(text.encode())
        return tmp_path

    return write


def test_the_authors_layout(lay_out):
    folder = lay_out(
        ["IEC_1_0.jpg", "IEC_1_0_lr.jpg", "IEC_1_010.JPG", "IEC_1_2_0.jpg", "IEC_1_7.jpg"],
        IEC_1="\ufeff0: Thick: yes.\r\n\r\n 10 :Thin. \r\n",
        IEC_1_2="00: =Other.",
    )
    rows = read_manifest(import_captions(folder, folder / "sets/manifest.csv", "thomas")).rows
    assert rows[["image", "slide", "caption"]].to_numpy().tolist() == [
        ["../images/IEC_1_0.jpg", "IEC_1", "Thick: yes."],
        ["../images/IEC_1_0_lr.jpg", "IEC_1", "Thick: yes."],
        ["../images/IEC_1_010.JPG", "IEC_1", "Thin."],
        ["../images/IEC_1_2_0.jpg", "IEC_1_2", "=Other."],
    ]


def test_imageclef_has_no_quoting_and_each_file_its_split(lay_out):
    folder = lay_out(
        ["007.jpg", "a.b.jpg", "c.png"], one='007\t "Open quote,\u2028 µm\na.b\t\n', two="c\tx\t"
    )
    app = typer.Typer()
    app.command()(commands.import_captions)
    options = ["--layout", "imageclef", "--split", "train", "--split", "val", "--out", str(folder / "m.csv")]
    CliRunner().invoke(
        app, [str(folder / "one.txt"), str(folder / "two.txt"), *options], catch_exceptions=False
    )
    assert read_table(folder / "m.csv").to_numpy().tolist() == [
        ["images/007.jpg", "train", '"Open quote,\u2028 µm'],
        ["images/a.b.jpg", "train", ""],
        ["images/c.png", "validation", "x"],
    ]


def test_every_fault_is_listed_and_nothing_is_written(lay_out):
    folder = lay_out(["a.jpg", "b.jpg", "b.png"], captions="a\tx\ntwo\ttabs\there\na\ty\nb\tz\nc\tw\n")
    with pytest.raises(
        InputError, match=r"(?s)line 2: expected.*line 3: a already.*line 4: b could.*line 5: no image"
    ):
        import_captions(folder / "captions.txt", folder / "m.csv", "imageclef")
    assert not (folder / "m.csv").exists()


def test_an_existing_manifest_is_not_overwritten(lay_out):
    folder = lay_out(["a.jpg"], captions="a\tx\n")
    for _ in range(2):
        manifest = import_captions(folder / "captions.txt", folder / "m.csv", "imageclef")
    manifest.write_text(edited := manifest.read_text().replace(",x", ",typed"))
    with pytest.raises(InputError, match="exists"):
        import_captions(folder / "captions.txt", manifest, "imageclef")
    assert manifest.read_text() == edited


def test_real_roco_captions_with_most_images_missing(shared, lay_out, capsys):
    folder, captions = lay_out(["ROCO_00027.jpg"]), shared / "data/roco/validation.txt"
    manifest = import_captions(captions, folder / "m.csv", "imageclef", images=folder, skip_missing=True)
    assert read_table(manifest)["caption"].tolist() == [
        "Postoperative anteroposterior radiograph of the pelvis."
    ]
    assert "8179 captions with no image" in capsys.readouterr().err
