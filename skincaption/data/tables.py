"""Spreadsheets as people save them, read as text, and written so that text stays text."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import reading, rewriting

MAX_BYTES = 256 * 2**20
MAX_CELLS = 20_000_000
_HEADER_SEARCH_ROWS = 50
# A spreadsheet runs a cell that starts like this, unless it is a plain negative number.
# A leading apostrophe prevents that.
_FORMULA = re.compile(r"(?!'*-[\d.]+\Z)'*[=+\-@\t\r]")
_ID_HEADING = re.compile(r"(?=.)(image|img|figure|roco)?_?(file)?_?(id|name|path)?")
_ID_SUFFIX = "(s|_?(id|name|file|filename|path))"
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    SyntaxError,
    TypeError,
    ValueError,
    RuntimeError,
    OSError,
)


@dataclass(frozen=True)
class Worksheet:
    """`member` names its file in the archive. `merged` has (left, top, right, bottom), from 1 and inclusive."""

    member: str
    rows: list[list[str]]
    merged: list[tuple[int, int, int, int]]


@dataclass(frozen=True)
class Delimited:
    """The text of a CSV file: `records` has each row as it was written, with its line end."""

    records: list[str]
    delimiter: str
    has_byte_order_mark: bool


@dataclass(frozen=True)
class Cells:
    """Every row of the sheet that holds a table, the number of its header row, and where they came from."""

    rows: list[list[str]]
    header: int
    source: Delimited | Worksheet


def read_table(path: Path, key: str = "image") -> pd.DataFrame:
    """The table under the first row that has a `key` heading.

    Cells are stripped strings, headings are lower case, and the index is the spreadsheet's row number.
    """
    cells = read_cells(path, key)
    return under_header(path, cells, width=max(column_places(path, cells).values()) + 1)


def write_table(table: pd.DataFrame, path: Path) -> None:
    with rewriting(path) as scratch:
        scratch.write_bytes(table_bytes(table))


def table_bytes(table: pd.DataFrame) -> bytes:
    """CSV that Excel opens as UTF-8 and `read_table` reads back unchanged."""
    safe = table.apply(lambda column: column if is_numeric_dtype(column) else column.map(_guarded_cell))
    text = safe.set_axis([guarded(str(name)) for name in table], axis=1).to_csv(
        index=False, lineterminator="\n"
    )
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def read_caption_lines(path: Path, faults: list[str] | None = None) -> pd.DataFrame:
    """ImageCLEF's format, `image`, a tab and `caption` on each line, indexed by line number.

    A header may name the columns, below a title. Faulty lines are refused, or else added to `faults`.
    """
    with reading(path, MAX_BYTES):
        # Not splitlines(): real captions hold other characters that it takes for line ends.
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    records: dict[int, list[str]] = {}
    faulty: list[int] = []
    image, caption, width, is_headed = 0, 1, 2, False
    for number, line in enumerate(lines, start=1):
        cells = [_unquoted(cell) for cell in line.split("\t")]
        if places := _caption_header(cells):
            if not is_headed and number <= _HEADER_SEARCH_ROWS:
                records, faulty = {}, []
            (image, caption), width, is_headed = places, len(cells), True
        elif len(cells) > max(image, caption) and cells[image] and not any(cells[width:]):
            records[number] = [cells[image], cells[caption]]
        elif any(cells):
            faulty.append(number)
    if not is_headed and 2 * sum(" " in name and " " not in text for name, text in records.values()) > len(
        records
    ):
        raise InputError(
            f"{path} seems to have the captions before the ids. Add a header row of 'image' and 'caption', "
            "in the order of its columns."
        )
    expected = "expected an id, one tab and the caption, or columns headed 'image' and 'caption'"
    if faults is not None:
        faults += [f"{path}, line {number}: {expected}" for number in faulty]
    elif faulty:
        raise InputError(f"{path}, line {progress.first_few(faulty, 20)}: {expected}.")
    return pd.DataFrame(list(records.values()), index=list(records), columns=["image", "caption"], dtype=str)


def read_cells(path: Path, key: str) -> Cells:
    sheets: Sequence[tuple[list[list[str]], Delimited | Worksheet]]
    with reading(path, MAX_BYTES):
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            sheets = [(sheet.rows, sheet) for sheet in _worksheets(path)]
        else:
            sheets = _delimited(path, key)
    found = [Cells(rows, header, source) for rows, source in sheets if (header := _header_number(rows, key))]
    if not found:
        top = (row for rows, _ in sheets for row in rows[:_HEADER_SEARCH_ROWS])
        if near := [cell for row in top for cell in row if re.fullmatch(f"{key}{_ID_SUFFIX}", heading(cell))]:
            raise InputError(f"{path} has no column headed '{key}'. Rename '{near[0]}' to that.")
        raise InputError(
            f"{path} has no column headed '{key}'. Add a header row, and separate columns by commas, "
            "semicolons or tabs."
        )
    if len(found) > 1:
        raise InputError(f"{path} has {len(found)} sheets with an '{key}' column. Keep one.")
    return found[0]


def column_places(path: Path, cells: Cells) -> dict[str, int]:
    header = [heading(unguarded(cell)) for cell in cells.rows[cells.header - 1]]
    places = {name: place for place, name in enumerate(header) if name}
    if repeated := [name for place, name in enumerate(header) if name and places[name] != place]:
        raise InputError(f"{path} has two columns headed '{repeated[0]}'. Rename one.")
    return places


def under_header(path: Path, cells: Cells, width: int) -> pd.DataFrame:
    """The columns that have a heading. A row with text beyond the first `width` cells is refused."""
    places = column_places(path, cells)
    names, padding = list(places), [""] * (max(places.values()) + 1)
    records: dict[int, list[str]] = {}
    overflowing = []
    for number, row in enumerate(cells.rows[cells.header :], start=cells.header + 1):
        if not any(row):
            continue
        _check_span(path, len(records) * len(padding))
        padded = row + padding
        record = [unguarded(padded[place]) for place in places.values()]
        # Tables that were joined end to end repeat their header.
        is_header = all(heading(cell) == name for cell, name in zip(record, names, strict=True))
        if any(map(str.strip, row[width:])):
            overflowing.append(number)
        elif any(record) and not is_header:
            records[number] = record
    if overflowing:
        raise InputError(
            f"{path} has cells under no heading in row {progress.first_few(overflowing, 20)}. "
            "Put quotation marks around text that holds the separator, or give the column a heading."
        )
    return pd.DataFrame(list(records.values()), index=list(records), columns=names, dtype=str)


def heading(cell: str) -> str:
    return "_".join(cell.lower().split())


def guarded(text: str) -> str:
    is_formula = _FORMULA.match(text) and not re.fullmatch(r"-\d+,\d+", text)  # that is a decimal comma
    return f"'{text}" if is_formula else text


def _guarded_cell(cell: object) -> object:
    return guarded(cell) if isinstance(cell, str) else cell


def unguarded(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return (text[1:] if text.startswith("'") and _FORMULA.match(text) else text).strip()


def _header_number(rows: list[list[str]], key: str) -> int | None:
    candidates = enumerate(rows[:_HEADER_SEARCH_ROWS], start=1)
    return next((number for number, row in candidates if key in map(heading, row)), None)


def _delimited(path: Path, key: str) -> list[tuple[list[list[str]], Delimited]]:
    text = path.read_bytes().decode()
    lines = list(io.StringIO(text.removeprefix("\ufeff"), newline=""))
    for delimiter in ",;\t":
        cells = (cell for line in islice(lines, _HEADER_SEARCH_ROWS) for cell in line.split(delimiter))
        if any(re.fullmatch(f"{key}({_ID_SUFFIX})?", heading(cell.strip(' "\r\n'))) for cell in cells):
            rows, records = zip(*_rows(path, lines, delimiter), strict=True)
            return [(list(rows), Delimited(list(records), delimiter, text.startswith("\ufeff")))]
    return []


def _rows(path: Path, lines: list[str], delimiter: str) -> Iterator[tuple[list[str], str]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start = 0
    try:
        for row in reader:
            yield row, "".join(lines[start : reader.line_num])
            number, start = number + 1, reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: {error}. Check the quotation marks there.") from error


def _unquoted(cell: str) -> str:
    """ImageCLEF has no quoting, so only a whole cell that is quoted as a spreadsheet does it loses its marks."""
    return (match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell).strip()


def _caption_header(cells: list[str]) -> tuple[int, int] | None:
    """The places of the id and the caption, if these cells are headings."""
    names = [heading(cell).removesuffix("s") for cell in cells]
    captions = [name for name in ("caption", "text", "description") if name in names]
    ids = [name for name in ("image", *names) if captions and name in names and _ID_HEADING.fullmatch(name)]
    return (names.index(ids[0]), names.index(captions[0])) if ids else None


def _worksheets(path: Path) -> list[Worksheet]:
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    with path.open("rb") as file, naming_damage(path):
        reader = ExcelReader(file, read_only=True, data_only=True)
        if sum(member.file_size for member in reader.archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_BYTES // 2**20} MB, the limit for a table.")
        reader.read()
        members = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        worksheets = []
        for sheet in reader.wb.worksheets:
            sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
            rows, cells = [], 0
            for row in sheet.rows:
                _check_span(path, cells := cells + len(row))
                rows.append([_as_shown(cell) for cell in row])
            # openpyxl tells of merged cells only if it loads a whole workbook, of whatever size.
            spans = _MERGED.findall(reader.archive.read(members[sheet.title]))
            merged = [range_boundaries(span.decode()) for span in spans]
            for left, top, _, bottom in merged:
                block = rows[top - 1 : bottom]
                _check_span(path, cells := cells + left * len(block))
                _fill_down(block, left)
            worksheets.append(Worksheet(members[sheet.title], rows, merged))
        return worksheets


def _check_span(path: Path, cells: int) -> None:
    """A small file can stand for a vast table, since it need not hold the empty cells."""
    if cells > MAX_CELLS:
        raise InputError(
            f"{path} spans over {MAX_CELLS:,} cells, the limit for a table. Delete unused rows and columns."
        )


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole .xlsx workbook ({error}). Save it again.") from error


def _as_shown(cell: Any) -> str:
    """Excel keeps an id such as 007 as the number 7 with the format 000."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _fill_down(block: list[list[str]], column: int) -> None:
    """A merged cell is stored in its first row alone, but is meant for each of them."""
    if block and len(block[0]) >= column:
        for row in filter(any, block[1:]):
            row += [""] * (column - len(row))
            row[column - 1] = block[0][column - 1]
