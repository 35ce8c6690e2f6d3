"""From image codes to `Caption`s."""

from dataclasses import dataclass, field

import numpy as np

from skincaption.errors import InputError
from skincaption.grammar import Vocabulary
from skincaption.layers._backend import in_graph
from skincaption.models import CaptionTransformer
from skincaption.models.sentences import FREE, choose_sentences, sentence_trees
from skincaption.tokenizer import Tokenizer

DECODINGS = ("greedy", "beam", "vocabulary")


@dataclass(frozen=True)
class Caption:
    """A caption and, if the model learnt a controlled vocabulary, what it says of each tissue layer.

    Attributes:
        findings: Layer to finding. A layer whose sentence is ungrammatical is absent.
        confidence: Layer to the model's probability of that finding. It is not calibrated.
        probabilities: Layer to the probability of each of its findings, given the earlier sentences.
    """

    text: str
    findings: dict[str, str] = field(default_factory=dict)
    confidence: dict[str, float] = field(default_factory=dict)
    probabilities: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.text


class Captioner:
    """`sentences` holds the token ids of each finding of each layer, and is empty for free text."""

    def __init__(
        self,
        network: CaptionTransformer,
        tokenizer: Tokenizer,
        vocabulary: Vocabulary,
        sentences: list[list[list[int]]],
        decoding: str,
    ) -> None:
        self.network, self.tokenizer, self.vocabulary = network, tokenizer, vocabulary
        self.is_controlled = bool(sentences)
        self.decoding = "greedy" if decoding == "vocabulary" and not sentences else decoding
        trees = sentence_trees(sentences) if sentences else []
        self._choose = in_graph(lambda codes, given: choose_sentences(network, codes, trees, given))

    def caption(self, codes: np.ndarray, decoding: str | None = None, beams: int = 4) -> list[Caption]:
        decoding = decoding or self.decoding
        if decoding not in DECODINGS:
            raise InputError(f"There is no decoding '{decoding}'. Choose from {', '.join(DECODINGS)}.")
        if decoding == "vocabulary":
            if not self.is_controlled:
                raise InputError(
                    "This model learnt free text, not a vocabulary. Use greedy or beam decoding."
                )
            return self._within_vocabulary(codes, [{}] * len(codes))

        tokens = np.asarray(self.network.generate(codes, beams if decoding == "beam" else 1))
        texts = [self.tokenizer.decode(row) for row in tokens]
        if not self.is_controlled:
            return [Caption(text) for text in texts]
        stated = [self.vocabulary.parse(text).findings for text in texts]
        return [
            Caption(
                text, findings, {layer: scored.confidence[layer] for layer in findings}, scored.probabilities
            )
            for text, findings, scored in zip(
                texts, stated, self._within_vocabulary(codes, stated), strict=True
            )
        ]

    def _within_vocabulary(self, codes: np.ndarray, stated: list[dict[str, str]]) -> list[Caption]:
        names = {layer.name: list(layer.findings) for layer in self.vocabulary.layers}
        given = [
            [names[layer].index(one[layer]) if layer in one else FREE for layer in names] for one in stated
        ]
        choices, by_layer = self._choose(codes, np.array(given, np.int32))
        captions = []
        for chosen, *shares in zip(np.asarray(choices), *map(np.asarray, by_layer), strict=True):
            findings = {layer: names[layer][index] for layer, index in zip(names, chosen, strict=True)}
            probabilities = {
                layer: dict(zip(names[layer], row.tolist(), strict=True))
                for layer, row in zip(names, shares, strict=True)
            }
            confidence = {layer: probabilities[layer][finding] for layer, finding in findings.items()}
            captions.append(Caption(self.vocabulary.format(findings), findings, confidence, probabilities))
        return captions
