"""The stage "familiarity": whether an image is like those that a model learnt from, and if not, how."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import softmax

from skincaption.core import progress
from skincaption.data.augmentation import FAULTS, with_fault
from skincaption.metrics.pixels import colour_and_texture
from skincaption.slides.epidermis.judge import shows_epidermis
from skincaption.stages.stage import Stage

if TYPE_CHECKING:
    from skincaption.stages.job import Job

UNLIKE = "unlike the training images"
TURNED = "not upright"
NO_EPIDERMIS = "no epidermis"
FLAGS = [TURNED if fault == "turn" else f"{UNLIKE} in {fault}" for fault in FAULTS]
# Tissue from another laboratory lies somewhat outside the training images, and must still be captioned.
_MARGIN, _LEAST_DOUBT = 1.5, 0.9
_USUAL_PERCENTILE = 99
_HIDDEN, _EPOCHS = 64, 60
_BATCH, _BATCHES = 24, 120
# Patches must show an epidermis only if this share of the training images does: they may be of another tissue.
_SKIN_SHARE, _SKIN_SAMPLE = 0.85, 200


class Familiarity(Stage):
    """Its weights are those of a `FaultDetector`, or of a `PlaneDetector`. Both read pixels, with no Keras."""

    name = "familiarity"

    class Record(Stage.Record):
        needs_epidermis: bool = False

    record: Record

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.training.examples import Examples

        def sample(split: str) -> Iterator[np.ndarray]:
            images = job.data.images(job.data.rows(split), job.settings.familiarity)
            chosen = Examples([images]).shuffled(_BATCH, _BATCHES, (job.settings.seed,))
            return (images[batch] for batch in progress.track(chosen, "familiarity"))

        images = job.data.images(job.data.rows("train"), flips=False)
        some = np.unique(np.linspace(0, len(images) - 1, _SKIN_SAMPLE).astype(int))
        record = cls.Record(needs_epidermis=bool(shows_epidermis(images[some]).mean() >= _SKIN_SHARE))
        return cls(
            job.model,
            record,
            astuple(FaultDetector.fit(sample("train"), sample("validation"), job.settings.seed)),
        )

    @property
    def detector(self) -> FaultDetector | PlaneDetector:
        return (PlaneDetector if len(self.weights) == 4 else FaultDetector)(*self.weights)

    def flags(self, images: np.ndarray) -> list[str | None]:
        """For each uint8 image, why its caption should not be trusted, or None."""
        flags = self.detector.flags(images)
        if not self.record.needs_epidermis:
            return flags
        # A turned or discoloured patch shows the judge no epidermis either, and keeps its own reason.
        is_missing = ~shows_epidermis(images) & [flag is None or flag.endswith("layout") for flag in flags]
        return [NO_EPIDERMIS if missing else flag for flag, missing in zip(flags, is_missing, strict=True)]


@dataclass(frozen=True)
class FaultDetector:
    """A small network learns to tell the training images from copies with each fault. An image is flagged if
    the faults' probability is over `most_doubt`, or if its whitened statistics are longer than 1."""

    centre: np.ndarray
    whitening: np.ndarray
    hidden_kernel: np.ndarray
    hidden_bias: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    most_doubt: np.ndarray

    @classmethod
    def fit(
        cls, batches: Iterable[np.ndarray], held_out: Iterable[np.ndarray], seed: int = 0
    ) -> FaultDetector:
        """Few training images understate how far a usual one can lie. Those that are `held_out` correct that."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier
        from threadpoolctl import threadpool_limits

        rng, usual, faulty, faults = np.random.default_rng(seed), [], [], list[int]()
        for batch in batches:
            kinds = (len(faults) + np.arange(len(batch))) % len(FAULTS)
            usual.append(_statistics(batch))
            spoilt = [with_fault(one, FAULTS[kind], rng) for one, kind in zip(batch, kinds, strict=True)]
            faulty.append(_statistics(np.stack(spoilt)))
            faults += list(kinds + 1)
        known, unseen = np.concatenate(usual), np.concatenate([_statistics(batch) for batch in held_out])
        centre = known.mean(axis=0)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            variances, axes = np.linalg.eigh(np.cov(known.T, bias=True))
            whitening = axes / np.sqrt(variances + 0.02 * variances.mean() + 1e-6)
            network = MLPClassifier(
                (_HIDDEN,),
                alpha=0.3,
                batch_size=min(64, len(known)),
                learning_rate_init=2e-3,
                max_iter=_EPOCHS,
                random_state=seed,
            )
            inputs = (np.concatenate([known, *faulty]) - centre) @ whitening
            network.fit(inputs, [0] * len(known) + faults)
            doubts = 1 - network.predict_proba((unseen - centre) @ whitening)[:, 0]
        lengths = [np.linalg.norm((part - centre) @ whitening, axis=1) for part in (known, unseen)]
        reach = _MARGIN * max(np.percentile(part, _USUAL_PERCENTILE) for part in lengths) + 1e-6
        (first, last), biases = network.coefs_, network.intercepts_
        arrays = centre, whitening / reach, first * reach, biases[0], last, biases[1]
        most_doubt = max(np.percentile(doubts, _USUAL_PERCENTILE), _LEAST_DOUBT)
        return cls(*(np.asarray(part, np.float32) for part in (*arrays, most_doubt)))

    def flags(self, images: np.ndarray) -> list[str | None]:
        whitened = (_statistics(images) - self.centre) @ self.whitening
        logits = np.maximum(whitened @ self.hidden_kernel + self.hidden_bias, 0) @ self.kernel + self.bias
        doubts = 1 - softmax(logits, axis=1)[:, 0]
        is_unlike = (doubts > self.most_doubt) | (np.linalg.norm(whitened, axis=1) > 1)
        return [
            FLAGS[row[1:].argmax()] if unlike else None for unlike, row in zip(is_unlike, logits, strict=True)
        ]


@dataclass(frozen=True)
class PlaneDetector:
    """That of shipped-1 and the models of its time. An image is unlike the rest if its whitened statistics are
    longer than 1, and is turned if they lie on the positive side of a plane."""

    centre: np.ndarray
    whitening: np.ndarray
    normal: np.ndarray
    offset: np.ndarray

    def flags(self, images: np.ndarray) -> list[str | None]:
        # A turned patch is far from the rest too, but can be told from a stranger by turning it back.
        views = np.stack([_statistics(np.rot90(images, turns, (1, 2))) for turns in range(4)]) - self.centre
        is_near = np.linalg.norm(views @ self.whitening, axis=-1) <= 1
        is_usual = is_near & (views @ self.normal + self.offset <= 0)
        return [None if usual[0] else TURNED if usual.any() else UNLIKE for usual in is_usual.T]


def _statistics(images: np.ndarray) -> np.ndarray:
    colour, texture = colour_and_texture(images)
    return np.concatenate([colour, np.log(texture + 0.02)], axis=1)
