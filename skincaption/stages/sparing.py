"""What a captioner must not learn, or unlearn, from captions that say less than its vocabulary can.

A caption that lacks a layer gets a filler sentence, so that the others stand where the model will write them. The
filler is left out of the loss. But a layer that is hardly ever described would drift in fine-tuning, so there the
filler is the parent model's finding, and is learnt.

Plain fine-tuning also teaches that a finding which no caption states never occurs, so a model tuned on benign skin
would call carcinoma normal. So where a sentence could turn towards such a finding, the softmax is only over the
tokens that lead to stated ones. Were it over the other words too, the stated ones would rise together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from skincaption.data.manifest import Manifest
from skincaption.text.vocabulary import Vocabulary

# A layer with fewer training captions than this is held to what the parent model says.
_FEW_CAPTIONS = 20


@dataclass(frozen=True)
class Sentence:
    """`choices` has, for each of its tokens, all that are in the softmax there; or none, if that is whole."""

    tokens: Sequence[int]
    choices: Sequence[Sequence[int]] = ()
    is_scored: bool = True


def lacking_findings(known: Vocabulary, manifest: Manifest) -> dict[str, set[str]]:
    """By layer, the findings of both vocabularies that no training row states."""
    stated = manifest.findings[manifest.rows["split"] == "train"]
    before = {layer.name: set(layer.findings) for layer in known.layers}
    return {
        layer.name: before.get(layer.name, set()) & set(layer.findings) - set(stated[layer.name])
        for layer in manifest.vocabulary.layers
    }


def stated_choices(spelt: Mapping[str, Sequence[int]], finding: str, lacking: set[str]) -> list[list[int]]:
    """At each token of a finding's sentence, those that lead to stated findings, if another leads to lacking ones."""
    own, choices = spelt[finding], []
    for place, token in enumerate(own):
        ways = {name: tokens[place] for name, tokens in spelt.items() if tokens[:place] == own[:place]}
        needed = {following for name, following in ways.items() if name not in lacking}
        choices.append(sorted(needed | {token}) if set(ways.values()) - needed - {token} else [])
    return choices


def training_sentences(
    manifest: Manifest,
    rows: pd.DataFrame,
    sentences: Sequence[Sequence[Sequence[int]]],
    known: Vocabulary | None,
    parents_findings: Callable[[], Sequence[Mapping[str, str]]],
    writes_every_layer: bool,
) -> list[list[Sentence]]:
    """Those of each row. `sentences` has each layer's findings as tokens, and `known` is the parent's vocabulary."""
    rng, training = np.random.default_rng(0), manifest.findings[manifest.rows["split"] == "train"]
    before = {layer.name: layer.findings for layer in known.layers} if known else {}
    lacking, parents_findings = lacking_findings(known, manifest) if known else {}, cache(parents_findings)
    captions: list[list[Sentence]] = [[] for _ in rows.index]
    for layer, tokens in zip(manifest.vocabulary.layers, sentences, strict=True):
        name, spelt = layer.name, dict(zip(layer.findings, tokens, strict=True))
        count = (training[name] != "").sum()
        is_held = name in before and count < _FEW_CAPTIONS and (rows["split"] == "train").all()
        for place, (caption, finding) in enumerate(
            zip(captions, manifest.findings.loc[rows.index, name], strict=True)
        ):
            if finding in before.get(name, ()):
                caption.append(Sentence(spelt[finding], stated_choices(spelt, finding, lacking[name])))
            elif finding:  # a new one has to displace what the parent model says, so nothing is spared
                caption.append(Sentence(spelt[finding]))
            elif is_held and parents_findings()[place][name] in spelt:
                caption.append(Sentence(spelt[parents_findings()[place][name]]))
            elif count or writes_every_layer:  # at random, since the model may write any finding here
                caption.append(Sentence(tokens[int(rng.integers(len(tokens)))], is_scored=False))
    return captions


@dataclass(frozen=True, eq=False)
class Spared:
    """The third column of a `CaptionTrainer`'s batches, for captions that are padded to `length` tokens."""

    captions: Sequence[Sequence[Sentence]]
    length: int
    vocabulary_size: int

    def __len__(self) -> int:
        return len(self.captions)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        masks = np.zeros((len(indices), self.length - 1, self.vocabulary_size), bool)
        for mask, index in zip(masks, indices, strict=True):
            rest = mask[:-1]  # the last place is the end of a caption that was cut
            for sentence in self.captions[index]:
                own, rest = np.split(rest, [len(sentence.tokens)])
                own[...] = not sentence.is_scored
                for place, tokens in zip(own, sentence.choices, strict=False):
                    place[:] = bool(tokens)
                    place[tokens] = False
        return masks
