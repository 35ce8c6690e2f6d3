"""The study folder: its facts, put together into slides and patches, and the manifest that shows them.

| Fact                               | Kept in                    | Written by                  |
| Where the patches are              | each slide's `Cut`         | `patches`                   |
| What a model read in them          | each slide's `Readings`    | `describe`                  |
| What people found, notes, refusals | the manifest's rows        | the page, or a spreadsheet  |
| The slides and the vocabulary      | `Facts`                    | the user, by giving another |
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from PIL import Image

from skincaption.core import files, progress
from skincaption.data.findings import (
    DISPUTED,
    EARLIER,
    LABELLED,
    MODEL,
    NOTE,
    PERSON,
    RATERS,
    REJECTED,
    Findings,
    RowForm,
    Said,
    is_yes,
)
from skincaption.data.manifest import cells_of, framing_warnings
from skincaption.data.sheet import Sheet, editing, lock_for
from skincaption.data.splits import id_key
from skincaption.slides.patches.chart import Place, SlideChart, map_file, read_picture
from skincaption.slides.patches.cohort import SERIAL, tidied
from skincaption.slides.patches.job import Cells, Cut, Record, cut_from, record_file
from skincaption.study.old_folders import upgrade
from skincaption.study.records import (
    FACTS_FILE,
    NUMBER,
    Facts,
    Member,
    Pictures,
    Reading,
    Readings,
    SlidePictures,
    reading_recipe,
)
from skincaption.text.vocabulary import TissueLayer, Vocabulary

NO_FINDING, UNSURE, FLAGGED, DOUBTFUL, NO_PATCH = "no finding", "unsure", "flagged", "doubtful", "no patch"
# What is counted apart from every finding, and its colour.
APART = {
    NO_FINDING: "#bbbbbb",
    UNSURE: "#94949e",
    DISPUTED: "#7a5ea8",
    FLAGGED: "#555555",
    DOUBTFUL: "#111111",
    REJECTED: "#111111",
    NO_PATCH: "#e4e4e8",
}
# Of a slide's row in a table, what each patch's row repeats. Other headings might mean something else there.
_REPEATED = ("slide", "patient", "block", "split")
_SET_ASIDE = "set_aside"
_SAME_SCALE = 0.05
_NO_CHART = SlideChart((1, 1), (0, 0), [], [], [], [], [], [])

AnyRecord = TypeVar("AnyRecord", bound=Record)


@dataclass
class Patch:
    """A patch of a slide's latest cutting. `row` has its cells as they were cut, and `typed` as they are now.

    By layer, `findings` has the one that stands, `whose` where that comes from, and `counted` what the tables
    count: that finding, or a key of `APART`. `earlier` has people's findings for this place in an earlier cutting.
    """

    row: Cells
    typed: Cells
    place: Place
    reading: Reading | None
    said: Said
    earlier: Findings = field(default_factory=dict)
    caption: str = ""
    findings: Findings = field(default_factory=dict)
    whose: dict[str, str] = field(default_factory=dict)
    counted: dict[str, str] = field(default_factory=dict)

    @property
    def image(self) -> str:
        return self.row["image"]

    @property
    def note(self) -> str:
        return self.typed.get(NOTE, "")

    @property
    def rejected(self) -> bool:
        return is_yes(self.typed.get(REJECTED, ""))

    @property
    def flag(self) -> str:
        return flag_of(self.place, self.reading)

    @property
    def measurements(self) -> dict[str, float | None]:
        """Those that count: none, if the place is doubtful or rejected."""
        return (
            {} if not self.reading or self.rejected or self.place.is_doubtful else self.reading.measurements
        )

    def is_persons(self, layer: str) -> bool:
        return self.whose[layer] in (PERSON, RATERS, EARLIER)

    def judge(self, form: RowForm) -> None:
        by_model = self.reading.text if self.reading else ""
        findings, self.whose = form.standing(self.said, by_model, self.earlier)
        self.findings = dict.fromkeys(findings, "") | form.known(findings)
        self.caption = form.caption(findings, self.said.free_text) if self.said or self.earlier else by_model
        self.counted = {layer: self._counted(layer) for layer in findings}

    def _counted(self, layer: str) -> str:
        """A model's finding is counted under its own name only if nothing speaks against it."""
        if self.rejected:
            return REJECTED
        if self.whose[layer] == DISPUTED:
            return DISPUTED
        if not self.is_persons(layer):
            if self.place.is_doubtful:
                return DOUBTFUL
            if self.reading and self.reading.flag:
                return FLAGGED
            if self.reading and self.whose[layer] == MODEL and layer in self.reading.unsure:
                return UNSURE
        return self.findings[layer] or NO_FINDING


