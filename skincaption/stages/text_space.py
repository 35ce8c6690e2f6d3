"""The ARAE's space of sentences."""

from collections.abc import Sequence

import numpy as np

from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.layers._backend import in_graph
from skincaption.models import ARAE
from skincaption.text.tokenizer import WordTokenizer

_SAMPLING_PASSES, _BATCH = 3, 64


class TextSpace:
    """Sentences as unit vectors, from `Model.text_space`. Rare words and words past the length are lost.

    Args:
        network: The ARAE.
        tokenizer: Its words.

    Example:
        >>> space = sc.load("run/model").text_space
        >>> codes = space.encode(["The dermis appears normal.", "The dermis shows inflammation."])
        >>> np.linalg.norm(codes, axis=1).round(3)
        array([1., 1.], dtype=float32)
        >>> len(space.decode(codes)), len(space.sample(3)), len(space.interpolate("Thin.", "Thick.", steps=4))
        (2, 3, 4)
    """

    def __init__(self, network: ARAE, tokenizer: WordTokenizer) -> None:
        self.network, self.tokenizer = network, tokenizer
        self._encode, self._generate = in_graph(network.encode), in_graph(network.generate)

    def encode(self, sentences: Sequence[str] | str) -> np.ndarray:
        """Codes of length 1, (n, width).

        Args:
            sentences: One text, or n of them.
        """
        if not len(sentences):
            raise InputError("No sentences were given.")
        tokens = self._tokens([sentences] if isinstance(sentences, str) else sentences)
        return map_batches(self._encode, tokens, size=_BATCH)

    def decode(self, codes: np.ndarray) -> list[str]:
        """A sentence for each code.

        Args:
            codes: (n, width). Only their directions count.
        """
        codes = np.asarray(codes, np.float32)
        if codes.ndim != 2 or not len(codes) or codes.shape[1] != self.network.width:
            raise InputError(f"Codes must have the shape (n, {self.network.width}), not {codes.shape}.")
        return [self.tokenizer.decode(row) for row in map_batches(self._generate, codes, size=_BATCH)]

    def sample(self, count: int, seed: int = 0) -> list[str]:
        """Sentences from the generator.

        The paper's generator is conditioned on a sentence. A model holds none of its training text, so it is
        conditioned on its own previous output, starting from an empty one; its samples vary little. With
        `arae.plain_gan`, the noise alone decides.

        Args:
            count: How many.
            seed: The same one gives the same sentences.
        """
        noise = np.random.default_rng(seed).standard_normal((count, self.network.noise_width), np.float32)
        tokens = self._tokens([""] * count)
        for _ in range(_SAMPLING_PASSES):
            tokens = map_batches(self._generate, np.asarray(self.network.invent(noise, tokens)), size=_BATCH)
        return [self.tokenizer.decode(row) for row in tokens]

    def interpolate(self, first: str, second: str, steps: int = 8) -> list[str]:
        """Sentences on the straight way from one to another.

        Args:
            first, second: The sentences at its ends.
            steps: How many, ends included.
        """
        start, end = self.encode([first, second])
        return self.decode(np.linspace(start, end, steps))

    def _tokens(self, sentences: Sequence[str]) -> np.ndarray:
        return self.tokenizer.rows(list(sentences), self.network.length)
