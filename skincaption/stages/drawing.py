"""The stage "drawing": the VQ-GAN's codes from a caption."""

from collections.abc import Mapping, Sequence

import numpy as np

from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.layers._backend import in_graph
from skincaption.models import CodePrior
from skincaption.settings.sections import DrawingSettings
from skincaption.text.vocabulary import Vocabulary

MOST_PICTURES = 1000
_BATCH = 16

# For each layer, the terms and modifiers that the prior has met.
Words = Mapping[str, Sequence[str]]


def as_context(findings: Sequence[Mapping[str, str]], words: Words, vocabulary: Vocabulary) -> np.ndarray:
    """(n, 1, 1, words): 1 for each term or modifier that is stated, and 0 throughout a layer that is not."""
    layers = {layer.name: layer.findings for layer in vocabulary.layers}
    rows = [
        [word in layers[name].get(stated.get(name, ""), ()) for name in words for word in words[name]]
        for stated in findings
    ]
    return np.array(rows, np.float32)[:, None, None]


class Drawing:
    def __init__(
        self, network: CodePrior, words: Words, vocabulary: Vocabulary, settings: DrawingSettings
    ) -> None:
        self.network, self.words, self.vocabulary = network, words, vocabulary
        sampling = settings.sampling_steps, settings.temperature, settings.guidance
        self.sample = in_graph(lambda context, noise: network.sample(context, noise, *sampling))

    def codes(self, caption: str, count: int, seed: int) -> np.ndarray:
        """The first pictures of a seed are the same however many follow."""
        if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_PICTURES:
            raise InputError(f"Ask for 1 to {MOST_PICTURES:,} pictures, not {count}.")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"The seed must be a whole number from 0, not {seed}.")
        context = as_context([self._findings(caption)] * count, self.words, self.vocabulary)
        side = self.network.stride
        noise = np.random.default_rng(seed).random((count, side, side), np.float32)
        return map_batches(self.sample, context, noise, size=_BATCH)

    def sentences(self) -> tuple[list[str], np.ndarray]:
        """Each that it can draw, and its context."""
        known = [
            {layer.name: finding}
            for layer in self.vocabulary.layers
            for finding, words in layer.findings.items()
            if set(words) <= set(self.words.get(layer.name, ()))
        ]
        return [*map(self.vocabulary.format, known)], as_context(known, self.words, self.vocabulary)[:, 0, 0]

    def _findings(self, caption: str) -> dict[str, str]:
        findings = self.vocabulary.stated_in(caption)
        for layer in self.vocabulary.layers:
            known = self.words.get(layer.name, ())
            if new := [
                word for word in layer.findings.get(findings.get(layer.name, ""), ()) if word not in known
            ]:
                raise InputError(
                    f"The model met no {layer.name} with '{new[0]}' in training, so it cannot draw one. "
                    f"It knows: {', '.join(known) or 'nothing of that layer'}."
                )
        return findings