@dataclass
class Slide:
    """`columns` is its row in the user's table, as corrected in the manifest. With an `error`, it has no figures."""

    folder: Path
    member: Member
    cut: Cut | None
    readings: Readings | None
    columns: Cells
    patches: list[Patch] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def error(self) -> str:
        return self.member.error or ("" if self.patches else f"{self.name} has not been cut. Give it again.")

    @property
    def path(self) -> Path | None:
        return self.member.path(self.folder)

    @property
    def mpp(self) -> float:
        return self.cut.mpp if self.cut else np.nan

    @property
    def chart(self) -> SlideChart:
        return self.cut.chart if self.cut else _NO_CHART

    @property
    def pooled(self) -> list[list[int]]:
        """The numbers of its pieces of tissue, in groups that count as the same skin."""
        sections = list(range(1, len(self.chart.sections_um) + 1))
        told = {"yes": [sections], "no": [[section] for section in sections]}
        return told.get(self.columns.get(SERIAL, ""), self.chart.alike) if sections else []

    @property
    def is_serial(self) -> bool:
        return any(len(group) > 1 for group in self.pooled)

    @property
    def pooling(self) -> str:
        """In words, or empty if there is only one piece."""
        if (count := len(self.chart.sections_um)) < 2:
            return ""
        groups = ", ".join("+".join(map(str, group)) for group in self.pooled if len(group) > 1)
        how = (
            f"pieces {groups} are pooled as serial sections" if groups else f"the {count} pieces are added up"
        )
        if self.columns.get(SERIAL):
            return f"{how}, as the table says"
        return f"{how}, as {'they' if groups else 'no two'} look alike"

    @property
    def weights(self) -> dict[int, float]:
        """By section, the share of its length that counts, so that each group is as long as its longest."""
        weights: dict[int, float] = {}
        for group in self.pooled:
            lengths = [self.chart.sections_um[section - 1] for section in group]
            weights |= dict.fromkeys(group, max(lengths) / sum(lengths))
        return weights

    def picture(self) -> Image.Image:
        try:
            return read_picture(self.folder / map_file(self.name))
        except (OSError, ValueError, KeyError):
            return Image.new("RGB", (8, 8), "white")

    def pictures(self) -> dict[str, Pictures]:
        stored = SlidePictures.read(self.folder, self.name)
        return stored.pictures if stored and self.readings and stored.recipe == self.readings.recipe else {}


class Scan(NamedTuple):
    """The file that a slide was cut from, if that is known. `origin_um` is the corner of the slide's map on it."""

    path: Path | None
    source_id: str
    mpp: float
    origin_um: tuple[float, float]


