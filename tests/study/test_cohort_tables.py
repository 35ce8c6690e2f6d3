"""The wide tables, against sums done by hand. Every patch stands for 1 mm."""

import pandas as pd
import pytest

from skincaption.study.cohort_tables import Cohort, Member, wide_tables
from skincaption.text.vocabulary import Vocabulary

LAYERS = Vocabulary.load().layers
NORMAL, MILD, SEVERE = "normal", "mild dysplasia", "severe dysplasia"


def tables(*slides):
    """Each slide is (its columns, the millimetres of its sections, what each patch counts as); or fails, with none."""
    members, rows, counted = [], [], []
    for name, (columns, sections, findings) in zip("abcdef", slides, strict=False):
        error, microns = "" if findings else "damaged", [1000 * length for length in sections]
        members.append(Member(name=name, file=name, columns=columns, sections_um=microns, error=error))
        for finding in findings:
            score = {NORMAL: -1, MILD: 1, SEVERE: 3, "unsure": 0}.get(finding, 99)
            flag, rejected = ("yes" * (finding == reason) for reason in ("flagged", "rejected"))
            rows.append(
                {"slide": name, "length_um": 1000, "flag": flag, "rejected": rejected, "dysplasia": score}
            )
            counted.append({"keratin": "thin keratosis", "epidermis": finding, "dermis": "unsure"})
    return wide_tables(Cohort(members=members, concepts=["dysplasia"]), pd.DataFrame(rows), counted, LAYERS)


def test_a_slide_has_zeros_and_keeps_doubts_out_of_shares_grades_and_means():
    row = tables(({}, [8], [NORMAL] * 3 + [MILD, "unsure", "flagged", "rejected"]))[0].iloc[0]
    lengths = row.filter(regex="^epidermis.*_mm").drop("epidermis_sure_mm")
    assert lengths.sum() == row["length_mm"] == 8
    assert list(row[["epidermis_normal_mm", "epidermis_unsure_mm", "epidermis_no_patch_mm"]]) == [3, 1, 1]
    assert list(row.filter(regex="^epidermis.*_share")) == [0.75, 0.25, 0, 0, 0]
    assert list(row[["epidermis_worst", "epidermis_worst_grade", "dysplasia_mean"]]) == [MILD, 1, -0.4]
    assert (row["keratin_thin_keratosis_mm"], row["keratin_keratosis_mm"]) == (7, 0)
    assert row.filter(regex="^dermis.*_share").isna().all()


def test_no_sure_grade_is_not_normal_and_a_failed_slide_is_not_zero():
    slides, patients = tables(({"patient": "P"}, [2], ["flagged"]), ({"patient": "P"}, [], []), ({}, [], []))
    assert slides[["epidermis_worst", "epidermis_worst_grade", "dysplasia_mean"]].isna().all(axis=None)
    assert slides.loc[1, "patches":].isna().all() and slides.loc[1, "error"] == "damaged"
    assert patients[["slides", "failed_slides"]].to_numpy().tolist() == [[1, 1], [0, 1]]
    assert patients.loc[0, "length_mm"] == 2 and patients.loc[1, "patches":].isna().all()


def test_serial_sections_are_no_more_skin():
    once = [NORMAL, SEVERE]
    slides = tables(
        ({}, [3], once), ({}, [3, 3, 3], once * 3), ({"serial_sections": "no"}, [3, 3, 3], once * 3)
    )[0]
    assert slides.loc[0, "length_mm":].equals(slides.loc[1, "length_mm":])
    assert list(slides["epidermis_severe_dysplasia_mm"]) == [1, 1, 3]
    assert list(slides["traced_mm"]) == [3, 9, 9]


def test_a_patient_adds_up_blocks_but_not_the_slides_of_one():
    _, patients = tables(
        ({"patient": "P1", "block": "A", "site": "arm", "age": "70"}, [2], [NORMAL, NORMAL]),
        ({"patient": "P2", "block": "A", "length_mm": "mine"}, [1], [MILD]),
        ({"patient": "p1", "block": "a", "site": "arm", "age": "70"}, [2], [NORMAL, SEVERE]),
        ({"patient": "P1", "site": "leg"}, [1], [MILD]),
        ({}, [1], [MILD]),
        ({}, [1], [MILD]),
    )
    assert list(patients["patient"]) == ["P1", "P2", "", ""]
    first = patients.iloc[0]
    assert list(first[["slides", "blocks", "length_mm", "site", "age"]]) == [3, 2, 3, "arm; leg", "70"]
    assert list(first.filter(regex="^epidermis.*_mm")[1:5]) == [1.5, 1, 0, 0.5]
    assert first["epidermis_worst"] == SEVERE
    assert first["dysplasia_mean"] == pytest.approx((-1.5 + 1 + 0.5 * 3) / 3, abs=1e-3)
    assert list(patients.loc[1, ["given_length_mm", "length_mm"]]) == ["mine", 1]
