"""The stage "alignment": images to the ARAE's codes, and those to captions."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from skincaption.core.errors import InputError
from skincaption.data.images import to_network
from skincaption.layers._backend import Tensor, in_graph
from skincaption.models import ImageToTextCode
from skincaption.stages.captioning import Caption, teacher_forced_accuracy
from skincaption.stages.text_space import TextSpace
from skincaption.text.vocabulary import Vocabulary


class Alignment:
    """It has the methods of `Captioner`. `text_codes` takes one batch of uint8 pixels, or of features."""

    def __init__(self, network: ImageToTextCode, space: TextSpace, vocabulary: Vocabulary | None) -> None:
        self._space, self._vocabulary = space, vocabulary
        self._logits = in_graph(space.network.logits)
        self.text_codes = in_graph(lambda inputs: network(_as_floats(inputs)))

    def caption(self, codes: np.ndarray, decoding: str | None = None, beams: int = 1) -> list[Caption]:
        if decoding not in (None, "greedy"):
            raise InputError(f"The ARAE decodes greedily. '{decoding}' is for the transformer.")
        texts = self._space.decode(codes)
        return [
            Caption(text, self._vocabulary.parse(text).findings if self._vocabulary else {}) for text in texts
        ]

    def tokens(self, captions: Sequence[str]) -> np.ndarray:
        return self._space.tokenizer.rows(captions, self._space.network.length)

    def token_accuracy(self, codes: np.ndarray, tokens: np.ndarray) -> float:
        return teacher_forced_accuracy(self._logits, codes, tokens)


def _as_floats(inputs: Tensor) -> Tensor:
    return to_network(ops.cast(inputs, "float32")) if ops.dtype(inputs) == "uint8" else inputs
