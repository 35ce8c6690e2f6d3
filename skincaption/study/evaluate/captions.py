"""Each captioner of a model, beside itself on shuffled images and beside the baselines."""

from typing import Any

import pandas as pd

from skincaption.data.manifest import Manifest
from skincaption.metrics.captions import CaptionScorer
from skincaption.study.evaluate.predictions import Predictions, shuffled_name, shuffles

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
