"""The stage "captioner": the transformer from image codes or features to a `Caption`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.batches import batches
from skincaption.core.errors import InputError
from skincaption.data.manifest import Manifest
from skincaption.data.masks import LAYERS
from skincaption.settings.config import Settings
from skincaption.stages.image_features import image_features
from skincaption.stages.sparing import Sentence, Spared, training_sentences
from skincaption.stages.stage import Stage, Tensor, stored_words_remark, traced
from skincaption.text import END, PADDING, UNKNOWN
from skincaption.text.tokenizer import Tokenizer, padded, whole_tokens
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import keras

    from skincaption.stages.batch import Batch
    from skincaption.stages.job import Column, Job

DECODINGS = ("greedy", "beam", "vocabulary")
# The arguments of a `CaptionTransformer` that are settings.
CAPTIONER_KEYS = {
    "blocks",
    "width",
    "feed_forward",
    "heads",
    "dropout",
    "max_tokens",
    "mask_code_zero",
    "merge_codes",
}
_BATCH = 64
_TEMPERATURES = np.exp(np.linspace(-1.5, 2.5, 81))
# Of a temperature's logarithm. Without this prior, a few validation images that are all right would ask for certainty.
_PRIOR_DEVIATION = 0.35
# With its usual epsilon, Adam takes full steps even where the parent is right already, and so forgets.
_TUNING_EPSILON = 1e-5


@dataclass(frozen=True)
class Caption:
    """A caption and, if the model learnt a controlled vocabulary, what it says of each tissue layer.

    Args:
        text: The whole caption.
        findings: Layer to finding. A layer whose sentence is ungrammatical is absent.
        confidence: Layer to the model's probability of that finding. Training calibrates it on validation data.
        probabilities: Layer to the probability of each of its findings, given the earlier sentences.
        flag: Why the caption should not be trusted: "not upright", "no epidermis", or "unlike the training
            images" and in what way; else None. Only a model with the stage "familiarity" sets it.
        unsure: The layers whose finding has a calibrated probability under `captioner.sure_from`. High
            grades count together, so a lesion can be sure while its grade is not.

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


