"""Scores of predicted captions against true ones, the same for a model and for a baseline."""

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from skincaption.metrics.agreement import calibration, grouped_mean, weighted_kappa
from skincaption.text.vocabulary import Vocabulary

# NLTK's English stop words of 2018 (from the Snowball project), less those with an apostrophe: the score
# deletes punctuation first.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her
        hers herself it its itself they them their theirs themselves what which who whom this that these those
        am is are was were be been being have has had having do does did doing a an the and but if or because
        as until while of at by for with about against between into through during before after above below to
        from up down in out on off over under again further then once here there when where why how all any
        both each few more most other some such no nor not only own same so than too very s t can will just don
        should now d ll m o re ve y ain aren couldn didn doesn hadn hasn haven isn ma mightn mustn needn shan
        shouldn wasn weren won wouldn""",
    )
)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CONTRACTION = re.compile(r"\b(?:cannot|gimme|gonna|gotta|lemme)\b|\bwanna(?= |$)")
_ORDERS = 4


def imageclef_bleu(candidate: str, reference: str) -> float:
    """Sentence BLEU from 0 to 1 on stemmed words without stop words, as the 2018 evaluator computed it.

    An n-gram order with no match counts as perfect, so a fixed caption can score well. Always report the
    score beside a fixed-caption and a shuffled baseline.

    Args:
        candidate, reference: The generated caption and the true one.

    Example:
        >>> imageclef_bleu("Masses in the lung", "A mass in a lung.")
        1.0
    """
    made, wanted = _stems(candidate), _stems(reference)
    if not made or not wanted:
        return float(made == wanted)
    log_precisions = []
    for order in range(1, _ORDERS + 1):
        grams = _grams(made, order)
        if not (matches := (grams & _grams(wanted, order)).total()):
            break
        log_precisions.append(math.log(matches / grams.total()))
    if not log_precisions:
        return 0.0
    return math.exp(min(0, 1 - len(wanted) / len(made)) + math.fsum(log_precisions) / _ORDERS)


@lru_cache(2**14)
def _stems(text: str) -> tuple[str, ...]:
    text = text.lower().translate(_NO_PUNCTUATION)
    words = _CONTRACTION.sub(lambda word: f" {word[0][:3]} {word[0][3:]} ", text).split()
    return tuple(_stemmer()(word) for word in words if word not in _STOP_WORDS)


def _grams(words: tuple[str, ...], order: int) -> Counter[tuple[str, ...]]:
    return Counter(words[start : start + order] for start in range(len(words) - order + 1))


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.snowball import EnglishStemmer

    return EnglishStemmer().stem


NO_FINDING = "(ungrammatical)"

Texts = Sequence[str]


class CaptionScorer:
    """Holds the truth. With no vocabulary, captions are free text and only the text scores are given.

    `runs` are alternative predictions for the same images, such as several shuffles. Scores are averaged.
    """

    def __init__(self, truth: Texts, groups: Texts, vocabulary: Vocabulary | None) -> None:
        from sacrebleu import BLEU  # slow to import, and only `evaluate` needs it

        self._truth, self._groups = list(truth), np.asarray(groups)
        self._layers = vocabulary.layers if vocabulary else ()
        self._parse = cache((vocabulary or Vocabulary.load()).parse)
        self._bleu = BLEU(lowercase=True, force=True, references=[self._truth])
        self._true_findings = self.findings(truth)
        # One fixed sentence gets a layer with a single true finding all right, so such a layer would flatter.
        self._varies = (self._true_findings.nunique() > 1).to_numpy()

    def scores(self, runs: Sequence[Texts]) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        if self._layers:
            right = self._right(runs)
            scores["accuracy"] = {
                layer.name: self._mean(right[:, at]) for at, layer in enumerate(self._layers)
            }
            scores["mean_accuracy"] = self._mean(right[:, self._varies])
            scores["balanced_accuracy"] = {
                layer.name: self._mean(self._by_truth(right[:, at], layer.name))
                for at, layer in enumerate(self._layers)
            }
            scores["kappa"] = self._kappas(runs)
            scores["ungrammatical"] = float(np.mean([bool(self._parse(text).problems) for text in runs[0]]))
        return scores | {
            "distinct": len(set(runs[0])) / len(runs[0]),
            "bleu": float(np.mean([self._bleu.corpus_score(list(run), None).score for run in runs])) / 100,
            "imageclef_bleu": self._mean(self._imageclef(runs)),
        }

    def lead(self, texts: Texts, runs: Sequence[Texts]) -> dict[str, Any]:
        """How far `texts` are ahead of `runs`, image by image."""
        lead: dict[str, Any] = {
            "imageclef_bleu": self._mean_gain(self._imageclef([texts]) - self._imageclef(runs))
        }
        if self._layers:
            gains = self._right([texts]) - self._right(runs)
            lead["accuracy"] = {
                layer.name: self._mean_gain(gains[:, at]) for at, layer in enumerate(self._layers)
            }
            lead["mean_accuracy"] = self._mean_gain(gains[:, self._varies])
        return lead

    def by_finding(self, texts: Texts) -> dict[str, Any]:
        """Per layer, each finding that is true or said anywhere, against all the others."""
        said, results = self.findings(texts), dict[str, Any]()
        for layer in self._layers:
            truth, results[layer.name] = self._true_findings[layer.name], {}
            for finding in (one for one in layer.findings if one in {*truth, *said[layer.name]}):
                is_true, is_said = (truth == finding).to_numpy(), (said[layer.name] == finding).to_numpy()
                results[layer.name][finding] = {
                    "n": int(is_true.sum()),
                    "sensitivity": self._mean(np.where(is_true, is_said, np.nan)),
                    "specificity": self._mean(np.where(truth.notna() & ~is_true, ~is_said, np.nan)),
                }
        return results

    def calibration(self, texts: Texts, confidence: Sequence[Mapping[str, float]]) -> dict[str, Any]:
        right, results = self._right([texts]) if self._layers else np.empty(0), {}
        for at, layer in enumerate(self._layers):
            stated = np.array([one.get(layer.name, np.nan) for one in confidence])
            if (is_known := ~np.isnan(stated + right[:, at])).any():
                results[layer.name] = calibration(stated[is_known], right[is_known, at])
        return results

    def confusion(self, texts: Texts) -> dict[str, Any]:
        """Per layer, the findings that occur, and counts with a row for each true one."""
        matrices, predicted = {}, self.findings(texts).fillna(NO_FINDING)
        for layer in self._layers:
            table = pd.crosstab(self._true_findings[layer.name], predicted[layer.name])
            labels = [name for name in (*layer.findings, NO_FINDING) if name in table.index or name in table]
            if labels:
                counts = table.reindex(index=labels, columns=labels, fill_value=0)
                matrices[layer.name] = {"labels": labels, "counts": counts.to_numpy().tolist()}
        return matrices

    def findings(self, texts: Texts) -> pd.DataFrame:
        """A column for each layer, with NaN where a text states none."""
        findings = [self._parse(text).findings for text in texts]
        return pd.DataFrame(findings, columns=[layer.name for layer in self._layers], dtype=object)

    def _right(self, runs: Sequence[Texts]) -> np.ndarray:
        """(images, layers): the share of runs that are right, or NaN where the truth is silent."""
        right = np.mean([(self.findings(run) == self._true_findings).to_numpy() for run in runs], axis=0)
        return np.where(self._true_findings.isna(), np.nan, right)

    def _by_truth(self, scores: np.ndarray, layer: str) -> np.ndarray:
        """A column for each true finding, with NaN in the rows of the others. One finding has nothing to balance."""
        is_finding = pd.get_dummies(self._true_findings[layer]).to_numpy(bool)
        return np.where(is_finding & (is_finding.shape[1] > 1), scores[:, None], np.nan)

    def _imageclef(self, runs: Sequence[Texts]) -> np.ndarray:
        score = cache(imageclef_bleu)
        return np.mean([list(map(score, run, self._truth)) for run in runs], axis=0)

    def _kappas(self, runs: Sequence[Texts]) -> dict[str, float | None]:
        kappas, predicted = {}, self.findings([text for run in runs for text in run])
        for layer in (layer for layer in self._layers if layer.graded):
            grade = {finding: list(layer.terms).index(parts[-1]) for finding, parts in layer.findings.items()}
            truth = np.tile(
                [grade.get(finding, -1) for finding in self._true_findings[layer.name]], len(runs)
            )
            given = np.array([grade.get(finding, -1) for finding in predicted[layer.name]])
            kappas[layer.name] = weighted_kappa(truth[truth >= 0], given[truth >= 0], len(layer.terms))
        return kappas

    def _mean(self, scores: np.ndarray) -> dict[str, float | None]:
        return grouped_mean(scores, self._groups)

    def _mean_gain(self, gains: np.ndarray) -> dict[str, float | None]:
        return grouped_mean(gains, self._groups, worst=-1)