class Study:
    """The folder of a manifest. If `patches` did not write that manifest, the study has no slides."""

    def __init__(self, manifest: Path) -> None:
        self.manifest, self.path = manifest, manifest.parent
        self._is_ours = manifest.name == "manifest.csv"
        self._records: dict[Path, tuple[object, Any]] = {}
        self._slides: dict[str, tuple[object, Slide]] = {}
        if self._is_ours and manifest.exists() and not (self.path / FACTS_FILE).exists():
            upgrade(self.path)
        self.form = RowForm(Vocabulary.load())
        self._read_facts()

    @property
    def vocabulary(self) -> Vocabulary:
        return self.form.vocabulary

    @property
    def layers(self) -> list[TissueLayer]:
        """Those that the tables count. A model of free text states none."""
        return [] if self.facts.model and not self.facts.model.layers else list(self.vocabulary.layers)

    @property
    def concepts(self) -> list[str]:
        return self.facts.model.concepts if self.facts.model else []

    @property
    def notice(self) -> str:
        return self.facts.model.notice if self.facts.model else ""

    @contextmanager
    def changing(self) -> Iterator[Facts]:
        """The latest facts, saved when the block ends. Other programs wait meanwhile."""
        self.path.mkdir(parents=True, exist_ok=True)
        with lock_for(self.manifest):
            yield (facts := self._read_facts())
            if self._is_ours:
                facts.write(self.path)
            self._read_facts()

    def use(self, vocabulary: Vocabulary, keeps_earlier: bool) -> None:
        """The folder remembers it. Findings of the earlier one are always kept once a model has used them."""
        with self.changing() as facts:
            earlier, facts.vocabulary = facts.vocabulary, vocabulary
            if earlier and (keeps_earlier or facts.model):
                facts.add_findings_of(earlier)
            self.form = RowForm(facts.vocabulary)

    def slides(self, rows: dict[int, Cells] | None = None) -> list[Slide]:
        """Without those that are left out, or whose rows have all been deleted. `rows` are the manifest's."""
        with lock_for(self.manifest):
            members = [member for member in self._read_facts().members if not member.left_out]
            if rows is None:
                rows = Sheet(self.manifest).records() if members and self.manifest.exists() else {}
            by_slide = _by_slide(rows)
            slides = [self._slide(member, list(by_slide[member.name].values())) for member in members]
        return [slide for slide in slides if slide.patches or slide.member.error or not slide.member.listed]

    def scan(self, image: str) -> Scan | None:
        for member in (member for member in self.facts.members if member.name == cut_from(image)):
            if cut := self._record(Cut, member):
                return Scan(member.path(self.path), member.source_id, cut.mpp, cut.chart.origin_um)
        return None

    def renew_manifest(self, edit: Callable[[Sheet], Collection[str]] | None = None) -> list[Slide]:
        """Make each row show the latest facts, and return the slides. Nothing typed is lost.

        An `edit` comes first. It returns the images that it has changed, and only their slides are renewed.
        """
        with self.changing() as facts:
            if not self.manifest.exists():
                if not any(cut.rows for member in facts.members if (cut := self._record(Cut, member))):
                    return []
                files.write_text(self.manifest, "image,slide,caption\n")
                for member in facts.members:
                    member.listed = ""
            with editing(self.manifest) as sheet:
                edited = set(map(cut_from, edit(sheet))) if edit else None
                by_slide = _by_slide(rows := sheet.records())
                has_commas = any("," in row.get("position_um", "") for row in rows.values())
                for member in (one for one in facts.members if edited is None or one.name in edited):
                    self._renew_rows(sheet, member, by_slide[member.name], has_commas)
        return self.slides(sheet.records())

    def _read_facts(self) -> Facts:
        self.facts = facts = Facts.read(self.path) if self._is_ours else Facts()
        if facts.vocabulary and facts.vocabulary.model_dump() != self.vocabulary.model_dump():
            self.form = RowForm(facts.vocabulary)
        return facts

    def _record(self, kind: type[AnyRecord], member: Member) -> AnyRecord | None:
        """Read again only when its file changes."""
        if not member.source_id or not (path := record_file(self.path, member.name, kind.KIND)).exists():
            return None
        if self._records.get(path, [None])[0] != (version := files.version(path)):
            self._records[path] = version, kind.read(self.path, member.name)
        record: AnyRecord | None = self._records[path][1]
        return record

    def _slide(self, member: Member, rows: Sequence[Cells]) -> Slide:
        """Put together again only when one of its facts changes, since the page asks after every key."""
        records = self._record(Cut, member), self._record(Readings, member)
        facts = member.model_dump(), rows, records, self.facts.model, self.form
        if self._slides.get(member.name, [None])[0] != facts:
            self._slides[member.name] = facts, self._new_slide(member.model_copy(), rows, *records)
        return self._slides[member.name][1]

    def _new_slide(
        self, member: Member, rows: Sequence[Cells], cut: Cut | None, readings: Readings | None
    ) -> Slide:
        model = self.facts.model
        if not (cut and readings and model and readings.recipe == reading_recipe(cut, model.fingerprint)):
            readings = None
        slide = Slide(self.path, member, cut, readings, {"slide": member.name} | member.columns)
        if cut is None:
            return slide
        typed = {_image(row): row for row in reversed(rows)}
        read = readings.readings if readings else {}
        for row, place in zip(cut.rows, cut.chart.places, strict=True):
            if (own := typed.pop(row["image"], None)) is not None:
                slide.patches.append(Patch(row, own, place, read.get(row["image"]), self.form.read(own)))
        slide.warnings = [warning.text for warning in cut.warnings]
        age = {row["image"]: at for at, row in enumerate(cut.superseded)}
        outdated = [typed[image] for image in sorted(typed, key=lambda image: (age.get(image, -1), image))]
        slide.warnings += self._carry_over(slide, [row for row in outdated if not _why_set_aside(row, cut)])
        for patch in slide.patches:
            patch.judge(self.form)
        slide.warnings += [*_take_typed_ids(slide, rows), *self._doubts(slide)]
        return slide

    def _carry_over(self, slide: Slide, outdated: list[Cells]) -> Iterator[str]:
        """People's findings on patches that are no longer cut pass to the nearest one that shows their place.

        Later rows of `outdated` win. Yields any warning.
        """
        found = [(row, self.form.read(row).agreed) for row in outdated if not is_yes(row.get(REJECTED, ""))]
        found, lost = [(row, findings) for row, findings in found if findings and slide.patches], 0
        pairs = _nearest([row for row, _ in found], [patch.row for patch in slide.patches])
        for (_, findings), (at, pixels) in zip(found, pairs, strict=True):
            if pixels * slide.mpp <= float(slide.patches[at].row["field_um"]) / 2:
                slide.patches[at].earlier |= self.form.known(findings)
            else:
                lost += 1
        if lost:
            yield f"{lost} labelled patches of an earlier cutting lie off the line, and are not counted."

    def _doubts(self, slide: Slide) -> Iterator[str]:
        if model := self.facts.model:
            if unread := sum(patch.reading is None for patch in slide.patches):
                yield f"the model has not read {unread} of the patches. Run `skincaption describe` on the folder."
            rows = pd.DataFrame([patch.row for patch in slide.patches[:1]])
            yield from (f"{warning}." for warning in framing_warnings(rows, model.framing))
        if slide.readings and slide.readings.measured_in == "patches":
            yield (
                "its file was not at hand, so layers that run out of a patch are not measured, and the medians may be "
                "too low. Give the slide to `describe` again."
            )
        if slide.pooling and not slide.columns.get(SERIAL):
            yield f"{slide.pooling}. To decide that yourself, give a table of slides with `{SERIAL}`."
        problems = (problem for patch in slide.patches for problem in self.form.problems(patch.said))
        yield from (f"in the manifest, {problem}." for problem in dict.fromkeys(problems))

    def _renew_rows(self, sheet: Sheet, member: Member, rows: dict[int, Cells], has_commas: bool) -> None:
        if (cut := self._record(Cut, member)) is None:
            return
        for row in [] if member.left_out else _missing_rows(member, cut, list(rows.values())):
            rows[sheet.append(row)] = row
        slide, stored = self._slide(member, list(rows.values())), self._record(Readings, member)
        current = {} if member.left_out else {patch.image: patch for patch in slide.patches}
        as_cut = _by_image([*cut.superseded, *cut.rows])
        as_read = _by_image([*stored.superseded, *stored.rows] if stored else [])
        read_now = _by_image(slide.readings.rows if slide.readings and current else [])
        for number, row in rows.items():
            patch, said = current.get(image := _image(row)), self.form.read(row)
            written = [*as_cut[image], *as_read[image], slide.columns, member.repeated]
            if not (patch or said or sheet.has_unheaded_text(number) or self._has_own_cells(row, written)):
                sheet.delete(number)
                continue
            cells = _cut_cells(row, patch, as_cut[image]) | _slide_cells(row, slide)
            cells |= _reading_cells(row, as_read[image], read_now[image])
            if patch and patch.reading:
                cells |= self.form.cells(row, said, patch.reading.text, patch.earlier)
                # With these columns in place, Undo on the page leaves the file as it was.
                cells |= {name: cells.get(name, row.get(name, "")) for name in (LABELLED, REJECTED, NOTE)}
            else:
                cells |= self.form.cells(row, said, "", {})
            reason = "" if patch else member.left_out or _why_set_aside(row, cut)
            if reason or _SET_ASIDE in row:
                cells[_SET_ASIDE] = reason
            for name, text in cells.items():
                if name not in row or not _is_same(row[name], text):
                    is_decimal = has_commas and name not in _REPEATED and NUMBER.fullmatch(text)
                    sheet.set(number, name, text.replace(".", ",") if is_decimal else text)
        given = {"slide": member.name} | member.columns
        member.repeated = {name: given[name] for name in _REPEATED if name in given}
        member.listed = reading_recipe(cut, "")

    def _has_own_cells(self, row: Cells, written: list[Cells]) -> bool:
        """Whether anything was typed outside the columns of findings, which `RowForm` answers for."""
        derived = {"image", "caption", "model_caption", "saved_caption", _SET_ASIDE}
        derived |= {*self.form.layers, *(f"{layer}_by" for layer in self.form.layers)}
        return any(_is_typed(row, column, written) for column in row.keys() - derived)


