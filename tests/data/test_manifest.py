import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import skincaption as sc
from skincaption.data.manifest import read_manifest
from skincaption.data.splits import assign_splits

CAPTION = "The upper layer shows keratosis. The epidermis shows mild dysplasia. The dermis appears normal."


@pytest.fixture
def manifest(tmp_path):
    """Writes distinct images in/0.png onward, and the given text as their manifest."""
    (tmp_path / "in").mkdir()
    for number in range(40):
        Image.new("RGB", (4, 4), (200, number, 200)).save(tmp_path / f"in/{number}.png")

    def write(*lines):
        (tmp_path / "m.csv").write_text("\n".join(lines))
        return tmp_path / "m.csv"

    return write


def test_windows_paths_and_other_names_for_splits(manifest):
    lines = [f"in\\{n}.png,{name}" for n, name in enumerate(["val", "Validation", "dev", "Training", "TEST"])]
    rows = read_manifest(manifest("image,split", *lines)).rows
    assert list(rows["split"]) == ["validation"] * 3 + ["train", "test"]
    assert rows["image"].iloc[0] == "in/0.png"


def test_ids_that_look_alike_are_one_slide(manifest):
    path = manifest("image,slide,split", "in/0.png,Zoë 2,train", "in/1.png,zoe\u0308\u00a0 2,test")
    with pytest.raises(sc.InputError, match="give it one split"):
        read_manifest(path)


def test_every_fault_is_listed_at_once_with_its_row(manifest):
    lines = [
        "in/0.png,A,train,",
        "in/gone.png,B,train,",
        "./in/0.png,A,train,",
        "in/1.png,a,test,",
        "in/2.png,C,,",
    ]
    path = manifest(
        "image,slide,split,caption",
        *lines,
        "in/3.png,D,holdout,",
        f"in/4.png,E,test,{'x' * 5001}",
        ",F,test,",
    )
    (path.parent / "in/3.png").write_bytes(b"cut")
    with pytest.raises(sc.InputError) as error:
        sc.check(path)
    for fault in (
        "row 3: in/gone.png does not exist",
        "rows 2, 4: in/0.png is repeated",
        "slide A is in test (row 5) and train (rows 2, 4)",
        "row 6: no split",
        "row 7: the split 'holdout'",
        "row 7: Cannot read",
        "row 8: the caption is over 5000",
        "row 9: no image is named",
    ):
        assert fault in str(error.value)