class Captioner(Stage):
    """Its inputs are (n, rows, columns), or (n, views, ...). Only a vocabulary's probabilities use further views."""

    name = "captioner"
    needs_captions = True
    learns_from = ("caption", "content")

    class Record(Stage.Record):
        """
        Attributes:
            sentences: The token ids of each finding of each layer. Free text has none.
            temperatures: For each layer that is calibrated.
        """

        vocabulary: Vocabulary
        tokens: list[str]
        sentences: list[list[list[int]]]
        temperatures: dict[str, float] = {}

    record: Record

    @classmethod
    def parents(cls, settings: Settings) -> list[str]:
        return image_features(settings).captioner_parents(settings)

    @classmethod
    def check(cls, settings: Settings, manifest: Manifest) -> None:
        if find_spec("tensorflow_text") is None:
            raise InputError(
                "The stage 'captioner' needs tensorflow-text, which is not installed and does not exist for Windows. "
                "There, train under WSL2, or leave that stage out with --stages."
            )

    def new_network(self) -> keras.Model:
        from skincaption.models import CaptionTransformer

        sizes = self.settings.captioner.model_dump(include=CAPTIONER_KEYS)
        sizes |= self.model.image_features.captioner_arguments()
        if "segmenter" in self.parents(self.settings):
            layers = self.vocabulary.layers if self.is_controlled else ()
            sizes["sentence_layers"] = [LAYERS.get(layer.name, 0) for layer in layers]
            sizes["sentence_end"] = self.record.sentences[0][0][-1] if layers else END
        return CaptionTransformer(vocabulary_size=self._token_count, **sizes)

    @property
    def _token_count(self) -> int:
        return max(len(self.record.tokens), self.settings.captioner.vocabulary_size)

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.training import CaptionTrainer

        settings, manifest, start = job.settings.captioner, job.manifest, job.start(cls)
        tokenizer = _learnt_tokenizer(job, start)
        sentences = (sentence_tokens(tokenizer, manifest.vocabulary) or []) if manifest.is_controlled else []
        stage = cls(
            job.model,
            cls.Record(vocabulary=manifest.vocabulary, tokens=tokenizer.tokens, sentences=sentences),
        )
        least = settings.min_steps_per_epoch * settings.batch_size
        examples = job.examples(lambda rows: stage.training_columns(job, rows), least)
        has_same_layers = sentences and start and len(start.record.sentences) == len(sentences)
        rate = settings.learning_rate * (settings.tuning_share if has_same_layers else 1)
        codebooks = job.model.image_features.captioner_codebooks()
        with job.scope():
            network = stage.new_network()
            job.started(network, start.weights_for(network) if start else None)
            trainer = CaptionTrainer(network, seed=job.settings.seed)
            for name, vectors in codebooks.items():
                network.set_codebook(vectors, fine=name == "fine")
            optimizer = job.optimizer(examples, settings.optimizer == "muon", learning_rate=rate)
            if start:
                optimizer.epsilon = _TUNING_EPSILON
                _hold_untaught_readers(network, job, start)
            trainer.compile(optimizer)
        stage = job.fit(stage, trainer, network, examples)
        temperatures = stage.fitted_temperatures(job) if sentences else {}
        return cls(job.model, stage.record.model_copy(update={"temperatures": temperatures}), stage.weights)

    def training_columns(self, job: Job, rows: pd.DataFrame) -> list[Column]:
        captions = self._training_sentences(job, rows) if self.is_controlled else []
        pieces = [[token for sentence in caption for token in sentence.tokens] for caption in captions]
        pieces = pieces or self.tokenizer.split(list(job.data.captions[rows.index]))
        most = self.settings.captioner.max_tokens - 2
        if cut := sum(len(row) > most for row in pieces):
            progress.note(
                f"{cut} {rows['split'].iloc[0]} captions are cut at captioner.max_tokens = {most + 2}"
            )
        tokens = padded([row[:most] for row in pieces])
        columns = [self.model.image_features.captioner_training_inputs(job, rows), tokens]
        return [*columns, Spared(captions, tokens.shape[1], self._token_count)] if captions else columns

    def _training_sentences(self, job: Job, rows: pd.DataFrame) -> list[list[Sentence]]:
        start = job.start(Captioner)
        known = start.vocabulary if start and start.is_controlled else None

        def parents_findings() -> list[dict[str, str]]:
            batches = job.parent.read(list(rows["path"]), "Asking the parent model") if job.parent else ()
            return [one.findings for batch in batches for one in batch.captions("transformer", "vocabulary")]

        writes_every_layer = (
            known is not None or self.decoding == "vocabulary" or self.settings.captioner.by_layer
        )
        return training_sentences(
            job.manifest, rows, self.record.sentences, known, parents_findings, writes_every_layer
        )

    def weights_for(self, network: keras.Model) -> list[np.ndarray]:
        """Its own, in a network that may have more tokens or read fine codes too. What is new keeps fresh weights."""
        known, weights = len(self.record.tokens), list(self.weights)
        by_token = network.token_embedding.embeddings, network.to_logits.kernel, network.to_logits.bias
        for variable, axis in zip(by_token, (0, -1, -1), strict=True):
            place = next(place for place, one in enumerate(network.weights) if one is variable)
            if place < len(weights) and weights[place].shape[axis] < variable.shape[axis]:
                old, new = (np.moveaxis(one, axis, 0) for one in (weights[place], np.array(variable.numpy())))
                if old.shape[1:] == new.shape[1:]:
                    new[:known] = old[:known]
                    weights[place] = np.moveaxis(new, 0, axis)
        if network.cells and len(weights) < len(network.weights):
            weights += network.cells.get_weights()
        return weights

    def fitted_temperatures(self, job: Job) -> dict[str, float]:
        """A layer that no validation caption describes keeps that of the parent model, if any."""
        rows, start = job.data.rows("validation", captioned=True), job.start(Captioner)
        inputs = np.concatenate([batch.captioner_inputs for batch in self.model.read(list(rows["path"]))])
        captions, before = self.caption(inputs, "vocabulary"), start.record.temperatures if start else {}
        temperatures = dict(before)
        for layer in self.vocabulary.layers:
            truth = pd.Index(list(layer.findings)).get_indexer(
                job.manifest.findings.loc[rows.index, layer.name]
            )
            probabilities = np.array(
                [list(caption.probabilities[layer.name].values()) for caption in captions]
            )
            if (is_stated := truth >= 0).any():
                expected = before.get(layer.name, 1)
                temperatures[layer.name] = fit_temperature(
                    probabilities[is_stated], truth[is_stated], expected
                )
        return temperatures

    def remarks(self) -> Iterator[str]:
        return stored_words_remark(self.name, self.record.tokens, self.vocabulary)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.record.tokens)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.record.vocabulary

    @property
    def is_controlled(self) -> bool:
        return bool(self.record.sentences)

    @property
    def decoding(self) -> str:
        """The default."""
        decoding = self.settings.captioner.decoding
        return "greedy" if decoding == "vocabulary" and not self.is_controlled else decoding

    @traced
    def choose(self, codes: Tensor, given: Tensor) -> Tensor:
        """Each layer's finding, unless that is `given`, and the probabilities of all before calibration."""
        from skincaption.models.sentences import choose_sentences, sentence_trees

        layers = self.vocabulary.layers
        is_high = [[finding in layer.high_grades for finding in layer.findings] for layer in layers]
        temperatures = [self.record.temperatures.get(layer.name, 1) for layer in layers]
        trees = sentence_trees(self.record.sentences, is_high, temperatures)
        return choose_sentences(self.network, codes, trees, given)

    @traced
    def _logits(self, codes: Tensor, tokens: Tensor) -> Tensor:
        return self.network((codes, tokens))

    @traced
    def _attention(self, codes: Tensor, tokens: Tensor) -> Tensor:
        return self.network.attention(codes, tokens)

    @cached_property
    def _known_pieces(self) -> dict[str, list[int]]:
        return {
            layer.sentence(finding): piece
            for layer, pieces in zip(self.vocabulary.layers, self.record.sentences, strict=False)
            for finding, piece in zip(layer.findings, pieces, strict=True)
        }

    def inputs(self, batch: Batch) -> np.ndarray:
        return batch.captioner_inputs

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
        from skincaption.models.sentences import FREE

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
                    zip(
                        names[layer],
                        tempered(row, self.record.temperatures.get(layer, 1)).tolist(),
                        strict=True,
                    )
                )
                for layer, row in zip(names, shares, strict=True)
            }
            captions.append(self._scored(self.vocabulary.format(findings), findings, probabilities))
        return captions

    def _scored(
        self, text: str, findings: dict[str, str], probabilities: dict[str, dict[str, float]]
    ) -> Caption:
        confidence = {layer: probabilities[layer][finding] for layer, finding in findings.items()}
        unsure = []
        for layer in self.vocabulary.layers:
            if layer.name in findings and layer.name in self.record.temperatures:
                finding = findings[layer.name]
                alike = layer.high_grades if finding in layer.high_grades else [finding]
                if sum(probabilities[layer.name][one] for one in alike) < self.settings.captioner.sure_from:
                    unsure.append(layer.name)
        return Caption(text, findings, confidence, probabilities, unsure=tuple(unsure))


