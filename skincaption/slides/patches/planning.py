"""A name and an annotation for each slide. They are settled before any is cut, so no worker's speed decides them."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache
from pathlib import Path

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.parallel import Workers, check_workers
from skincaption.slides.epidermis.locate import SUFFIXES
from skincaption.slides.patches.cohort import Entry
from skincaption.slides.patches.folder import PatchFolder
from skincaption.slides.patches.job import CutJob
from skincaption.slides.reading.reader import fingerprint, open_slide
from skincaption.slides.settings import PatchSettings


def plan(
    entries: list[Entry],
    out: Path,
    settings: PatchSettings,
    workers: Workers,
    earlier: PatchFolder | None = None,
) -> list[tuple[Entry, CutJob | str]]:
    """For each slide its job, or why it has none. Names that are taken in `earlier` stay with their slides."""
    check_workers(workers)
    # Someone else's workers may have another working directory.
    anchored: Callable[[Path], Path] = Path.absolute if isinstance(workers, Executor) else Path
    stems, files_in = Counter(entry.stem.casefold() for entry in entries), cache(_annotations_by_stem)
    named: dict[str, CutJob] = {}
    planned: list[tuple[Entry, CutJob | str]] = []
    for entry in entries:
        try:
            name, source_id = entry.stem, fingerprint(entry.path)
            if stems[name.casefold()] > 1:
                with progress.recording(silently=True), open_slide(entry.path, entry.mpp):
                    pass  # a damaged file must not take the name from a sound one
            rival = named.get(name.casefold())
            if (rival.source_id if rival else earlier and earlier.owner(name)) not in (None, source_id):
                name = f"{name}-{source_id}"
                progress.note(
                    f"Another slide in {out} is called {entry.stem}, so {entry.path} is called {name}."
                )
            if twin := named.get(name.casefold()):
                if entry.columns:
                    raise InputError(f"{entry.path} is a copy of {twin.path}. Keep one of their rows.")
                progress.note(f"{entry.path} is a copy of {twin.path}, and is left out.")
                continue
            source = entry.epidermis
            if source is not None and source.is_dir():
                source = _source_for(entry.path, name, source, files_in(source), stems[name.casefold()] > 1)
            source = source and anchored(source)
            job = CutJob(
                anchored(entry.path),
                name,
                source_id,
                source,
                entry.mpp,
                settings,
                anchored(out),
                bool(earlier),
            )
            named[name.casefold()] = job
            planned.append((entry, job))
        except InputError as error:
            planned.append((entry, str(error)))
    return planned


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
