"""`skincaption.describe`: from slides to captions along the epidermis, as a page, tables and GeoJSON."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.core.parallel import check_workers
from skincaption.data.splits import id_key
from skincaption.model import Model, load
from skincaption.settings.schema import validated
from skincaption.slides.epidermis.annotations import is_as_written
from skincaption.slides.patches.cohort import as_paths, read_cohort
from skincaption.slides.reading.reader import fingerprint
from skincaption.slides.settings import PatchSettings
from skincaption.study.describe.readings import DescribeJob, ModelSource
from skincaption.study.folder import Study
from skincaption.study.patches import enrol, opened, run
from skincaption.study.records import FACTS_FILE, ModelFacts
from skincaption.study.tables import Tables, note_digests, written_digests

_COPIED = (
    "images/*",
    "maps/*",
    ".slides/*",
    "*.overlay.png",
    "*.epidermis.geojson",
    "dropped.csv",
    FACTS_FILE,
)
_COLUMNS = (
    "length_um",
    "flag",
    "unsure",
    "caption",
    "image",
    "slide",
    "patient",
    "x",
    "y",
    "line",
    "angle",
    "focus",
)


def describe(
    slides: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    epidermis: PathLike | None = None,
    mpp: float | None = None,
    model: Model | PathLike | None = None,
    settings: PatchSettings | None = None,
    prune: bool = False,
    workers: int | Executor = 1,
    edits: bool = True,
) -> pd.DataFrame:
    """Cut patches along the epidermis, caption them, and return their rows of `out`/manifest.csv.

    `out` also gets `report.html`, `summary.csv`, `slides.csv`, `patients.csv` and `patches.geojson`, of all its slides.
    What a person found there stands in place of the model's findings. Slides that are finished are skipped.

    Args:
        slides: Whole-slide files or plain images; or a table with a row for each, whose columns are `slide` and
            optionally `patient`, `block`, `mpp`, `epidermis` and your own; or a study folder.
        out: The study folder, for the patches, the report and the tables. If `slides` is one, by default that.
        epidermis: An annotation or a mask, or a folder of them named after the slides. Without it, the
            epidermis is traced automatically.
        mpp: Microns per pixel, in place of what the files record.
        model: A model or its folder; by default the one that described the study before, or else the shipped one.
        settings: The geometry of the patches. What it does not set suits the model.
        prune: Delete earlier patches of these slides that `manifest.csv` no longer lists.
        workers: The number of processes, or any `concurrent.futures.Executor` whose workers share your files.
        edits: Draw the report's sliders, for the worst place of each slide.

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
    paths, given = as_paths(slides), settings or PatchSettings()
    check_workers(workers)
    if any((path / "manifest.csv").is_file() for path in paths):
        if len(paths) > 1 or epidermis is not None or mpp is not None or given.model_fields_set:
            raise InputError(
                "A folder that is cut already takes no other slides, and no options for cutting."
            )
        entries, folder, original = [], Path(out or paths[0]), paths[0]
    elif out is None:
        raise InputError(
            "Name a folder for the results with --out. Only a folder that is cut already needs none."
        )
    else:
        entries, folder, original = read_cohort(paths, epidermis), Path(out), Path(out)
    computed = {(folder / f"{name}.csv").resolve() for name in Tables._fields}
    for path in (path for path in paths if path.resolve() in computed):
        raise InputError(
            f"{path} would be replaced by the table of results. Rename it, or choose another folder."
        )

    with _copying(original, folder), opened(folder) as study:
        if not entries and not any(slide.patches for slide in study.renew_manifest()):
            raise InputError(
                f"{original} holds no patches from `patches`. For other images, use `skincaption caption`."
            )
        loaded, place = _chosen_model(study, model, is_needed=bool(entries))
        cutting, errors = (
            enrol(study, entries, mpp, patch_settings(loaded, given), workers)
            if loaded and entries
            else ({}, [])
        )
        if loaded:
            _adopt(study, loaded, place)
        # The folder's other slides too if need be, so that one model has read all that the tables count.
        others = [
            one.name
            for one in study.slides()
            if one.patches and not (entries and (one.error or one.readings))
        ]
        with _within_reach(study, loaded, workers) as source:
            jobs = {
                name: DescribeJob(
                    cutting.get(name), folder.absolute(), name, _scan(study, name), source, edits
                )
                for name in dict.fromkeys([*cutting, *others])
            }
            table = run(study, jobs, errors, workers, prune, shown=cutting.keys() or jobs.keys())
    _warn_of_slides(study)
    if flagged := (table["flag"] != "").sum():
        progress.warn(f"{flagged} of {len(table)} patches are flagged. Do not trust their captions.")
    return table


