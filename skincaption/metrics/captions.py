"""Scores of predicted captions against true ones, the same for a model and for a baseline."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sacrebleu import BLEU

from skincaption.metrics.agreement import grouped_mean, weighted_kappa
from skincaption.metrics.imageclef import imageclef_bleu
from skincaption.text.vocabulary import Vocabulary

NO_FINDING = "(ungrammatical)"

Texts = Sequence[str]


class CaptionScorer:
    """Holds the truth. With no vocabulary, captions are free text and only the text scores are given.

    `runs` are alternative predictions for the same images, such as several shuffles. Scores are averaged.
    """

    def __init__(self, truth: Texts, groups: Texts, vocabulary: Vocabulary | None) -> None:
        self._truth, self._groups = list(truth), np.asarray(groups)
        self._layers = vocabulary.layers if vocabulary else ()
        self._parse = cache((vocabulary or Vocabulary.load()).parse)
        self._bleu = BLEU(lowercase=True, force=True, references=[self._truth])
        self._true_findings = self._findings(truth)

    def scores(self, runs: Sequence[Texts]) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        if self._layers:
            right = self._right(runs)
            scores["accuracy"] = {
                layer.name: self._mean(right[:, at]) for at, layer in enumerate(self._layers)
            }
            scores["mean_accuracy"] = self._mean(right)
            scores["kappa"] = self._kappas(runs)
            scores["ungrammatical"] = float(np.mean([bool(self._parse(text).problems) for text in runs[0]]))
        return scores | {
            "distinct": len(set(runs[0])) / len(runs[0]),
            "bleu": float(np.mean([self._bleu.corpus_score(list(run), None).score for run in runs])) / 100,
            "imageclef_bleu": self._mean(self._imageclef(runs)),
        }

    def lead(self, texts: Texts, runs: Sequence[Texts]) -> dict[str, Any]:
        """How far `texts` are ahead of `runs`, image by image."""
        lead = {"imageclef_bleu": self._mean(self._imageclef([texts]) - self._imageclef(runs))}
        if self._layers:
            lead["mean_accuracy"] = self._mean(self._right([texts]) - self._right(runs))
        return lead

    def confusion(self, texts: Texts) -> dict[str, Any]:
        """Per layer, the findings that occur, and counts with a row for each true one."""
        matrices, predicted = {}, self._findings(texts).fillna(NO_FINDING)
        for layer in self._layers:
            table = pd.crosstab(self._true_findings[layer.name], predicted[layer.name])
            labels = [name for name in (*layer.findings, NO_FINDING) if name in table.index or name in table]
            if labels:
                counts = table.reindex(index=labels, columns=labels, fill_value=0)
                matrices[layer.name] = {"labels": labels, "counts": counts.to_numpy().tolist()}
        return matrices

    def _findings(self, texts: Texts) -> pd.DataFrame:
        findings = [self._parse(text).findings for text in texts]
        return pd.DataFrame(findings, columns=[layer.name for layer in self._layers], dtype=object)

    def _right(self, runs: Sequence[Texts]) -> np.ndarray:
        """(images, layers): the share of runs that are right, or NaN where the truth is silent."""
        right = np.mean([(self._findings(run) == self._true_findings).to_numpy() for run in runs], axis=0)
        return np.where(self._true_findings.isna(), np.nan, right)

    def _imageclef(self, runs: Sequence[Texts]) -> np.ndarray:
        score = cache(imageclef_bleu)
        return np.mean([list(map(score, run, self._truth)) for run in runs], axis=0)

    def _kappas(self, runs: Sequence[Texts]) -> dict[str, float | None]:
        kappas, predicted = {}, self._findings([text for run in runs for text in run])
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
