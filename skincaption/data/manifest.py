"""Reading a manifest: every fault is listed at once, with its row, before any work starts."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from skincaption.core import files, progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.images import read_image
from skincaption.data.layer_columns import captions_with_layers
from skincaption.data.splits import SPLITS, assign_splits, independent_groups, split_name
from skincaption.data.tables import read_caption_lines, read_table
from skincaption.text.vocabulary import Vocabulary

MAX_CAPTION_CHARACTERS = 5000
_OPTIONAL = ("caption", "slide", "patient", "split")
_LISTED = 50
_NOT_REJECTED = ("", "no", "n", "false", "f", "0", "0.0", "-", "none", "na", "n/a", "nan", "falsch", "faux")
# What a failed formula shows, in English and in the commonest translations.
_SPREADSHEET_ERROR = re.compile(r"#(N/A|N/D|N/B|NV|[A-Z¡¿][A-Z_/0]+[!?])|Err:\d{3}")


@dataclass(frozen=True)
class Manifest:
    """A valid manifest.

    `rows` is indexed by spreadsheet row. It has `image`, `caption`, `slide`, `patient` and `split`, and also
    `path` (absolute), `digest` (the file's SHA-256) and `group` (rows that are not independent share one).
    `findings` has the same index, a column for each layer, and "" where a caption states none.
    `rejected` has the numbers of the rows that were left out of both.
    """

    path: Path
    rows: pd.DataFrame
    findings: pd.DataFrame
    vocabulary: Vocabulary
    in_vocabulary: pd.Series
    warnings: tuple[str, ...]
    rejected: tuple[int, ...] = ()

    @property
    def is_controlled(self) -> bool:
        """Whether most captions keep to the vocabulary. If not, they are free text."""
        return bool(2 * self.in_vocabulary.sum() > (self.rows["caption"] != "").sum())

    @property
    def clean_captions(self) -> pd.Series:
        """Captions with one wording for each finding. Free text stays as it was typed."""
        captions = self.rows["caption"].copy()
        for number, findings in self.findings[self.in_vocabulary].to_dict("index").items():
            captions[number] = self.vocabulary.format(findings)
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
    warnings = list(_misspelt_columns(rows))
    read = [*_OPTIONAL, "rejected", *(layer.name for layer in vocabulary.layers)]
    errors = _blank_spreadsheet_errors(rows, read)
    rows["caption"], about_layers = captions_with_layers(rows, vocabulary)
    warnings += [f"{_numbers(numbers)}: {warning}" for warning, numbers in about_layers.items()]
    rows = rows.assign(**{name: "" for name in _OPTIONAL if name not in rows})
    rows["image"] = rows["image"].str.replace("\\", "/", regex=False)
    rows["path"] = [str((path.parent / image.replace("\0", "")).resolve()) for image in rows["image"]]
    rows["split"] = rows["split"].map(split_name) if keep_splits else ""
    for column in ("slide", "patient"):  # ids that look alike must not become two groups
        rows[column] = rows[column].str.normalize("NFKC").map(lambda text: " ".join(text.split()))
    rows["patient"] = _patients_by_slide(rows)

    rejected = rows.index[is_rejected(rows)]
    if len(rejected) == len(rows):
        raise InputError(
            f"Every row of {path} is rejected. Clear the column 'rejected' for those to be used."
        )
    if len(rejected):
        reasons = progress.first_few([f"'{text[:40]}'" for text in rows["rejected"][rejected].unique()], 3)
        warnings.append(f"{_numbers(rejected)}: {len(rejected)} rejected ({reasons}), and left out")
        rows = rows.drop(rejected)

    rows["digest"], unreadable = _digests(rows, decode_images)
    clashes = list(_slide_clashes(rows))
    if faults := [*unreadable, *_row_faults(rows), *_patient_faults(rows), *_split_faults(rows)]:
        notes = f"\nNote also:{listed([*errors, *clashes])}" if errors or clashes else ""
        raise InputError(f"{path} has {len(faults)} problem(s):{listed(faults)}{notes}")

    # Copies across given splits are reported below. They must not join a training group to a test group.
    scans = scan_ids(rows).where(rows["patient"] == "", "")
    links = {"digest": rows["digest"], "scan": scans}
    if (rows["split"] != "").any():
        links = {name: (rows["split"] + " " + ids).where(ids != "", "") for name, ids in links.items()}
        rows["group"] = independent_groups(rows.assign(**links))
    else:
        rows["group"] = independent_groups(rows.assign(**links))
        if clashes and rows["group"].nunique() == 1 and rows["patient"].nunique() >= len(SPLITS):
            raise InputError(f"{path} cannot be split, as its slide ids join all patients:{listed(clashes)}")
        rows["split"] = assign_splits(rows["group"], split_seed)
    manifest = _with_findings(path, rows, vocabulary, [*errors, *clashes, *warnings, *_leak_warnings(rows)])
    return replace(manifest, rejected=tuple(rejected))


def is_rejected(rows: pd.DataFrame) -> pd.Series:
    """For each row of a table, whether its `rejected` cell holds anything but a way of saying no."""
    if "rejected" not in rows:
        return pd.Series(False, index=rows.index)
    return ~rows["rejected"].str.casefold().isin(_NOT_REJECTED)


def _with_findings(path: Path, rows: pd.DataFrame, vocabulary: Vocabulary, warnings: list[str]) -> Manifest:
    parsed = rows["caption"].map({text: vocabulary.parse(text) for text in rows["caption"].unique()})
    names = [layer.name for layer in vocabulary.layers]
    findings = pd.DataFrame(
        [one.findings for one in parsed], index=rows.index, columns=names, dtype=str
    ).fillna("")
    in_vocabulary = parsed.map(lambda one: not one.problems).astype(bool)
    warnings += _caption_warnings(parsed[(rows["caption"] != "") & ~in_vocabulary])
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
    slides = rows["slide"].str.casefold()
    is_clear = named.str.casefold().groupby(slides).transform("nunique") == 1
    return rows["patient"].mask((rows["patient"] == "") & is_clear, named.groupby(slides).transform("first"))


def scan_ids(rows: pd.DataFrame) -> pd.Series:
    """The `source_id` that `patches` wrote. A column of the user's with that name may mean anything."""
    ids = rows["source_id"] if "source_id" in rows else pd.Series("", index=rows.index)
    return ids.where(ids.str.fullmatch("f[0-9a-f]{11}"), "")


def _patient_faults(rows: pd.DataFrame) -> Iterator[str]:
    is_named, slides = rows["patient"] != "", rows["slide"].str.casefold()
    unknown = ~is_named & ~slides.isin(set(slides[is_named]) - {""})
    if is_named.any() and unknown.any():
        yield (
            f"{_numbers(rows.index[unknown])}: no patient. The column 'patient' is only partly filled, so one "
            "patient could land in two splits; fill it for every slide, with the slide's id if it is unknown"
        )


def _slide_clashes(rows: pd.DataFrame) -> Iterator[str]:
    """Whether these are two slides or a mistyped patient cannot be told, and parting one slide would leak."""
    known = rows[(rows["slide"] != "") & (rows["patient"] != "")]
    slides = known["slide"].str.casefold()
    is_shared = known["patient"].str.casefold().groupby(slides).transform("nunique") > 1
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
    for column in ("patient", "slide"):
        known = rows[rows["split"].isin(SPLITS) & (rows[column] != "")]
        ids = known[column].str.casefold()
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
