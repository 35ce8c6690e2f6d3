"""The warnings that cutting gives on the terminal, for the report to repeat."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from skincaption.core import progress

_WARNING = "Warning: "


@contextmanager
def recording() -> Iterator[list[str]]:
    """Every note that is printed within the block."""
    notes: list[str] = []
    printing = progress.note

    def note(message: str) -> None:
        notes.append(message)
        printing(message)

    progress.note = note
    try:
        yield notes
    finally:
        progress.note = printing


def warnings_about(slide: Path, notes: list[str]) -> list[str]:
    """Without the slide's folder, since a report is passed around."""
    mention = re.compile(rf"(?<!\S){re.escape(str(slide))}(?![\w-]|\.\w)")
    warnings = [note.removeprefix(_WARNING) for note in notes if note.startswith(_WARNING)]
    return [mention.sub(lambda _: slide.name, warning) for warning in warnings if mention.search(warning)]
