"""What can be scored without a model. A model is only as good as its lead over these."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from skincaption.data.images import ImageLike, read_image
from skincaption.metrics.captions import imageclef_bleu
from skincaption.text import UNKNOWN

_THUMBNAIL, _STRENGTH = 16, 0.1
_CONTEXT = 3
_FIXED_CANDIDATES, _FIXED_REFERENCES = 300, 300

Tokens = Sequence[int]


def thumbnails(images: Sequence[ImageLike], size: int) -> np.ndarray:
    """Each image at 16x16 pixels, as one row."""
    small = (
        Image.fromarray(read_image(one, size)).resize((_THUMBNAIL,) * 2, Image.Resampling.BOX)
        for one in images
    )
    return np.stack([np.asarray(picture, float).ravel() for picture in small])


def regressed_findings(
    queries: np.ndarray, known: np.ndarray, findings: pd.DataFrame
) -> list[dict[str, str]]:
    """For each query, what a logistic regression for each layer says, which learnt from the `known` rows."""
    layers = {}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for layer, stated in findings.items():
            is_stated = (stated != "").to_numpy()
            if stated[is_stated].nunique() > 1:
                regression = make_pipeline(StandardScaler(), LogisticRegression(C=_STRENGTH, max_iter=300))
                layers[layer] = (
                    regression.fit(known[is_stated], stated[is_stated].to_numpy(str))
                    .predict(queries)
                    .tolist()
                )
            elif is_stated.any():
                layers[layer] = [stated[is_stated].iloc[0]] * len(queries)
    return [{layer: said[at] for layer, said in layers.items()} for at in range(len(queries))]


def best_fixed_caption(captions: Sequence[str], words: int) -> str:
    """Of a sample of `captions`, cut to `words`, the one with the best ImageCLEF score against a sample."""
    rng = np.random.default_rng(0)
    candidates, references = (
        [captions[index] for index in rng.permutation(len(captions))[:count]]
        for count in (_FIXED_CANDIDATES, _FIXED_REFERENCES)
    )
    shortened = dict.fromkeys(" ".join(caption.split()[:words]) for caption in candidates)
    return max(shortened, key=lambda one: sum(imageclef_bleu(one, other) for other in references))


class NextToken:
    """Teacher forcing without a network: the token that most often followed the last few true ones."""

    def __init__(self, captions: Sequence[Tokens]) -> None:
        following: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for tokens in captions:
            for place in range(1, len(tokens)):
                for start in range(max(0, place - _CONTEXT), place + 1):
                    following[tuple(tokens[start:place])][tokens[place]] += 1
        self._commonest = {context: counts.most_common(1)[0][0] for context, counts in following.items()}

    def predict(self, prefix: Tokens, least_context: int = 0) -> int | None:
        contexts = (
            tuple(prefix[-length:]) if length else () for length in range(_CONTEXT, least_context - 1, -1)
        )
        return next((self._commonest[context] for context in contexts if context in self._commonest), None)

    def accuracy(self, captions: Sequence[Tokens], hints: Sequence[Tokens] | None = None) -> float:
        """A caption's hint, such as its neighbour's caption, is followed wherever two tokens of context match."""
        right = []
        for index, tokens in enumerate(captions):
            hint = NextToken([hints[index]] if hints is not None else [])
            for place in range(1, len(tokens)):
                prefix = tokens[max(0, place - _CONTEXT) : place]
                predicted = hint.predict(prefix, least_context=2) or self.predict(prefix)
                right.append(predicted == tokens[place] != UNKNOWN)
        return float(np.mean(right))
