"""The manifest as it is on disk now, whoever changed it last."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.data.manifest import is_rejected
from skincaption.data.sheet import Sheet, editing
from skincaption.data.tables import read_table
from skincaption.study.label.journal import Change, Journal, by_field
from skincaption.study.label.layout import in_order
from skincaption.study.label.rows import FREE_TEXT, Label, RowForm, cells_of, unconfirmed
from skincaption.study.label.summary import renew_summary
from skincaption.text.vocabulary import Vocabulary

MAX_ROWS = 100_000


@dataclass(frozen=True)
class Snapshot:
    """`rows` and `labels` are in the page's order, which `layout` stands for.

    `overwritten` would put back what another program has undone. `unchecked` counts the rows that would train
    on a caption from `describe`.
    """

    version: str
    layout: str
    rows: pd.DataFrame
    labels: list[Label]
    overwritten: list[Change]
    unchecked: int


class LiveManifest:
    """Holds no state that a kill could lose. Rows go by their image, so the table may be sorted meanwhile."""

    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        self.path, self.vocabulary, self.form = path, vocabulary, RowForm(vocabulary)
        self.images: frozenset[str] = frozenset()
        self._journal, self._lock = Journal(path), threading.Lock()
        self._latest = self._read()
        files.refuse_read_only(path)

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
        with self._lock:
            with editing(self.path) as sheet:
                saved, refused = self._write(sheet, changes)
            try:
                self._journal.add(saved)
                self._latest = self._read()
                renew_summary(self.path, self._latest.rows, self._latest.labels, self.form, self.vocabulary)
            except (OSError, InputError) as error:
                progress.note(f"Warning: the manifest is saved, but not the files beside it: {error}")
        return refused

    def _write(self, sheet: Sheet, changes: Sequence[Change]) -> tuple[list[Change], list[Change]]:
        rows = self._checked(sheet.rows)
        rows = rows[rows["image"].isin({change.image for change in changes})]
        before = dict(zip(rows["image"], self.form.labels(rows), strict=True))
        after = {image: dict(zip(self.form.fields, label, strict=True)) for image, label in before.items()}
        saved, refused = [], []
        for (image, field), steps in by_field(changes).items():
            present = after.get(image, {}).get(field)
            change = replace(steps[-1], was=present or "", now=steps[-1].now.strip())
            if present in (change.now, *(step.was for step in steps)) and self.form.allows(field, change.now):
                after[image][field] = change.now
                # The journal has what will be read back, and a sentence of free text may be a finding.
                saved.append(
                    replace(change, now=self.form.split(change.now)[1]) if field == FREE_TEXT else change
                )
            else:
                refused.append(change)
        aided = {change.image for change in saved if change.aided}
        for number, row in rows.to_dict("index").items():
            image = row["image"]
            cells = self.form.cells(row, before[image], tuple(after[image].values()), image in aided)
            for column, text in cells.items():
                sheet.set(number, column, text)
        return saved, refused

    def _read(self) -> Snapshot:
        version, rows = self._version(), self._checked(read_table(self.path))
        rows = in_order(rows.assign(slide=cells_of(rows, "slide")))
        labels, images = self.form.labels(rows), rows["image"].tolist()
        layout = hashlib.sha256(repr((images, rows["slide"].tolist())).encode()).hexdigest()
        overwritten = list(self._overwritten(dict(zip(images, labels, strict=True))))
        self.images = frozenset(images)
        return Snapshot(
            version, layout, rows, labels, overwritten, int((unconfirmed(rows) & ~is_rejected(rows)).sum())
        )

    def _overwritten(self, labels: dict[str, Label]) -> Iterator[Change]:
        """A field that is back at an earlier text. One with a new text was changed on purpose."""
        for (image, field), steps in self._journal.history().items():
            if image in labels and self.form.allows(field, steps[-1].now):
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
        found = [path.stat() for path in (self.path, self._journal.path) if path.exists()]
        return " ".join(f"{one.st_ino}-{one.st_size}-{one.st_mtime_ns}" for one in found)
