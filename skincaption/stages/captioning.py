"""From image codes to `Caption`s."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from skincaption.core.batches import batches
from skincaption.core.errors import InputError
from skincaption.layers._backend import Tensor, in_graph
from skincaption.models import CaptionTransformer
from skincaption.models.sentences import FREE, choose_sentences, sentence_trees
from skincaption.settings.sections import CaptionerSettings
from skincaption.stages.calibration import tempered
from skincaption.text.tokenizer import Tokenizer, padded, whole_tokens
from skincaption.text.tokens import PADDING, UNKNOWN
from skincaption.text.vocabulary import Vocabulary

DECODINGS = ("greedy", "beam", "vocabulary")
_BATCH = 64


@dataclass(frozen=True)
class Caption:
    """A caption and, if the model learnt a controlled vocabulary, what it says of each tissue layer.

    Args:
        text: The whole caption.
        findings: Layer to finding. A layer whose sentence is ungrammatical is absent.
        confidence: Layer to the model's probability of that finding. It is calibrated on validation
            data, unless the first release trained the model.
        probabilities: Layer to the probability of each of its findings, given the earlier sentences.
        flag: Why the caption should not be trusted: "not upright", "no epidermis", or "unlike the training
            images" and in what way; else None. Only a model with the stage "familiarity" sets it.
        unsure: The layers whose finding has a calibrated probability under `captioner.sure_from`.

    Example:
        >>> (caption,) = sc.load().caption("patch.png")
        >>> list(caption.findings), round(sum(caption.probabilities["dermis"].values()), 3)
        (['keratin', 'epidermis', 'dermis'], 1.0)
    """

    text: str
    findings: dict[str, str] = field(default_factory=dict)
    confidence: dict[str, float] = field(default_factory=dict)
    probabilities: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)
    flag: str | None = None
    unsure: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text


class Captioner:
    """`sentences` holds the token ids of each finding of each layer, and is empty for free text.

    Codes are (n, rows, columns), or (n, views, ...). Only a vocabulary's probabilities use more than
    the first view. A layer's first grade is stated only if it is `cautions[layer]` times as likely as each from
    the third on.
    """

    def __init__(
        self,
        network: CaptionTransformer,
        tokenizer: Tokenizer,
        vocabulary: Vocabulary,
        sentences: list[list[list[int]]],
        settings: CaptionerSettings,
        temperatures: Mapping[str, float],
        cautions: Mapping[str, float],
    ) -> None:
        decoding, self._sure_from, self._temperatures = settings.decoding, settings.sure_from, temperatures
        self.network, self.tokenizer, self.vocabulary = network, tokenizer, vocabulary
        self.is_controlled = bool(sentences)
        self.decoding = "greedy" if decoding == "vocabulary" and not sentences else decoding
        margins = [
            temperatures.get(name, 1) * np.log(cautions[name]) if name in cautions else None
            for name in (layer.name for layer in vocabulary.layers)
        ]
        trees = sentence_trees(sentences, margins) if sentences else []
        self.choose = in_graph(lambda codes, given: choose_sentences(network, codes, trees, given))
        self._logits = in_graph(lambda codes, tokens: network((codes, tokens)))
        self._attention = in_graph(network.attention)
        self._known_pieces = {
            layer.sentence(finding): piece
            for layer, pieces in zip(vocabulary.layers, sentences, strict=False)
            for finding, piece in zip(layer.findings, pieces, strict=True)
        }

    def caption(self, codes: np.ndarray, decoding: str | None = None, beams: int = 4) -> list[Caption]:
        decoding = decoding or self.decoding
        if decoding not in DECODINGS:
            raise InputError(f"There is no decoding '{decoding}'. Choose from {', '.join(DECODINGS)}.")
        if decoding == "vocabulary" and not self.is_controlled:
            raise InputError("This model learnt free text, not a vocabulary. Use greedy or beam decoding.")
        return [
            caption
            for batch in batches(_with_views(codes), _BATCH)
            for caption in self._caption_batch(batch, decoding, beams)
        ]

    def tokens(self, captions: Sequence[str]) -> np.ndarray:
        return self.tokenizer.encode(captions, self.network.max_tokens)

    def token_accuracy(self, codes: np.ndarray, tokens: np.ndarray) -> float:
        return teacher_forced_accuracy(self._logits, _with_views(codes)[:, 0], tokens)

    def search(self, codes: Tensor, decoding: str, beams: int = 4) -> Tensor:
        return self.network.generate(codes[:, 0], beams if decoding == "beam" else 1)

    def attention(self, codes: np.ndarray, captions: Sequence[Caption]) -> list[list[tuple[str, np.ndarray]]]:
        """For each image, its first three sentences, each with the last block's attention while writing it.

        In a controlled vocabulary only the finding's own words count, not the template's.
        """
        sentences = [re.split(r"(?<=\.) ", caption.text)[:3] for caption in captions]
        pieces = [[self._pieces(sentence) for sentence in caption] for caption in sentences]
        rows = [[token for piece in caption for token in piece] for caption in pieces]
        tokens = padded(rows, self.network.max_tokens)
        codes = _with_views(codes)[:, 0]
        side, results = codes.shape[1] // self.network.merge_codes, []
        for weights, *caption in zip(
            np.asarray(self._attention(codes, tokens)), sentences, pieces, strict=True
        ):
            maps, end = [], 0
            for sentence, piece in zip(*caption, strict=True):
                start, end = end, end + len(piece)
                own = weights[start:end]
                if self.is_controlled and (stated := self.vocabulary.parse(sentence).findings):
                    own = own[-1 - len(whole_tokens(*stated.values())) : -1]
                maps += [(sentence, own.mean(axis=0).reshape(side, side))] if len(own) else []
            results.append(maps)
        return results

    def _pieces(self, sentence: str) -> list[int]:
        """Splitting text imports keras-nlp, which takes seconds."""
        return self._known_pieces.get(sentence) or self.tokenizer.split([sentence])[0]

    def _caption_batch(self, codes: np.ndarray, decoding: str, beams: int) -> list[Caption]:
        if decoding == "vocabulary":
            return self._within_vocabulary(codes, [{}] * len(codes))

        tokens = np.asarray(self.search(codes, decoding, beams))
        texts = [self.tokenizer.decode(row) for row in tokens]
        if not self.is_controlled:
            return [Caption(text) for text in texts]
        stated = [self.vocabulary.parse(text).findings for text in texts]
        return [
            self._scored(text, findings, scored.probabilities)
            for text, findings, scored in zip(
                texts, stated, self._within_vocabulary(codes, stated), strict=True
            )
        ]

    def _within_vocabulary(self, codes: np.ndarray, stated: list[dict[str, str]]) -> list[Caption]:
        names = {layer.name: list(layer.findings) for layer in self.vocabulary.layers}
        given = [
            [names[layer].index(one[layer]) if layer in one else FREE for layer in names] for one in stated
        ]
        choices, by_layer = self.choose(codes, np.array(given, np.int32))
        captions = []
        for chosen, *shares in zip(np.asarray(choices), *map(np.asarray, by_layer), strict=True):
            findings = {layer: names[layer][index] for layer, index in zip(names, chosen, strict=True)}
            probabilities = {
                layer: dict(
                    zip(names[layer], tempered(row, self._temperatures.get(layer, 1)).tolist(), strict=True)
                )
                for layer, row in zip(names, shares, strict=True)
            }
            captions.append(self._scored(self.vocabulary.format(findings), findings, probabilities))
        return captions

    def _scored(
        self, text: str, findings: dict[str, str], probabilities: dict[str, dict[str, float]]
    ) -> Caption:
        confidence = {layer: probabilities[layer][finding] for layer, finding in findings.items()}
        unsure = [
            layer for layer in findings if layer in self._temperatures and confidence[layer] < self._sure_from
        ]
        return Caption(text, findings, confidence, probabilities, unsure=tuple(unsure))


def _with_views(codes: np.ndarray) -> np.ndarray:
    return codes[:, None] if codes.ndim == 3 else codes


def sentence_tokens(tokenizer: Tokenizer, vocabulary: Vocabulary) -> list[list[list[int]]] | None:
    """The token ids of each finding of each layer, or None if the tokenizer lacks a word."""
    layers = [tokenizer.split([*map(layer.sentence, layer.findings)]) for layer in vocabulary.layers]
    return None if any(UNKNOWN in sentence for layer in layers for sentence in layer) else layers


def teacher_forced_accuracy(logits: Callable[..., Tensor], inputs: np.ndarray, tokens: np.ndarray) -> float:
    """The share of tokens predicted from the true ones before them. An unknown word is never right."""
    right = 0
    for given, batch in zip(batches(inputs, _BATCH), batches(tokens, _BATCH), strict=True):
        predicted = np.argmax(logits(given, batch[:, :-1]), axis=-1)
        right += np.sum((predicted == batch[:, 1:]) & (predicted > UNKNOWN))
    return float(right / np.sum(tokens[:, 1:] != PADDING))
