"""Captions from a column for each tissue layer."""

from collections import defaultdict
from functools import cache

import pandas as pd

from skincaption.text.vocabulary import Vocabulary


def captions_with_layers(
    rows: pd.DataFrame, vocabulary: Vocabulary
) -> tuple[pd.Series, dict[str, list[int]]]:
    """Each row's caption, and the rows that each warning is about.

    A caption that a person typed wins. Cells that repeat `model_caption` are the model's, and not a person's.
    """
    layers = {layer.name: layer for layer in vocabulary.layers if layer.name in rows}
    captions = rows["caption"].to_dict() if "caption" in rows else dict.fromkeys(rows.index, "")
    predicted = rows["model_caption"].to_dict() if "model_caption" in rows and "caption" in rows else {}
    warnings: dict[str, list[int]] = defaultdict(list)
    unusable: dict[str, str] = {}
    findings_of = cache(lambda text: vocabulary.parse(text).findings)

    @cache
    def finding_in(name: str, cell: str) -> str | None:
        layer = layers[name]
        sentence = f"{layer.subject} {next(iter(layer.terms.values()))} {cell}"
        return findings_of(sentence).get(name) or findings_of(cell).get(name)

    for number, cells in rows[list(layers)].to_dict("index").items():
        caption, by_model = captions[number], predicted.get(number, "")
        stated = {}
        for name, cell in cells.items():
            if cell and (finding := finding_in(name, cell)):
                stated[name] = finding
            elif cell:
                if name not in unusable:
                    unusable[name] = (
                        f"the column '{name}' holds no finding, and is not used there; "
                        f"the nearest to '{cell[:60]}' is '{layers[name].nearest(cell)}'"
                    )
                warnings[unusable[name]].append(number)
        typed = {name: one for name, one in stated.items() if one != findings_of(by_model).get(name)}
        if typed and caption in ("", by_model):
            captions[number] = vocabulary.format(findings_of(caption) | stated)
            continue
        for name in (name for name, one in typed.items() if one != findings_of(caption).get(name)):
            warnings[f"the column '{name}' differs from the caption, which is used"].append(number)
    return pd.Series(captions, dtype=str), warnings