def _learnt_tokenizer(job: Job, start: Captioner | None) -> Tokenizer:
    manifest, size = job.manifest, job.settings.captioner.vocabulary_size
    captions = list(job.data.captions[job.data.rows("train", captioned=True).index])
    layers = manifest.vocabulary.layers if manifest.is_controlled else ()
    sentences = [layer.sentence(finding) for layer in layers for finding in layer.findings]
    return (
        start.tokenizer.grown(captions, size, sentences)
        if start
        else Tokenizer.learn(captions, size, sentences)
    )


def _hold_untaught_readers(network: keras.Model, job: Job, start: Captioner) -> None:
    """Captions that never differ in a layer cannot teach its reader, which would only drift."""
    from skincaption.layers.cells import LayerReader

    if isinstance(network.cells, LayerReader) and start.is_controlled and job.manifest.is_controlled:
        stated = job.manifest.findings[job.manifest.rows["split"] == "train"]
        for name, reader in zip(LAYERS, network.cells.readers, strict=True):
            reader.trainable = name not in stated or len(set(stated[name]) - {""}) > 1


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


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Temperature scaling (Guo et al. 2017)."""
    powers = np.maximum(probabilities.astype(float), 1e-30) ** (1 / temperature)
    return powers / powers.sum(axis=-1, keepdims=True)


def fit_temperature(probabilities: np.ndarray, truth: np.ndarray, expected: float = 1) -> float:
    """That which gives the true findings, by their column in `probabilities`, the highest likelihood."""

    def cost(temperature: float) -> float:
        of_truth = tempered(probabilities, temperature)[np.arange(len(truth)), truth]
        return -np.log(of_truth + 1e-4).sum() + (np.log(temperature / expected) / _PRIOR_DEVIATION) ** 2 / 2

    return float(min(_TEMPERATURES, key=cost))
