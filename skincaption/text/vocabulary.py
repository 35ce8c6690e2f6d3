"""The controlled vocabulary: captions to findings per tissue layer, and back."""

import difflib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.settings.schema import Section, read_toml, validated

MAX_FINDINGS = 500
FIRST_HIGH_GRADE = 2
_ABSENT = "is not described"
_SKIN = Path(__file__).with_name("skin_vocabulary.toml")
# Words that are less like the nearest finding than this are something new, and not a slip of the hand.
_TYPO_LIKENESS = 0.7


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text.strip()):
            raise ValueError(f"'{text[:40]}' must be {rule}")
        return text.strip()

    return AfterValidator(check)


_Phrase = Annotated[
    str, _matching(r"(?=\W*\w)[^.;\n]{1,200}", "up to 200 characters of words, with no '.' or ';'")
]
_Name = Annotated[str, _matching(r"[a-z][a-z0-9_]*", "lower-case letters a to z, digits and '_'")]
_Words = tuple[str, ...]


def _words(text: str) -> _Words:
    """Case, spacing, hyphens and commas carry no meaning here; signs such as '?' and '+' do."""
    return tuple(re.findall(r"\w+|[^\w\s,\-\u2010-\u2015]", text.casefold()))


def _is_like(text: str, known: str) -> bool:
    return difflib.SequenceMatcher(None, text[:200], known.casefold()).ratio() >= _TYPO_LIKENESS


def _after(prefix: _Words, words: _Words) -> _Words | None:
    return words[len(prefix) :] if words[: len(prefix)] == prefix else None


class TissueLayer(Section):
    """One sentence of a caption: a subject, a verb, at most one modifier of each group, and a term."""

    name: _Name
    subject: _Phrase
    terms: Annotated[dict[_Phrase, _Phrase], Field(min_length=1)]
    modifiers: tuple[tuple[_Phrase, ...], ...] = ()
    graded: bool = False

    @cached_property
    def findings(self) -> dict[str, tuple[str, ...]]:
        """Every finding of this layer, with its parts: the modifiers and then the term."""
        findings = {}
        for *choices, term in itertools.product(*[("", *group) for group in self.modifiers], self.terms):
            chosen = [modifier for modifier in choices if modifier]
            findings[f"{' and '.join(chosen)} {term}".strip()] = (*chosen, term)
        return findings

    @cached_property
    def high_grades(self) -> tuple[str, ...]:
        """The findings that count as a lesion: those from a graded layer's third term on, so moderate or worse."""
        high = list(self.terms)[FIRST_HIGH_GRADE:] if self.graded else []
        return tuple(finding for finding, parts in self.findings.items() if parts[-1] in high)

    def sentence(self, finding: str) -> str:
        if finding not in self.findings:
            raise InputError(
                f"'{finding}' is no {self.name} finding. The nearest is '{self.nearest(finding)}'."
            )
        return f"{self.subject} {self.terms[self.findings[finding][-1]]} {finding}."

    def nearest(self, phrase: str) -> str:
        return difflib.get_close_matches(phrase[:200], self.findings, n=1, cutoff=0)[0]

    def match(self, words: _Words) -> str | None:
        """The finding that `words` state, with its modifiers in any order."""
        for term_words, term in self._term_words:
            head, tail = words[: -len(term_words)], words[-len(term_words) :]
            if tail == term_words and (chosen := self._modifiers_in(head)) is not None:
                return self._by_parts.get((*sorted(chosen), term))
        return None

    def _modifiers_in(self, words: _Words) -> list[str] | None:
        chosen: list[str] = []
        while words:
            if chosen and words[0] == "and":
                words = words[1:]
            for modifier_words, modifier in self._modifier_words:
                if (rest := _after(modifier_words, words)) is not None:
                    chosen.append(modifier)
                    words = rest
                    break
            else:
                return None
        return chosen

    @cached_property
    def _term_words(self) -> list[tuple[_Words, str]]:
        return sorted(((_words(term), term) for term in self.terms), key=lambda pair: -len(pair[0]))

    @cached_property
    def _modifier_words(self) -> list[tuple[_Words, str]]:
        modifiers = itertools.chain(*self.modifiers)
        return sorted(
            ((_words(modifier), modifier) for modifier in modifiers), key=lambda pair: -len(pair[0])
        )

    @cached_property
    def _by_parts(self) -> dict[tuple[str, ...], str]:
        return {(*sorted(parts[:-1]), parts[-1]): finding for finding, parts in self.findings.items()}

    @model_validator(mode="after")
    def _is_small_and_unambiguous(self) -> Self:
        count = len(self.terms) * math.prod(len(group) + 1 for group in self.modifiers)
        if count > MAX_FINDINGS:
            raise ValueError(f"'{self.name}' allows {count} findings, and the limit is {MAX_FINDINGS}")
        if len({_words(finding) for finding in self.findings}) < count:
            raise ValueError(f"two findings of '{self.name}' read alike: is a modifier also part of a term?")
        return self


@dataclass(frozen=True)
class ParsedCaption:
    """The findings that a caption states, by layer, and what in it lies outside the vocabulary.

    `new_words` has the layer and the words of each finding that is unknown and no typo. For a sentence of no
    layer, it has "" and that sentence.
    """

    findings: dict[str, str]
    problems: tuple[str, ...]
    new_words: tuple[tuple[str, str], ...] = ()

    @property
    def faults(self) -> list[str]:
        """Its problems, other than leaving a layer out."""
        return [problem for problem in self.problems if not problem.endswith(_ABSENT)]


