"""What a model and the baselines say of some rows of a manifest, and how those captions score."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

from skincaption.data.manifest import Manifest
from skincaption.metrics.baselines import NextToken, best_fixed_caption, regressed_findings, thumbnails
from skincaption.metrics.captions import CaptionScorer
from skincaption.model import Model

COMMONEST, NEAREST = "commonest caption", "nearest training image"
_SHUFFLES = 10
_FIXED_WORDS = 13


@dataclass
class Predictions:
    """By name, a text for each row. `confidence` has each method's `Caption.confidence`, and `token_scores` the
    teacher-forced accuracy of those names that have one."""

    methods: dict[str, list[str]] = field(default_factory=dict)
    baselines: dict[str, list[str]] = field(default_factory=dict)
    confidence: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    token_scores: dict[str, float] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Token scores are left out, since each part's model has its own tokens."""

        def rows(kind: str) -> dict[str, list]:
            each = [getattr(part, kind) for part in parts]
            return {name: [row for one in each for row in one[name]] for name in each[0]}

        return cls(rows("methods"), rows("baselines"), rows("confidence"))


def shuffles(count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.permutation(count) for _ in range(_SHUFFLES)]


def shuffled_name(method: str) -> str:
    return f"{method}, shuffled images"


def predict(model: Model, manifest: Manifest, rows: pd.DataFrame, methods: Sequence[str] = ()) -> Predictions:
    result = Predictions()
    for method in methods or model.methods:
        reader = model.reader(method)
        batches = model.read(list(rows["path"]), f"Captioning ({method})")
        inputs = np.concatenate([reader.inputs(batch) for batch in batches])
        captions, tokens = reader.caption(inputs), reader.tokens(list(manifest.clean_captions[rows.index]))
        result.methods[method] = [caption.text for caption in captions]
        result.confidence[method] = [caption.confidence for caption in captions]
        result.token_scores[method] = reader.token_accuracy(inputs, tokens)
        result.token_scores[shuffled_name(method)] = float(
            np.mean([reader.token_accuracy(inputs[order], tokens) for order in shuffles(len(rows))])
        )
    return result


def add_baselines(
    result: Predictions, model: Model, manifest: Manifest, rows: pd.DataFrame, known: pd.DataFrame
) -> None:
    """They learn from the `known` rows. Without any, there is only the commonest caption of `rows` themselves."""
    source, captions = rows if known.empty else known, manifest.clean_captions
    texts, reader = list(captions[source.index]), model.reader()
    true_tokens, known_tokens = (
        [row[row > 0].tolist() for row in reader.tokens(some)] for some in (list(captions[rows.index]), texts)
    )
    next_token = NextToken(known_tokens)
    result.baselines[COMMONEST] = [_commonest(manifest, source)] * len(rows)
    result.token_scores[COMMONEST] = next_token.accuracy(true_tokens)
    if not known.empty:
        queries, examples = (
            thumbnails(list(one["path"]), model.settings.data.image_size) for one in (rows, known)
        )
        nearest = pairwise_distances_argmin(queries, examples)
        result.baselines[NEAREST] = [texts[index] for index in nearest]
        result.token_scores[NEAREST] = next_token.accuracy(
            true_tokens, [known_tokens[index] for index in nearest]
        )
        if manifest.is_controlled:
            regressed = regressed_findings(queries, examples, manifest.findings.loc[known.index])
            result.baselines["regression on pixels"] = [*map(manifest.vocabulary.format, regressed)]
    if not manifest.is_controlled:
        result.baselines["best fixed caption"] = [best_fixed_caption(texts, _FIXED_WORDS)] * len(rows)


def _commonest(manifest: Manifest, rows: pd.DataFrame) -> str:
    """With a vocabulary, each layer's commonest finding: a stronger baseline than one whole caption."""
    if not manifest.is_controlled:
        return rows["caption"].mode().iloc[0]
    stated = {layer: found[found != ""] for layer, found in manifest.findings.loc[rows.index].items()}
    return manifest.vocabulary.format(
        {layer: found.mode().iloc[0] for layer, found in stated.items() if len(found)}
    )


TOKEN_SCORE = "teacher_forced_token_accuracy"


def scorer_for(manifest: Manifest, rows: pd.DataFrame) -> CaptionScorer:
    truth = list(manifest.clean_captions[rows.index])
    return CaptionScorer(truth, list(rows["group"]), manifest.vocabulary if manifest.is_controlled else None)


def caption_scores(manifest: Manifest, rows: pd.DataFrame, predictions: Predictions) -> dict[str, Any]:
    scorer, methods = scorer_for(manifest, rows), {}
    for method, texts in predictions.methods.items():
        shuffled = [[texts[index] for index in order] for order in shuffles(len(rows))]
        methods[method] = scorer.scores([texts]) | {
            "lead_over_shuffled": scorer.lead(texts, shuffled),
            "lead_over_baselines": {
                name: scorer.lead(texts, [said]) for name, said in predictions.baselines.items()
            },
            "confusion": scorer.confusion(texts),
            "findings": scorer.by_finding(texts),
            "calibration": scorer.calibration(texts, predictions.confidence[method]),
        }
        methods[shuffled_name(method)] = scorer.scores(shuffled)
    methods |= {name: scorer.scores([texts]) for name, texts in predictions.baselines.items()}
    for name, score in predictions.token_scores.items():
        methods[name][TOKEN_SCORE] = score
    return {
        "n": len(rows),
        "groups": rows["group"].nunique(),
        "distinct_true": manifest.clean_captions[rows.index].nunique() / len(rows),
        "methods": methods,
    }


def prediction_table(
    manifest: Manifest, rows: pd.DataFrame, predictions: Predictions, suffix: str = ""
) -> pd.DataFrame:
    """Findings and probabilities are those of the first method. `suffix` marks what belongs to this model."""
    table = rows[["image", "group", "caption"]].reset_index(drop=True)
    table = table.assign(**{method + suffix: texts for method, texts in predictions.methods.items()})
    table["slide"], table["patient"] = rows["slide"].to_numpy(), rows["patient"].to_numpy()
    for method in list(predictions.methods)[:1]:
        for layer, said in scorer_for(manifest, rows).findings(predictions.methods[method]).items():
            table[f"{layer}_truth"] = manifest.findings.loc[rows.index, layer].to_numpy()
            table[f"{layer}_finding{suffix}"] = said.fillna("")
            table[f"{layer}_probability{suffix}"] = pd.Series(
                [one.get(layer) for one in predictions.confidence[method]], dtype=float
            )
    return table
