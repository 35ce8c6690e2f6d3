"""A model knows its training slides and patients again."""

from dataclasses import replace

import pandas as pd
import pytest

import skincaption as sc
from skincaption.data.manifest import read_manifest
from skincaption.settings.config import Settings
from skincaption.store.bundle import Bundle, subjects_of
from skincaption.study.evaluate.selection import cautions, select

TRAINED = pd.DataFrame(
    {"slide": ["Case 7"], "patient": ["p1"], "source_id": ["f0123456789a"], "digest": ["1"]}
)
MODEL = Bundle(
    Settings(),
    {},
    {"train": ["1"], "validation": []},
    subjects=subjects_of(TRAINED),
    framing={"field_um": 160},
)


def selected(micro_manifest, tmp_path, include_seen=False, **first_slide):
    rows = pd.read_csv(micro_manifest)
    rows = rows.assign(
        image=[micro_manifest.parent / image for image in rows["image"]],
        patient=rows["slide"],
        source_id="",
        field_um="160",
    )
    rows.loc[:9, list(first_slide)] = list(first_slide.values())
    rows.to_csv(tmp_path / "new.csv", index=False)
    return select(tmp_path / "new.csv", [sc.Model(MODEL)], "all", include_seen)


@pytest.mark.parametrize("same", [{"slide": "case  7"}, {"patient": "P1"}, {"source_id": "f0123456789a"}])
def test_other_patches_of_a_training_slide_or_patient_are_left_out(micro_manifest, tmp_path, same):
    selection = selected(micro_manifest, tmp_path, **same)
    assert len(selection.rows) == 50
    assert selection.notes[0].startswith("10 images are left out")
    included = selected(micro_manifest, tmp_path, include_seen=True, **same)
    assert (len(included.rows), "flatter" in included.notes[0]) == (60, True)


def test_only_captioned_groups_count_and_another_field_is_named(micro_manifest, tmp_path):
    selection = selected(micro_manifest, tmp_path, caption="", field_um="321,5")
    assert len(selection.rows) == 60
    assert selection.notes == ["the patches differ in field_um: 321.5, 160.0"]
    *_, note = cautions(selection.manifest, selection.rows[:30])
    assert note == "with only 2 captioned group(s), there are no intervals"


def test_labels_that_began_as_suggestions_get_a_note(micro_manifest, tmp_path):
    (note,) = selected(micro_manifest, tmp_path, labelled="with suggestions").notes
    assert note.startswith("10 of 60 captions were labelled with a model's suggestions")


def test_test_slides_that_only_a_parent_met_are_put_down_to_it(micro_manifest):
    rows = read_manifest(micro_manifest).rows
    parents, own = subjects_of(rows), subjects_of(rows[rows["split"] != "test"])
    for subjects, who in ((parents, "The model was"), ({**parents, **own}, "The parent of this fine-tuned")):
        with pytest.raises(sc.InputError, match=who):
            select(micro_manifest, [sc.Model(replace(MODEL, subjects=subjects))], "test")
