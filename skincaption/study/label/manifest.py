"""The manifest as it is on disk now, whoever changed it last, and a journal of the page's changes to it."""

import json
import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.data.findings import (
    AIDED,
    FREE_TEXT,
    LABELLED,
    NOTE,
    REJECTED,
    UNAIDED,
    Findings,
    Row,
    RowForm,
    Said,
    is_yes,
)
from skincaption.data.manifest import cells_of
from skincaption.data.sheet import Sheet, lock_for
from skincaption.data.tables import heading
from skincaption.slides.patches.job import digest
from skincaption.study.folder import Slide, Study
from skincaption.study.label.layout import in_order
from skincaption.study.records import FACTS_FILE
from skincaption.study.tables import publish, write_tables
from skincaption.text.vocabulary import Vocabulary

MAX_ROWS = 100_000
MAX_TEXT = 4000
# Reports take seconds to draw, so they wait for a pause in the labelling.
_PAUSE_S = 2.0

Label = tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """One field of one patch's label. `aided` says whether a suggestion was in view."""

    image: str
    field: str
    was: str
    now: str
    aided: bool = False


History = dict[tuple[str, str], list[Change]]


@dataclass(frozen=True)
class Snapshot:
    """The lists are in the order of `rows`, the page's, which `layout` stands for.

    A label has this person's text for each of the form's `fields`. Where it has no finding, the tables count the
    one in `recorded`. `disputes` has the raters' findings by layer, where they differ. `overwritten` would put
    back what another program has undone. `unchecked` counts the rows that only a model has captioned.
    """

    version: str
    layout: str
    rows: pd.DataFrame
    labels: list[Label]
    recorded: list[Findings]
    disputes: list[dict[str, dict[str, str]]]
    overwritten: list[Change]
    unchecked: int


