"""The wide tables, against sums done by hand. Every patch stands for 1 mm."""

from types import SimpleNamespace

import numpy as np
import pytest

from skincaption.data.findings import RowForm, Said
from skincaption.slides.patches.chart import Gap, Place, SlideChart
from skincaption.study import tables as computing
from skincaption.study.folder import Patch, Slide
from skincaption.study.records import Member, Reading
from skincaption.text.vocabulary import Vocabulary

FORM = RowForm(Vocabulary.load())
NORMAL, MILD, SEVERE = "normal", "mild dysplasia", "severe dysplasia"
NOWHERE = np.zeros((2, 2))


def patch(counted, section, position):
    findings = {"keratin": "thin keratosis", "epidermis": counted if counted in (MILD, SEVERE) else NORMAL}
    score = {NORMAL: -1, MILD: 1, SEVERE: 3, "unsure": 0}.get(counted, 99)
    reading = Reading(
        text=FORM.caption(findings | {"dermis": "normal"}, ""),
        findings=findings,
        probabilities={},
        flag="yes" if counted == "flagged" else "",
        unsure=("dermis", "epidermis") if counted == "unsure" else ("dermis",),
        scores={"dysplasia": score},
        measurements={"epidermis_um": None if counted == "unsure" else 100 + 10 * score},
    )
    # With so small a field, one patch is a stretch of its own.
    row = {
        "section": str(section),
        "line": str(section),
        "position_um": str(position),
        "field_um": "1",
        "image": "",
    }
    place = Place(position, 1000, NOWHERE, NOWHERE, NOWHERE, is_doubtful=counted == "doubtful")
    made = Patch(row, {"rejected": "yes" if counted == "rejected" else ""}, place, reading, Said())
    made.judge(FORM)
    return made


def tables(*slides, alike=None, gaps=()):
    """Each slide is (its columns, the millimetres of its sections, what each patch counts as); or fails, with none.

    The patches are dealt evenly to the sections, which all look alike unless `alike` says otherwise.
    """
    made = []
    for name, (columns, sections, findings) in zip("abcdef", slides, strict=False):
        microns = [1000 * length for length in sections]
        groups = alike or [list(range(1, len(sections) + 1))]
        chart = SlideChart((1, 1), (0, 0), [], microns, microns, groups, list(gaps), [])
        patches = [
            patch(one, 1 + at * len(sections) // len(findings), 1000 * at + 500)
            for at, one in enumerate(findings)
        ]
        member = Member(name=name, file=name, error="" if findings else "damaged")
        cut = SimpleNamespace(chart=chart, dropped=[], mpp=0.5)
        made.append(Slide(None, member, cut, None, {"slide": name} | columns, patches))
    computed = computing.tables(made, FORM.vocabulary.layers, ["dysplasia"])
    return computed.slides, computed.patients


def test_a_slide_has_zeros_and_keeps_doubts_out_of_shares_grades_and_means():
    row = tables(({}, [8], [NORMAL] * 3 + [MILD, "unsure", "flagged", "rejected"]))[0].iloc[0]
    lengths = row.filter(regex="^epidermis.*_mm").drop("epidermis_sure_mm")
    assert lengths.sum() == row["length_mm"] == 8
    assert list(row[["epidermis_normal_mm", "epidermis_unsure_mm", "epidermis_no_patch_mm"]]) == [3, 1, 1]
    assert list(row.filter(regex="^epidermis.*_share")) == [0.75, 0.25, 0, 0, 0]
    assert list(row[["epidermis_worst", "epidermis_worst_grade", "dysplasia_mean"]]) == [MILD, 1, -0.4]
    assert (row["keratin_thin_keratosis_mm"], row["keratin_keratosis_mm"]) == (5, 0)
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


def test_only_pieces_that_look_alike_are_pooled_with_their_gaps_unless_the_table_says():
    told = [({"serial_sections": answer}, [2, 2, 1], [NORMAL, SEVERE, MILD]) for answer in ("", "yes", "no")]
    slides = tables(*told, alike=[[1, 2], [3]], gaps=[Gap(1, 1, 2, np.array([[0, 0], [600, 800]]))])[0]
    assert list(slides["length_mm"]) == [3, 2, 5]
    assert list(slides["epidermis_severe_dysplasia_mm"]) == list(slides["gap_mm"]) == [0.5, 0.4, 1]
    assert list(slides["pooling"]) == [
        "pieces 1+2 are pooled as serial sections, as they look alike",
        "pieces 1+2+3 are pooled as serial sections, as the table says",
        "the 3 pieces are added up, as the table says",
    ]


def test_medians_leave_out_doubtful_and_rejected_places():
    slides, patients = tables(
        ({"patient": "P01"}, [6], [NORMAL, MILD, "rejected", "doubtful", "unsure"]),
        ({"patient": "p 1"}, [1], [SEVERE]),
    )
    assert (list(slides["epidermis_um"]), list(patients["epidermis_um"])) == ([100, 130], [110])
    assert list(patients.loc[0, ["measured_mm", "unmeasured_mm"]]) == [3, 1]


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
