"""From whole slides to a folder of upright patches."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.core.parallel import run_each
from skincaption.slides.patches.cohort import as_paths, read_cohort
from skincaption.slides.patches.folder import PatchFolder, deal_with_unlisted
from skincaption.slides.patches.job import CutJob
from skincaption.slides.patches.merging import Cells
from skincaption.slides.patches.planning import plan
from skincaption.slides.settings import PatchSettings


def extract_patches(
    slides: PathLike | Iterable[PathLike],
    out: PathLike,
    epidermis: PathLike | None = None,
    mpp: float | None = None,
    settings: PatchSettings | None = None,
    prune: bool = False,
    workers: int | Executor = 1,
) -> pd.DataFrame:
    """Cut upright patches along the epidermis of one slide or many, and return their rows of the manifest.

    Args:
        slides: Whole-slide files, plain images, or folders of DICOM files; or a table with a row for each,
            whose columns are `slide` and optionally `patient`, `mpp`, `epidermis` and your own.
        out: The folder for the patches, `manifest.csv`, `dropped.csv`, and each slide's line and overlay.
            Whatever was typed into its manifest is kept, and slides that are finished there are skipped.
        epidermis: An annotation or a mask, or a folder of them named after the slides. Without it, the
            epidermis is traced automatically.
        mpp: Microns per pixel, in place of what the files record.
        settings: The geometry of the patches; by default the paper's.
        prune: Delete earlier patches of these slides that `manifest.csv` no longer lists.
        workers: The number of processes, or any `concurrent.futures.Executor` whose workers share your files.

    Raises:
        InputError: Naming each slide that gave no patches, once all the others have been written.

    Example:
        >>> table = sc.extract_patches("case.svs", out="patches")
        >>> set(table["slide"]), set(table["field_um"])
        ({'case'}, {321.5})
    """
    folder, entries = PatchFolder(Path(out)), read_cohort(as_paths(slides), epidermis, mpp)
    planned = plan(entries, folder.path, settings or PatchSettings(), workers, folder)
    errors = {number: job for number, (_, job) in enumerate(planned) if isinstance(job, str)}
    jobs = {number: job for number, (_, job) in enumerate(planned) if isinstance(job, CutJob)}
    rows: dict[int, tuple[str, list[Cells], list[Cells]]] = {}
    with writing_to(folder.path):
        try:
            for number, outcome in run_each(jobs, workers):
                if (cut := outcome.result) is not None:
                    rows[number] = cut.name, cut.kept, cut.dropped
                if cut is None or not cut.kept:
                    errors[number] = outcome.error if cut is None else jobs[number].without_patches(cut)
        finally:
            for number in sorted(rows):
                folder.add(*rows[number], planned[number][0].columns)
            table = folder.save()
        deal_with_unlisted(folder.path, {name for name, kept, _ in rows.values() if kept}, prune)
    raise_failures([errors[number] for number in sorted(errors)], len(planned), folder.manifest)
    return table


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {error.filename or folder}: {error.strerror}. Mend that and run again."
        ) from error


def raise_failures(failures: list[str], slides: int, manifest: Path) -> None:
    if len(failures) == slides == 1:
        raise InputError(failures[0])
    if failures:
        saved = f" The patches of the others are in {manifest}." if len(failures) < slides else ""
        raise InputError(
            "\n  ".join([f"{len(failures)} of {slides} slides gave no patches.{saved}", *failures])
        )
