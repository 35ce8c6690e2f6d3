"""Reading a manifest: every fault is listed at once, with its row, before any work starts."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.findings import RowForm, Said, is_yes
from skincaption.data.images import read_image
from skincaption.data.splits import (
    SPLITS,
    assign_splits,
    id_key,
    independent_groups,
    patient_heading,
    split_name,
)
from skincaption.data.tables import read_caption_lines, read_table
from skincaption.text.vocabulary import Vocabulary

MAX_CAPTION_CHARACTERS = 5000
_OPTIONAL = ("caption", "slide", "patient", "split")
_LISTED = 50
# What a failed formula shows, in English and in the commonest translations.
_SPREADSHEET_ERROR = re.compile(r"#(N/A|N/D|N/B|NV|[A-Z¡¿][A-Z_/0]+[!?])|Err:\d{3}")
_DEFAULT_HEADROOM = 1 / 3
_FRAMING_RANGES = {"field_um": (50, 2000), "headroom": (0, 0.9)}
_FRAMING_CHOICES: dict[str, dict[str, Any]] = {
    "anchor": {"surface": "surface", "line": "line"},
    "upright": {"yes": True, "no": False, "true": True, "false": False},
}


@dataclass(frozen=True)
class Manifest:
    """A valid manifest.

    `rows` is indexed by spreadsheet row. It has `image`, `caption`, `slide`, `patient` and `split`, and also
    `path` (absolute), `digest` (the file's SHA-256) and `group` (rows that are not independent share one).
    `findings` has the same index, a column for each layer, and "" where a caption states none.
    Both hold only what a person gave or accepted. `raters` has such a table of findings for each rater.
    `rejected` has the numbers of the rows that were left out, as rejected or set aside.
    """

    path: Path
    rows: pd.DataFrame
    findings: pd.DataFrame
    vocabulary: Vocabulary
    in_vocabulary: pd.Series
    warnings: tuple[str, ...]
    rejected: tuple[int, ...] = ()
    raters: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def is_controlled(self) -> bool:
        """Whether most captions keep to the vocabulary, for some layers or all. If not, they are free text."""
        return bool(2 * self.in_vocabulary.sum() > (self.rows["caption"] != "").sum())

    @property
    def clean_captions(self) -> pd.Series:
        """Captions with one wording for each finding. Free text stays as it was typed."""
        captions = self.rows["caption"].copy()
        for number, findings in self.findings[self.in_vocabulary].to_dict("index").items():
            captions[number] = self.vocabulary.format({layer: one for layer, one in findings.items() if one})
        return captions

    def counts(self) -> pd.DataFrame:
        """Images, groups, captions and each finding, counted per split."""
        split = self.rows["split"]
        counts = {
            ("all", "images"): split.value_counts(),
            ("all", "independent groups"): self.rows["group"].groupby(split).nunique(),
            ("all", "captions"): split[self.rows["caption"] != ""].value_counts(),
        }
        for layer in self.vocabulary.layers:
            stated = self.findings[layer.name]
            for finding in (finding for finding in layer.findings if (stated == finding).any()):
                counts[layer.name, finding] = split[stated == finding].value_counts()
        table = pd.DataFrame(counts).T.reindex(columns=list(SPLITS)).fillna(0).astype(int)
        return table.rename_axis(columns=None)


def read_manifest(
    path: PathLike,
    vocabulary: Vocabulary | None = None,
    split_seed: int = 0,
    decode_images: bool = False,
    keep_splits: bool = True,
) -> Manifest:
    """Validate a manifest, and split it unless it has splits. `decode_images` also finds damaged files."""
    path, vocabulary = Path(path), vocabulary or Vocabulary.load()
    rows = read_table(path)
    if rows.empty:
        raise InputError(f"{path} lists no images. Add one row for each under the header.")
    warnings = []
    if other := patient_heading(rows):
        rows["patient"] = rows[other]
        warnings.append(f"the column '{other}' is taken for 'patient'")
    warnings += _misspelt_columns(rows)
    form = RowForm(vocabulary)
    errors = _blank_spreadsheet_errors(rows, [*_OPTIONAL, "block", "rejected", *form.layers])
    said = {number: form.read(row) for number, row in rows.to_dict("index").items()}
    rows = rows.assign(**{name: "" for name in _OPTIONAL if name not in rows})
    rows["image"] = rows["image"].str.replace("\\", "/", regex=False)
    rows["path"] = [str((path.parent / image.replace("\0", "")).resolve()) for image in rows["image"]]
    rows["split"] = rows["split"].map(split_name) if keep_splits else ""
    for column in ("slide", "patient"):
        rows[column] = rows[column].str.normalize("NFKC").map(lambda text: " ".join(text.split()))
    rows["patient"] = _patients_by_slide(rows)

    left_out: list[int] = []
    for column in ("rejected", "set_aside"):
        if len(reasons := cells_of(rows, column)[lambda cells: cells.map(is_yes).astype(bool)]):
            if len(reasons) == len(rows):
                raise InputError(
                    f"Every row of {path} is left out. Clear the column '{column}' for those to be used."
                )
            named = progress.first_few([f"'{text[:40]}'" for text in reasons.unique()], 3)
            warnings.append(
                f"{_numbers(reasons.index)}: {len(reasons)} {column.replace('_', ' ')} ({named}), and left out"
            )
            rows, left_out = rows.drop(reasons.index), [*left_out, *reasons.index]
    rows["caption"], about_findings = _persons_captions(rows, said, form)
    warnings += about_findings

    rows["digest"], unreadable = _digests(rows, decode_images)
    clashes = list(_slide_clashes(rows))
    if faults := [*unreadable, *_row_faults(rows), *_patient_faults(rows), *_split_faults(rows)]:
        notes = f"\nNote also:{listed([*errors, *clashes])}" if errors or clashes else ""
        raise InputError(f"{path} has {len(faults)} problem(s):{listed(faults)}{notes}")

    # Copies across given splits are reported below. They must not join a training group to a test group.
    scans = scan_ids(rows).where(rows["patient"] == "", "")
    links = {"digest": rows["digest"], "scan": scans, "block": _blocks(rows)}
    if (rows["split"] != "").any():
        links = {name: (rows["split"] + " " + ids).where(ids != "", "") for name, ids in links.items()}
        rows["group"] = independent_groups(rows.assign(**links))
    else:
        rows["group"] = independent_groups(rows.assign(**links))
        if clashes and rows["group"].nunique() == 1 and rows["patient"].nunique() >= len(SPLITS):
            raise InputError(f"{path} cannot be split, as its slide ids join all patients:{listed(clashes)}")
        rows["split"] = assign_splits(rows["group"], split_seed)
    manifest = _with_findings(path, rows, vocabulary, [*errors, *clashes, *warnings, *_leak_warnings(rows)])
    raters = {
        rater: pd.DataFrame(
            [form.known(said[number].of_rater(rater)) for number in rows.index],
            rows.index,
            list(form.layers),
            str,
        ).fillna("")
        for *_, rater in form.rater_columns(tuple(rows))
    }
    return replace(manifest, rejected=tuple(sorted(left_out)), raters=raters)


def cells_of(rows: pd.DataFrame, column: str) -> pd.Series:
    """Empty ones, if there is no such column."""
    return rows[column] if column in rows else pd.Series("", index=rows.index, dtype=str)


def _persons_captions(
    rows: pd.DataFrame, said: Mapping[int, Said], form: RowForm
) -> tuple[list[str], list[str]]:
    """Each row's caption without the model's own findings and without disputed ones, and warnings."""
    captions, problems = [], defaultdict(list)
    for number, typed, by_model in zip(
        rows.index, rows["caption"], cells_of(rows, "model_caption"), strict=True
    ):
        one, findings = said[number], form.known(said[number].agreed)
        is_as_typed = (findings, one.free_text) == (form.stated(typed), form.split(typed)[1])
        captions.append(typed if is_as_typed else form.caption(findings, one.free_text))
        found = form.problems(one)
        if by_model and not one:
            found.append(
                "only a model has captioned these, so they count as uncaptioned; accept or correct them"
            )
        if one.disputes:
            found.append(
                f"the raters disagree on the {' and '.join(one.disputes)}, which is left out until settled"
            )
        for problem in found:
            problems[problem].append(number)
    return captions, [f"{_numbers(numbers)}: {problem}" for problem, numbers in problems.items()]


def _with_findings(path: Path, rows: pd.DataFrame, vocabulary: Vocabulary, warnings: list[str]) -> Manifest:
    parsed = rows["caption"].map({text: vocabulary.parse(text) for text in rows["caption"].unique()})
    names = [layer.name for layer in vocabulary.layers]
    findings = pd.DataFrame(
        [one.findings for one in parsed], index=rows.index, columns=names, dtype=str
    ).fillna("")
    in_vocabulary = parsed.map(lambda one: bool(one.findings) and not one.faults).astype(bool)
    is_whole = parsed.map(lambda one: not one.problems).astype(bool)
    warnings += _caption_warnings(parsed[(rows["caption"] != "") & ~is_whole])
    warnings += vocabulary.how_to_add([words for one in parsed for words in one.new_words])
    return Manifest(path, rows, findings, vocabulary, in_vocabulary, tuple(warnings))


def read_captions(path: PathLike, split_seed: int = 0) -> Manifest:
    """A caption file in ImageCLEF's format as a manifest without images. A tenth is held out for validation."""
    rows = read_caption_lines(Path(path)).assign(slide="", patient="", path="", digest="")
    if faults := list(_row_faults(rows.assign(path=rows["image"]))):
        raise InputError(f"{path} has {len(faults)} problem(s):{listed(faults)}")
    # Copies of one caption stay together, or validation would reward learning by heart.
    rows["group"] = rows["caption"].str.casefold()
    rows["split"] = assign_splits(rows["group"], split_seed, shares=(0.9, 0.1))
    return _with_findings(Path(path), rows, Vocabulary.load(), [])


def listed(lines: list[str] | tuple[str, ...]) -> str:
    more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
    return "".join(f"\n  {line}" for line in [*lines[:_LISTED], *more])


def _numbers(index: Collection[int]) -> str:
    return f"row{'s' * (len(index) > 1)} {progress.first_few(index, 8)}"


def _misspelt_columns(rows: pd.DataFrame) -> Iterator[str]:
    for name in (name for name in _OPTIONAL if name not in rows):
        for heading in (heading for heading in rows if name in heading):
            yield f"the column '{heading}' is not used; rename it '{name}' if that is what it holds"


def _blank_spreadsheet_errors(rows: pd.DataFrame, columns: list[str]) -> list[str]:
    """Empty such cells, and say which they were."""
    warnings = []
    for column in (column for column in columns if column in rows):
        for error in filter(_SPREADSHEET_ERROR.fullmatch, rows[column].unique()):
            numbers = rows.index[rows[column] == error]
            rows.loc[numbers, column] = ""
            warnings.append(f"{_numbers(numbers)}: '{column}' holds the error {error}, and counts as empty")
    return warnings


def _patients_by_slide(rows: pd.DataFrame) -> pd.Series:
    """A patient that is typed in one row of a slide holds for all of them."""
    named = rows["patient"].where((rows["patient"] != "") & (rows["slide"] != ""))
    slides = rows["slide"].map(id_key)
    is_clear = named.map(id_key, na_action="ignore").groupby(slides).transform("nunique") == 1
    return rows["patient"].mask((rows["patient"] == "") & is_clear, named.groupby(slides).transform("first"))


def scan_ids(rows: pd.DataFrame) -> pd.Series:
    """The `source_id` that `patches` wrote. A column of the user's with that name may mean anything."""
    ids = cells_of(rows, "source_id")
    return ids.where(ids.str.fullmatch("f[0-9a-f]{11}"), "")


def _blocks(rows: pd.DataFrame) -> pd.Series:
    """Where the patient is known, it joins the slides of a block already, and many may have a block "A"."""
    return cells_of(rows, "block").where(rows["patient"] == "", "")


def _patient_faults(rows: pd.DataFrame) -> Iterator[str]:
    is_named, slides = rows["patient"] != "", rows["slide"].map(id_key)
    unknown = ~is_named & ~slides.isin(set(slides[is_named]) - {""})
    if is_named.any() and unknown.any():
        yield (
            f"{_numbers(rows.index[unknown])}: no patient. The column 'patient' is only partly filled, so one "
            "patient could land in two splits; fill it for every slide, with the slide's id if it is unknown"
        )


def _slide_clashes(rows: pd.DataFrame) -> Iterator[str]:
    """Whether these are two slides or a mistyped patient cannot be told, and parting one slide would leak."""
    known = rows[(rows["slide"] != "") & (rows["patient"] != "")]
    slides = known["slide"].map(id_key)
    is_shared = known["patient"].map(id_key).groupby(slides).transform("nunique") > 1
    for _, same in known[is_shared].groupby(slides):
        if (scans := scan_ids(same)).nunique() > 1 or not scans.iloc[0]:
            slide, patients = same["slide"].iloc[0], same["patient"].unique()
            yield (
                f"slide {slide} belongs to patients {progress.first_few(patients, 4)}, who are therefore one "
                f"group; if these are different slides, give each its own id, such as {patients[0]}-{slide}"
            )


def _digests(rows: pd.DataFrame, decode_images: bool) -> tuple[list[str], list[str]]:
    digests, faults = [], []
    for number, image, path in progress.track(rows[["image", "path"]].itertuples(), "Checking", len(rows)):
        digests.append("")
        try:
            if not image:
                raise InputError("no image is named")
            if not Path(path).is_file():
                raise InputError(f"{image} does not exist (paths are relative to the manifest)")
            digests[-1] = files.sha256(Path(path))
            if decode_images:
                read_image(path)
        except (InputError, OSError) as error:
            faults.append(f"row {number}: {error}")
    return digests, faults


def _row_faults(rows: pd.DataFrame) -> Iterator[str]:
    for _, same in rows[rows["path"].duplicated(keep=False) & (rows["image"] != "")].groupby("path"):
        yield f"{_numbers(same.index)}: {same['image'].iloc[0]} is repeated; keep one row"
    for number in rows.index[rows["caption"].str.len() > MAX_CAPTION_CHARACTERS]:
        yield f"row {number}: the caption is over {MAX_CAPTION_CHARACTERS} characters; shorten it"


def _split_faults(rows: pd.DataFrame) -> Iterator[str]:
    given = rows["split"] != ""
    if given.any() and not given.all():
        yield f"{_numbers(rows.index[~given])}: no split; fill the column for every row or for none"
    for name, unknown in rows[given & ~rows["split"].isin(SPLITS)].groupby("split"):
        yield f"{_numbers(unknown.index)}: the split '{name}' is not train, validation or test"
    rows = rows.assign(block=_blocks(rows))
    for column in ("patient", "block", "slide"):
        known = rows[rows["split"].isin(SPLITS) & (rows[column] != "")]
        ids = known[column].map(id_key)
        for _, same in known[known["split"].groupby(ids).transform("nunique") > 1].groupby(ids):
            places = " and ".join(f"{name} ({_numbers(part.index)})" for name, part in same.groupby("split"))
            yield f"{column} {same[column].iloc[0]} is in {places}; give it one split"


def _leak_warnings(rows: pd.DataFrame) -> Iterator[str]:
    if (alone := (rows["patient"] == "") & (rows["slide"] == "")).any():
        yield (
            f"{_numbers(rows.index[alone])}: no slide or patient. Patches of one slide in two splits "
            "make scores too high"
        )
    for _, same in rows[rows.groupby("digest")["split"].transform("nunique") > 1].groupby("digest"):
        yield f"{_numbers(same.index)}: identical files in different splits make scores too high"
    stems = rows["slide"].str.replace(r"-f[0-9a-f]{11}$", "", regex=True)
    for stem, same in rows[(stems != "") & (rows["patient"] == "")].groupby(stems):
        if same["group"].nunique() > 1:
            yield f"several scans are called {stem}; if they show the same skin, give them the same patient"
    scans = scan_ids(rows)
    for _, same in rows[(scans != "") & (rows["split"].groupby(scans).transform("nunique") > 1)].groupby(
        scans
    ):
        yield f"{_numbers(same.index)}: patches of one scan in different splits make scores too high"


def _caption_warnings(outside: pd.Series) -> Iterator[str]:
    """A caption with no finding at all is free text, which needs no list of corrections."""
    is_near = outside.map(lambda one: bool(one.findings)).astype(bool)
    if not is_near.all():
        yield f"{_numbers(outside.index[~is_near])}: free text, which trains but gives no findings"
    problems = outside[is_near].map(lambda one: "; ".join(one.problems))
    for problem, same in problems.groupby(problems, sort=False):
        yield f"{_numbers(same.index)}: {problem}"


def framing_of(rows: pd.DataFrame) -> dict[str, Any]:
    """The commonest value of each setting of field and framing, from the columns that `patches` wrote."""
    framing = {name: values.mode().tolist()[0] for name, values in _framing_stated(rows)}
    if round(framing.get("headroom", 0), 4) == round(_DEFAULT_HEADROOM, 4):  # the table has four digits
        framing["headroom"] = _DEFAULT_HEADROOM
    return framing


def framing_warnings(rows: pd.DataFrame, of_model: Mapping[str, Any]) -> Iterator[str]:
    framing = framing_of(rows)
    for name, values in _framing_stated(rows):
        if values.nunique() > 1:
            yield f"the patches differ in {name}: {', '.join(map(str, values.unique()[:4]))}"
        if of_model.get(name, framing[name]) != framing[name]:
            yield f"the patches have {name} {framing[name]}, but the model learnt from {of_model[name]}"


def _framing_stated(rows: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    for name in (name for name in (*_FRAMING_RANGES, *_FRAMING_CHOICES) if name in rows):
        if name in _FRAMING_RANGES:
            values = pd.to_numeric(rows[name].str.replace(",", "."), errors="coerce").astype(float)
            values = values[values.between(*_FRAMING_RANGES[name])]
        else:
            values = rows[name].str.lower().map(_FRAMING_CHOICES[name]).dropna()
        if len(values):
            yield name, values
