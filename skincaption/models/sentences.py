"""Captions limited to a list of sentences per layer, with the exact probability of each sentence.

A layer's sentences share their beginnings, so they form a tree. One decoder pass over the tree's nodes, each
attending to its ancestors, scores them all.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from skincaption.layers._backend import Tensor
from skincaption.text import PADDING, START

FREE = -1


class SentenceTree:
    """Sentences of token ids that all follow the token `root` and all end in the same token.

    `is_high` marks the high grades, if the layer has any, and `temperature` calibrates its probabilities.
    """

    def __init__(
        self, root: int, sentences: Sequence[Sequence[int]], is_high: Sequence[bool], temperature: float
    ) -> None:
        self.is_high, self.temperature = np.array(is_high), temperature
        inputs = [(root, *sentence[:-1]) for sentence in sentences]
        beginnings = sorted({path[:end] for path in inputs for end in range(1, len(path) + 1)})
        nodes = {beginning: index for index, beginning in enumerate(beginnings)}
        self.tokens = np.array([beginning[-1] for beginning in beginnings], np.int32)
        self.depths = np.array([len(beginning) - 1 for beginning in beginnings], np.int32)
        self.sees = np.zeros((len(nodes), len(nodes)), bool)
        for beginning, index in nodes.items():
            self.sees[index, [nodes[beginning[:end]] for end in range(1, len(beginning) + 1)]] = True

        # One padded row per sentence: what is read, at which node, and what must be predicted there.
        self.inputs, self.nodes, self.targets = np.zeros((3, len(inputs), max(map(len, inputs))), np.int32)
        for row, (path, sentence) in enumerate(zip(inputs, sentences, strict=True)):
            self.inputs[row, : len(path)], self.targets[row, : len(path)] = path, sentence
            self.nodes[row, : len(path)] = [nodes[path[: end + 1]] for end in range(len(path))]

    def chosen(self, scores: Tensor) -> Tensor:
        """From log probabilities: the likeliest high grade if those have over half together, else the likeliest of
        the rest. A lesion whose grade is in doubt would otherwise lose to "normal"."""
        shares = ops.softmax(scores / self.temperature)
        is_lesion = ops.sum(ops.where(self.is_high, shares, 0.0), axis=-1, keepdims=True) > 0.5
        return ops.argmax(ops.where(ops.equal(self.is_high, is_lesion), shares, -1.0), axis=-1)


def sentence_trees(
    layers: Sequence[Sequence[Sequence[int]]],
    is_high: Sequence[Sequence[bool]],
    temperatures: Sequence[float],
) -> list[SentenceTree]:
    roots = [START, *(sentences[0][-1] for sentences in layers[:-1])]
    return [SentenceTree(*each) for each in zip(roots, layers, is_high, temperatures, strict=True)]


def choose_sentences(
    captioner: Any, codes: Tensor, trees: Sequence[SentenceTree], given: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Each layer's chosen sentence, (batch, layers), and per layer the probabilities of all of them.

    Probabilities are conditional on the sentences chosen for earlier layers, and sum to 1 over a layer.
    `codes` is (batch, views, rows, columns), and the views' log probabilities are averaged. `given`
    (batch, layers) fixes a choice, except where it is FREE.
    """
    views = codes.shape[1]
    memories, memory_allowed = captioner.recall(ops.reshape(codes, (-1, *codes.shape[2:])))
    given = ops.reshape(ops.tile(given, (1, views)), (-1, len(trees)))
    rows = ops.zeros_like(given[:, :1])
    prefix, choices, probabilities = rows + PADDING, [], []
    for layer, tree in enumerate(trees):
        length = prefix.shape[1]
        tokens = ops.concatenate([prefix, rows + tree.tokens], axis=1)
        is_real = ops.not_equal(tokens, PADDING)
        written = ops.cumsum(ops.cast(is_real[:, :length], "int32"), axis=1)
        positions = ops.concatenate([written - 1, written[:, -1:] + tree.depths], axis=1)
        sees = np.tri(length + len(tree.tokens), dtype=bool)
        sees[length:, length:] = tree.sees

        allowed, in_view = captioner.in_view(tokens, memory_allowed)
        hidden, allowed = captioner.embed_tokens(tokens, positions), ops.logical_and(sees, allowed)
        for block, memory in zip(captioner.decoder_blocks, memories, strict=True):
            own = block.attentions[0].keys_values(hidden)
            hidden, _ = block.decode_cached(hidden, own, allowed, memory, in_view)
        logs = ops.log_softmax(captioner.to_logits(hidden[:, length:]))

        size = captioner.vocabulary_size
        steps = ops.take(
            ops.reshape(logs, (-1, len(tree.tokens) * size)), tree.nodes * size + tree.targets, 1
        )
        scores = ops.sum(ops.where(tree.targets != PADDING, steps, 0.0), axis=-1)
        shared = ops.mean(ops.reshape(scores, (-1, views, len(tree.inputs))), axis=1)
        scores = ops.reshape(ops.tile(shared, (1, views)), (-1, len(tree.inputs)))
        choice = ops.where(ops.equal(given[:, layer], FREE), tree.chosen(scores), given[:, layer])
        prefix = ops.concatenate([prefix, ops.take(tree.inputs, choice, axis=0)], axis=1)
        choices.append(choice[::views])
        probabilities.append(ops.softmax(shared))
    return ops.stack(choices, axis=1), probabilities
