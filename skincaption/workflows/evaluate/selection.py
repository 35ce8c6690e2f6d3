"""Which rows of a manifest a model may be judged on."""

from dataclasses import dataclass

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest
from skincaption.data.splits import SPLITS, split_name
from skincaption.inference.model import Model
from skincaption.store.bundle import SEEN_DIGITS
from skincaption.workflows.check import check_with

_FEW_GROUPS = 10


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


def select(path: PathLike, model: Model, split: str) -> Selection:
    split = split_name(split)
    if split not in (*SPLITS, "all"):
        raise InputError(f"There is no split '{split}'. Choose train, validation, test or all.")
    manifest = check_with(path, model.settings, model.vocabulary)
    rows = manifest.rows.sort_values("image")
    splits = {"all": rows} if split == "all" else {name: rows[rows["split"] == name] for name in SPLITS}
    if splits[split].empty:
        raise InputError(f"{path} has no {split} images. Choose another split, or 'all' for new data.")

    seen = {digest for digests in model.parts.bundle.seen.values() for digest in digests}
    seen_groups = rows["group"][rows["digest"].str[:SEEN_DIGITS].isin(seen)]
    notes = [warning for warning in manifest.warnings if "too high" in warning]
    unseen = "all" if split == "all" else "test"
    if split == unseen and (is_seen := splits[split]["group"].isin(seen_groups)).any():
        if is_seen.all():
            raise InputError(
                f"The model was trained or chosen on every slide in the '{split}' split of {path}. "
                "Use the manifest that it was trained with, or new data."
            )
        notes.append(f"{is_seen.sum()} images are left out: the model was trained or chosen on their slides")
        splits[unseen] = splits[unseen][~is_seen]
    if not seen:
        notes.append(
            "the model does not record which images it learnt from, so check that these are new to it"
        )
    if split != unseen:
        notes.append(f"the {split} split serves to fit or choose a model, so these figures are optimistic")
    if own := (splits[split]["caption"].replace("", None) == splits[split].get("model_caption", "")).sum():
        notes.append(
            f"{own} captions are as `describe` wrote them; unless someone checked them, these figures flatter"
        )
    if (groups := splits[split]["group"].nunique()) < _FEW_GROUPS:
        notes.append(f"with only {groups} independent group(s), intervals are too narrow or absent")
    return Selection(manifest, split, {name: part for name, part in splits.items() if len(part)}, notes)
