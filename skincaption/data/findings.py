"""Whose findings a row of a manifest holds, and the cells that say so.

`caption` and the layers' cells show what stands, and are also where a person types. `model_caption` and
`saved_caption` record what was last written there, so whatever differs from them is a person's. A row thus explains
itself: it can be sorted, copied to another table, or saved from an old copy.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from skincaption.core.errors import InputError
from skincaption.text.vocabulary import Vocabulary

REJECTED, NOTE, FREE_TEXT = "rejected", "note", "free text"
LABELLED, AIDED, UNAIDED = "labelled", "with suggestions", "without suggestions"
# Whose a layer's finding is. EARLIER is a person's, for the same place in an earlier cutting.
PERSON, RATERS, DISPUTED, EARLIER, MODEL = "person", "raters", "disputed", "earlier", "model"
_RESERVED = ("image", "caption", "model_caption", "saved_caption", "slide", REJECTED, NOTE, LABELLED)
_NO_CAPTION = "(none)"
_ACCEPTED = ("yes", "y", "true", "1", "x")
_NOT_REJECTED = ("", "no", "n", "false", "f", "0", "0.0", "-", "none", "na", "n/a", "nan", "falsch", "faux")

Row = Mapping[str, str]
Findings = dict[str, str]


@dataclass
class Said:
    """What people have said of one patch. A finding that was typed may lie outside the vocabulary.

    `findings` are those of a person with no rater's name, and settle any dispute. `raters` has findings by layer
    and then by rater. `overruled` has the layers' cells that contradict a typed caption.
    """

    findings: Findings = field(default_factory=dict)
    raters: dict[str, dict[str, str]] = field(default_factory=dict)
    free_text: str = ""
    overruled: Findings = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.findings or self.raters or self.free_text)

    @property
    def disputes(self) -> dict[str, dict[str, str]]:
        return {
            layer: given
            for layer, given in self.raters.items()
            if len(set(given.values())) > 1 and layer not in self.findings
        }

    @property
    def agreed(self) -> Findings:
        """The findings that are settled, or that no rater disputes."""
        undisputed = {layer: min(given.values()) for layer, given in self.raters.items()}
        return {layer: one for layer, one in undisputed.items() if layer not in self.disputes} | self.findings

    def give(self, layer: str, finding: str, rater: str = "") -> None:
        """An empty `finding` takes one back. Without a `rater`, one that the raters agree on stays theirs."""
        if rater:
            given = {
                name: one for name, one in (self.raters.pop(layer, {}) | {rater: finding}).items() if one
            }
            self.raters |= {layer: given} if given else {}
            return
        self.findings.pop(layer, None)
        if finding and finding != self.agreed.get(layer):
            self.findings[layer] = finding

    def of_rater(self, rater: str) -> Findings:
        return {layer: given[rater] for layer, given in self.raters.items() if rater in given}


class RowForm:
    """Reads and writes the findings of rows, in one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.layers = vocabulary, {layer.name: layer for layer in vocabulary.layers}
        if taken := [name for name in self.layers if name in _RESERVED]:
            raise InputError(f"The vocabulary has a layer named like the column '{taken[0]}'. Rename it.")
        self.fields = (*self.layers, REJECTED, NOTE, FREE_TEXT)
        self.split, self._finding_in = cache(self._split), cache(self._read_cell)
        self._rater_columns = cache(self.rater_columns)

    def stated(self, caption: str) -> Findings:
        return {name: one for name, one in zip(self.layers, self.split(caption)[0], strict=True) if one}

    def known(self, findings: Findings) -> Findings:
        return {name: one for name, one in findings.items() if one in self.layers[name].findings}

    def caption(self, findings: Findings, free_text: str) -> str:
        return f"{self.vocabulary.format(self.known(findings))} {free_text}".strip()

    def rater_columns(self, columns: tuple[str, ...]) -> list[tuple[str, str, str]]:
        """Each column LAYER_rater_NAME, with its layer and its rater."""
        parts = ((column, *column.partition("_rater_")[::2]) for column in columns)
        return [(column, layer, rater) for column, layer, rater in parts if layer in self.layers and rater]

    def read(self, row: Row) -> Said:
        by_model = row.get("model_caption", "")
        saved = row.get("saved_caption") or by_model
        caption, said = row.get("caption", saved), Said()
        whose = {name: row.get(f"{name}_by", "").casefold() for name in self.layers}
        if any(whose.values()):
            is_accepted = row.get(LABELLED, "").casefold() in _ACCEPTED
        else:  # with nothing to tell its layers apart, a caption is one writer's
            is_accepted = caption != by_model or is_yes(row.get(LABELLED, ""))

        for name, was, in_caption in zip(
            self.layers, self.split(saved)[0], self.split(caption)[0], strict=True
        ):
            in_cell = self._finding_in(name, row.get(name, ""))
            if in_caption not in ("", was):
                said.findings[name] = in_caption
                if in_cell not in ("", was, in_caption):
                    said.overruled[name] = row[name]
            elif in_cell not in ("", was):
                said.findings[name] = in_cell
            elif in_caption and (is_accepted or whose[name] == PERSON):
                is_cleared = whose[name] == PERSON and row.get(name) == ""
                if not is_cleared:
                    said.findings[name] = in_caption
        for column, name, rater in self._rater_columns(tuple(row)):
            if finding := self._finding_in(name, row[column]):
                said.raters.setdefault(name, {})[rater] = finding
        if is_accepted or self.split(caption)[1] != self.split(by_model)[1]:
            said.free_text = self.split(caption)[1]
        return said

    def standing(self, said: Said, by_model: str, earlier: Findings) -> tuple[Findings, dict[str, str]]:
        """For each layer, the finding that stands or "", and whose that is."""
        # A sentence such as "The dermis shows a carcinoma" gives no finding, yet it overrules the model.
        reworded = {
            name: ""
            for sentence in filter(None, re.split(r"[.;]\s*", said.free_text.casefold()))
            for name, layer in self.layers.items()
            if sentence.startswith(layer.subject.casefold())
        }
        weakest_first = [
            (MODEL, self.stated(by_model)),
            (EARLIER, earlier),
            (PERSON, reworded),
            (RATERS, said.agreed),
            (DISPUTED, dict.fromkeys(said.disputes, "")),
            (PERSON, said.findings),
        ]
        findings, whose = dict.fromkeys(self.layers, ""), dict.fromkeys(self.layers, "")
        for source, given in weakest_first:
            findings |= given
            whose |= dict.fromkeys(given, source)
        return findings, whose

    def cells(self, row: Row, said: Said, by_model: str, earlier: Findings) -> dict[str, str]:
        """The cells from which `read` gives back `said`. A cell that means the right thing keeps its wording."""
        findings, whose = self.standing(said, by_model, earlier)
        caption = self.caption(findings, said.free_text) if said or earlier else by_model
        is_shared = bool(by_model or earlier or said.raters) or any(
            f"{name}_by" in row for name in self.layers
        )
        cells = {"model_caption": by_model} if by_model or "model_caption" in row else {}
        # A table that is kept by layer stays so: a caption would overrule later corrections to its columns.
        is_by_layer = not (row.get("caption") or said.free_text) and all(name in row for name in self.layers)
        if is_shared or (not is_by_layer and self.split(row.get("caption", "")) != self.split(caption)):
            cells["caption"] = caption
        for name, finding in findings.items():
            if name in row:
                cells[name] = row[name] if self._finding_in(name, row[name]) == finding else finding
            elif is_shared:
                cells[name] = finding
        if is_shared:
            cells |= {f"{name}_by": source for name, source in whose.items()}
            cells["saved_caption"] = "" if caption == by_model else caption or _NO_CAPTION
        if said.overruled:
            notes = [f"{name} was also typed as '{text}'" for name, text in said.overruled.items()]
            cells[NOTE] = "; ".join(filter(None, [row.get(NOTE), *notes]))
        return cells

    def problems(self, said: Said) -> list[str]:
        """What was typed in the layers' cells and is not used."""
        problems = []
        of_raters = [(name, text) for name, given in said.raters.items() for text in given.values()]
        for name, text in [*said.findings.items(), *said.overruled.items(), *of_raters]:
            if self._finding_in(name, text) not in self.layers[name].findings:
                problems.append(
                    f"the column '{name}' holds '{text[:60]}', which is not one finding, and is not used; "
                    f"the nearest is '{self.layers[name].nearest(text)}'"
                )
            elif said.overruled.get(name) == text:
                problems.append(f"the column '{name}' differs from the caption, which is used")
        return problems

    def _split(self, caption: str) -> tuple[tuple[str, ...], str]:
        """Each layer's finding or "", and the sentences that give none of them."""
        findings = self.vocabulary.parse(caption).findings
        others = [
            sentence
            for sentence in re.split(r"(?<=[.;])|(?=\n\s*(?i:the)\b)", caption)
            if not self.vocabulary.parse(sentence).findings.items() & findings.items()
        ]
        return tuple(findings.get(name, "") for name in self.layers), "".join(others).strip()

    def _read_cell(self, name: str, cell: str) -> str:
        """The finding, if the cell holds one and nothing else; otherwise its text."""
        layer = self.layers[name]
        for sentence in (f"{layer.subject} {next(iter(layer.terms.values()))} {cell}", cell) if cell else ():
            if list(self.stated(sentence)) == [name] and not self.split(sentence)[1]:
                return self.stated(sentence)[name]
        return cell


def is_yes(cell: str) -> bool:
    """Whether a cell such as `rejected` holds anything but a way of saying no."""
    return cell.casefold() not in _NOT_REJECTED
