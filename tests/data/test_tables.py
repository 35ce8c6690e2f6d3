import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skincaption import InputError
from skincaption.data import tables
from skincaption.data.tables import read_caption_lines, read_table, write_table

ROWS = [["a.png", "007", "Thin, pale; “lacy”."], ["b.png", "17E13", "NA"]]


@pytest.mark.parametrize(
    "text",
    [
        'image,slide,caption\na.png,007,"Thin, pale; “lacy”."\nb.png,17E13,NA\n',
        '\ufeffimage;slide;caption\r\na.png;007;"Thin, pale; “lacy”."\r\nb.png;17E13;NA',
        "image\tslide\tcaption\na.png\t007\tThin, pale; “lacy”.\nb.png\t17E13\tNA\n",
        'Our cases, 2024\n\n Image , SLIDE, "Caption",\n,,\na.png , 007, "Thin, pale; “lacy”.",\n\nb.png,17E13,NA,\n',
    ],
)
def test_ordinary_ways_of_saving_give_one_table(text, tmp_path):
    (tmp_path / "m.csv").write_text(text, encoding="utf-8", newline="")
    table = read_table(tmp_path / "m.csv")
    assert (list(table), table.to_numpy().tolist()) == (["image", "slide", "caption"], ROWS)


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (
        ["Our cases"],
        [],
        ["Image", "Slide", "Caption"],
        *ROWS,
        ["c.png", 12, None],
        ["d.png", 7, None],
    ):
        sheet.append(row)
    sheet["B7"].number_format = "000"
    book.save(tmp_path / "m.XLSX")
    table = read_table(tmp_path / "m.XLSX")
    assert table.to_numpy().tolist() == [*ROWS, ["c.png", "12", ""], ["d.png", "007", ""]]
    assert list(table.index) == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", b"file,caption\na.png,x\n", "no column headed 'image'"),
        ("m.csv", b"", "no column headed 'image'"),
        ("m.csv", b"image,caption\na.png,thin, pale\n", "under no heading in row 2"),
        ("m.csv", b'image,caption\na.png,"thin\nb.png,pale\n', "row 2: .*quotation marks"),
        ("m.csv", b"image,Caption,caption\n", "two columns headed 'caption'"),
        ("m.csv", "image\né.png".encode("cp1252"), "not UTF-8"),
        ("m.xlsx", b"image\na.png", "not a whole .xlsx"),
    ],
)
def test_an_ambiguous_file_gets_a_message(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    (tmp_path / "m.csv").write_text("image\na.png\nb.png\n")
    with pytest.raises(InputError, match="the limit"):
        read_table(tmp_path / "m.csv")


def test_a_small_file_that_spans_a_vast_table_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 2000)
    book = openpyxl.Workbook()
    for number in range(30):
        book.active.append([f"{number}.png" if number else "image"])
    book.active.cell(1, 100).number_format = "0"
    book.save(tmp_path / "formatted.xlsx")
    assert read_table(tmp_path / "formatted.xlsx").shape == (29, 1)

    for number in range(2, 31):
        book.active.cell(number, 100).number_format = "0"
    book.save(tmp_path / "m.xlsx")
    (tmp_path / "m.csv").write_text("image" + "," * 100 + "note" + "\na.png" * 30)
    for name in ("m.xlsx", "m.csv"):
        with pytest.raises(InputError, match="2,000 cells"):
            read_table(tmp_path / name)


@given(st.text("=+-@'\",;\n aé<1").map(str.strip))
def test_any_text_comes_back_and_is_never_a_formula(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(pd.DataFrame({"image": ["a"], "caption": [text], "x": [-1.5]}), path)
    assert read_table(path).to_numpy().tolist() == [["a", text, "-1.5"]]
    written = pd.read_csv(path, dtype=str, keep_default_na=False)["caption"][0]
    assert not written.startswith(tuple("=+-@")) or written[1:].isdigit()


def test_caption_lines(tmp_path):
    (tmp_path / "c.txt").write_bytes(b'\xef\xbb\xbf007\t "A" b\tignored\r\n\r\nx\t\r\n')
    assert read_caption_lines(tmp_path / "c.txt").to_numpy().tolist() == [["007", '"A" b'], ["x", ""]]
    (tmp_path / "c.txt").write_text("a\tfine\nb no tab\n")
    with pytest.raises(InputError, match="line 2"):
        read_caption_lines(tmp_path / "c.txt")
