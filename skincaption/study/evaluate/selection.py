"""Which rows of a manifest a model may be judged on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.framing import framing_warnings
from skincaption.data.manifest import Manifest
from skincaption.data.splits import SPLITS, split_name
from skincaption.model import Model
from skincaption.run.check import check_with
from skincaption.store.bundle import SEEN_DIGITS, Bundle
from skincaption.store.subjects import is_among

_FEW_GROUPS = 10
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
    rows, bundles = manifest.rows.sort_values("image"), [model.parts.bundle for model in models]
    splits = {"all": rows} if split == "all" else {name: rows[rows["split"] == name] for name in SPLITS}
    if splits[split].empty:
        raise InputError(f"{path} has no {split} images. Choose another split, or 'all' for new data.")

    notes = [warning for warning in manifest.warnings if "too high" in warning]
    if split not in ("test", "all"):
        notes.append(f"the {split} split serves to fit or choose a model, so these figures are optimistic")
    elif (is_seen := seen_by(bundles, rows)[splits[split].index]).any():
        if include_seen:
            notes.append(
                f"the model was trained or chosen on the slides of {is_seen.sum()} images, so these figures flatter"
            )
        elif is_seen.all():
            raise InputError(
                f"The model was trained or chosen on every slide in the '{split}' split of {path}. Use the manifest "
                f"that it was trained with, or new data. {_SAME_IDS.capitalize()}."
            )
        else:
            notes.append(
                f"{is_seen.sum()} images are left out: the model was trained or chosen on their slides; {_SAME_IDS}"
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
        [*dict.fromkeys(notes), *cautions(splits[split])],
    )


def seen_by(bundles: Sequence[Bundle], rows: pd.DataFrame) -> pd.Series:
    """For each row, whether one of the models has met an image, slide, scan or patient of its group."""
    images = {digest for bundle in bundles for digests in bundle.seen.values() for digest in digests}
    is_met = rows["digest"].str[:SEEN_DIGITS].isin(images)
    for bundle in bundles:
        is_met |= is_among(rows, bundle.subjects)
    return rows["group"].isin(rows["group"][is_met])


def cautions(rows: pd.DataFrame) -> Iterator[str]:
    if own := (rows["caption"].replace("", None) == rows.get("model_caption", "")).sum():
        yield f"{own} captions are as `describe` wrote them; unless someone checked them, these figures flatter"
    captioned = rows["group"][rows["caption"] != ""]
    if (groups := (captioned if len(captioned) else rows["group"]).nunique()) < _FEW_GROUPS:
        kind = "captioned" if groups < rows["group"].nunique() else "independent"
        yield f"with only {groups} {kind} group(s), intervals are too narrow or absent"