def flag_of(place: Place, reading: Reading | None) -> str:
    reasons = ["may not be epidermis" if place.is_doubtful else "", reading.flag if reading else ""]
    return "; ".join(filter(None, reasons))


def numbers(rows: pd.DataFrame, column: str) -> pd.Series:
    """NaN wherever the column has no number, or is absent."""
    values = pd.to_numeric(cells_of(rows, column).astype(str).str.replace(",", "."), errors="coerce").astype(
        float
    )
    return values.where(np.isfinite(values))


def _take_typed_ids(slide: Slide, rows: Sequence[Cells]) -> Iterator[str]:
    """A patient, block or split that is typed in the manifest holds for the whole slide. Yields warnings."""
    for name in _REPEATED:
        given = slide.columns.get(name, "")
        cells = {
            tidied(cell) for cell in {row.get(name, "") for row in rows} - {slide.member.repeated.get(name)}
        }
        typed = {id_key(cell): cell for cell in sorted(cells - {"", given})}
        if len(typed) > 1:
            yield f"its rows in the manifest have several of {name}: {progress.first_few(typed.values(), 4)}. Keep one."
        elif typed:
            (slide.columns[name],) = typed.values()
            if given and name != "slide":
                yield f"it keeps the {name} that was typed in the manifest. Clear those cells to take {given}."