class LiveManifest:
    """Holds no state that a kill could lose. Rows go by their image, so the table may be sorted meanwhile.

    A `rater` sees and changes only their own findings. Notes and rejections are everyone's.
    """

    def __init__(self, path: Path, vocabulary: Vocabulary | None = None, rater: str = "") -> None:
        if rater and not re.fullmatch(r"[\w.-]{1,40}", heading(rater)):
            raise InputError(
                f"A rater's name has up to 40 letters, digits, spaces, '.' or '-'. Change '{rater[:60]}'."
            )
        self.path, self.rater = path, heading(rater)
        self._checked(Sheet(path).rows)
        files.refuse_read_only(path)
        self.study = Study(path)
        if vocabulary:
            self.study.use(vocabulary, keeps_earlier=False)
        self.images: frozenset[str] = frozenset()
        self._journal, self._lock = _Journal(path, self.rater), threading.Lock()
        self._publishing: threading.Timer | None = None
        self._latest = self._read()

    @property
    def form(self) -> RowForm:
        return self.study.form

    @property
    def vocabulary(self) -> Vocabulary:
        return self.study.vocabulary

    def image_path(self, image: str) -> Path:
        return self.path.parent / image.replace("\\", "/")

    def snapshot(self) -> Snapshot:
        with self._lock:
            if self._version() != self._latest.version:
                self._latest = self._read()
            return self._latest

    def apply(self, changes: Sequence[Change]) -> list[Change]:
        """Save the changes, except where someone else has changed the same field. Those are returned, with
        `was` as it is now. Changes that have been saved already do no harm."""
        journal, wanted = self._journal.read(), _by_field(changes)
        saved: list[Change] = []
        refused: list[Change] = []

        def edit(sheet: Sheet) -> list[str]:
            self._checked(sheet.rows)
            records = sheet.records()
            numbers = {row["image"]: number for number, row in records.items()}
            accepted: dict[str, list[Change]] = defaultdict(list)
            for (image, field), steps in wanted.items():
                present = self._label(records[numbers[image]]).get(field) if image in numbers else None
                change = replace(steps[-1], was=present or "", now=steps[-1].now.strip())
                is_current = present in (change.now, *(step.was for step in steps))
                (accepted[image] if is_current and self._allows(change, journal) else refused).append(change)
            for image, own in accepted.items():
                row = records[numbers[image]]
                cells = self._cells(row, [change for change in own if change.now != change.was], journal)
                for column, text in cells.items():
                    sheet.set(numbers[image], column, text)
                # The journal has what will be read back, and a sentence of free text may be a finding.
                saved.extend(replace(one, now=self._label(row | cells)[one.field]) for one in own)
            return list(accepted)

        with self._lock, lock_for(self.path):
            slides = self.study.renew_manifest(edit)
            try:
                self._journal.add(saved, journal.new_states)
                if any(slide.cut for slide in slides):
                    write_tables(self.study, slides)
            except (OSError, InputError) as error:
                progress.warn(f"the manifest is saved, but not the files beside it: {error}")
            self._latest = self._read(slides)
        return refused

    def close(self) -> None:
        """Bring the reports up to date."""
        with self._lock:
            if self._publishing:
                self._publishing.cancel()
        self._publish()

    def _allows(self, change: Change, journal: "_Entries") -> bool:
        """Undo may bring back text that was typed in a spreadsheet, and is no finding."""
        earlier = [step.was for step in journal.history.get((change.image, change.field), [])]
        layer = self.form.layers.get(change.field)
        return not layer or change.now in ("", *earlier) or change.now in layer.findings

    def _cells(self, row: Row, changes: list[Change], journal: "_Entries") -> dict[str, str]:
        """What to write into one row."""
        said, given = self.form.read(row), {change.field: change.now for change in changes}
        before, cells = (
            _state(row, said),
            {name: given.pop(name) for name in (REJECTED, NOTE) if name in given},
        )
        if (text := given.pop(FREE_TEXT, None)) is not None:
            said.free_text, given = self.form.split(text)[1], self.form.stated(text) | given
        for layer, finding in given.items():
            said.give(layer, finding, self.rater)
            if self.rater:
                cells[f"{layer}_rater_{self.rater}"] = finding
        if (after := _state(row, said)) == before:
            return cells
        labelled = row[LABELLED] if row.get(LABELLED) in (AIDED, UNAIDED) else ""
        journal.new_states[before] = labelled
        how = AIDED if labelled == AIDED or any(change.aided for change in changes) else UNAIDED
        # Findings that are back as they were, as after Undo, were also given as they were then.
        cells[LABELLED] = journal.states.get(after, how) if said else ""
        return cells | self.form.cells({**row, **cells}, said, row.get("model_caption", ""), {})

    def _label(self, row: Row, said: Said | None = None) -> dict[str, str]:
        said = self.form.read(row) if said is None else said
        findings = said.of_rater(self.rater) if self.rater else said.agreed
        rejected = row[REJECTED] if is_yes(row.get(REJECTED, "")) else ""
        others = {REJECTED: rejected, NOTE: row.get(NOTE, ""), FREE_TEXT: said.free_text}
        return dict.fromkeys(self.form.layers, "") | findings | others

    def _read(self, slides: list[Slide] | None = None) -> Snapshot:
        version, sheet = self._version(), Sheet(self.path)
        records, rows = sheet.records(), self._checked(sheet.rows)
        slides = self.study.slides(records) if slides is None else slides
        patches = {patch.typed["image"]: patch for slide in slides for patch in slide.patches}
        rows = in_order(rows.assign(slide=cells_of(rows, "slide"))[cells_of(rows, "set_aside") == ""])
        labels, recorded, disputes, unchecked = [], [], [], 0
        for row in map(records.__getitem__, rows.index):
            patch, by_model = patches.get(row["image"]), row.get("model_caption", "")
            said = patch.said if patch else self.form.read(row)
            labels.append(tuple(self._label(row, said).values()))
            if self.rater:
                recorded.append(self.form.stated(by_model))
            else:
                standing = patch.findings if patch else self.form.standing(said, by_model, {})[0]
                recorded.append(
                    {name: one for name, one in standing.items() if one and name not in said.agreed}
                )
            disputes.append({} if self.rater else said.disputes)
            unchecked += bool(by_model and not said and not is_yes(row.get(REJECTED, "")))
        images = rows["image"].tolist()
        overwritten = list(self._overwritten(dict(zip(images, labels, strict=True))))
        self.images = frozenset(images)
        if slides:
            self._publish_soon()
        layout = digest(images, rows["slide"].tolist())
        return Snapshot(version, layout, rows, labels, recorded, disputes, overwritten, unchecked)

    def _publish_soon(self) -> None:
        if self._publishing:
            self._publishing.cancel()
        self._publishing = threading.Timer(_PAUSE_S, self._publish)
        self._publishing.start()

    def _publish(self) -> None:
        try:
            if self.study.facts.members:
                publish(self.study)
        except (OSError, InputError) as error:
            progress.warn(f"the manifest is saved, but not the reports beside it: {error}")

    def _overwritten(self, labels: dict[str, Label]) -> Iterator[Change]:
        """A field that is back at an earlier text. One with a new text was changed on purpose."""
        for (image, field), steps in self._journal.read().history.items():
            if image in labels and field in self.form.fields:
                present = labels[image][self.form.fields.index(field)]
                if present != steps[-1].now and any(present == step.was for step in steps):
                    yield replace(steps[-1], was=present)

    def _checked(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows["image"] != ""]
        if rows.empty:
            raise InputError(f"{self.path} lists no images. Add one row for each under the header.")
        if len(rows) > MAX_ROWS:
            raise InputError(f"{self.path} has over {MAX_ROWS:,} rows, the limit for labelling. Divide it.")
        if len(repeated := rows[rows["image"].duplicated()]):
            raise InputError(
                f"{self.path}, row {repeated.index[0]}: {repeated['image'].iloc[0]} is repeated. Keep one row."
            )
        return rows

    def _version(self) -> str:
        return digest(
            [
                files.version(path)
                for path in (self.path, self._journal.path, self.study.path / FACTS_FILE)
                if path.exists()
            ]
        )[:16]


