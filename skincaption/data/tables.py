"""Spreadsheets as people save them, read as text, and written so that text stays text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.core.files import reading, replacing

MAX_BYTES = 256 * 2**20
MAX_CELLS = 20_000_000
_HEADER_SEARCH_ROWS = 50
# A spreadsheet runs a cell that starts like this, unless it is a plain negative number.
# A leading apostrophe prevents that.
_FORMULA = re.compile(r"(?!'*-[\d.]+\Z)'*[=+\-@\t\r]")


def read_table(path: Path, key: str = "image") -> pd.DataFrame:
    """The table under the first row that has a `key` heading.

    Cells are stripped strings, headings are lower case, and the index is the spreadsheet's row number.
    """
    with reading(path, MAX_BYTES):
        readings = _sheets(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _delimited(path, key)
        tables = [table for rows in readings if (table := _under_header(path, rows, key)) is not None]
    if not tables:
        raise InputError(
            f"{path} has no column headed '{key}'. Add a header row, and separate columns by commas, "
            "semicolons or tabs."
        )
    if len(tables) > 1:
        raise InputError(f"{path} has {len(tables)} sheets with an '{key}' column. Keep one.")
    return tables[0]


def read_caption_lines(path: Path) -> pd.DataFrame:
    """ImageCLEF's format, `image`, a tab and `caption` on each line, indexed by line number."""
    with reading(path, MAX_BYTES):
        lines = enumerate(path.read_text(encoding="utf-8-sig").split("\n"), start=1)
    records = {
        number: [cell.strip() for cell in line.split("\t")[:2]] for number, line in lines if line.strip()
    }
    if faulty := [str(number) for number, cells in records.items() if len(cells) < 2 or not cells[0]]:
        raise InputError(f"{path}, line {', '.join(faulty[:20])}: expected an id, a tab and the caption.")
    return pd.DataFrame(list(records.values()), index=list(records), columns=["image", "caption"], dtype=str)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV that Excel opens as UTF-8 and `read_table` reads back unchanged."""
    guarded = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell)
    is_ascii = (text := guarded.to_csv(index=False, lineterminator="\n")).isascii()
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8" if is_ascii else "utf-8-sig", newline="")


def _sheets(path: Path) -> list[list[list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_BYTES // 2**20} MB, the limit for a table.")
        with path.open("rb") as file:
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
            return [list(_sheet_rows(path, sheet)) for sheet in sheets]
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path} is not a whole .xlsx workbook ({error}). Save it again.") from error


def _sheet_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    cells = 0
    for row in sheet.rows:
        _check_span(path, cells := cells + len(row))
        yield [_as_shown(cell) for cell in row]


def _check_span(path: Path, cells: int) -> None:
    """A small file can stand for a vast table, since it need not hold the empty cells."""
    if cells > MAX_CELLS:
        raise InputError(
            f"{path} spans over {MAX_CELLS:,} cells, the limit for a table. Delete unused rows and columns."
        )


def _as_shown(cell: Any) -> str:
    """Excel keeps an id such as 007 as the number 7 with the format 000."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _delimited(path: Path, key: str) -> list[Iterator[list[str]]]:
    text = path.read_text(encoding="utf-8-sig")
    for delimiter in ",;\t":
        lines = islice(io.StringIO(text), _HEADER_SEARCH_ROWS)
        if any(key in (_heading(cell.strip(' "\n')) for cell in line.split(delimiter)) for line in lines):
            return [_rows(path, text, delimiter)]
    return []


def _rows(path: Path, text: str, delimiter: str) -> Iterator[list[str]]:
    number = 0
    try:
        for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            yield row
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: {error}. Check the quotation marks there.") from error


def _under_header(path: Path, rows: Iterable[Sequence[str]], key: str) -> pd.DataFrame | None:
    numbered = enumerate(rows, start=1)
    candidates = ([_heading(cell) for cell in row] for _, row in islice(numbered, _HEADER_SEARCH_ROWS))
    header = next((row for row in candidates if key in row), None)
    if header is None:
        return None
    columns = {name: place for place, name in enumerate(header) if name}
    if repeated := [name for place, name in enumerate(header) if name and columns[name] != place]:
        raise InputError(f"{path} has two columns headed '{repeated[0]}'. Rename one.")

    last = max(columns.values())
    records: dict[int, list[str]] = {}
    overflowing: list[str] = []
    for number, row in numbered:
        if not any(row):
            continue
        _check_span(path, (len(records) + len(overflowing)) * (last + 1))
        cells = [_cell(cell) for cell in row] + [""] * last
        if any(cells[last + 1 :]):
            overflowing.append(str(number))
        elif any(record := [cells[place] for place in columns.values()]):
            records[number] = record
    if overflowing:
        raise InputError(
            f"{path} has cells under no heading in row {', '.join(overflowing[:20])}. "
            "Put quotation marks around text that holds the separator, or give the column a heading."
        )
    return pd.DataFrame(list(records.values()), index=list(records), columns=list(columns), dtype=str)


def _heading(cell: str) -> str:
    return "_".join(cell.lower().split())


def _cell(text: str) -> str:
    return (text[1:] if text.startswith("'") and _FORMULA.match(text) else text).strip()
