"""`skincaption.describe`: from slides to captions along the epidermis, as a page, tables and GeoJSON."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.core.parallel import check_workers, run_each
from skincaption.settings.schema import validated
from skincaption.slides import PatchSettings
from skincaption.slides.patches.cohort import Entry, as_paths, read_cohort
from skincaption.slides.patches.extract import raise_failures, writing_to
from skincaption.slides.patches.folder import deal_with_unlisted
from skincaption.slides.patches.job import CutJob
from skincaption.slides.patches.planning import plan
from skincaption.store.bundle import Bundle
from skincaption.study.cohort_tables import Member
from skincaption.study.describe.cut_folder import CopyJob, is_cut_folder, plan_copies
from skincaption.study.describe.job import DescribeJob
from skincaption.study.describe.results import refuse_foreign_files, write_dropped, write_results
from skincaption.study.describe.source import model_source

if TYPE_CHECKING:
    from skincaption.model import Model


def describe(
    slides: PathLike | Iterable[PathLike],
    out: PathLike,
    epidermis: PathLike | None = None,
    mpp: float | None = None,
    model: "Model | PathLike | None" = None,
    settings: PatchSettings | None = None,
    prune: bool = False,
    workers: int | Executor = 1,
    edits: bool = True,
) -> pd.DataFrame:
    """Cut patches along the epidermis, caption them, and return the rows of `out`/manifest.csv.

    `out` also gets `report.html`, `summary.csv`, `slides.csv`, `patients.csv` and `patches.geojson`. They replace an
    earlier description there, unless its tables have been edited. Slides that are finished there are skipped.

    Args:
        slides: Whole-slide files or plain images; or a table with a row for each, whose columns are `slide` and
            optionally `patient`, `block`, `mpp`, `epidermis` and your own; or a folder from `extract_patches`.
        out: The folder for the patches, the report and the tables.
        epidermis: An annotation or a mask, or a folder of them named after the slides. Without it, the
            epidermis is traced automatically.
        mpp: Microns per pixel, in place of what the files record.
        model: A model or its folder; by default the shipped one.
        settings: The geometry of the patches. What it does not set suits the model.
        prune: Delete earlier patches of these slides that `manifest.csv` no longer lists.
        workers: The number of processes, or any `concurrent.futures.Executor` whose workers share your files.
        edits: Draw the report's sliders, for a few patches spread along each slide.

    Returns:
        A row for each patch. Trust no caption whose `flag` is set, nor the layers named in `unsure`.

    Raises:
        InputError: Naming each slide that gave no patches, once all the others have been described.

    Example:
        >>> table = sc.describe("case.svs", out="case", edits=False)
        >>> microns = table[table["flag"] == ""].groupby("epidermis")["length_um"].sum()
        >>> table["caption"][0].startswith("The upper layer")
        True
    """
    folder, paths, given = Path(out), as_paths(slides), settings or PatchSettings()
    check_workers(workers)
    source, bundle = model_source(model)
    planned: Sequence[tuple[Entry, CutJob | CopyJob | str]]
    if not any(map(is_cut_folder, paths)):
        planned = plan(read_cohort(paths, epidermis, mpp), folder, patch_settings(bundle, given), workers)
    elif len(paths) > 1 or epidermis is not None or mpp is not None or given.model_fields_set:
        raise InputError("A folder that is cut already takes no other slides, and no options for cutting.")
    else:
        planned = plan_copies(paths[0], folder)
    del bundle
    refuse_foreign_files(folder)
    members = [
        Member(name=entry.stem, file=entry.typed, columns=entry.columns, error=job)
        if isinstance(job, str)
        else Member(name=job.name, file=entry.typed, columns=entry.columns)
        for entry, job in planned
    ]
    _warn_of_added_slides(members)

    with writing_to(folder), nullcontext(source) if workers == 1 else source.within_reach(folder) as reached:
        jobs = {
            at: DescribeJob(job, reached, edits)
            for at, (_, job) in enumerate(planned)
            if not isinstance(job, str)
        }
        dropped = {}
        for number, outcome in run_each(jobs, workers):
            members[number].error = outcome.result.error if outcome.result else outcome.error
            if outcome.result:
                dropped[number] = outcome.result.dropped
        if dropped:
            write_dropped(folder, [row for number in sorted(dropped) for row in dropped[number]])
        if described := {member.name for member in members if not member.error}:
            table = write_results(folder, members, source)
            deal_with_unlisted(folder, described, prune)
            if flagged := (table["flag"] != "").sum():
                progress.note(
                    f"Warning: {flagged} of {len(table)} patches are flagged. Do not trust their captions."
                )
    raise_failures(
        [member.error for member in members if member.error], len(members), folder / "manifest.csv"
    )
    return table


def patch_settings(model: Bundle, given: PatchSettings) -> PatchSettings:
    """What the user has set, and for the rest the model's field and framing, with more pixels if it takes more."""
    defaults = {**model.framing, "size": max(PatchSettings().size, model.settings.data.image_size)}
    chosen = given.model_dump(exclude_unset=True)
    for name in (name for name in model.framing if name in chosen and chosen[name] != defaults[name]):
        progress.note(
            f"Warning: the model learnt from patches with {name} {defaults[name]}, not {chosen[name]}."
        )
    return validated(PatchSettings, defaults | chosen, "the framing in model.json")


def _warn_of_added_slides(members: Sequence[Member]) -> None:
    unblocked = (one.columns.get("patient", "").casefold() for one in members if not one.columns.get("block"))
    if several := [patient for patient, count in Counter(unblocked).items() if patient and count > 1]:
        progress.note(
            f"Warning: {len(several)} patient(s) have several slides with no `block`, which patients.csv adds up. "
            "Give slides that are levels of one block the same `block`."
        )
