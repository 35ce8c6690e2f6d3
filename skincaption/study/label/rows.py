"""What a person has said of a patch, and the cells of its row that hold it."""

import re
from collections.abc import Mapping
from functools import cache

import pandas as pd

from skincaption.core.errors import InputError
from skincaption.data.layer_columns import captions_with_layers
from skincaption.data.manifest import is_rejected
from skincaption.text.vocabulary import Vocabulary

REJECTED, NOTE, FREE_TEXT = "rejected", "note", "free text"
LABELLED, AIDED, UNAIDED = "labelled", "with suggestions", "without suggestions"
MAX_TEXT = 4000
_RESERVED = ("image", "caption", "model_caption", "slide", REJECTED, NOTE, LABELLED)

Label = tuple[str, ...]


class RowForm:
    """A label has a text for each of `fields`: each layer's finding, then `REJECTED`, `NOTE` and `FREE_TEXT`.

    Free text is whatever in the caption is no finding. It is kept when the findings change.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._layers = vocabulary, {layer.name: layer for layer in vocabulary.layers}
        if taken := [name for name in self._layers if name in _RESERVED]:
            raise InputError(f"The vocabulary has a layer named like the column '{taken[0]}'. Rename it.")
        self.fields = (*self._layers, REJECTED, NOTE, FREE_TEXT)
        self.split = cache(self._split)

    def allows(self, field: str, text: str) -> bool:
        if field in self._layers:
            return not text or text in self._layers[field].findings
        return field in self.fields

    def labels(self, rows: pd.DataFrame) -> list[Label]:
        """Only what is a person's. Of a caption from `describe` that nobody confirmed, that is the corrections."""
        captions = captions_with_layers(rows, self._vocabulary)[0]
        by_model, typed = cells_of(rows, "model_caption"), cells_of(rows, "caption")
        is_models = unconfirmed(rows) | ((typed == "") & (by_model != ""))
        reasons = cells_of(rows, REJECTED).where(is_rejected(rows), "")
        labels = []
        for caption, suggested, reason, note in zip(
            *(
                cells.tolist()
                for cells in (captions, by_model.where(is_models, ""), reasons, cells_of(rows, NOTE))
            ),
            strict=True,
        ):
            (findings, text), (suggestions, _) = self.split(caption), self.split(suggested)
            own = ["" if one == other else one for one, other in zip(findings, suggestions, strict=True)]
            labels.append((*own, reason, note, "" if suggested else text))
        return labels

    def cells(self, row: Mapping[str, str], before: Label, after: Label, is_aided: bool) -> dict[str, str]:
        """The cells that must be written to turn the row's label from `before` into `after`."""
        label = dict(zip(self.fields, after, strict=True))
        changed = {field for field, was in zip(self.fields, before, strict=True) if label[field] != was}
        cells = {field: label[field] for field in (REJECTED, NOTE) if field in changed}
        if not changed - {REJECTED, NOTE}:
            return cells
        findings = {name: label[name] for name in self._layers if label[name]}
        caption = f"{self._vocabulary.format(findings)} {label[FREE_TEXT]}".strip()
        was_described = bool(row.get("model_caption"))
        cells |= {
            name: label[name] for name in self._layers if name in row and (name in changed or was_described)
        }
        # A table that is kept by layer stays so: a caption would overrule later corrections to its columns.
        if (
            was_described
            or row.get("caption")
            or label[FREE_TEXT]
            or not all(name in row for name in self._layers)
        ):
            cells["caption"] = caption
        how = AIDED if is_aided or row.get(LABELLED) == AIDED else UNAIDED
        return cells | {LABELLED: how if caption else ""}

    def _split(self, caption: str) -> tuple[tuple[str, ...], str]:
        """Each layer's finding or "", and the sentences that give none of them."""
        findings = self._vocabulary.parse(caption).findings
        others = [
            sentence
            for sentence in re.split(r"(?<=[.;])|(?=\n\s*(?i:the)\b)", caption)
            if not self._vocabulary.parse(sentence).findings.items() & findings.items()
        ]
        return tuple(findings.get(name, "") for name in self._layers), "".join(others).strip()


def unconfirmed(rows: pd.DataFrame) -> pd.Series:
    """Whether each row's caption is still the one that `describe` wrote."""
    captions = cells_of(rows, "caption")
    return (captions != "") & (captions == cells_of(rows, "model_caption")) & (cells_of(rows, LABELLED) == "")


def cells_of(rows: pd.DataFrame, column: str) -> pd.Series:
    return rows[column] if column in rows else pd.Series("", index=rows.index, dtype=str)
