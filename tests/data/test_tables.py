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
    (tmp_path / "c.txt").write_bytes(b'\xef\xbb\xbf007\t "A" b\t\r\n\r\nx\t\r\n')
    assert read_caption_lines(tmp_path / "c.txt").to_numpy().tolist() == [["007", '"A" b'], ["x", ""]]
    for text, message in {
        "a\tfine\nb no tab\n": "line 2",
        "a\tfine\nb\ttwo\ttabs\n": "line 2",
        "Thin skin.\ta\nThick skin.\tb\n": "captions before the ids",
    }.items():
        (tmp_path / "c.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            read_caption_lines(tmp_path / "c.txt")


@pytest.mark.parametrize(
    "text",
    [
        'Our captions\t\n\nID\tCaption\na\tThin, "lacy".\nb\tThick.\n',
        'image\tcaption\na\tThin, "lacy".\nimage\tcaption\nb\tThick.\n',
        'caption\tyear\timage\nThin, "lacy".\t2020\ta\nThick.\t2021\tb\n',
        'Image file name\tDescription\na\tThin, "lacy".\nb\tThick.\n',
        '"a"\t"Thin, ""lacy""."\n"b"\t"Thick."\n',
    ],
)
def test_caption_lines_as_a_spreadsheet_saves_them(text, tmp_path):
    (tmp_path / "c.txt").write_text(text)
    assert read_caption_lines(tmp_path / "c.txt").to_numpy().tolist() == [
        ["a", 'Thin, "lacy".'],
        ["b", "Thick."],
    ]


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our cases"], ["image", "patient"], ["a", "P1"], [], ["b"], ["c", "P2"], ["d"]):
        book.active.append(row)
    for span in ("A1:B1", "B3:B5"):
        book.active.merge_cells(span)
    book.save(tmp_path / "m.xlsx")
    assert list(read_table(tmp_path / "m.xlsx")["patient"]) == ["P1", "P1", "P2", ""]


def test_a_workbook_damaged_anywhere_gets_a_message_or_is_read_rightly(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "slide", "caption"], *ROWS):
        book.active.append(row)
    book.save(path := tmp_path / "m.xlsx")
    whole, refused = path.read_bytes(), 0
    for start in range(0, len(whole), 37):
        path.write_bytes(whole[:start] + b"\xff" * 8 + whole[start + 8 :])
        try:
            assert read_table(path).to_numpy().tolist() == ROWS
        except InputError:
            refused += 1
    assert refused > 20
