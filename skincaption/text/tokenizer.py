"""Text to token ids and back: lower-cased WordPiece, or whole words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from skincaption.text import END, PADDING, START, UNKNOWN

_RESERVED = ("[PAD]", "[UNK]", "[START]", "[END]")
# Hyphenated words and decimals stay whole: splitting them costs ImageCLEF score.
_WORD = re.compile(r"\w+(?:[-']\w+|(?<=\d)\.\d\w*)*|\S")
# WordPiece forgets the spacing around punctuation. These put back what is usual in English. An exported model
# runs them too, without lookarounds, so those whose matches can overlap come twice.
SPACING = (
    (r" ##", ""),
    *[(r"([0-9]) \. ([0-9])", r"\1.\2"), ("(\\w) ([-/'\u2019]) (\\w)", r"\1\2\3")] * 2,
    (r" ([.,;:!?%)\]])", r"\1"),
    (r"([(\[]) ", r"\1"),
)


def whole_tokens(text: str) -> list[str]:
    """The WordPiece tokens of a text whose words are never split."""
    return re.findall(r"[^\W_]+|\S", text.lower())


def padded(pieces: Sequence[Sequence[int]], least_length: int = 0) -> np.ndarray:
    """Rows of start, tokens, end and padding, as long as the longest."""
    length = max(least_length - 2, *map(len, pieces))
    return np.array([[START, *row, END, *[PADDING] * (length - len(row))] for row in pieces], np.int32)


class Tokenizer:
    """Text to the token ids of a `CaptionTransformer` and back, by lower-cased WordPiece.

    Args:
        tokens: Each id's word or piece of a word. Ids 0 to 3 are padding, unknown, start and end.

    Example:
        >>> tokenizer = sc.load().tokenizer
        >>> rows = tokenizer.encode(["The dermis appears normal."])
        >>> rows.shape, tokenizer.decode(rows[0])
        ((1, 7), 'The dermis appears normal.')
    """

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = list(tokens)

    @classmethod
    def learn(cls, captions: Iterable[str], size: int = 250, whole_words: Iterable[str] = ()) -> "Tokenizer":
        """Learn tokens from text.

        Args:
            captions: The training captions.
            size: The most tokens, unless `whole_words` needs more.
            whole_words: Texts whose words are never split, however rare.
        """
        import keras_nlp
        import tensorflow as tf

        words = sorted({word for text in whole_words for word in whole_tokens(text)})
        reserved = [*_RESERVED, *words]
        learnt = keras_nlp.tokenizers.compute_word_piece_vocabulary(
            tf.data.Dataset.from_tensor_slices([caption.lower() for caption in captions]).batch(1024),
            vocabulary_size=max(size, len(reserved)),
            reserved_tokens=reserved,
        )
        return cls(list(dict.fromkeys(learnt)))

    def grown(self, captions: Sequence[str], size: int, whole_words: Sequence[str]) -> "Tokenizer":
        """Internal: with what `learn` would add. Every token keeps its id."""
        if {word for text in (*captions, *whole_words) for word in whole_tokens(text)} <= set(self.tokens):
            return self
        return Tokenizer(list(dict.fromkeys([*self.tokens, *self.learn(captions, size, whole_words).tokens])))

    def split(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's token ids, with no start or end.

        Args:
            texts: Captions.
        """
        return [list(map(int, row)) for row in self._word_piece([text.lower() for text in texts])]

    def encode(self, captions: Sequence[str], max_tokens: int = 64) -> np.ndarray:
        """Rows of start, tokens, end and padding: int32 (n, the longest's length).

        Args:
            captions: n texts.
            max_tokens: Longer rows are cut to this.
        """
        return padded([row[: max_tokens - 2] for row in self.split(captions)])

    def decode(self, ids: Iterable[int]) -> str:
        """The text up to the end token.

        Args:
            ids: One row, as from `encode` or `CaptionTransformer.generate`.
        """
        ids = list(map(int, ids))
        kept = ids[: ids.index(END)] if END in ids else ids
        text = " " + " ".join(self.tokens[token] for token in kept if END < token < len(self.tokens))
        for pattern, replacement in SPACING:
            text = re.sub(pattern, replacement, text)
        return re.sub(r"(?:^|(?<=[.!?] ))\w", lambda first: first[0].upper(), text.strip())

    @cached_property
    def _word_piece(self) -> Any:
        import keras_nlp  # takes seconds, and decoding does without

        return keras_nlp.tokenizers.WordPieceTokenizer(vocabulary=self.tokens)


class WordTokenizer(Tokenizer):
    """Words and punctuation marks, for the ARAE."""

    @classmethod
    def count(cls, captions: Iterable[str], min_count: int, size: int) -> "WordTokenizer":
        """The `size` commonest words of those seen `min_count` times, in alphabetical order."""
        counts = Counter(word for caption in captions for word in _WORD.findall(caption.lower()))
        return cls(
            [*_RESERVED, *sorted(word for word, count in counts.most_common(size) if count >= min_count)]
        )

    def split(self, texts: Sequence[str]) -> list[list[int]]:
        return [[self._ids.get(word, UNKNOWN) for word in _WORD.findall(text.lower())] for text in texts]

    def rows(self, captions: Sequence[str], length: int) -> np.ndarray:
        """As `encode`, but always `length` wide."""
        return padded([row[: length - 2] for row in self.split(captions)], length)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}
