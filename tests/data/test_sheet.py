import zipfile
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skincaption import InputError
from skincaption.core import files
from skincaption.data.sheet import editing
from skincaption.data.tables import read_table


@pytest.fixture
def table(tmp_path):
    (tmp_path / "m.csv").write_text("image,caption\na.png,\nb.png,old\n")
    return tmp_path / "m.csv"


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return book


def test_all_but_the_changed_row_keeps_its_bytes(table):
    text = '\ufeffOur cases\r\n\r\nImage;;Caption;Mine;\r\n"a.png"; x;"two\r\nlines";=A1;why\r\nb.png;y;{};007;\r\n'
    table.write_bytes(text.format("").encode())
    with editing(table) as sheet:
        assert sheet.rows.to_dict("list")["caption"] == ["two\nlines", ""]
        sheet.set(5, "caption", "=é; b")
        assert sheet.rows.loc[5, "caption"] == "=é; b"
    assert table.read_bytes() == text.format('"\'=é; b"').encode()


def test_a_new_column_goes_beyond_notes_that_have_no_heading(table):
    table.write_text("image,\na.png,mine\nb.png\nc.png,")
    with editing(table) as sheet:
        sheet.set(3, "note", "ours")
        sheet.delete(4)
        assert sheet.append({"image": "d.png"}) == 5
    assert table.read_text() == "image,,note\na.png,mine,\nb.png,,ours\nd.png,,\n"


def test_a_link_and_a_mode_are_kept_and_a_read_only_file_is_refused(table):
    (link := table.with_name("link.csv")).symlink_to(table)
    table.chmod(0o660)
    with editing(link) as sheet:
        sheet.set(2, "caption", "new")
    assert (link.is_symlink(), table.stat().st_mode & 0o777) == (True, 0o660)
    assert list(read_table(table)["caption"]) == ["new", "old"]
    table.chmod(0o440)
    with pytest.raises(InputError, match="read-only"), editing(link):
        pass


def test_a_failed_edit_or_a_save_by_another_program_changes_nothing(table):
    before = table.read_text()
    with pytest.raises(InputError, match="no row 1"), editing(table) as sheet:
        sheet.set(2, "caption", "new")
        sheet.set(1, "caption", "the header")
    assert table.read_text() == before
    with pytest.raises(InputError, match="Another program"), editing(table) as sheet:
        sheet.set(2, "caption", "new")
        table.write_text(before + "c.png,theirs\n")
    assert list(read_table(table)["caption"]) == ["", "old", "theirs"]


def test_editors_wait_for_each_other(table):
    def add(number):
        with editing(table) as sheet:
            sheet.set(2, "caption", sheet.rows.loc[2, "caption"] + "x")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(12)))
    assert read_table(table).loc[2, "caption"] == "x" * 12


def test_two_writers_of_one_file_have_their_own_scratch(table):
    with files.replacing(table) as first, files.replacing(table) as second:
        first.write_text("first")
        second.write_text("second")
    assert table.read_text() == "first"


def test_a_workbook_keeps_its_formulas_with_their_values(tmp_path):
    book = workbook(
        tmp_path / "plain.xlsx", ["Title"], ["image", "caption", "patient"], ["a", None, "=1+6", "mine"]
    )
    book.create_sheet("Notes").append(["keep"])
    book.save(tmp_path / "plain.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
        zipfile.ZipFile(tmp_path / "m.xlsx", "w") as saved,
    ):
        for name in plain.namelist():
            saved.writestr(name, plain.read(name).replace(b"1+6</f><v></v>", b"1+6</f><v>7</v>"))
    with editing(path := tmp_path / "m.xlsx") as sheet:
        sheet.set(3, "caption", "=SUM(A1)")
        sheet.set(3, "note", "007")
        sheet.append({"image": "b"})
    assert read_table(path).to_numpy().tolist() == [["a", "=SUM(A1)", "7", "007"], ["b", "", "", ""]]
    book = openpyxl.load_workbook(path)
    assert [cell.value for cell in book.active[3]] == ["a", "=SUM(A1)", "=1+6", "mine", "007"]
    assert (book.active["B3"].data_type, book.active["A1"].value, book["Notes"]["A1"].value) == (
        "s",
        "Title",
        "keep",
    )
    with pytest.raises(InputError, match="C3 is merged or holds a formula"), editing(path) as sheet:
        sheet.set(3, "patient", "8")


@given(st.text("=+-@'\",;\t\n aé<1").map(str.strip), st.sampled_from([",", ";", "\t", "xlsx"]))
def test_any_text_comes_back(tmp_path_factory, text, kind):
    path = tmp_path_factory.getbasetemp() / ("edited.xlsx" if kind == "xlsx" else "edited.csv")
    if kind == "xlsx":
        workbook(path, ["image", "slide"], ["a", "s"])
    else:
        path.write_text(f"image{kind}slide\na{kind}s")
    with editing(path) as sheet:
        sheet.set(2, "note", text)
    assert read_table(path).to_dict("records") == [{"image": "a", "slide": "s", "note": text}]
