"""Cutting, describing, labelling and typing in one folder, in any order. The model's readings are made up."""

import json
import os
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import skincaption as sc
from skincaption.core import files
from skincaption.data.manifest import read_manifest
from skincaption.data.sheet import editing
from skincaption.data.tables import read_table
from skincaption.slides import PatchSettings
from skincaption.slides.patches import job
from skincaption.study.describe import readings
from skincaption.study.label.manifest import Change, LiveManifest
from skincaption.study.records import Pictures, Reading

FIXTURES = Path(__file__).parents[1] / "fixtures"
SLIDE, LINE = FIXTURES / "patches_0.1/case.tiff", FIXTURES / "patches_0.1/patches/case.epidermis.geojson"
SKIN = sc.Vocabulary.load()
MILD, SEVERE, BCC = "mild dysplasia", "severe dysplasia", "basal cell carcinoma"
COMPUTED = ("summary.csv", "slides.csv", "patients.csv", "dropped.csv", "patches.geojson", "report.html")
STEP_MM = 0.107


@cache
def model(grade=SEVERE):
    """It finds `grade` in every patch, and is unsure of the first."""
    return sc.Model(replace(sc.load(FIXTURES / "format_1/run/model").bundle, notice=grade))


def made_up(model, paths, measure):
    findings = {"keratin": "keratosis", "epidermis": model.notice, "dermis": "normal"}
    shares = {layer: {finding: 0.8 + len(model.notice) / 100} for layer, finding in findings.items()}
    for at in range(len(paths)):
        unsure = () if at else ("epidermis",)
        yield (
            Reading(text=SKIN.format(findings), findings=findings, probabilities=shares, unsure=unsure),
            Pictures(),
        )


