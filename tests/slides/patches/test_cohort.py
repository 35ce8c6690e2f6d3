"""`patches` with a table of slides, with workers, and when it is run again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from skincaption.core.errors import InputError
from skincaption.data.manifest import read_manifest
from skincaption.data.sheet import editing
from skincaption.data.tables import read_table
from skincaption.slides import PatchSettings, extract_patches
from skincaption.slides.patches import job
from skincaption.slides.patches.cohort import read_cohort

FIXTURE = Path(__file__).parents[2] / "fixtures/patches_0.1"
TABLE = "slide,patient,epidermis,site\nin/a.tiff,P1,a.geojson,arm\nin/b.tiff,P2,b.geojson,leg\n"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / f"in/{name}.tiff").write_bytes((FIXTURE / "case.tiff").read_bytes() + name.encode())
        shutil.copy(FIXTURE / "patches/case.epidermis.geojson", tmp_path / f"{name}.geojson")
    (tmp_path / "cohort.csv").write_text(TABLE)
    return tmp_path / "cohort.csv"


@pytest.fixture
def cut(table, tmp_path):
    def run(out="out", size=16, **options):
        return extract_patches(table, tmp_path / out, settings=PatchSettings(size=size), **options)

    return run


@pytest.fixture
def opened(monkeypatch):
    names, survey = [], job.survey
    monkeypatch.setattr(job, "survey", lambda path, *rest: (names.append(path.stem), survey(path, *rest))[1])
    return names


def test_a_table_is_read_as_people_save_it(tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "Our study\n\nSlide;MPP;Patient;Serial sections\nin\\a.svs;0,5;  P  1;TRUE\nb.svs;0.25 µm;NA;n\nc.svs;;007;\n",
        encoding="utf-8-sig",
    )
    entries = read_cohort([table], None)
    assert [one.path for one in entries] == [tmp_path / name for name in ("in/a.svs", "b.svs", "c.svs")]
    assert [(one.mpp, *one.columns.values()) for one in entries] == [
        (0.5, "P 1", "yes"),
        (0.25, "", "no"),
        (None, "007", ""),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,mpp\na.svs,20x", "row 2: mpp must be .* not '20x'"),
        ("slide,mpp\na.svs,1\nb.svs,0", "row 3: --mpp is the width"),
        ("slide,patient\n,P1", "row 2: no slide is named"),
        ("slide\na.svs\nb.svs\n./a.svs", "rows 2, 4: a.svs is repeated"),
        ("slide,serial_sections\na.svs,3", "must be yes or no"),
        ("slide,patient\n", "lists no slides"),
        ("file\na.svs", "no column headed 'slide'"),
        ("case_id,slide_id\nP1,a.svs", "Rename 'slide_id'"),
        ("slide,n\na.svs,3\nTotal,3", "row 3: 'Total' looks like a line of totals"),
        ("image,slide,source_id\na.png,a,f0", "lists patches, not slides"),
    ],
)
def test_a_faulty_table_is_explained(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_cohort([tmp_path / "t.csv"], None)


def test_ids_find_their_files_and_a_subject_is_a_patient(table, tmp_path):
    shutil.copy(tmp_path / "a.geojson", tmp_path / "in")
    table.write_text("slide,Subject ID\nin/a,7\n")
    (entry,) = read_cohort([table], None)
    assert (entry.path.name, entry.columns["patient"]) == ("a.tiff", "7")
    (tmp_path / "in/a.svs").touch()
    with pytest.raises(InputError, match=r"could be a\.svs or a\.tiff"):
        read_cohort([table], None)


def test_the_table_corrects_and_empties_a_patient_after_a_slide_was_cut_alone(cut, table, tmp_path):
    cut()
    alone = extract_patches(tmp_path / "in/b.tiff", tmp_path / "out", settings=PatchSettings(size=16))
    assert set(alone["patient"]) == {"P2"}
    for patient in ("P1", ""):
        table.write_text(TABLE.replace("P2", patient))
        assert set(cut().query("slide == 'b'")["patient"]) == {patient}
        assert list(read_table(tmp_path / "out/slides.csv", "slide")["patient"]) == ["P1", patient]


def test_a_line_that_was_corrected_alone_outlives_the_next_run_of_the_table(cut, table, opened, tmp_path):
    table.write_text("slide\nin/a.tiff\n")
    traced, moved = cut(), PatchSettings(size=16, annotation_offset=(5, 0))
    drawn = extract_patches(tmp_path / "in/a.tiff", tmp_path / "out", tmp_path / "a.geojson", settings=moved)
    assert cut().equals(drawn) and not drawn.equals(traced) and opened == ["a", "a"]
    (tmp_path / "a.geojson").unlink()
    assert cut().equals(traced)


def test_one_skin_is_counted_once(cut, table, tmp_path, capsys):
    def counted():
        return list(read_table(tmp_path / "out/slides.csv", "slide").query("error == ''")["slide"])

    cut()
    with editing(tmp_path / "out/manifest.csv") as sheet:
        sheet.set(2, "caption", "Mine")
    scan = tmp_path / "in/a.tiff"
    scan.write_bytes(scan.read_bytes() + b"scanned again")
    again = cut()["slide"].min()
    assert counted() == ["b", again] and "taken for a new scan of a" in capsys.readouterr().err
    assert set(read_manifest(tmp_path / "out/manifest.csv").rows["slide"]) == {"b", again}
    assert read_table(tmp_path / "out/manifest.csv").loc[2, "caption"] == "Mine"

    shutil.copy(tmp_path / "in/b.tiff", tmp_path / "in/c.tiff")
    table.write_text(TABLE + "in/c.tiff,P3,b.geojson,\n")
    with pytest.raises(InputError, match=r"c\.tiff is a copy of .*b\.tiff"):
        cut()
    table.write_text("slide,epidermis\nin/c.tiff,b.geojson\n")
    assert set(cut()["slide"]) == {"b"} and counted() == ["b"]


def test_a_rerun_cuts_only_what_has_changed(cut, opened, tmp_path):
    first = cut()
    assert first.groupby("slide")["patient"].first().to_dict() == {"a": "P1", "b": "P2"}
    assert cut().equals(first) and opened == ["a", "b"]
    (tmp_path / "out" / first["image"][0]).unlink()
    assert cut().equals(first) and opened[2:] == ["a"]
    (tmp_path / "b.geojson").write_text((tmp_path / "b.geojson").read_text() + " ")
    assert cut().equals(first) and opened[3:] == ["b"]
    cut(size=20)
    assert opened[4:] == ["a", "b"]


def test_a_kill_loses_only_the_slide_in_hand(cut, opened, tmp_path, monkeypatch):
    def killed(surveyed, placements, draw=job.draw_overlay):
        if surveyed.slide.path.stem == "b":
            raise KeyboardInterrupt
        return draw(surveyed, placements)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(job, "draw_overlay", killed)
        patch.setattr("skincaption.study.folder.Study.renew_manifest", lambda _: [])  # no last words
        cut()
    resumed = cut()
    assert opened == ["a", "b", "b"]
    assert resumed.equals(cut("whole"))


def test_a_corrected_table_corrects_the_patient_unless_one_was_typed(cut, table, tmp_path, capsys):
    first, manifest = cut(), tmp_path / "out/manifest.csv"
    with editing(manifest) as sheet:
        sheet.set(2, "caption", "Mine")
        for row in sheet.rows.query("slide == 'b'").index:
            sheet.set(row, "patient", "Typed")
    table.write_text(TABLE.replace("P1", "P8").replace("P2", "P9"))
    cut(size=20)
    saved = read_table(manifest)
    assert first["image"][0] in set(saved["image"])
    assert set(zip(saved["slide"], saved["patient"], strict=True)) == {("a", "P8"), ("b", "Typed")}
    assert "b: it keeps the patient that was typed" in capsys.readouterr().err


@pytest.mark.slow
def test_two_workers_write_the_same_tables(cut, table, tmp_path):
    (tmp_path / "a.tiff").write_bytes((tmp_path / "in/a.tiff").read_bytes() + b"other")
    table.write_text(TABLE + "absent.svs,P3,,\na.tiff,P4,a.geojson,\n")
    for workers in (1, 2):
        with pytest.raises(InputError, match=r"(?s)1 of 4 slides.*absent\.svs"):
            cut(f"by{workers}", workers=workers)
    for name in ("manifest.csv", "dropped.csv"):
        assert (tmp_path / "by1" / name).read_bytes() == (tmp_path / "by2" / name).read_bytes()
    assert pd.read_csv(tmp_path / "by2/manifest.csv")["slide"].nunique() == 3
