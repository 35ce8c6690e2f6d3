"""Running `patches` again."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skincaption.core.errors import InputError
from skincaption.data.manifest import read_manifest
from skincaption.data.sheet import editing
from skincaption.data.tables import read_table
from skincaption.slides import PatchSettings, extract_patches
from skincaption.slides.patches import job

FIRST_RELEASE = Path(__file__).parents[2] / "fixtures/patches_0.1"
CAPTION = "The upper layer shows keratosis; thick, and «pink»."


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def cut(out):
    """Cuts a small slide along a given line."""
    slide, line = FIRST_RELEASE / "case.tiff", FIRST_RELEASE / "patches/case.epidermis.geojson"
    return lambda prune=False, **changes: extract_patches(
        slide, out, line, settings=PatchSettings(**{"size": 32} | changes), prune=prune
    )


def on_disk(out):
    return {path.relative_to(out).as_posix() for path in (out / "images").iterdir()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def type_in(path, row=3, key="image", **cells):
    with editing(path, key) as sheet:
        for column, text in cells.items():
            sheet.set(row, column, text)
        return sheet.rows.loc[row, key]


def test_an_unchanged_rerun_changes_no_byte(cut, out):
    cut()
    before = contents(out)
    cut()
    assert contents(out) == before


def test_typed_cells_survive_as_a_german_excel_saves_them(cut, out):
    first = cut()
    typed = first.assign(caption=["", CAPTION] + [""] * (len(first) - 2), notes="")
    typed.to_csv(out / "manifest.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert cut().equals(typed)
    fresh = cut(step=0.5, field_um=300)
    saved = pd.read_csv(out / "manifest.csv", sep=";", decimal=",", keep_default_na=False)
    assert list(saved["caption"]) == [CAPTION] + [""] * len(fresh)
    assert list(saved["angle"]) == [first["angle"][1], *fresh["angle"]]


def test_a_caption_stays_with_its_pixels_when_the_patches_change(cut, out):
    cut()
    captioned = type_in(out / "manifest.csv", caption=CAPTION, patient="P7")
    pixels = (out / captioned).read_bytes()
    fresh = cut(headroom=0.5, prune=True)
    saved = read_table(out / "manifest.csv")
    assert saved.query("caption != ''")[["image", "caption"]].to_numpy().tolist() == [[captioned, CAPTION]]
    assert set(saved["patient"]) == {"P7"}
    assert (out / captioned).read_bytes() == pixels
    assert on_disk(out) == set(saved["image"]) == {captioned, *fresh["image"]}


def test_a_picture_is_never_replaced_by_another_of_its_name(cut, out):
    cut()
    captioned = type_in(out / "manifest.csv", caption=CAPTION)
    Image.new("RGB", (32, 32), "pink").save(out / captioned)
    assert captioned not in set(cut()["image"])
    assert Image.open(out / captioned).getcolors() == [(1024, (255, 192, 203))]
    assert read_table(out / "manifest.csv").loc[3, ["image", "caption"]].tolist() == [captioned, CAPTION]


def test_a_retyped_slide_passes_to_new_patches_and_differing_patients_stay(cut, out):
    for row in range(2, len(cut()) + 2):
        type_in(out / "manifest.csv", row, slide="007", patient={2: "P1", 3: "P2"}.get(row, ""))
    fresh = cut(headroom=0.5)
    saved = read_table(out / "manifest.csv")
    assert (set(saved["slide"]), list(saved["patient"])) == ({"007"}, ["P1", "P2"] + [""] * len(fresh))


def test_images_are_deleted_only_when_asked(cut, out):
    first, second = cut(), cut(size=16)
    Image.new("RGB", (4, 4)).save(out / "images/mine.png")
    assert on_disk(out) == {*first["image"], *second["image"], "images/mine.png"}
    cut(size=16, prune=True)
    assert on_disk(out) == {*second["image"], "images/mine.png"}


def test_a_note_on_a_dropped_place_survives(cut, out):
    cut()
    type_in(out / "dropped.csv", 2, "slide", reason="a fold, really")
    cut(step=0.2)
    (kept,) = out.glob("dropped.earlier-*.csv")
    assert read_table(kept, "slide").loc[2, "reason"] == "a fold, really"


def test_a_linked_manifest_stays_linked_with_its_mode(cut, out, tmp_path):
    cut()
    (target := (out / "manifest.csv").rename(tmp_path / "shared.csv")).chmod(0o640)
    (out / "manifest.csv").symlink_to(target)
    fresh = cut(size=16)
    assert ((out / "manifest.csv").is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert list(read_table(target)["image"]) == list(fresh["image"])


@pytest.mark.parametrize("spoil", [lambda path: path.chmod(0o444), lambda path: path.write_text("my notes")])
def test_a_manifest_that_cannot_be_changed_stops_the_job_before_it_starts(spoil, cut, out):
    cut()
    spoil(out / "manifest.csv")
    before = contents(out)
    with pytest.raises(InputError, match="manifest"):
        cut(size=16)
    assert contents(out) == before


def test_a_corrected_line_is_never_overwritten(cut, out, capsys):
    cut()
    path = out / "case.epidermis.geojson"
    corrected = json.loads(path.read_text())
    corrected["features"][0]["geometry"]["coordinates"][1][1] += 5
    path.write_text(text := json.dumps(corrected))
    cut()
    assert path.read_text() == text
    assert "has been edited" in capsys.readouterr().err


def test_two_jobs_cut_slides_of_one_name_at_once(out, tmp_path, monkeypatch):
    both_planned, line = Barrier(2, timeout=60), FIRST_RELEASE / "patches/case.epidermis.geojson"
    monkeypatch.setattr(
        job, "survey", lambda *given, survey=job.survey: (both_planned.wait(), survey(*given))[1]
    )

    def run(place):
        (slide := tmp_path / place / "HE.tiff").parent.mkdir()
        slide.write_bytes((FIRST_RELEASE / "case.tiff").read_bytes() + place.encode())
        return extract_patches(slide, out, line, settings=PatchSettings(size=16))

    with ThreadPoolExecutor(2) as pool:
        tables = list(pool.map(run, "xy"))
    saved = read_table(out / "manifest.csv")
    assert sorted(saved["image"]) == sorted(pd.concat(tables)["image"]) == sorted(on_disk(out))
    assert saved["slide"].nunique() == len(list(out.glob("*.overlay.png"))) == 2


def test_a_folder_of_the_first_release_reopens_and_reruns(out, geojson):
    shutil.copytree(FIRST_RELEASE / "patches", out)
    assert len(read_manifest(out / "manifest.csv").rows) == len(on_disk(out)) > 4
    type_in(out / "manifest.csv", 2, caption=CAPTION, patient="P7")
    type_in(out / "manifest.csv", 3, focus="blurred")
    type_in(out / "manifest.csv", 4, section="2")
    before, images = read_table(out / "manifest.csv"), contents(out / "images")
    old_line = (out / "case.epidermis.geojson").read_text()

    moved = np.add(json.loads(old_line)["features"][0]["geometry"]["coordinates"], [2, 1])
    for line in (geojson(("LineString", moved)), None):
        fresh = extract_patches(FIRST_RELEASE / "case.tiff", out, line, settings=PatchSettings(size=32))
        after = read_manifest(out / "manifest.csv").rows
        typed = ["image", "caption", "x", "y", "focus"]
        assert after.loc[2:4, typed].equals(before.loc[2:4, typed])
        assert after.loc[4, "section"] == "2"
        assert set(after["image"]) == {*before["image"][:3], *fresh["image"]}
        assert (set(after["slide"]), set(after["patient"])) == ({"case"}, {"P7"})
    assert images.items() <= contents(out / "images").items()
    assert old_line in {path.read_text() for path in out.glob("case.earlier-*.geojson")}