class Vocabulary(Section):
    """The sentences that a caption may consist of, one for each tissue layer.

    Args:
        format_version: Of the vocabulary file.
        verbs: Further verbs that are read, beside each term's own.
        layers: Each has a `name`, and its `findings` as the keys of a dictionary.

    Example:
        >>> Vocabulary.load().parse("the epidermis shows full thickness dysplasia").findings
        {'epidermis': 'full-thickness dysplasia'}
    """

    format_version: Literal[1] = 1
    verbs: tuple[_Phrase, ...] = ()
    layers: Annotated[tuple[TissueLayer, ...], Field(min_length=1, max_length=12)]

    @classmethod
    def load(cls, path: PathLike | None = None) -> Self:
        """Read a vocabulary file.

        Args:
            path: By default, the skin vocabulary of Thomas et al.
        """
        file = _SKIN if path is None else Path(path)
        return validated(cls, read_toml(file), str(file))

    def parse(self, caption: str) -> ParsedCaption:
        """Read a caption's `findings` by layer, and its `problems`.

        Args:
            caption: In any case and spacing. A layer that is described twice, differently, gets no finding.
        """
        stated: dict[str, list[str]] = {layer.name: [] for layer in self.layers}
        mentioned, problems, new_words = set(), [], []
        for sentence in re.split(r"[.;]|\n(?=\s*(?i:the)\b)", caption):
            if not (words := _words(sentence)):
                continue
            layer, phrase = self._subject_and_phrase(words)
            if layer is None:
                nearest = self._nearest_opening(words)
                problems.append(f"'{sentence.strip()}' does not begin like '{nearest}'")
                if not _is_like(" ".join(words[: len(_words(nearest))]), nearest):
                    new_words.append(("", sentence.strip()))
                continue
            mentioned.add(layer.name)
            if finding := layer.match(phrase):
                stated[layer.name].append(finding)
            elif _is_like(text := " ".join(phrase), nearest := layer.nearest(text)):
                problems.append(f"'{text}' is no {layer.name} finding; the nearest is '{nearest}'")
            else:
                problems.append(f"'{text}' is no {layer.name} finding")
                new_words += [(layer.name, text)] * bool(text)
        problems += [f"the {name} is described twice" for name, found in stated.items() if len(found) > 1]
        problems += [f"the {name} {_ABSENT}" for name in stated if name not in mentioned]
        findings = {name: found[0] for name, found in stated.items() if len(set(found)) == 1}
        return ParsedCaption(findings, tuple(problems), tuple(new_words) if mentioned else ())

    def how_to_add(self, new_words: Sequence[tuple[str, str]]) -> list[str]:
        """Internal: one line of advice for the `new_words` of parsed captions, if there are any."""
        additions = [
            f'`"{words}" = "shows"` under the [layers.terms] of {layer}'
            if layer
            else f"a [[layers]] table with a name, a subject and terms for '{words[:60]}'"
            for layer, words in list(
                {(layer, layer and words): (layer, words) for layer, words in new_words}.values()
            )[:3]
        ]
        source = _SKIN if self == self.load() else "your vocabulary file"
        return [
            f"to teach a model what the vocabulary lacks, add {', and '.join(additions)} to a copy of {source}, and "
            'name the copy in a --config file, as `data.vocabulary = "copy.toml"`'
        ] * bool(additions)

    def stated_in(self, caption: str) -> dict[str, str]:
        """Internal: the findings of a request, which may leave layers out but must have no other fault."""
        parsed = self.parse(caption)
        if parsed.faults or not parsed.findings:
            example = self.layers[0].sentence(next(iter(self.layers[0].findings)))
            raise InputError(
                f"Cannot use the caption: {'; '.join(parsed.faults) or 'it is empty'}. Write, say, '{example}'"
            )
        return parsed.findings

    def format(self, findings: Mapping[str, str]) -> str:
        """Print a clean caption, in the order of the layers.

        Args:
            findings: Layer to finding, for some or all layers.
        """
        names = [layer.name for layer in self.layers]
        if unknown := [name for name in findings if name not in names]:
            raise InputError(f"There is no layer '{unknown[0]}'. The layers are {', '.join(names)}.")
        return " ".join(
            layer.sentence(findings[layer.name]) for layer in self.layers if layer.name in findings
        )

    def _subject_and_phrase(self, words: _Words) -> tuple[TissueLayer | None, _Words]:
        for opening, layer in self._openings.items():
            if (phrase := _after(opening, words)) is not None:
                return layer, phrase
        return None, ()

    def _nearest_opening(self, words: _Words) -> str:
        openings = [f"{layer.subject} {next(iter(layer.terms.values()))}" for layer in self.layers]
        return difflib.get_close_matches(" ".join(words[:4]).capitalize()[:60], openings, n=1, cutoff=0)[0]

    @cached_property
    def _openings(self) -> dict[_Words, TissueLayer]:
        openings = {
            _words(f"{layer.subject} {verb}"): layer
            for layer in self.layers
            for verb in (*layer.terms.values(), *self.verbs)
        }
        return dict(sorted(openings.items(), key=lambda item: -len(item[0])))

    @model_validator(mode="after")
    def _layers_differ(self) -> Self:
        names, subjects = (
            {layer.name for layer in self.layers},
            {_words(layer.subject) for layer in self.layers},
        )
        if min(len(names), len(subjects)) < len(self.layers):
            raise ValueError("each layer needs a name and a subject of its own")
        return self
