"""Whether an image is like those that a model learnt from. It reads pixels, so it needs no network."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from skincaption.metrics.pixels import colour_and_texture

UNLIKE = "unlike the training images"
TURNED = "not upright"
# Tissue from another laboratory lies somewhat outside the training images, and must still be captioned.
_MARGIN = 1.5
_USUAL_PERCENTILE = 99


@dataclass(frozen=True)
class Familiarity:
    """An image is unlike the rest if its whitened statistics are longer than 1, and is turned if they lie
    on the positive side of a plane."""

    centre: np.ndarray
    whitening: np.ndarray
    normal: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, batches: Iterable[np.ndarray], held_out: Iterable[np.ndarray]) -> "Familiarity":
        """Few training images understate how far a usual one can lie. Those that are `held_out` correct that."""
        from sklearn.linear_model import LogisticRegression
        from threadpoolctl import threadpool_limits

        pairs = [(_statistics(batch), _statistics(_turned(batch))) for batch in batches]
        upright, turned = (np.concatenate(part).astype(float) for part in zip(*pairs, strict=True))
        unseen = np.concatenate([_statistics(batch) for batch in held_out])
        centre, covariance = upright.mean(axis=0), np.cov(upright.T, bias=True)
        with threadpool_limits(1):
            variances, axes = np.linalg.eigh(covariance)
            whitening = axes / np.sqrt(variances + 0.02 * variances.mean() + 1e-6)
            distances = [np.linalg.norm((part - centre) @ whitening, axis=1) for part in (upright, unseen)]
            whitening /= _MARGIN * max(np.percentile(part, _USUAL_PERCENTILE) for part in distances) + 1e-6
            both, is_turned = np.concatenate([upright, turned]) - centre, np.repeat([0, 1], len(upright))
            normal = (plane := LogisticRegression(C=0.1, max_iter=2000).fit(both, is_turned)).coef_[0]
        # Where the images have no up, the plane is noise, and this keeps it from flagging half of them.
        offset = min(plane.intercept_[0], -np.percentile((upright - centre) @ normal, _USUAL_PERCENTILE))
        return cls(*(np.asarray(part, np.float32) for part in (centre, whitening, normal, offset)))

    def flags(self, images: np.ndarray) -> list[str | None]:
        """For each uint8 image, why its caption should not be trusted, or None."""
        # A turned patch is far from the rest too, but can be told from a stranger by turning it back.
        views = np.stack([_statistics(np.rot90(images, turns, (1, 2))) for turns in range(4)]) - self.centre
        is_near = np.linalg.norm(views @ self.whitening, axis=-1) <= 1
        is_usual = is_near & (views @ self.normal + self.offset <= 0)
        return [None if usual[0] else TURNED if usual.any() else UNLIKE for usual in is_usual.T]

    @property
    def weights(self) -> Sequence[np.ndarray]:
        return astuple(self)


def _statistics(images: np.ndarray) -> np.ndarray:
    colour, texture = colour_and_texture(images)
    return np.concatenate([colour, np.log(texture + 0.02)], axis=1)


def _turned(images: np.ndarray) -> np.ndarray:
    return np.stack([np.rot90(image, 1 + index % 3) for index, image in enumerate(images)])
