"""Lesions and the paragraph, on made-up readings. A letter is a patch, and patches lie 0.1 mm apart."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skincaption.data.findings import RowForm, Said
from skincaption.slides.patches.chart import Gap, Place, SlideChart
from skincaption.study.folder import Patch, Slide
from skincaption.study.lesions import lesion_grading
from skincaption.study.records import Member, Reading
from skincaption.study.tables import tables
from skincaption.text.vocabulary import Vocabulary

FORM = RowForm(Vocabulary.load())
LAYERS = FORM.vocabulary.layers
NORMAL, MILD, MODERATE, SEVERE, FULL = GRADES = list(LAYERS[1].terms)
# The model's probability of each grade. "u" is split between the high grades, and so is unsure.
CHANCES = {".": [1, 0, 0, 0, 0], "m": [0, 1, 0, 0, 0], "d": [0, 0, 1, 0, 0], "F": [0, 0, 0, 0, 1]}
CHANCES |= {"u": [0.25, 0, 0.2, 0.3, 0.25]}
# On each of these the model says "F". "!" is blurred, "e" no epidermis to the tracer, "x" rejected, and "_" not cut.
SAID = {
    "n": Said({"epidermis": NORMAL}),
    "S": Said({"epidermis": SEVERE}),
    "?": Said(raters={"epidermis": {"ann": NORMAL, "bo": FULL}}),
    "h": Said(raters={"epidermis": {"ann": SEVERE, "bo": FULL}}),
}


def patch(letter, section, line, position):
    chances = dict(zip(GRADES, CHANCES.get(letter, CHANCES["F"]), strict=True))
    findings = {"keratin": "thin keratosis", "epidermis": max(chances, key=chances.get), "dermis": "normal"}
    reading = Reading(
        text=FORM.caption(findings, ""),
        findings=findings,
        probabilities={"epidermis": chances},
        flag={"!": "blurred", "e": "no epidermis"}.get(letter, ""),
        unsure=("epidermis",) if letter == "u" else (),
        measurements={"epidermis_um": None if letter == "d" else 60 + position / 70, "keratin_um": None},
    )
    row = {"image": f"{line}-{position}", "section": section, "line": line, "position_um": position}
    row = {name: str(cell) for name, cell in (row | {"field_um": 300, "headroom": 0.3}).items()}
    place = Place(position, 100, *[np.zeros((2, 2))] * 3)
    made = Patch(row, {"rejected": "ink" if letter == "x" else ""}, place, reading, SAID.get(letter, Said()))
    made.judge(FORM)
    return made


def slide(text, **columns):
    """A space parts two sections, and a comma is a gap of 1 mm. Each line has 0.1 mm to spare at each end."""
    patches, lines_um, sections_um, gaps = [], [], [], []
    for section, lines in enumerate(text.split(), start=1):
        sections_um.append(0)
        for letters in lines.split(","):
            lines_um.append(100 * (len(letters) + 2))
            if sections_um[-1]:
                gaps.append(Gap(section, len(lines_um) - 1, len(lines_um), np.array([[0, 0], [600, 800]])))
            sections_um[-1] += lines_um[-1]
            places = enumerate(letters)
            patches += [
                patch(one, section, len(lines_um), 100 * at + 150) for at, one in places if one != "_"
            ]
    alike = [list(range(1, len(sections_um) + 1))]
    cut = SimpleNamespace(
        chart=SlideChart((1, 1), (0, 0), [], lines_um, sections_um, alike, gaps, []), dropped=[], mpp=0.5
    )
    return Slide(None, Member(name="a", file="a"), cut, None, {"slide": "a"} | columns, patches)


@pytest.mark.parametrize(
    ("text", "lesions", "worst"),
    [
        ("....F....", [], NORMAL),
        ("...FFF...", [], NORMAL),  # one odd spot shows in three patches
        ("...m.....", [], NORMAL),
        ("..mmmm...", [], MILD),
        ("..FFFF...", [0.4], FULL),
        ("..uuuuuu.", [0.6], SEVERE),
        ("..FFF.FFF..", [0.7], FULL),
        ("..FFF!FFF..", [0.6], FULL),
        ("..FF___FF..", [], NORMAL),
        ("..FF,FF..", [], NORMAL),
        ("..!!!!!!..", [], NORMAL),
        ("..Feeeee..", [0.6], FULL),
        ("....eeeee,....", [], NORMAL),
        (".dddFddd.", [0.7], MODERATE),
        (".ddddddddddFFFFFF.", [1.6], FULL),
        ("....S....", [0.1], SEVERE),
        (".FFnFFF..", [0.2, 0.3], FULL),
        (".nnnnnn..", [], NORMAL),
        (".Fxxxx...", [], NORMAL),
        (".?????...", [], NORMAL),
        ("..hh.....", [0.2], SEVERE),
        ("FF", [], None),
    ],
)
def test_a_lesion_is_what_neighbours_or_a_person_bear_out(text, lesions, worst):
    computed = tables([slide(text)], LAYERS, [])
    row = computed.slides.iloc[0]
    assert list(computed.lesions["length_mm"]) == lesions
    assert row["high_grade_mm"] == pytest.approx(sum(lesions))
    assert row["epidermis_worst"] == worst if worst else pd.isna(row["epidermis_worst"])


def test_one_unsure_patch_is_not_the_worst_unsure_grade():
    slides = tables([slide("...u..."), slide(".uuuu..")], LAYERS, []).slides
    assert list(slides["epidermis_worst_unsure"].fillna("")) == ["", SEVERE]


def test_a_slide_of_which_nothing_was_read_does_not_pass_for_benign():
    row = tables([slide("!!!!")], LAYERS, []).slides.iloc[0]
    assert pd.isna(row["high_grade_mm"]) and "No stretch" not in row["description"]
    assert "0.00 mm was read" in row["description"] and "0.40 mm flagged" in row["description"]


def test_on_a_scan_that_shows_no_nuclei_only_a_person_finds_lesions():
    slides = [slide("..FFFFFF.."), slide("..FFSFFF..")]
    for one in slides:
        one.cut.mpp = 4.6
    table = tables(slides, LAYERS, []).slides
    assert (
        table.loc[0, ["high_grade_mm", "epidermis_worst"]].isna().all() and table["high_grade_mm"][1] == 0.1
    )
    assert "too coarse" in table["description"][0] and "No stretch" not in table["description"][0]


def test_serial_sections_and_levels_neither_add_to_a_lesion_nor_shrink_it():
    levels = [slide(text, patient="P", block="A") for text in (".FFFFFF. ........ .FFFF...", ".FFFFF..")]
    added = slide(".FFFF. .FFFF.", patient="P", serial_sections="no")
    computed = tables([*levels, added], LAYERS, [])
    assert list(computed.slides["high_grade_mm"]) == [0.6, 0.5, 0.8]
    assert list(computed.patients["high_grade_mm"]) == [1.4]


def test_the_paragraph_tells_the_story_and_the_worst_place_is_in_the_lesion():
    one = slide("...F....,..uFFFFF...!")
    assert tables([one], LAYERS, []).slides["description"][0] == (
        "Of 2.40 mm of epidermis, 1.90 mm was read. 0.60 mm shows moderate dysplasia or worse. "
        "A lesion of 0.60 mm, up to full-thickness dysplasia, lies 2.30 mm from one end of the epidermis "
        "and 0.50 mm from the other. A lone patch read as high grade, over too short a stretch to count as a lesion. "
        "The surface has no epidermis over 1.00 mm, which may be an ulcer, a tumour or a tear, and was not read. "
        "Keratin: thin keratosis 1.90 mm. "
        "Epidermis (median thickness 69 µm): normal 1.20 mm, full-thickness dysplasia 0.60 mm, unsure 0.10 mm. "
        "Dermis: normal 1.90 mm. Not in those lengths: 0.10 mm flagged. "
        "Only the top 0.2 mm was read, so a deeper lesion would be missed."
    )
    assert lesion_grading(one, LAYERS).worst_place == 13


RUNS = st.tuples(st.sampled_from([*CHANCES, *SAID, "!", "e", "x", "_", ",.", " ."]), st.integers(1, 6))
NUMBER = r"(\d+(?:\.\d+)?)"
COLUMNS = {
    rf"Of {NUMBER} mm of epidermis": "length_mm",
    rf"the top {NUMBER} mm was read": "depth_mm",
    rf"{NUMBER} mm was read": "read_mm",
    rf"{NUMBER} mm shows moderate": "high_grade_mm",
    rf"no epidermis over {NUMBER} mm": "gap_mm",
    rf"could not be measured along {NUMBER} mm": "unmeasured_mm",
    rf"median thickness {NUMBER} µm": "epidermis_um",
    rf"thin keratosis {NUMBER} mm": "keratin_thin_keratosis_mm",
    rf"Dermis: normal {NUMBER} mm": "dermis_normal_mm",
    **{rf"{NUMBER} mm {name}": f"epidermis_{name}_mm" for name in ("flagged", "rejected")},
    **{
        rf"{name} {NUMBER} mm": f"epidermis_{re.sub('[ -]', '_', name)}_mm"
        for name in (*GRADES, "unsure", "disputed")
    },
}
LESION = rf"A lesion of {NUMBER} mm(?: in section (\d+))?, up to ([^,]+), lies {NUMBER} mm \D+{NUMBER} mm"


@given(st.lists(RUNS, max_size=10), st.sampled_from(["yes", "no"]))
def test_every_number_in_a_description_equals_the_tables(runs, serial):
    text = "." + "".join(letters * count for letters, count in runs)
    computed = tables([slide(text, serial_sections=serial)], LAYERS, [])
    row = computed.slides.iloc[0]
    lesions = computed.lesions.sort_values("length_mm", ascending=False, kind="stable")[:8]
    assert re.findall(LESION, row["description"]) == [
        (f"{length:.2f}", str(section) if row["sections"] > 1 else "", grade, f"{before:.2f}", f"{after:.2f}")
        for _, section, grade, length, before, after, _ in lesions.to_numpy()
    ]
    rest = re.sub(LESION, "", row["description"])
    for pattern, column in COLUMNS.items():
        for number in re.findall(pattern, rest):
            assert number == f"{row[column]:.{len(number.partition('.')[2])}f}", column
        if column.endswith("_mm") and row.get(column, 0) > 0:
            assert re.search(pattern, rest), column
        rest = re.sub(pattern, "", rest)
    assert not re.search(r"\d", rest)
