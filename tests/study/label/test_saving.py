import openpyxl
import pandas as pd
import pytest

import skincaption as sc
from skincaption.data.tables import read_table
from skincaption.study.label.layout import finding_keys, page_slides
from skincaption.study.label.manifest import Change, LiveManifest

VOCABULARY = sc.Vocabulary.load()
INFLAME = Change("a.png", "dermis", "", "inflammation")


@pytest.fixture
def live(tmp_path):
    def opened(text):
        (tmp_path / "m.csv").write_text(text)
        return LiveManifest(tmp_path / "m.csv", VOCABULARY)

    return opened


def test_a_table_kept_by_layer_gets_no_caption(live):
    manifest = live("image;keratin;epidermis;dermis\na.png;thik;Normal;\n")
    assert manifest.snapshot().labels[0][:3] == ("thik", "normal", "")
    manifest.apply([INFLAME])
    assert manifest.path.read_text().splitlines()[1] == "a.png;thik;Normal;inflammation;without suggestions"


def test_sentences_outside_the_vocabulary_are_kept(live):
    manifest = live(
        "image,caption\na.png,The epidermis shows mild displasia. the upper layer shows keratosis. 0.5 mm\n"
    )
    manifest.apply([INFLAME])
    assert read_table(manifest.path)["caption"].item() == (
        "The upper layer shows keratosis. The dermis shows inflammation. The epidermis shows mild displasia. 0.5 mm"
    )


def test_of_a_description_only_corrections_are_a_persons(described):
    rows = pd.read_csv(described)
    rows.loc[1, "epidermis"], rows.loc[2, "caption"] = "normal", "The dermis appears normal."
    rows.to_csv(described, index=False)
    now = LiveManifest(described, VOCABULARY).snapshot()
    assert [label[:3] for label in now.labels[:3]] == [("", "", ""), ("", "normal", ""), ("", "", "normal")]


def test_changes_that_come_twice_do_no_harm_and_bad_ones_are_refused(live):
    manifest = live("image\na.png\n")
    steps = [INFLAME, Change("a.png", "dermis", "inflammation", "normal")]
    assert manifest.apply(steps[:1]) == manifest.apply(steps) == manifest.apply(steps) == []
    bad = [
        Change("gone.png", "note", "", "x"),
        Change("a.png", "keratin", "", "x"),
        Change("a.png", "image", "", "x"),
    ]
    assert set(manifest.apply(bad)) == set(bad)
    assert read_table(manifest.path)["caption"].item() == "The dermis appears normal."


def test_an_overwritten_change_is_noticed_after_a_restart_until_it_is_left_out(live, tmp_path):
    line = '{"format_version": 1, "changes": [["a.png", "dermis", "", "inflammation", false]]}'
    (tmp_path / ".m.csv.changes").write_text(f"\n{line}\n{line[:40]}")
    assert live("image,caption\na.png,The dermis appears normal.\n").snapshot().overwritten == []
    manifest = live("image\na.png\n")
    assert manifest.snapshot().overwritten == [INFLAME]
    manifest.apply([Change("a.png", "dermis", "", "")])
    assert manifest.snapshot().overwritten == [] and manifest.path.read_text() == "image\na.png\n"


def test_a_workbook_is_changed_in_place_and_a_note_is_no_formula(tmp_path):
    pd.DataFrame({"Image": ["a.png"]}).to_excel(path := tmp_path / "m.xlsx", index=False)
    LiveManifest(path, VOCABULARY).apply([Change("a.png", "note", "", "=1+1")])
    note = openpyxl.load_workbook(path).active["B2"]
    assert (note.value, note.data_type) == ("=1+1", "s")


def test_patches_are_ordered_along_the_epidermis_with_its_gaps(live):
    places = ["e;2;0", "b;1;100,5", "d;1;600", "a;1;0,5", "c;1;200,5"]
    rows = (
        live("image;line;position_um;field_um\n" + "".join(f"{one};400\n" for one in places)).snapshot().rows
    )
    (slide,) = page_slides(rows)
    assert "".join(" " * one["afterGap"] + one["name"] for one in slide["patches"]) == "abc d e"
    assert slide["share"] == 0.25


def test_a_large_vocabulary_gets_no_key_twice():
    terms = {f"term {number}": "shows" for number in range(14)}
    layers = [{"name": f"layer{number}", "subject": f"Layer {number}", "terms": terms} for number in range(5)]
    keys = [key for layer in finding_keys(sc.Vocabulary(layers=layers).layers) for key in layer]
    assert len(keys) == len(set(keys)) == 56 and not set("hnu") & set(keys)
