"""Renewing one slide's rows in a table that people type into. A cell that we did not write is never lost."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from skincaption.data.sheet import Sheet

Cells = dict[str, str]

NUMBER = re.compile(r"-?\d+([.,]\d+)?")
# What a user says of a whole slide, and so of any new patch from it.
_SLIDE_COLUMNS = ("slide", "patient", "split")
_FIRST_RELEASE = {
    **dict.fromkeys(("line", "x", "y", "angle", "position_um", "field_um", "focus"), NUMBER),
    "image": re.compile(".*"),
    "source_id": re.compile("f[0-9a-f]{11}"),
    "reason": re.compile(
        "at an end of the epidermis|off the tissue|cut off by .*|in a tight fold|out of focus"
    ),
}


@dataclass
class Merged:
    """The numbers of the fresh rows, and of earlier ones that stay for their text. `written` is by key.

    `overruled` has the columns in which a table of slides says one thing, and the user has typed another.
    """

    current: list[int] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)
    written: dict[str, Cells] = field(default_factory=dict)
    overruled: list[str] = field(default_factory=list)


def merge_slide(
    sheet: Sheet,
    slide: str,
    earlier: Mapping[int, Cells],
    fresh: list[Cells],
    written: Mapping[str, Cells],
    key: Callable[[Cells], str],
) -> Merged:
    """Put `fresh` in place of the `earlier` rows, given by number. `written` is what we last put in those."""
    said = {column: {row.get(column, "") for row in earlier.values()} - {""} for column in _SLIDE_COLUMNS}
    of_slide = {column: values.pop() for column, values in said.items() if len(values) == 1 and fresh}
    numbers = {key(row): number for number, row in reversed(list(earlier.items()))}
    has_decimal_commas = any("," in row.get("position_um", "") for row in earlier.values())

    def typed_in(row: Cells) -> set[str]:
        ours = written.get(key(row)) or _as_first_released(row, slide)
        return {column for column, cell in row.items() if not _is_same(cell, ours.get(column, ""))}

    merged = Merged()
    # What a table of slides says replaces what an earlier table said, in the rows that stay as well.
    listed = {column: fresh[0][column] for column in _SLIDE_COLUMNS[1:] if fresh and column in fresh[0]}
    for column, cell in list(listed.items()):
        if {row[column] for row in earlier.values() if column in typed_in(row)} - {"", cell}:
            merged.overruled.append(column)
            del listed[column]
    of_slide |= listed

    for row in fresh:
        merged.written[key(row)] = row
        if has_decimal_commas:
            row = {
                column: cell.replace(".", ",") if column != "slide" and NUMBER.fullmatch(cell) else cell
                for column, cell in row.items()
            }
        if (number := numbers.get(key(row))) is None:
            number = sheet.append(row | of_slide)
        else:
            before = earlier[number]
            # With no record to tell whose a number is, it stays.
            typed = (
                typed_in(before) if key(row) in written else {column for column in before if before[column]}
            )
            for column, cell in (row | of_slide).items():
                if (
                    column in listed
                    or column not in before
                    or not (column in typed or _is_same(before[column], cell))
                ):
                    sheet.set(number, column, cell)
        merged.current.append(number)

    for number in sorted(earlier.keys() - set(merged.current)):
        row = earlier[number]
        if sheet.has_unheaded_text(number) or any(
            row[column] not in ("", of_slide.get(column)) for column in typed_in(row)
        ):
            merged.kept.append(number)
            for column, cell in listed.items():
                sheet.set(number, column, cell)
            if key(row) in written:
                merged.written.setdefault(key(row), written[key(row)] | listed)
        else:
            sheet.delete(number)
    return merged


def _as_first_released(row: Cells, slide: str) -> Cells:
    """Version 0.1 kept no record of what it wrote, so a cell that looks like one of its own is taken for one."""
    plausible = {
        column: row[column]
        for column, pattern in _FIRST_RELEASE.items()
        if pattern.fullmatch(row.get(column, "\n"))
    }
    return plausible | {"slide": slide}


def _is_same(cell: str, ours: str) -> bool:
    """A spreadsheet saves 1132.0 as 1132, and 0.5 perhaps as 0,5."""
    if cell != ours and NUMBER.fullmatch(cell) and NUMBER.fullmatch(ours):
        return float(cell.replace(",", ".")) == float(ours.replace(",", "."))
    return cell == ours
