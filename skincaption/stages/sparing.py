"""Keeping, in fine-tuning, the findings that the new captions lack.

Plain training teaches that such a finding never occurs, so a model tuned on benign skin would call carcinoma
normal. The tokens that lead only to such findings are therefore left out of the softmax.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skincaption.data.manifest import Manifest
from skincaption.text.vocabulary import Vocabulary

# Token ids, for each finding of each layer.
Sentences = Sequence[Sequence[Sequence[int]]]


def lacking_findings(known: Vocabulary, manifest: Manifest) -> dict[str, set[str]]:
    """By layer, the findings of both vocabularies that no training row states."""
    stated = manifest.findings[manifest.rows["split"] == "train"]
    before = {layer.name: set(layer.findings) for layer in known.layers}
    return {
        layer.name: before.get(layer.name, set()) & set(layer.findings) - set(stated[layer.name])
        for layer in manifest.vocabulary.layers
    }


def spared_tokens(
    vocabulary: Vocabulary, sentences: Sentences, lacking: dict[str, set[str]]
) -> dict[tuple[int, ...], set[int]]:
    """For each beginning of a sentence, the next tokens that lead to lacking findings alone."""
    ways: dict[tuple[int, ...], dict[int, bool]] = {}
    for layer, spelt in zip(vocabulary.layers, sentences, strict=True):
        for finding, tokens in zip(layer.findings, spelt, strict=True):
            for end, token in enumerate(tokens):
                following = ways.setdefault(tuple(tokens[:end]), {})
                following[token] = following.get(token, True) and finding in lacking[layer.name]
    return {
        start: {token for token, is_lacking in following.items() if is_lacking}
        for start, following in ways.items()
    }


@dataclass(frozen=True, eq=False)
class Spared:
    """The third column of a `CaptionTrainer`'s batches. A row's own tokens are never spared.

    Nor is any token spared in the sentence of a `new` finding, which has to displace what the parent model says.
    """

    rows: np.ndarray
    spared: dict[tuple[int, ...], set[int]]
    new: set[tuple[int, ...]]
    full_stop: int
    vocabulary_size: int

    @classmethod
    def of(
        cls, rows: np.ndarray, known: Vocabulary, manifest: Manifest, sentences: Sentences, size: int
    ) -> "Spared":
        """For rows of tokens from `manifest`, when the parent model has learnt the vocabulary `known`."""
        before = {layer.name: layer.findings for layer in known.layers}
        new = {
            tuple(tokens)
            for layer, spelt in zip(manifest.vocabulary.layers, sentences, strict=True)
            for finding, tokens in zip(layer.findings, spelt, strict=True)
            if finding not in before.get(layer.name, ())
        }
        spared = spared_tokens(manifest.vocabulary, sentences, lacking_findings(known, manifest))
        return cls(rows, spared, new, sentences[0][0][-1], size)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        masks = np.zeros((len(indices), self.rows.shape[1] - 1, self.vocabulary_size), bool)
        for mask, row in zip(masks, self.rows[indices, 1:].tolist(), strict=True):
            start: tuple[int, ...] = ()
            for place, token in enumerate(row):
                mask[place, list(self.spared.get(start, set()) - {token})] = True
                if (*start, token) in self.new:
                    mask[place - len(start) : place + 1] = False
                start = () if token == self.full_stop else (*start, token)
        return masks