@pytest.fixture(scope="module", autouse=True)
def quickly():
    surveys, survey = {}, job.survey

    @contextmanager
    def surveyed_once(path, source, mpp, settings):
        if (key := (path, mpp)) not in surveys:
            surveys[key] = (opened := survey(path, source, mpp, settings)), opened.__enter__()
        yield replace(surveys[key][1], settings=settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(readings, "read_patches", made_up)
        patch.setattr(job, "survey", surveyed_once)
        patch.setattr(job, "draw_overlay", lambda *_: Image.new("RGB", (1, 1)))
        patch.setattr(LiveManifest, "_publish_soon", lambda _: None)
        patch.setattr(os, "fsync", lambda _: None)
        yield


def cut(folder, mpp=None, **changes):
    return sc.extract_patches(SLIDE, folder, LINE, mpp, PatchSettings(size=16, **changes))


def describe(folder, grade=SEVERE):
    return sc.describe(folder, model=model(grade), edits=False)


def give(folder, *changes, **options):
    """On the page. Each change is (the patch's place or image, field, text)."""
    live = LiveManifest(folder / "manifest.csv", **options)
    for at, field, text in changes:
        now = live.snapshot()
        at = list(now.rows["image"]).index(at) if isinstance(at, str) else at
        was = now.labels[at][live.form.fields.index(field)]
        assert not live.apply([Change(now.rows["image"].iloc[at], field, was, text, aided=True)])
    live.close()
    return live.snapshot()


def type_in(folder, at, **cells):
    with editing(folder / "manifest.csv") as sheet:
        number = sheet.rows.index[sheet.rows["image"] == at][0] if isinstance(at, str) else at + 2
        for column, text in cells.items():
            sheet.set(number, column, text)


def rows(folder):
    return read_table(folder / "manifest.csv").reset_index(drop=True)


def slide(folder):
    return pd.read_csv(folder / "slides.csv").iloc[0]


def contents(folder, names=COMPUTED):
    return {name: (folder / name).read_bytes() for name in names}


@pytest.fixture
def study(tmp_path):
    cut(tmp_path / "study")
    describe(tmp_path / "study")
    return tmp_path / "study"


def test_giving_one_layer_changes_only_that_layer_everywhere(study):
    before = slide(study)
    give(study, (0, "keratin", "eroded"), (1, "epidermis", "normal"))
    after, first = slide(study), rows(study).iloc[0]
    assert list(first[["keratin", "epidermis", "dermis"]]) == ["eroded", SEVERE, "normal"]
    assert list(first[["keratin_by", "epidermis_by", "dermis_by"]]) == ["person", "model", "model"]
    assert (
        after["epidermis_unsure_mm"] == after["keratin_eroded_mm"] == after["epidermis_normal_mm"] == STEP_MM
    )
    assert after.filter(regex="^dermis").equals(before.filter(regex="^dermis"))
    features = json.loads((study / "patches.geojson").read_text())["features"]
    assert features[1]["properties"]["classification"]["name"] == "normal"
    assert "The upper layer appears eroded." in (study / "report.html").read_text("utf-8")
    captions = read_manifest(study / "manifest.csv").rows["caption"]
    assert list(captions) == [
        "The upper layer appears eroded.",
        "The epidermis appears normal.",
        "",
        "",
        "",
        "",
    ]


@pytest.mark.parametrize(
    "typed", [{}, {"dermis": "displaced", "labelled": "without suggestions"}, {"keratin": BCC}]
)
def test_undo_leaves_every_file_as_it_was(study, typed):
    type_in(study, 0, **typed)
    describe(study)
    before = contents(study, ["manifest.csv", *COMPUTED])
    give(study, (0, "keratin", "eroded"), (0, "rejected", "ink"))
    assert rows(study)["labelled"][0] == "with suggestions"
    give(study, (0, "rejected", ""), (0, "keratin", typed.get("keratin", "")))
    assert contents(study, before) == before


@pytest.mark.parametrize("typed", [{"dermis": BCC}, {"caption": f"The dermis shows {BCC}."}])
def test_text_outside_the_vocabulary_is_kept_and_overrules_the_model(study, typed):
    type_in(study, 0, **typed)
    give(study, (0, "keratin", "eroded"))
    describe(study, MILD)
    assert BCC in rows(study)[next(iter(typed))][0]
    assert slide(study)["dermis_no_finding_mm"] == STEP_MM


def test_a_spreadsheet_corrects_accepts_and_withdraws(study):
    give(study, (0, "epidermis", "normal"), (1, "epidermis", "normal"))
    type_in(study, 0, epidermis="Full thickness dysplasia")
    type_in(study, 1, epidermis="")
    type_in(study, 2, labelled="Yes")
    type_in(study, 5, labelled="later")
    type_in(study, 3, epidermis_by="person", flag="mine")
    type_in(
        study, 4, caption=rows(study)["caption"][4].replace(SEVERE, "normal"), epidermis="moderate dysplasia"
    )
    describe(study, MILD)
    found = read_manifest(study / "manifest.csv").findings
    assert list(found["epidermis"]) == ["full-thickness dysplasia", "", SEVERE, SEVERE, "normal", ""]
    assert list(found["dermis"]) == ["", "", "normal", "", "", ""]
    table = rows(study)
    assert (table["epidermis"][1], table["flag"][3], table["given_flag"][3]) == (MILD, "", "mine")
    assert "moderate dysplasia" in table["note"][4]


def test_an_old_copy_of_the_manifest_does_not_pass_a_models_findings_for_a_persons(study):
    old = (study / "manifest.csv").read_bytes()
    describe(study, MILD)
    expected = contents(study, ["manifest.csv", *COMPUTED])
    (study / "manifest.csv").write_bytes(old)
    sc.describe(study)
    assert contents(study, expected) == expected


def test_the_folder_keeps_its_vocabulary_so_a_note_changes_no_figure(study):
    content = SKIN.model_dump()
    content["layers"][2]["terms"][BCC] = "shows"
    give(study, (0, "dermis", BCC), vocabulary=sc.Vocabulary(**content))
    before = contents(study, ["slides.csv", "summary.csv"])
    give(study, (1, "note", "looked again"))
    describe(study)
    assert contents(study, before) == before and slide(study)["dermis_basal_cell_carcinoma_mm"] == STEP_MM


def test_a_correction_outlives_a_recut_but_not_a_wrong_scale(study):
    give(study, (2, "epidermis", "full-thickness dysplasia"))
    cut(study, headroom=0.5)
    assert "has not read 6 of the patches" in slide(study)["warnings"]
    assert list(describe(study)["epidermis_by"]) == ["model"] * 2 + ["earlier"] + ["model"] * 3
    assert slide(study)["epidermis_full_thickness_dysplasia_mm"] == STEP_MM
    assert (read_manifest(study / "manifest.csv").rows["caption"] != "").sum() == 1

    cut(study, mpp=3)
    assert slide(study)["epidermis_full_thickness_dysplasia_mm"] == 0
    assert (
        rows(study).query("set_aside != ''")["caption"].item()
        == "The epidermis shows full-thickness dysplasia."
    )
    assert not read_manifest(study / "manifest.csv").rows["caption"].any()


def test_a_rejected_place_stays_rejected_and_an_old_copy_does_not_hide_a_recut_slide(study):
    give(study, (2, "rejected", "ink"))
    old = (study / "manifest.csv").read_bytes()
    assert list(cut(study, headroom=0.5)["rejected"]) == ["", "", "ink", "", "", ""]
    (study / "manifest.csv").write_bytes(old)
    assert len(describe(study)) == 6 and slide(study)["epidermis_rejected_mm"] == STEP_MM


def test_corrections_arrive_after_a_slides_rows_are_deleted(study, tmp_path):
    (other := tmp_path / "other.tiff").write_bytes(SLIDE.read_bytes() + b"other")
    (table := tmp_path / "t.csv").write_text("slide,block,serial_sections,=1+1\nother.tiff,A,no,mine\n")
    sc.describe(table, study, LINE, model=model(), edits=False)
    before = contents(study)
    sc.describe(study)
    assert contents(study) == before and b",'=1+1," in before["slides.csv"]
    with editing(study / "manifest.csv") as sheet:
        for number in sheet.rows.query("slide == 'case'").index:
            sheet.delete(number)
    give(study, (1, "epidermis", "normal"))
    assert list(slide(study)[["slide", "block", "epidermis_normal_mm"]]) == [other.stem, "A", STEP_MM]


def test_a_cut_folder_is_checked_against_the_models_field(tmp_path):
    cut(tmp_path, field_um=450)
    sc.describe(tmp_path, model=sc.Model(replace(model().bundle, framing={"field_um": 321.5})), edits=False)
    assert "field_um 450.0, but the model learnt from 321.5" in slide(tmp_path)["warnings"]


def test_a_lock_that_another_user_left_does_not_keep_one_out(study, monkeypatch):
    (lock := study / ".manifest.lock").touch()
    lock.chmod(0o444)
    monkeypatch.setattr(
        os, "access", lambda path, _: bool(Path(path).stat().st_mode & 0o200)
    )  # as for anyone but root
    give(study, (0, "note", "mine"))
    assert lock.stat().st_mode & 0o777 == 0o666


def test_raters_are_kept_apart_and_a_dispute_counts_for_nobody_until_settled(study):
    give(study, (0, "epidermis", MILD), (1, "epidermis", MILD), rater="Ann B")
    seen = give(
        study, (0, "epidermis", MILD), (1, "epidermis", "normal"), (2, "dermis", "displaced"), rater="bob"
    )
    assert [label[1] for label in seen.labels[:3]] == [MILD, "normal", ""] and not any(seen.disputes)
    assert (
        give(study, rater="cy").labels[0][1] == ""
        and give(study, rater="cy").recorded[0]["epidermis"] == SEVERE
    )
    assert give(study).disputes[1] == {"epidermis": {"ann_b": MILD, "bob": "normal"}}
    assert list(slide(study)[["epidermis_disputed_mm", "epidermis_mild_dysplasia_mm"]]) == [STEP_MM] * 2
    assert list(read_manifest(study / "manifest.csv").findings["epidermis"][:2]) == [MILD, ""]

    assert not any(give(study, (1, "epidermis", "normal")).disputes)
    type_in(study, 0, epidermis_rater_bob="normal")
    read = read_manifest(study / "manifest.csv")
    assert list(read.findings["epidermis"][:2]) == ["", "normal"]
    assert list(read.raters["ann_b"]["epidermis"][:3]) == [MILD, MILD, ""]


@pytest.mark.parametrize("name", ["0.1/described", "0.2/described", "0.2/cut"])
def test_a_folder_of_an_earlier_release_opens_whole(name, tmp_path):
    with tarfile.open(FIXTURES / "study_folders.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / name
    before = rows(folder).set_index("image")
    old_tables = {
        one: pd.read_csv(folder / one) for one in ("summary.csv", "slides.csv") if (folder / one).exists()
    }
    theirs = read_manifest(folder / "manifest.csv").findings.to_numpy().tolist()
    assert sum(map(any, theirs)) == (1 if name == "0.1/described" else 2)
    assert not give(folder, (-1, "note", "new")).overwritten
    if old_tables:
        sc.describe(folder)
        summary = pd.read_csv(folder / "summary.csv").groupby("layer")["millimetres"].sum()
        assert list(summary) == pytest.approx([0.879] * 3, abs=0.002)
        assert all(set(table) <= set(pd.read_csv(folder / one)) for one, table in old_tables.items())
        assert not list(folder.glob("*.earlier-*.csv"))
    findings = ["caption", "keratin", "epidermis", "dermis", "note"]
    kept = before.drop(columns=findings, errors="ignore")
    assert rows(folder).set_index("image").loc[kept.index, list(kept)].equals(kept)

    cut(folder, headroom=0.4)
    describe(folder, MILD)
    assert [
        one for one in read_manifest(folder / "manifest.csv").findings.to_numpy().tolist() if any(one)
    ] == [one for one in theirs if any(one)]
    if name.startswith("0.2"):
        assert list(slide(folder)[["patient", "site", "epidermis_moderate_dysplasia_mm"]]) == [
            "P1",
            "arm",
            STEP_MM,
        ]
        assert {"look again", "new"} <= set(rows(folder)["note"])


def test_a_cut_folder_of_the_first_release_is_described(tmp_path):
    assert len(sc.describe(FIXTURES / "patches_0.1/patches", tmp_path, model=model(), edits=False)) == 6
    assert slide(tmp_path)["length_mm"] == 0.879 and "Cut it again" in slide(tmp_path)["warnings"]


class Killed(BaseException):
    pass


@contextmanager
def killed_after(writes):
    """No file is saved from then on, whatever the program does to tidy up."""
    left, replacing = iter(range(writes)), files.replacing

    def counting(path):
        if next(left, None) is None:
            raise Killed
        return replacing(path)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(files, "replacing", counting)
        yield


FINDINGS = st.sampled_from(
    [("epidermis", "normal"), ("epidermis", MILD), ("dermis", "displaced"), ("note", "=é; 1")]
)
LIFE = st.sampled_from([10**6, 10**6, *range(12)])
STEPS = st.one_of(
    st.tuples(st.just("cut"), st.sampled_from([0.3, 0.5]), LIFE),
    st.tuples(st.just("describe"), st.sampled_from([SEVERE, "moderate dysplasia"]), LIFE),
    st.tuples(st.sampled_from(["label", "label and undo"]), st.tuples(st.integers(0, 9), FINDINGS), LIFE),
    st.tuples(
        st.just("type"), st.tuples(st.integers(0, 9), FINDINGS | st.just(("mine", "007"))), st.booleans()
    ),
)


@settings(max_examples=8)
@given(st.lists(STEPS, min_size=6, max_size=10))
def test_nothing_typed_is_lost_and_the_tables_are_those_of_a_fresh_folder(steps):
    with tempfile.TemporaryDirectory() as root:
        folder, fresh, said = Path(root, "study"), Path(root, "fresh"), {}
        cut(folder, headroom=0.3)
        for kind, what, life in steps:
            if kind == "cut":
                with killed_after(life):
                    cut(folder, headroom=what)
                continue
            if kind == "describe":
                with killed_after(life):
                    describe(folder, what)
                continue
            images, (field, text) = rows(folder)["image"], what[1]
            image = images[what[0] % len(images)]
            if kind == "type":
                type_in(folder, image, **{field: text})
                saved = pd.read_csv(
                    folder / "manifest.csv", dtype=str, sep=None, engine="python", encoding="utf-8-sig"
                )
                saved[::-1].to_csv(folder / "manifest.csv", sep=";" if life else ",", index=False)
            else:
                with killed_after(life and life + 1):  # the manifest is the first file to be saved
                    give(folder, (image, field, text))
                if not life:
                    continue
            if kind == "label and undo":
                give(folder, (image, field, said.get((image, field), "")))
            else:
                said[image, field] = text

        cut(folder, headroom=0.3)
        describe(folder)
        table = rows(folder).set_index("image")
        assert {key: table.loc[key] for key in said} == said
        for headroom in (0.5, 0.3):
            for image in cut(fresh, headroom=headroom)["image"]:
                type_in(fresh, image, **{field: text for (own, field), text in said.items() if own == image})
        describe(fresh)
        assert contents(folder) == contents(fresh)
