"""A key for each term and modifier of a vocabulary."""

from collections.abc import Sequence
from itertools import chain

from skincaption.text.vocabulary import TissueLayer

# The keyboard's rows, without the page's own h, n and u.
_ROWS = ("1234567890", "qwertyiop", "asdfgjkl", "zxcvbm")
_IN_TURN = "".join(_ROWS) + "".join(_ROWS[1:]).upper()


def finding_keys(layers: Sequence[TissueLayer]) -> list[dict[str, str]]:
    """For each layer, its words by key. Terms, and then modifiers, each start a row if the rows allow it."""
    groups = [
        (number, words)
        for number, layer in enumerate(layers)
        for words in (list(layer.terms), list(chain(*layer.modifiers)))
        if words
    ]
    fits = len(groups) <= len(_ROWS) and all(
        len(words) <= len(row) for (_, words), row in zip(groups, _ROWS, strict=False)
    )
    sources = [iter(row) for row in _ROWS] if fits else [iter(_IN_TURN)] * len(groups)
    keys: list[dict[str, str]] = [{} for _ in layers]
    for (number, words), source in zip(groups, sources, strict=False):
        keys[number] |= {key: word for word, key in zip(words, source, strict=False)}
    return keys
