"""`skincaption.extract_patches`, and the steps of a run that `describe` shares with it."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.core.parallel import Workers, check_workers, run_each
from skincaption.data.sheet import Sheet
from skincaption.slides.epidermis.locate import SUFFIXES
from skincaption.slides.patches.cohort import Entry, as_paths, read_cohort
from skincaption.slides.patches.job import Cut, CutJob, cut_from, record_file
from skincaption.slides.reading.reader import check_mpp, fingerprint, open_slide
from skincaption.slides.settings import PatchSettings
from skincaption.study.folder import Slide, Study
from skincaption.study.records import NUMBER, Facts, Member
from skincaption.study.tables import publish

_TEXT_COLUMNS = ("image", "source_id", "anchor", "upright", "doubtful", "flag", "unsure")

Jobs = Mapping[str, Callable[[], None]]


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
            whose columns are `slide` and optionally `patient`, `block`, `mpp`, `epidermis` and your own.
        out: The study folder, for the patches, `manifest.csv`, the tables, and each slide's line and overlay.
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
    check_workers(workers)
    entries = read_cohort(as_paths(slides), epidermis)
    with opened(Path(out)) as study:
        jobs, errors = enrol(study, entries, mpp, settings or PatchSettings(), workers)
        return run(study, jobs, errors, workers, prune, shown=jobs)


@contextmanager
def opened(folder: Path) -> Iterator[Study]:
    """A manifest that cannot be read or changed stops the run before it starts."""
    try:
        files.refuse_read_only(manifest := folder / "manifest.csv")
        if manifest.exists():
            Sheet(manifest)
        yield Study(manifest)
    except OSError as error:
        raise InputError(
            f"Cannot write to {error.filename or folder}: {error.strerror}. Mend that and run again."
        ) from error


def enrol(
    study: Study, entries: Sequence[Entry], mpp: float | None, settings: PatchSettings, workers: Workers
) -> tuple[dict[str, CutJob], list[str]]:
    """Add the slides to the study. Returns a job for each by its name, and why the others have none.

    Names are settled before any slide is cut, so that no worker's speed decides them.
    """
    check_mpp(mpp)
    # Someone else's workers may have another working directory.
    anchored: Callable[[Path], Path] = Path.absolute if isinstance(workers, Executor) else Path
    stems, files_in = Counter(entry.stem.casefold() for entry in entries), cache(_annotations_by_stem)
    jobs: dict[str, CutJob] = {}
    errors = []
    with study.changing() as facts:
        facts.members = [  # without those that only failed, such as a mistyped path
            one
            for one in facts.members
            if one.source_id and (not one.error or record_file(study.path, one.name, Cut.KIND).exists())
        ]
        tables = {str(entry.table.resolve()) for entry in entries if entry.table}
        listed = [one for one in facts.members if one.table in tables and not one.left_out]
        for one in listed:
            one.left_out = f"no longer in {Path(one.table).name}"  # unless it is met below
        for entry in entries:
            member, is_ambiguous = None, stems[entry.stem.casefold()] > 1
            try:
                source_id = fingerprint(entry.path)
                if is_ambiguous:
                    with progress.recording(silently=True), open_slide(entry.path, entry.mpp or mpp):
                        pass  # a damaged file must not take the name from a sound one
                if twin := next((job for job in jobs.values() if job.source_id == source_id), None):
                    if entry.table:
                        raise InputError(f"{entry.path} is a copy of {twin.path}. Keep one of their rows.")
                    progress.note(f"{entry.path} is a copy of {twin.path}, and is left out.")
                    continue
                member = _updated(_member_for(facts, entry, source_id), entry, study.path)
                if (source := entry.epidermis) and source.is_dir():
                    source = _source_for(entry.path, member.name, source, files_in(source), is_ambiguous)
                source, own = _remembered_line(
                    member, source, bool(entry.epidermis and entry.table), settings
                )
                path, scale = anchored(entry.path), entry.mpp or mpp or member.mpp
                jobs[member.name] = CutJob(
                    path,
                    member.name,
                    source_id,
                    source and anchored(source),
                    scale,
                    own,
                    anchored(study.path),
                )
                member.listed = ""  # rows that were deleted come back
            except InputError as error:
                if not (member := member or _at_path(facts, entry)):
                    facts.members.append(member := Member(name=entry.stem, file=entry.typed))
                _updated(member, entry, study.path).error = str(error)
                errors.append(str(error))
        if gone := [one.name for one in listed if one.left_out.startswith("no longer")]:
            progress.warn(
                f"{progress.first_few(gone, 5)}: no longer in the table of slides, and so set aside."
            )
    return jobs, errors


def run(
    study: Study, jobs: Jobs, errors: list[str], workers: Workers, prune: bool, shown: Collection[str]
) -> pd.DataFrame:
    """Do the jobs, renew the manifest and all that is computed from it, and return the rows of the slides `shown`."""
    names, outcomes = list(jobs), {}
    try:
        for number, outcome in run_each(dict(enumerate(jobs.values())), workers):
            outcomes[names[number]] = outcome.error
    finally:
        with study.changing() as facts:
            for member in (member for member in facts.members if member.source_id):
                member.error = outcomes.get(member.name, member.error)
        slides = [slide for slide in study.renew_manifest() if slide.name in shown and not slide.error]
    publish(study)
    for slide in slides:  # those from cutting have been shown
        for warning in slide.warnings[len(slide.cut.warnings) if slide.cut else 0 :]:
            progress.warn(f"{slide.name}: {warning}")
    _deal_with_unlisted(study, {slide.name for slide in slides}, prune)

    total, failures = len(jobs) + len(errors), [*filter(None, map(outcomes.get, names)), *errors]
    if len(failures) == total == 1:
        raise InputError(failures[0])
    if failures:
        saved = f" The patches of the others are in {study.manifest}." if len(failures) < total else ""
        raise InputError(
            "\n  ".join([f"{len(failures)} of {total} slides gave no patches.{saved}", *failures])
        )
    return _rows(slides)


def _member_for(facts: Facts, entry: Entry, source_id: str) -> Member:
    """A scan keeps its name when its file is renamed or moved, so that it is never counted twice."""
    if known := next((member for member in facts.members if member.source_id == source_id), None):
        if not known.name.startswith(entry.stem):
            progress.note(f"{entry.path} is the scan that this folder calls {known.name}.")
        return known
    name = entry.stem
    if any(member.source_id and member.name.casefold() == name.casefold() for member in facts.members):
        name = f"{name}-{source_id}"
        progress.note(f"Another slide is called {entry.stem}, so {entry.path} is called {name}.")
    member = Member(name=name, file=entry.typed, source_id=source_id)
    if before := _at_path(facts, entry):
        member.columns, member.table = before.columns, before.table
        before.left_out = f"scanned again, as {name}"
        progress.warn(
            f"{entry.path} has changed, so it is taken for a new scan of {before.name}, which is set aside."
        )
    facts.members.append(member)
    return member


def _remembered_line(
    member: Member, source: Path | None, is_listed: bool, settings: PatchSettings
) -> tuple[Path | None, PatchSettings]:
    """A line that was corrected for one slide is not traced away when the whole cohort is given again."""
    if source:
        options = settings.model_dump(include={"label", "annotation_offset"})
        member.drawn = None if is_listed else (str(source.resolve()), options)
    elif member.drawn and (path := Path(member.drawn[0])).is_file():
        progress.note(f"{member.name} keeps the line in {path}. To trace it afresh, move that file.")
        return path, PatchSettings(**settings.model_dump() | member.drawn[1])
    return source, settings


def _at_path(facts: Facts, entry: Entry) -> Member | None:
    path = str(entry.path.resolve())
    return next((one for one in reversed(facts.members) if one.source_id and path in one.paths), None)


def _updated(member: Member, entry: Entry, folder: Path) -> Member:
    """A slide that is given alone keeps its row of an earlier table."""
    path = entry.path.resolve()
    member.error = member.left_out = ""
    member.paths = [os.path.relpath(path, folder.resolve())] if path.drive == folder.resolve().drive else []
    member.paths.append(str(path))
    if entry.table or not (member.table or member.columns):
        member.file, member.columns, member.mpp = entry.typed, entry.columns, entry.mpp
        member.table = str(entry.table.resolve()) if entry.table else ""
    return member


def _deal_with_unlisted(study: Study, slides: Collection[str], prune: bool) -> None:
    """Earlier patches of these slides that the manifest no longer names. A copy of it still may."""
    if not slides:
        return
    listed = {
        image.replace("\\", "/").split("/")[-1].casefold() for image in Sheet(study.manifest).rows["image"]
    }
    unlisted = [
        path
        for path in study.path.glob("images/*.png")
        if cut_from(f"images/{path.name}") in slides and path.name.casefold() not in listed
    ]
    for image in unlisted if prune else ():
        image.unlink(missing_ok=True)
    if unlisted:
        fate = "They have been deleted" if prune else "If no copy of it needs them, --prune deletes them"
        progress.note(f"{len(unlisted)} earlier images are no longer in {study.manifest}. {fate}.")


def _rows(slides: Sequence[Slide]) -> pd.DataFrame:
    """As in the manifest, with numbers in the columns where we write numbers."""
    table = pd.DataFrame([patch.typed for slide in slides for patch in slide.patches])
    records = [record for slide in slides for record in (slide.cut, slide.readings) if record]
    for column in {column for record in records for row in record.rows for column in row} - {*_TEXT_COLUMNS}:
        table[column] = pd.Series(map(_number, table[column]), dtype=object).infer_objects()
    return table


def _number(cell: str) -> Any:
    if NUMBER.fullmatch(cell):
        return int(cell) if cell.lstrip("-").isdigit() else float(cell.replace(",", "."))
    return cell or float("nan")


def _annotations_by_stem(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES):
        found[path.stem].append(path)
    return found


def _source_for(
    slide: Path, name: str, folder: Path, by_stem: dict[str, list[Path]], is_ambiguous: bool
) -> Path:
    stems = {f"{name}.epidermis"} if is_ambiguous else {name, f"{name}.epidermis", f"{name}_mask", slide.name}
    found = sorted(path for stem in stems for path in by_stem.get(stem, ()) if not path.samefile(slide))
    if len(found) > 1:
        raise InputError(f"{' and '.join(map(str, found))} both mark {slide}. Keep one in that folder.")
    if not found:
        raise InputError(
            f"{folder} has no annotation or mask for {slide}. Name one {name}.epidermis.geojson."
        )
    return found[0]
