"""The ARAE's space of sentences."""

from collections.abc import Callable, Sequence

import numpy as np

from skincaption.core.errors import InputError
from skincaption.inference.captioning import Caption, in_batches, teacher_forced_accuracy
from skincaption.layers._backend import Tensor, in_graph
from skincaption.models import ARAE
from skincaption.text.tokenizer import WordTokenizer
from skincaption.text.vocabulary import Vocabulary

_SAMPLING_PASSES = 3


class TextSpace:
    """Sentences as unit vectors, from `Model.text_space`. Rare words and words past the length are lost."""

    def __init__(self, network: ARAE, tokenizer: WordTokenizer) -> None:
        self.network, self._tokenizer = network, tokenizer
        self._encode, self._generate = in_graph(network.encode), in_graph(network.generate)

    def encode(self, sentences: Sequence[str] | str) -> np.ndarray:
        """Codes of length 1, (n, width)."""
        if not len(sentences):
            raise InputError("No sentences were given.")
        return _in_batches(
            self._encode, self._tokens([sentences] if isinstance(sentences, str) else sentences)
        )

    def decode(self, codes: np.ndarray) -> list[str]:
        """A sentence for each code. Only its direction counts."""
        codes = np.asarray(codes, np.float32)
        if codes.ndim != 2 or not len(codes) or codes.shape[1] != self.network.width:
            raise InputError(f"Codes must have the shape (n, {self.network.width}), not {codes.shape}.")
        return [self._tokenizer.decode(row) for row in _in_batches(self._generate, codes)]

    def sample(self, count: int, seed: int = 0) -> list[str]:
        """Sentences from the generator.

        The paper's generator is conditioned on a sentence. A model holds none of its training text, so it is
        conditioned on its own previous output, starting from an empty one.
        """
        noise = np.random.default_rng(seed).standard_normal((count, self.network.noise_width), np.float32)
        tokens = self._tokens([""] * count)
        for _ in range(_SAMPLING_PASSES):
            tokens = _in_batches(self._generate, np.asarray(self.network.invent(noise, tokens)))
        return [self._tokenizer.decode(row) for row in tokens]

    def interpolate(self, first: str, second: str, steps: int = 8) -> list[str]:
        """`steps` sentences on the way from one to the other, ends included."""
        start, end = self.encode([first, second])
        return self.decode(np.linspace(start, end, steps))

    def _tokens(self, sentences: Sequence[str]) -> np.ndarray:
        return self._tokenizer.rows(list(sentences), self.network.length)


class TextCodeReader:
    """Captions from the codes that the alignment network gives, with the methods of `Captioner`."""

    def __init__(self, space: TextSpace, vocabulary: Vocabulary | None) -> None:
        self._space, self._vocabulary = space, vocabulary
        self._logits = in_graph(space.network.logits)

    def caption(self, codes: np.ndarray, decoding: str | None = None, beams: int = 1) -> list[Caption]:
        if decoding not in (None, "greedy"):
            raise InputError(f"The ARAE decodes greedily. '{decoding}' is for the transformer.")
        texts = self._space.decode(codes)
        return [
            Caption(text, self._vocabulary.parse(text).findings if self._vocabulary else {}) for text in texts
        ]

    def tokens(self, captions: Sequence[str]) -> np.ndarray:
        return self._space._tokens(captions)

    def token_accuracy(self, codes: np.ndarray, tokens: np.ndarray) -> float:
        return teacher_forced_accuracy(self._logits, codes, tokens)


def _in_batches(function: Callable[[np.ndarray], Tensor], rows: np.ndarray) -> np.ndarray:
    return np.concatenate([function(batch) for batch in in_batches(rows)])
