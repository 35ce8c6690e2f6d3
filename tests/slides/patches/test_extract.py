import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import typer
from PIL import Image
from typer.testing import CliRunner

from skincaption.cli import slides as commands
from skincaption.core.errors import InputError
from skincaption.data.manifest import read_manifest
from skincaption.data.tables import read_table
from skincaption.slides import PatchSettings

FIRST_RELEASE = Path(__file__).parent / "manifest-0.1.csv"
CAPTION = "The upper layer shows keratosis; thick, and «pink»."


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def on_disk(out):
    return {path.relative_to(out).as_posix() for path in (out / "images").iterdir()}


def type_in(out, **cells):
    """Fill in the second row, and save as a German Excel does."""
    table = pd.read_csv(out / "manifest.csv", dtype={"caption": str})
    for column, text in cells.items():
        table.loc[1, column] = text
    table.to_csv(out / "manifest.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    return table["image"][1]


def test_what_is_written(slide, extract, out, capsys):
    table = extract(slide)
    pd.testing.assert_frame_equal(table, pd.read_csv(out / "manifest.csv", keep_default_na=False))
    assert set(table) > set(read_table(FIRST_RELEASE))
    assert set(read_manifest(out / "manifest.csv").rows["image"]) == on_disk(out)
    assert (table["caption"] == "").all()
    assert np.diff(table["position_um"]) == pytest.approx(321.5 / 3, abs=0.11)
    patch = Image.open(out / table["image"][0])
    assert (patch.mode, patch.size) == ("RGB", (256, 256))

    at_ends = (pd.read_csv(out / "dropped.csv")["reason"] == "at an end of the epidermis").sum()
    assert at_ends >= 2
    assert f"{len(table)} patches; dropped {at_ends} at an end" in capsys.readouterr().err
    assert shapely.from_geojson((out / "case.epidermis.geojson").read_text()).is_valid
    drawn = {
        colour for _, colour in Image.open(out / "case.overlay.png").crop((0, 0, 900, 400)).getcolors(10**6)
    }
    assert {(0, 230, 80), (0, 80, 255), (255, 144, 0)} <= drawn


def test_the_written_line_gives_the_same_patches(slide, extract, out):
    first = extract(slide)
    assert extract(slide, out / "case.epidermis.geojson").equals(first)
    assert extract(slide, out).equals(first)


def test_a_corrected_line_is_never_overwritten(slide, extract, out, capsys):
    extract(slide)
    path = out / "case.epidermis.geojson"
    corrected = json.loads(path.read_text())
    corrected["features"][0]["geometry"]["coordinates"][1][1] += 5
    path.write_text(text := json.dumps(corrected))
    extract(slide)
    assert path.read_text() == text
    assert "has been edited" in capsys.readouterr().err


def test_typed_captions_survive_a_rerun(slide, extract, out):
    first = extract(slide)
    type_in(out, caption=CAPTION, notes="=1+1")
    second = extract(slide)
    assert second[["image", "angle"]].equals(first[["image", "angle"]])
    saved = read_table(out / "manifest.csv")
    assert saved["caption"].tolist() == second["caption"].tolist() == ["", CAPTION] + [""] * (len(first) - 2)
    assert "'=1+1" in (out / "manifest.csv").read_text("utf-8")


def test_a_caption_stays_with_its_pixels_when_the_patches_change(slide, extract, out):
    extract(slide)
    captioned = type_in(out, caption=CAPTION, patient="P7")
    pixels = (out / captioned).read_bytes()
    fresh = extract(slide, settings=PatchSettings(headroom=0.5))
    saved = pd.read_csv(out / "manifest.csv")
    assert saved.dropna(subset="caption")[["image", "caption"]].to_numpy().tolist() == [[captioned, CAPTION]]
    assert set(saved["patient"]) == {"P7"}
    assert saved["angle"].dtype == float
    assert (out / captioned).read_bytes() == pixels
    assert on_disk(out) == set(saved["image"]) == {captioned, *fresh["image"]}


def test_images_are_kept_for_a_copy_of_the_manifest(slide, extract, out):
    first = extract(slide)
    first.to_excel(out / "captions.xlsx")
    extract(slide, settings=PatchSettings(size=64))
    assert set(first["image"]) < on_disk(out)


def test_a_manifest_that_cannot_be_merged_stops_the_job(slide, extract, out):
    out.mkdir()
    (out / "manifest.csv").write_text("my notes")
    with pytest.raises(InputError, match=r"manifest\.csv"):
        extract(slide)
    assert [path.read_text() for path in out.iterdir()] == ["my notes"]


def test_a_manifest_of_the_first_release_still_opens_and_grows(slide, extract, out):
    (out / "images").mkdir(parents=True)
    before = read_table(Path(shutil.copy(FIRST_RELEASE, out / "manifest.csv")))
    for number, image in enumerate(before["image"]):
        Image.new("RGB", (8, 8), number).save(out / image)
    added = extract(slide)
    after = read_manifest(out / "manifest.csv").rows
    assert len(after) == len(before) + len(added)
    assert after.loc[before.index, list(before)].equals(before)


def test_one_bad_slide_is_named_and_the_rest_finish(slide, extract, out, tmp_path):
    (tmp_path / "case.svs").write_bytes(slide.read_bytes()[:20_000])
    with pytest.raises(
        InputError, match=r"(?s)2 of 3 slides.*case\.svs.*truncated.*absent\.svs does not exist"
    ):
        extract([tmp_path / "case.svs", slide, tmp_path / "absent.svs"])
    assert set(pd.read_csv(out / "manifest.csv")["slide"]) == {"case"}


def test_two_slides_of_one_name_are_kept_apart(slide, picture, extract, out, tmp_path):
    picture.rotate(180).save(other := tmp_path / "case.bmp")
    both = extract([slide, other, slide], mpp=2)
    assert both["slide"].nunique() == 2
    extract(other, mpp=2)
    assert pd.read_csv(out / "manifest.csv")[["image", "slide"]].equals(both[["image", "slide"]])


def test_a_folder_of_annotations_is_matched_by_name(slide, extract, tmp_path):
    other = shutil.copy(slide, tmp_path / "other.tiff")
    with pytest.raises(InputError, match="only one slide"):
        extract([slide, other], slide.with_suffix(".geojson"))
    with pytest.raises(InputError, match=r"(?s)1 of 2.*no annotation or mask for .*other\.tiff"):
        extract([slide, other], slide.parent)


@pytest.mark.parametrize("mpp", [0, -1, 353, float("nan")])
def test_an_impossible_mpp_is_refused(mpp, slide, extract):
    with pytest.raises(InputError, match="--mpp"):
        extract(slide, mpp=mpp)


def test_an_out_that_is_a_file_is_explained(slide, extract, out):
    out.write_text("")
    with pytest.raises(InputError, match="Cannot write to"):
        extract(slide)


def test_the_command_passes_its_options_on(slide, out):
    app = typer.Typer()
    app.command()(commands.patches)
    result = CliRunner().invoke(app, [str(slide), "--out", str(out), "--size", "32", "--field-um", "250"])
    table = pd.read_csv(result.stdout.strip())
    assert (Image.open(out / table["image"][0]).width, table["field_um"][0]) == (32, 250)
    refused = CliRunner().invoke(app, [str(slide), "--out", str(out), "--step", "0"])
    assert isinstance(refused.exception, InputError)


def test_tensorflow_is_not_imported(slide, out):
    script = "import sys, skincaption as sc; sc.extract_patches(*sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, slide, out], text=True).split()
    assert "openslide" in modules
    assert not {"tensorflow", "keras"} & set(modules)