def patch_settings(model: Model, given: PatchSettings) -> PatchSettings:
    """What the user has set, and for the rest the model's field and framing, with more pixels if it takes more."""
    defaults = {**model.bundle.framing, "size": max(PatchSettings().size, model.settings.data.image_size)}
    return validated(
        PatchSettings, defaults | given.model_dump(exclude_unset=True), "the framing in model.json"
    )


def _chosen_model(study: Study, model: Model | PathLike | None, is_needed: bool) -> tuple[Model | None, str]:
    """The model and where it is kept. None if the study's own is not at hand, and there is nothing to read."""
    if isinstance(model, Model):
        return model, ""
    if model is None and (before := study.facts.model):
        if before.place and (not Path(before.place).is_absolute() or Path(before.place).exists()):
            model = before.place
        elif is_needed:
            progress.warn(
                f"the model that described {study.path} is not at hand, so the shipped one takes over."
            )
        elif all(slide.readings for slide in study.slides() if slide.patches):
            return None, ""
        else:
            raise InputError(
                f"The model that described {study.path} is not at hand. Give it, or `shipped`, as --model."
            )
    place = str(model or "shipped")
    return load(model), str(Path(place).absolute()) if model and Path(place).exists() else place


def _adopt(study: Study, model: Model, place: str) -> None:
    layers = [layer.name for layer in model.layers]
    for name in (name for name in model.concept_names if name in (*_COLUMNS, *layers)):
        raise InputError(f"The model has a concept named like the column '{name}'. Rename it.")
    identity = model.fingerprint()
    with study.changing() as facts:
        if facts.model and facts.model.fingerprint == identity:
            place = place or facts.model.place
        facts.model = ModelFacts(
            fingerprint=identity,
            place=place,
            notice=model.notice,
            layers=layers,
            concepts=model.concept_names,
            framing=dict(model.bundle.framing),
        )
    if layers:
        study.use(model.vocabulary, keeps_earlier=True)


@contextmanager
def _within_reach(study: Study, model: Model | None, workers: int | Executor) -> Iterator[ModelSource]:
    """For workers, a model that is only in memory is saved in the study folder for the while."""
    facts = study.facts.model
    assert facts
    if model is None or workers == 1:
        yield ModelSource(model, facts.fingerprint)
    elif facts.place:
        yield ModelSource(facts.place, facts.fingerprint)
    else:
        with tempfile.TemporaryDirectory(prefix=".model-", dir=study.path) as saved:
            model.save(saved)
            yield ModelSource(str(Path(saved).absolute()), facts.fingerprint)


@contextmanager
def _copying(original: Path, folder: Path) -> Iterator[None]:
    """Make `folder` a copy of another study, unless work in its manifest would be lost."""
    if original.resolve() == folder.resolve():
        yield
        return
    manifest, copied, latest = (
        folder / "manifest.csv",
        written_digests(folder),
        files.sha256(original / "manifest.csv"),
    )
    if manifest.exists() and files.sha256(manifest) != copied.get(manifest.name):
        if latest != copied.get("original"):
            raise InputError(
                f"{manifest} has work of its own, which a copy of {original} would replace. Choose another folder."
            )
        yield
        return
    (folder / FACTS_FILE).unlink(missing_ok=True)
    for path in [*(path for pattern in _COPIED for path in original.glob(pattern)), original / manifest.name]:
        copy = folder / path.relative_to(original)
        is_edited_line = copy.suffix == ".geojson" and copy.exists() and not is_as_written(copy.read_bytes())
        if path.is_file() and not is_edited_line:
            with files.replacing(copy) as scratch:
                shutil.copyfile(path, scratch)
    note_digests(folder, {"original": latest, manifest.name: latest})
    try:
        yield
    finally:
        note_digests(folder, {manifest.name: files.sha256(manifest)})


def _scan(study: Study, name: str) -> Path | None:
    """The slide's file, if it is still where it was, and still the same scan."""
    member = next(member for member in study.facts.members if member.name == name and member.source_id)
    with suppress(InputError):
        if (path := member.path(study.path)) and fingerprint(path) == member.source_id:
            return path
    return None


def _warn_of_slides(study: Study) -> None:
    slides = {slide.name: slide for slide in study.slides()}
    if absent := [one.name for one in study.facts.members if not one.left_out and one.name not in slides]:
        progress.warn(
            f"the manifest has no rows of {progress.first_few(absent, 5)}, so the tables lack them. "
            "Give a slide again to have it back."
        )
    columns = [slide.columns for slide in slides.values()]
    unblocked = Counter(id_key(one.get("patient", "")) for one in columns if not one.get("block"))
    if several := [patient for patient, count in unblocked.items() if patient and count > 1]:
        progress.warn(
            f"{len(several)} patient(s) have several slides with no `block`, which patients.csv adds up. "
            "Give slides that are levels of one block the same `block`."
        )
