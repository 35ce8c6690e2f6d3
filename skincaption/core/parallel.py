"""Jobs that do not depend on one another, here or on several workers. One that fails does not stop the rest."""

import atexit
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from queue import SimpleQueue
from types import ModuleType
from typing import Any, Generic, TypeVar

from skincaption.core import progress
from skincaption.core.errors import InputError, SkinCaptionError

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


@contextmanager
def in_another_process(job: Callable[[], object]) -> Iterator[None]:
    """Do the job while the block runs. Its notes and its error come when both have ended."""
    with _Processes(1, threads=1) as process:
        future = process.submit(_attempt_silently, job)
        yield
        outcome = future.result()
    for message in outcome.notes:
        progress.note(message)
    if outcome.error:
        raise InputError(outcome.error)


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

    def __init__(self, count: int, threads: int | None = None) -> None:
        import loky

        super().__init__(count)
        threads = threads or max(loky.cpu_count() // count, 1)
        limits = {name: os.environ.get(name, str(threads)) for name in _THREAD_LIMITS}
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


def prepare_process() -> None:
    # TensorFlow and its graphs are millions of lasting objects, among which the collector would keep looking in vain.
    gc.set_threshold(100_000, 20, 50)
    atexit.register(gc.freeze)
    # Whoever lowers the level wants to hear from TensorFlow.
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        sys.meta_path.insert(0, _QuietTensorFlow())
        if sys.stderr is sys.__stderr__:  # so that what another thread says during that import is still seen
            sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # our own message names a damaged file


class _QuietTensorFlow(MetaPathFinder):
    """With oneDNN, TensorFlow writes four lines whatever its log level, so standard error is closed for that import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "tensorflow" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def quietly(module: ModuleType) -> None:
            sys.stderr.flush()
            kept = os.dup(2)
            try:
                with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), 2)
                execute(module)
            finally:
                os.dup2(kept, 2)
                os.close(kept)

        spec.loader.exec_module = quietly  # type: ignore[method-assign]
        return spec
