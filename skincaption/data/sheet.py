"""Editing a user's table in place. Whatever is not changed stays as it was saved."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.data import tables


class Sheet:
    """A table as it was read, with the changes made since. Rows keep their numbers until it is saved."""

    def __init__(self, path: Path, key: str = "image") -> None:
        self._path, self._cells = path, tables.read_cells(path, key)
        self._places = tables.column_places(path, self._cells)
        self._changed: dict[int, set[int]] = {}
        self._deleted: set[int] = set()
        self._width = max(map(len, self._cells.rows[self._cells.header - 1 :]))
        # A spreadsheet pads the header over a column of notes. An unquoted comma makes a row longer than it.
        is_text = isinstance(self._cells.source, tables.Delimited)
        width = len(self._cells.rows[self._cells.header - 1]) if is_text else self._width
        self._rows: pd.DataFrame | None = tables.under_header(path, self._cells, width)

    @property
    def rows(self) -> pd.DataFrame:
        """The table as `read_table` gives it."""
        if self._rows is None:
            self._rows = tables.under_header(self._path, self._cells, self._width)
        return self._rows

    def records(self) -> dict[int, dict[str, str]]:
        """`rows`, by number."""
        names, cells = list(self.rows), self.rows.to_numpy(object).tolist()
        return {
            number: dict(zip(names, row, strict=True))
            for number, row in zip(self.rows.index, cells, strict=True)
        }

    @property
    def is_changed(self) -> bool:
        return bool(self._changed or self._deleted)

    def set(self, row_number: int, column: str, text: str) -> None:
        """Put text into a cell. A column that is absent is added after all others."""
        if not self._cells.header < row_number <= len(self._cells.rows) or row_number in self._deleted:
            raise InputError(f"{self._path} has no row {row_number} under its header.")
        if len(text) >= csv.field_size_limit():
            raise InputError(f"A cell holds under {csv.field_size_limit():,} characters. Shorten the text.")
        self._put(row_number, self.add_column(column), text)

    def add_column(self, column: str) -> int:
        """The column's place, counted from 0, once it exists."""
        if (name := tables.heading(column)) not in self._places:
            self._places[name], self._width = self._width, self._width + 1
            self._put(self._cells.header, self._places[name], column)
        return self._places[name]

    def append(self, texts: Mapping[str, str]) -> int:
        """Add a last row, and return its number."""
        self._cells.rows.append([])
        for column, text in texts.items():
            self.set(len(self._cells.rows), column, text)
        return len(self._cells.rows)

    def delete(self, row_number: int) -> None:
        """Remove a row. In a workbook it is emptied, since formulas refer to rows by number."""
        for place in range(len(self._cells.rows[row_number - 1])):
            self._put(row_number, place, "")
        self._deleted.add(row_number)

    def has_unheaded_text(self, row_number: int) -> bool:
        headed = self._places.values()
        row = self._cells.rows[row_number - 1]
        return any(cell.strip() and place not in headed for place, cell in enumerate(row))

    def write(self, out: Path) -> None:
        source = self._cells.source
        if isinstance(source, tables.Delimited):
            out.write_bytes(self._as_text(source).encode())
            return
        texts = {
            number: {place + 1: self._cells.rows[number - 1][place] for place in places}
            for number, places in self._changed.items()
        }
        _write_cells(self._path, source, texts, out)

    def _put(self, number: int, place: int, text: str) -> None:
        row = self._cells.rows[number - 1]
        row += [""] * (place + 1 - len(row))
        if tables.unguarded(row[place]) != (text := text.strip()):
            # A workbook marks a cell as text, so there only an apostrophe of the user's own needs another.
            needs_guard = isinstance(self._cells.source, tables.Delimited) or text.startswith("'")
            row[place] = tables.guarded(text) if needs_guard else text
            self._changed.setdefault(number, {place}).add(place)
            self._rows = None

    def _as_text(self, source: tables.Delimited) -> str:
        found = re.search(r"(\r\n|\r|\n)\Z", source.records[self._cells.header - 1])
        line_end = found[0] if found else "\n"
        is_wider = self._cells.header in self._changed
        records = []
        for number, row in enumerate(self._cells.rows, start=1):
            if number in self._deleted:
                continue
            needs_padding = is_wider and number > self._cells.header and any(row)
            if number in self._changed or number > len(source.records) or needs_padding:
                padded = row + [""] * (self._width - len(row))
                csv.writer(line := io.StringIO(), delimiter=source.delimiter).writerow(padded)
                records.append(line.getvalue().removesuffix("\r\n") + line_end)
            else:
                record = source.records[number - 1]
                records.append(record if record.endswith(("\r", "\n")) else record + line_end)
        text = "".join(records)
        # Without the mark, Excel would misread the first accent that we add.
        is_marked = source.has_byte_order_mark or (
            not text.isascii() and all(map(str.isascii, source.records))
        )
        return "\ufeff" * is_marked + text


@contextmanager
def editing(path: files.PathLike, key: str = "image") -> Iterator[Sheet]:
    """Read a table, and save the block's changes in one step, or none if it fails.

    Other callers wait meanwhile. A spreadsheet does not, so a file that changes under the block is refused.
    """
    path = Path(path)
    try:
        files.refuse_read_only(path)
        with lock_for(path):
            before = files.version(path)
            yield (sheet := Sheet(path, key))
            if sheet.is_changed:
                with files.rewriting(path) as scratch:
                    sheet.write(scratch)
                    if files.version(path) != before:
                        raise InputError(f"Another program saved {path} just now. Try again.")
    except OSError as error:
        raise InputError(f"Cannot change {error.filename or path}: {error.strerror}.") from error


def lock_for(path: Path) -> FileLock:
    """The lock of a table, by whichever link it is reached. The thread that holds it may take it again."""
    target = path.resolve()
    lock = target.with_name(f".{target.stem}.lock")
    if lock.exists() and not os.access(lock, os.W_OK):  # another user left it, for themselves alone
        lock.unlink(missing_ok=True)
    return FileLock(lock, is_singleton=True, mode=0o666)


def _write_cells(
    path: Path, sheet: tables.Worksheet, texts: Mapping[int, Mapping[int, str]], out: Path
) -> None:
    """Copy the workbook to `out` with `texts`, by row and column from 1, in `sheet`.

    The sheet's XML is edited, because openpyxl saves formulas without their values: a `patient` column that is
    looked up from another sheet would read as empty from then on.
    """
    from lxml import etree

    with zipfile.ZipFile(path) as source, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as copy:
        with tables.naming_damage(path):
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
