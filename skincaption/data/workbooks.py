"""The cells of an .xlsx workbook: read as they are shown, and changed with all else left as it is."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skincaption.core.errors import InputError

SUFFIXES = (".xlsx", ".xlsm")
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


def read_worksheets(path: Path, max_bytes: int, max_cells: int) -> list[Worksheet]:
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    with path.open("rb") as file, _naming_damage(path):
        reader = ExcelReader(file, read_only=True, data_only=True)
        if sum(member.file_size for member in reader.archive.infolist()) > max_bytes:
            raise InputError(f"{path} unpacks to over {max_bytes // 2**20} MB, the limit for a table.")
        reader.read()
        members = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        worksheets = []
        for sheet in reader.wb.worksheets:
            sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
            rows, cells = [], 0
            for row in sheet.rows:
                check_span(path, cells := cells + len(row), max_cells)
                rows.append([_as_shown(cell) for cell in row])
            # openpyxl tells of merged cells only if it loads a whole workbook, of whatever size.
            spans = _MERGED.findall(reader.archive.read(members[sheet.title]))
            merged = [range_boundaries(span.decode()) for span in spans]
            for left, top, _, bottom in merged:
                block = rows[top - 1 : bottom]
                check_span(path, cells := cells + left * len(block), max_cells)
                _fill_down(block, left)
            worksheets.append(Worksheet(members[sheet.title], rows, merged))
        return worksheets


def check_span(path: Path, cells: int, max_cells: int) -> None:
    """A small file can stand for a vast table, since it need not hold the empty cells."""
    if cells > max_cells:
        raise InputError(
            f"{path} spans over {max_cells:,} cells, the limit for a table. Delete unused rows and columns."
        )


def write_cells(path: Path, sheet: Worksheet, texts: Mapping[int, Mapping[int, str]], out: Path) -> None:
    """Copy the workbook to `out` with `texts`, by row and column from 1, in `sheet`.

    The sheet's XML is edited, because openpyxl saves formulas without their values: a `patient` column that is
    looked up from another sheet would read as empty from then on.
    """
    from lxml import etree

    with zipfile.ZipFile(path) as source, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as copy:
        with _naming_damage(path):
            contents = {name: source.read(name) for name in source.namelist()}
        root = etree.fromstring(contents[sheet.member], etree.XMLParser(resolve_entities=False))
        for size in root.findall("{*}dimension"):
            root.remove(size)
        for number, row in _children(root.find("{*}sheetData"), "row", {n: str(n) for n in texts}):
            row.attrib.pop("spans", None)
            names = {column: _cell_name(number, column) for column in texts[number]}
            for column, cell in _children(row, "c", names):
                if cell.find("{*}f") is not None or any(
                    left <= column <= right and top <= number <= bottom
                    for left, top, right, bottom in sheet.merged
                ):
                    raise InputError(
                        f"{path}: cell {names[column]} is merged or holds a formula. Make it a plain cell."
                    )
                _put_text(cell, texts[number][column])
        contents[sheet.member] = etree.tostring(root, encoding="UTF-8", xml_declaration=True, standalone=True)
        for name, content in contents.items():
            copy.writestr(name, content)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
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


def _cell_name(row: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column)}{row}"


def _children(parent: Any, tag: str, wanted: Mapping[int, str]) -> list[tuple[int, Any]]:
    """The rows or cells at the `wanted` places. One that is absent is put in order, under its reference."""
    from openpyxl.utils import coordinate_to_tuple

    found, place = {}, 0
    for child in parent.iterfind(f"{{*}}{tag}"):
        name = child.get("r", str(place + 1))
        found[place := int(name) if name.isdigit() else coordinate_to_tuple(name)[1]] = child
    previous = None
    for place in sorted(found.keys() | wanted.keys()):
        if place not in found:
            found[place] = _element(parent, tag, r=wanted[place])
            if previous is None:
                parent.insert(0, found[place])
            else:
                previous.addnext(found[place])
        previous = found[place]
    return [(place, found[place]) for place in wanted]


def _put_text(cell: Any, text: str) -> None:
    del cell[:]
    cell.attrib.pop("t", None)
    if text:
        cell.set("t", "inlineStr")
        cell.append(inline := _element(cell, "is"))
        inline.append(content := _element(cell, "t"))
        content.text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", text)  # XML cannot hold these


def _element(relative: Any, tag: str, **attributes: str) -> Any:
    """A new element in the namespace of `relative`."""
    return relative.makeelement(relative.tag[: relative.tag.find("}") + 1] + tag, attributes)
