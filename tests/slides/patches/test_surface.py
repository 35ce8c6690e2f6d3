import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skincaption.slides.epidermis.curves import Line, length
from skincaption.slides.patches.surface import find_gaps
from skincaption.synthetic import SyntheticSection


def lines(*pieces):
    return [
        Line(np.array(one, float), np.zeros(2), at) for at, piece in enumerate(pieces, 1) for one in piece
    ]


def arc(start, stop):
    angles = np.radians(np.linspace(start, stop))
    return 3000 * np.column_stack([np.sin(angles), -np.cos(angles)])


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([[[(5000, 0), (5500, 0)], [(0, 0), (1000, 0)]]], {(1, 0): 4000}),  # an ulcer wider than its edges
        ([[[(0, 0), (1000, 0)]], [[(1500, 0), (2500, 0)]]], {}),  # two pieces
        ([[[(0, 0), (3000, 0)], [(2000, 900), (1000, 900)]]], {}),  # a fold on the underside
        ([[arc(-150, -5), arc(5, 150)]], {(0, 1): 523}),  # a polyp, whose stalk is the cut margin
    ],
)
def test_a_gap_lies_between_two_lines_and_the_cut_margin_is_none(pieces, expected):
    assert {sides: round(length(ends)) for sides, ends in find_gaps(lines(*pieces)).items()} == expected


def test_a_gap_is_in_the_table_and_on_the_overlay(slide, line, geojson, extract, tmp_path):
    extract(slide, geojson(("LineString", line[:12]), ("LineString", line[20:])))
    assert pd.read_csv(tmp_path / "out/slides.csv")["gap_mm"][0] == pytest.approx(0.45, abs=0.03)
    overlay = np.asarray(Image.open(tmp_path / "out/case.overlay.png"))[:-30]
    assert (overlay == (255, 216, 0)).all(axis=-1).sum() > 100


def test_a_turned_copy_is_a_serial_section_and_another_piece_is_not(picture, extract, tmp_path):
    other = SyntheticSection(seed=3, length_um=1000, mpp=2)
    pieces = [picture, picture.rotate(180), Image.fromarray(other.paint(0, 0, *other.size))]
    glass = Image.new("RGB", (3 * picture.width, picture.height), picture.getpixel((0, 0)))
    for at, piece in enumerate(pieces):
        glass.paste(piece, (at * picture.width, 0))
    glass.save(tmp_path / "three.bmp")
    extract(tmp_path / "three.bmp", mpp=2)
    row = pd.read_csv(tmp_path / "out/slides.csv").iloc[0]
    assert "pieces 1+2 are pooled as serial sections, as they look alike" in row["warnings"]
    assert row["length_mm"] == pytest.approx(2.6, rel=0.1)