@dataclass
class _Entries:
    """`states` has what `labelled` said, for each state that a row's findings have been in.

    `new_states` collects those that the present save leaves.
    """

    history: History
    states: dict[str, str]
    new_states: dict[str, str]


class _Journal:
    """A hidden file beside the manifest, with a line of JSON for each save.

    It shows when a spreadsheet has saved an older copy over the page's changes.
    """

    def __init__(self, manifest: Path, rater: str) -> None:
        self._manifest, self._rater = manifest.resolve(), rater
        self.path = self._manifest.with_name(f".{self._manifest.name}.changes")

    def add(self, saved: Sequence[Change], states: dict[str, str]) -> None:
        changes = list(map(astuple, saved))
        line = json.dumps({"format_version": 1, "changes": changes, "rater": self._rater, "states": states})
        # Replaced and not appended to, since the file may be another user's.
        with files.replacing(self.path) as scratch:
            scratch.write_bytes(self._content() + f"\n{line}".encode())
            with suppress(OSError):
                shutil.copymode(self._manifest, scratch)

    def read(self) -> _Entries:
        changes: list[Change] = []
        states: dict[str, str] = {}
        for line in self._content().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a line that was cut short spoils no other
                if (save := json.loads(line))["format_version"] == 1:
                    is_own = save.get("rater", "") == self._rater
                    saved = [Change(*change) for change in save["changes"]]
                    changes += [one for one in saved if is_own or one.field in (REJECTED, NOTE, FREE_TEXT)]
                    states |= save.get("states", {})
        return _Entries(_by_field(changes), states, {})

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""


def _by_field(changes: Sequence[Change]) -> History:
    history: History = {}
    for change in changes:
        history.setdefault((change.image, change.field), []).append(change)
    return history


def _state(row: Row, said: Said) -> str:
    return digest(row["image"], json.dumps([said.findings, said.raters, said.free_text], sort_keys=True))[:16]
