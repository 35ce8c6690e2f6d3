"""Each captioner of a model, beside itself on shuffled images and beside the baselines."""

from typing import Any

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.inference.model import Model
from skincaption.metrics.baselines import NextToken, best_fixed_caption, nearest_images
from skincaption.metrics.captions import CaptionScorer
from skincaption.workflows.evaluate.selection import Selection

TOKEN_SCORE = "teacher_forced_token_accuracy"
_SHUFFLES = 10
_FIXED_WORDS = 13


def evaluate_captions(model: Model, selection: Selection) -> tuple[dict[str, Any] | None, pd.DataFrame]:
    manifest = selection.manifest
    rows, known = (part[part["caption"] != ""] for part in (selection.rows, selection.training))
    predictions = rows[["image", "group", "caption"]].reset_index(drop=True)
    if rows.empty or not model.parts.methods:
        return None, predictions
    captions = manifest.clean_captions
    truth, paths = list(captions[rows.index]), list(rows["path"])
    scorer = CaptionScorer(
        truth, list(rows["group"]), manifest.vocabulary if manifest.is_controlled else None
    )
    rng = np.random.default_rng(0)
    shuffles = [rng.permutation(len(rows)) for _ in range(_SHUFFLES)]

    methods = {}
    for method in model.parts.methods:
        reader = model.parts.reader(method)
        batches = progress.track(
            model.parts.read(paths), f"Captioning ({method})", -(-len(paths) // model.parts.batch_size)
        )
        inputs = np.concatenate([batch.reader_inputs(method) for batch in batches])
        predictions[method] = texts = [caption.text for caption in reader.caption(inputs)]
        shuffled = [[texts[index] for index in order] for order in shuffles]
        tokens = reader.tokens(truth)
        methods[method] = scorer.scores([texts]) | {
            TOKEN_SCORE: reader.token_accuracy(inputs, tokens),
            "lead_over_shuffled": scorer.lead(texts, shuffled),
            "confusion": scorer.confusion(texts),
        }
        blind = float(np.mean([reader.token_accuracy(inputs[order], tokens) for order in shuffles]))
        methods[f"{method}, shuffled images"] = scorer.scores(shuffled) | {TOKEN_SCORE: blind}

    if known.empty:
        selection.notes.append(
            "with no training captions, the commonest caption is taken from the scored images"
        )
    source = rows if known.empty else known
    known_texts = list(captions[source.index])
    first = model.parts.reader(model.parts.methods[0])
    true_tokens, known_tokens = (
        [row[row > 0].tolist() for row in first.tokens(t)] for t in (truth, known_texts)
    )
    next_token = NextToken(known_tokens)
    methods["commonest caption"] = scorer.scores([[_commonest(selection, source)] * len(rows)]) | {
        TOKEN_SCORE: next_token.accuracy(true_tokens)
    }
    if not known.empty:
        nearest = nearest_images(paths, list(known["path"]), model.settings.data.image_size)
        methods["nearest training image"] = scorer.scores([[known_texts[index] for index in nearest]]) | {
            TOKEN_SCORE: next_token.accuracy(true_tokens, [known_tokens[index] for index in nearest])
        }
    if not manifest.is_controlled:
        methods["best fixed caption"] = scorer.scores(
            [[best_fixed_caption(known_texts, _FIXED_WORDS)] * len(rows)]
        )
    summary = {
        "n": len(rows),
        "groups": rows["group"].nunique(),
        "distinct_true": len(set(truth)) / len(truth),
    }
    return summary | {"methods": methods}, predictions


def _commonest(selection: Selection, rows: pd.DataFrame) -> str:
    """With a vocabulary, each layer's commonest finding: a stronger baseline than one whole caption."""
    manifest = selection.manifest
    if not manifest.is_controlled:
        return rows["caption"].mode().iloc[0]
    stated = {layer: found[found != ""] for layer, found in manifest.findings.loc[rows.index].items()}
    return manifest.vocabulary.format(
        {layer: found.mode().iloc[0] for layer, found in stated.items() if len(found)}
    )