def test_patients_slides_and_copies_stay_together(manifest):
    # A patient has two slides of two images, and only some rows name the patient.
    lines = [f"in/{n}.png,s{n // 2},{f'p{n // 4}' if n % 2 else ''}" for n in range(40)]
    path = manifest("image,slide,patient", *lines)
    (path.parent / "in/39.png").write_bytes((path.parent / "in/0.png").read_bytes())
    rows = read_manifest(path).rows
    assert rows["group"].nunique() == 9
    assert rows["split"].nunique() == 3
    assert (rows["split"].groupby(np.arange(40) // 4 % 9).nunique() == 1).all()
    turned = read_manifest(manifest("image,slide,patient", *lines[::-1])).rows
    assert list(turned["split"]) == list(rows["split"])[::-1]


@given(st.lists(st.integers(1, 30), min_size=3, max_size=80), st.integers(0, 9))
def test_splits_come_within_one_group_of_their_shares(sizes, seed):
    groups = pd.Series(np.repeat([f"g{n}" for n in range(len(sizes))], sizes))
    counts = assign_splits(groups, seed).value_counts()
    assert (len(counts), counts["train"]) == (3, counts.max())
    assert abs(counts["train"] - 0.64 * len(groups)) <= 2 * max(sizes)
    assert abs(counts["test"] - 0.18 * len(groups)) <= max(sizes)


def test_risks_and_typos_are_warnings_and_the_text_stays_usable(manifest, capsys):
    typo = CAPTION.replace("dysplasia", "displasia")
    lines = [f"in/0.png,1,train,{CAPTION.upper()}", f"in/1.png,2,train,{CAPTION}", f"in/2.png,3,test,{typo}"]
    path = manifest("image,Patient ID,split,caption", *lines)
    (path.parent / "in/2.png").write_bytes((path.parent / "in/0.png").read_bytes())
    counts = sc.check(path)
    assert counts.loc["epidermis", "mild dysplasia"].tolist() == [2, 0, 0]
    warnings = capsys.readouterr().err
    assert "row 4: 'mild displasia' is no epidermis finding; the nearest is 'mild dysplasia'" in warnings
    assert "'patient_id' is taken for 'patient'" in warnings
    assert "rows 2, 4: identical files in different splits" in warnings
    assert list(read_manifest(path).clean_captions) == [CAPTION, CAPTION, typo]


def test_a_column_for_each_layer_stands_for_a_caption(manifest):
    read = read_manifest(
        manifest(
            "image,Keratin,Epidermis,Dermis",
            "in/0.png,Keratosis,mild  dysplasia,The dermis appears normal.",
            "in/1.png,,mild displasia,normal",
            "in/2.png,,,",
        )
    )
    assert list(read.rows["caption"]) == [CAPTION, "The dermis appears normal.", ""]
    assert re.search("holds 'mild displasia'.* the nearest is 'mild dysplasia'", read.warnings[0])


@pytest.mark.parametrize("cell", ["mild dysplasia; severe dysplasia", "normal. Possibly severe dysplasia"])
def test_two_findings_in_a_cell_are_named_and_neither_is_used(manifest, cell):
    read = read_manifest(manifest("image,slide,epidermis", f"in/0.png,s,{cell}"))
    assert read.findings.loc[2, "epidermis"] == ""
    assert f"'{cell}', which is not one finding" in read.warnings[0]


@pytest.mark.parametrize(
    ("column", "ids"),
    [
        ("patient", ["P01", "P 01", "p-1", "P02"]),
        ("slide", ["007", "7", "7", "70"]),
        ("block", ["17-0412-A", "17-0412 a", "17-0412-A", "18-1-A"]),
        ("Subject ID", ["7", "7", "7", "8"]),
    ],
)
def test_one_skin_is_one_group_however_its_ids_are_spelt(manifest, column, ids):
    lines = [f"in/{n}.png,{one}" for n, one in enumerate(ids)]
    assert list(pd.factorize(read_manifest(manifest(f"image,{column}", *lines)).rows["group"])[0]) == [
        0,
        0,
        0,
        1,
    ]
    with pytest.raises(sc.InputError, match="give it one split"):
        read_manifest(manifest(f"image,{column},split", f"{lines[0]},train", f"{lines[1]},test"))


def test_a_typed_caption_wins_over_a_column_with_a_warning(manifest):
    read = read_manifest(manifest("image,caption,epidermis", f"in/0.png,{CAPTION},normal"))
    assert read.findings.loc[2, "epidermis"] == "mild dysplasia"
    assert "row 2: the column 'epidermis' differs from the caption, which is used" in read.warnings


def test_a_description_is_corrected_in_its_caption_or_in_its_columns(manifest):
    severe = CAPTION.replace("mild", "severe")
    edits = [(CAPTION, "mild"), (severe, "mild"), (CAPTION, "severe"), (severe, "severe"), ("", "mild")]
    lines = [
        f"in/{n}.png,s,{caption},{CAPTION},keratosis,{grade} dysplasia,normal"
        for n, (caption, grade) in enumerate(edits)
    ]
    read = read_manifest(manifest("image,slide,caption,model_caption,keratin,epidermis,dermis", *lines))
    assert list(read.rows["caption"]) == ["", severe, "The epidermis shows severe dysplasia.", severe, ""]
    assert read.warnings[0].startswith("rows 2, 6: only a model has captioned these")


def test_rejected_rows_are_left_out_and_counted(manifest):
    cells = ["not epidermis", "", "No", "FALSE", "0", "yes"]
    path = manifest("image,slide,rejected", *(f"in/{n}.png,s,{cell}" for n, cell in enumerate(cells)))
    (path.parent / "in/0.png").unlink()
    read = read_manifest(path)
    assert (list(read.rows.index), list(read.findings.index)) == ([3, 4, 5, 6],) * 2
    assert read.rejected == (2, 7)
    assert read.warnings == ("rows 2, 7: 2 rejected ('not epidermis', 'yes'), and left out",)
    with pytest.raises(sc.InputError, match="Every row"):
        read_manifest(manifest("image,rejected", "in/1.png,blurred"))


@pytest.mark.parametrize(("cell", "message"), [("", "only partly filled"), ("#N/A", "row 3: .* #N/A")])
def test_a_slide_without_its_patient_is_refused(manifest, cell, message):
    with pytest.raises(sc.InputError, match=message):
        read_manifest(manifest("image,patient,slide", "in/0.png,P0,S0", f"in/1.png,{cell},S1"))


def test_a_spreadsheet_error_is_no_id_and_no_caption(manifest):
    read = read_manifest(
        manifest("image,slide,caption", "in/0.png,#REF!,#N/A", "in/1.png,#REF!,", "in/2.png,#12,")
    )
    assert (list(read.rows["slide"]), read.rows["group"].nunique()) == (["", "", "#12"], 3)
    assert not read.rows["caption"].any()
    assert "rows 2, 3: 'slide' holds the error #REF!, and counts as empty" in read.warnings


def test_a_slide_id_of_several_patients_is_named(manifest):
    lines = [f"in/{n}.png,P{n // 2},A{n % 2}" for n in range(8)]
    with pytest.raises(sc.InputError, match="slide A0 belongs to patients P0, P1, P2, P3"):
        read_manifest(manifest("image,patient,slide", *lines))
    read = read_manifest(manifest("image,patient,slide", *lines[:4], "in/8.png,P8,B", "in/9.png,P9,C"))
    assert read.rows["group"].nunique() == 3
    assert "slide A0 belongs to patients P0, P1" in read.warnings[0]


def test_a_scan_that_was_cut_under_two_names_is_one_group(manifest):
    ids = ["f0123456789a", "f0123456789a", "hospital", "hospital"]
    lines = [f"in/{n}.png,s{n},{one}" for n, one in enumerate(ids)]
    assert read_manifest(manifest("image,slide,source_id", *lines)).rows["group"].nunique() == 3
    read = read_manifest(manifest("image,slide,source_id,split", f"{lines[0]},train", f"{lines[1]},test"))
    assert read.warnings == ("rows 2, 3: patches of one scan in different splits make scores too high",)
