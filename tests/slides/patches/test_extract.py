import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import typer
from PIL import Image
from typer.testing import CliRunner

from skincaption import cli as commands
from skincaption.core.errors import InputError
from skincaption.data.manifest import read_manifest
from skincaption.data.tables import read_table
from skincaption.slides.patches.placement import place

FIRST_RELEASE = Path(__file__).parent / "manifest-0.1.csv"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def on_disk(out):
    return {path.relative_to(out).as_posix() for path in (out / "images").iterdir()}


def test_what_is_written(slide, extract, out, capsys):
    table = extract(slide)
    pd.testing.assert_frame_equal(table, pd.read_csv(out / "manifest.csv", keep_default_na=False))
    assert list(table)[:11] == list(read_table(FIRST_RELEASE))
    assert set(read_manifest(out / "manifest.csv").rows["image"]) == on_disk(out)
    assert (table["caption"] == "").all()
    assert np.diff(table["position_um"]) == pytest.approx(321.5 / 3, abs=0.11)
    patch = Image.open(out / table["image"][0])
    assert (patch.mode, patch.size) == ("RGB", (256, 256))

    at_ends = (pd.read_csv(out / "dropped.csv")["reason"] == "at an end of the epidermis").sum()
    assert at_ends >= 2
    assert f"{len(table)} patches; dropped {at_ends} at an end" in capsys.readouterr().err
    assert shapely.from_geojson((out / "case.epidermis.geojson").read_text()).is_valid
    assert '"color"' in (out / "case.epidermis.geojson").read_text()
    drawn = {
        colour for _, colour in Image.open(out / "case.overlay.png").crop((0, 0, 900, 400)).getcolors(10**6)
    }
    assert {(0, 230, 80), (0, 80, 255), (255, 144, 0)} <= drawn


def test_doubtful_patches_are_marked_and_counted(slide, extract, monkeypatch, capsys):
    def doubting(*arguments):
        for one in place(*arguments):
            yield replace(one, confidence=0.456, is_doubtful=one.position_um < 600)

    monkeypatch.setattr("skincaption.slides.patches.cutting.place", doubting)
    table = extract(slide, slide.with_suffix(".geojson"))
    is_early = table["position_um"] < 600
    assert list(table["doubtful"]) == ["yes" if early else "" for early in is_early]
    assert (set(table["section"]), set(table["line_confidence"])) == ({1}, {0.46})
    assert f"patches, {is_early.sum()} of them on doubtful" in capsys.readouterr().err


def test_the_written_line_gives_the_same_patches(slide, extract, out):
    first = extract(slide)
    assert extract(slide, out / "case.epidermis.geojson").equals(first)
    assert extract(slide, out).equals(first)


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
    (other := tmp_path / "other.tiff").write_bytes(slide.read_bytes() + b"other")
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
