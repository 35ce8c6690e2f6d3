"""Progress bars and notes, all on standard error so that results can be piped."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_recorders: ContextVar[tuple[list[str], ...]] = ContextVar("recorders", default=())
_is_silent = ContextVar("is_silent", default=False)
_warnings: ContextVar[list["DataWarning"] | None] = ContextVar("warnings", default=None)


@dataclass(frozen=True)
class DataWarning:
    """A reason to doubt a result. It is stored with the result and passed around, so `text` names no folder."""

    text: str


def warn(text: str) -> None:
    if (collected := _warnings.get()) is not None:
        collected.append(DataWarning(text))
    note(f"Warning: {text}")


@contextmanager
def collecting_warnings() -> Iterator[list[DataWarning]]:
    token = _warnings.set(collected := list[DataWarning]())
    try:
        yield collected
    finally:
        _warnings.reset(token)


def note(message: str) -> None:
    for notes in _recorders.get():
        notes.append(message)
    if not _is_silent.get():
        _console.print(message)


@contextmanager
def recording(silently: bool = False) -> Iterator[list[str]]:
    """Every note that this thread gives within the block. `silently` shows neither notes nor bars."""
    notes: list[str] = []
    recorders = _recorders.set((*_recorders.get(), notes))
    silence = _is_silent.set(silently or _is_silent.get())
    try:
        yield notes
    finally:
        _recorders.reset(recorders)
        _is_silent.reset(silence)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a bar that vanishes when done. Log files get no bar."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    shown = (_console.is_terminal or _console.is_jupyter) and not _is_silent.get()
    with Progress(
        *columns, TimeRemainingColumn(), console=_console, transient=True, disable=not shown
    ) as bar:
        yield from bar.track(items, total=total, description=description)


def first_few(items: Collection[object], limit: int) -> str:
    """A list for a message, as "a, b and 3 more"."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, list(items)[:limit])) + more
