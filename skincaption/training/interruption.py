"""Ctrl-C and SIGTERM wait for a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from skincaption.core import progress


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that gains a signal when it arrives, and deliver it on leaving. A second one acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: old for number, old in handlers.items() if old not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        restore()
    if received:
        progress.note("Stopped and saved. The same command resumes.")
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the program's own handler let it pass, but the stage is unfinished
