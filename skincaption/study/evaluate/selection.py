"""Which rows of a manifest a model may be judged on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest, framing_warnings
from skincaption.data.splits import SPLITS, split_name
from skincaption.metrics.agreement import FEWEST_GROUPS
from skincaption.model import Model
from skincaption.run.train import check_with
from skincaption.store.bundle import Bundle, seen_by, subjects_of

_SAME_IDS = "if they only share ids with its training slides or patients, pass --include-seen"


@dataclass(frozen=True)
class Selection:
    """`splits` has the usable rows of each split, and `notes` what a reader of the figures must know."""

    manifest: Manifest
    split: str
    splits: dict[str, pd.DataFrame]
    notes: list[str]

    @property
    def rows(self) -> pd.DataFrame:
        return self.splits[self.split]

    @property
    def training(self) -> pd.DataFrame:
        return self.splits.get("train", self.rows.iloc[:0])

    @property
    def captioned(self) -> pd.DataFrame:
        return self.rows[self.rows["caption"] != ""]


def select(path: PathLike, models: Sequence[Model], split: str, include_seen: bool = False) -> Selection:
    """Rows that are new to all of `models`. The first one's settings and vocabulary read the manifest."""
    split = split_name(split)
    if split not in (*SPLITS, "all"):
        raise InputError(f"There is no split '{split}'. Choose train, validation, test or all.")
    manifest = check_with(path, models[0].settings, models[0].vocabulary)
    rows, bundles = manifest.rows.sort_values("image"), [model.bundle for model in models]
    splits = {"all": rows} if split == "all" else {name: rows[rows["split"] == name] for name in SPLITS}
    if splits[split].empty:
        raise InputError(f"{path} has no {split} images. Choose another split, or 'all' for new data.")

    notes = [warning for warning in manifest.warnings if "too high" in warning]
    if split not in ("test", "all"):
        notes.append(f"the {split} split serves to fit or choose a model, so these figures are optimistic")
    elif (is_seen := seen_by(bundles, rows)[splits[split].index]).any():
        is_parent = split == "test" and all(_was_trained_with(bundle, rows) for bundle in bundles)
        who = "the parent of this fine-tuned model" if is_parent else "the model"
        if include_seen:
            notes.append(
                f"{who} was trained or chosen on the slides of {is_seen.sum()} images, so these figures flatter"
            )
        elif is_seen.all():
            advice = (
                "Use new slides" if is_parent else "Use the manifest that it was trained with, or new slides"
            )
            raise InputError(
                f"{who.capitalize()} was trained or chosen on every slide in the '{split}' split of {path}. "
                f"{advice}. {_SAME_IDS.capitalize()}."
            )
        else:
            notes.append(
                f"{is_seen.sum()} images are left out: {who} was trained or chosen on their slides; {_SAME_IDS}"
            )
            splits[split] = splits[split][~is_seen]
    if not all(any(bundle.seen.values()) for bundle in bundles):
        notes.append(
            "the model does not record which images it learnt from, so check that these are new to it"
        )
    for bundle in bundles:
        notes += framing_warnings(splits[split], bundle.framing)
    return Selection(
        manifest,
        split,
        {name: part for name, part in splits.items() if len(part)},
        [*dict.fromkeys(notes), *cautions(manifest, splits[split])],
    )


def _was_trained_with(bundle: Bundle, rows: pd.DataFrame) -> bool:
    """Whether its own run had just these splits. Only a parent can then have met the test slides."""
    own = subjects_of(rows[rows["split"].isin(("train", "validation"))])
    return bool(own) and own.keys() <= bundle.subjects.keys()


def cautions(manifest: Manifest, rows: pd.DataFrame) -> Iterator[str]:
    captioned = rows[rows["caption"] != ""]
    if "labelled" in rows and (aided := (captioned["labelled"] == "with suggestions").sum()):
        yield (
            f"{aided} of {len(captioned)} captions were labelled with a model's suggestions in view, which flatters "
            "that model and those like it"
        )
    if manifest.is_controlled:
        for layer, stated in manifest.findings.loc[rows.index].items():
            if len(found := set(stated) - {""}) == 1:
                yield f"the {layer} is always '{found.pop()}', so it has no balanced accuracy and is not in the mean"
    if (groups := (captioned if len(captioned) else rows)["group"].nunique()) < FEWEST_GROUPS:
        kind = "captioned" if groups < rows["group"].nunique() else "independent"
        yield f"with only {groups} {kind} group(s), there are no intervals"