def _missing_rows(member: Member, cut: Cut, rows: list[Cells]) -> list[Cells]:
    """New rows for a cutting that the manifest has not listed yet. A place that was rejected stays so."""
    listed, latest = set(map(_image, rows)), {row["image"] for row in cut.rows}
    is_old_copy = bool(listed) and not listed & latest
    if member.listed == reading_recipe(cut, "") and not is_old_copy:
        return []
    new = [{"image": row["image"]} for row in cut.rows]
    rejected = [
        row for row in rows if is_yes(row.get(REJECTED, "")) and _image(row) not in latest and cut.rows
    ]
    for row, (at, pixels) in zip(rejected, _nearest(rejected, cut.rows), strict=True):
        if pixels * cut.mpp <= cut.chart.places[at].length_um / 2:
            new[at][REJECTED] = row[REJECTED]
    return [row for row in new if row["image"] not in listed]


def _nearest(rows: list[Cells], others: list[Cells]) -> Iterator[tuple[int, float]]:
    """For each row, the index of the nearest of `others` on the slide, and its distance in pixels."""
    if rows:
        points, places = (
            numbers(table, "x").to_numpy() + 1j * numbers(table, "y").to_numpy()
            for table in map(pd.DataFrame, (rows, others))
        )
        for distances in (np.abs(places - point) for point in points):
            yield int(distances.argmin()), float(distances.min())


def _cut_cells(row: Cells, patch: Patch | None, written: list[Cells]) -> Cells:
    """What someone typed over one of these stays there."""
    return (
        {name: text for name, text in patch.row.items() if not _is_typed(row, name, written)} if patch else {}
    )


def _slide_cells(row: Cells, slide: Slide) -> Cells:
    names = (name for name in _REPEATED if name in slide.columns or name in row)
    untyped = (name for name in names if row.get(name, "") in ("", slide.member.repeated.get(name)))
    return {name: slide.columns.get(name, "") for name in untyped}


def _reading_cells(row: Cells, written: list[Cells], latest: list[Cells]) -> Cells:
    """The model's cells. What someone typed in such a column moves to `given_COLUMN`."""
    cells = {name: "" for cells in written for name in cells if name in row} | (latest[0] if latest else {})
    cells.pop("image", None)
    for name in [name for name in cells if _is_typed(row, name, written)]:
        cells[f"given_{name}"] = "; ".join(filter(None, [row.get(f"given_{name}"), row[name]]))
    return cells


def _why_set_aside(row: Cells, cut: Cut) -> str:
    """A patch that was cut at a wrong scale shows cells of the wrong size."""
    cell = row.get("mpp", "")
    if NUMBER.fullmatch(cell) and abs(float(cell.replace(",", ".")) / cut.mpp - 1) > _SAME_SCALE:
        return f"cut at {cell} microns per pixel, but the slide has {cut.mpp:g}"
    return ""


def _is_typed(row: Cells, column: str, written: list[Cells]) -> bool:
    cell = row.get(column, "")
    return bool(cell) and not any(_is_same(cell, cells.get(column, "")) for cells in written)


def _is_same(cell: str, ours: str) -> bool:
    """A spreadsheet saves 1132.0 as 1132, and 0.5 perhaps as 0,5."""
    if cell != ours and NUMBER.fullmatch(cell) and NUMBER.fullmatch(ours):
        return float(cell.replace(",", ".")) == float(ours.replace(",", "."))
    return cell == ours


def _image(row: Cells) -> str:
    return row["image"].replace("\\", "/")


def _by_slide(rows: dict[int, Cells]) -> dict[str, dict[int, Cells]]:
    slides: dict[str, dict[int, Cells]] = defaultdict(dict)
    for number, row in rows.items():
        slides[cut_from(row["image"])][number] = row
    return slides


def _by_image(rows: list[Cells]) -> dict[str, list[Cells]]:
    images = defaultdict(list)
    for row in rows:
        images[row["image"]].append(row)
    return images
