"""Jobs that do not depend on one another, here or on several workers. One that fails does not stop the rest."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from skincaption.core import progress
from skincaption.core.errors import InputError, SkinCaptionError
from skincaption.core.startup import prepare_process

Result = TypeVar("Result")
Workers = int | Executor

_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    """A job's result, or else why it has none."""

    result: Result | None = None
    error: str = ""
    notes: Sequence[str] = ()


def check_workers(workers: Workers) -> None:
    if not isinstance(workers, Executor) and not (isinstance(workers, int) and workers >= 1):
        raise InputError(
            f"workers must be a number from 1 or a concurrent.futures.Executor, not {workers!r}. "
            "For Dask, pass client.get_executor()."
        )


def run_each(
    jobs: Mapping[int, Callable[[], Result]], workers: Workers
) -> Iterator[tuple[int, Outcome[Result]]]:
    """Each job's number and outcome, as it ends. A job's `str` names it in a message.

    What would befall every job, such as a full disk or a damaged model, is raised.
    """
    if not isinstance(workers, Executor) and min(workers, len(jobs)) <= 1:
        for number, job in jobs.items():
            try:
                outcome = _attempt(job)
            except (OSError, SkinCaptionError):
                raise
            except Exception as error:
                if len(jobs) == 1:  # nothing is lost by showing the traceback
                    raise
                outcome = _unforeseen(job, error)
            yield number, outcome
        return

    pool = nullcontext(workers) if isinstance(workers, Executor) else _Processes(min(workers, len(jobs)))
    with pool as executor:
        numbers = {executor.submit(_attempt_silently, job): number for number, job in jobs.items()}
        try:
            for future in progress.track(as_completed(list(numbers)), "Slides", len(jobs)):
                number = numbers.pop(future)
                yield number, _collected(future, jobs[number])
        finally:
            for future in numbers:
                future.cancel()


def _attempt(job: Callable[[], Result]) -> Outcome[Result]:
    try:
        return Outcome(job())
    except InputError as error:
        return Outcome(error=str(error))


def _attempt_silently(job: Callable[[], Result]) -> Outcome[Result]:
    with progress.recording(silently=True) as notes:
        return replace(_attempt(job), notes=notes)


def _collected(future: Future[Outcome[Result]], job: object) -> Outcome[Result]:
    try:
        outcome = future.result()
    except (OSError, SkinCaptionError):
        raise
    except BrokenExecutor:
        return Outcome(error=f"{job}: its worker died. If memory ran out, run again with fewer workers.")
    except Exception as error:
        return _unforeseen(job, error)
    for message in outcome.notes:
        progress.note(message)
    return outcome


def _unforeseen(job: object, error: Exception) -> Outcome[Any]:
    return Outcome(error=f"{job}: {type(error).__name__}: {error}. Run it alone to see where that arose.")


class _Processes(ThreadPoolExecutor):
    """Each process is a pool of its own, because one that dies breaks its pool with all the jobs in it."""

    def __init__(self, count: int) -> None:
        import loky

        super().__init__(count)
        threads = str(max(loky.cpu_count() // count, 1))
        limits = {name: os.environ.get(name, threads) for name in _THREAD_LIMITS}
        self._new_pool = lambda: loky.ProcessPoolExecutor(
            1, initializer=_start_worker, initargs=(os.getpid(),), env=limits
        )
        self._pools = [self._new_pool() for _ in range(count)]
        self._idle: SimpleQueue[int] = SimpleQueue()
        for place in range(count):
            self._idle.put(place)

    def submit(self, function: Callable[..., Result], /, *arguments: Any, **options: Any) -> Future[Result]:
        def in_a_process() -> Result:
            place = self._idle.get()
            try:
                return self._pools[place].submit(function, *arguments, **options).result()
            except BrokenExecutor:
                self._pools[place] = self._new_pool()
                raise
            finally:
                self._idle.put(place)

        return super().submit(in_a_process)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    """A worker whose program was killed would go on writing, and then wait for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    prepare_process()
