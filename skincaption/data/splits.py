"""Training, validation and test splits that never part a patient or a slide."""

import hashlib

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SPLITS = ("train", "validation", "test")
SHARES = (0.64, 0.18, 0.18)
_OTHER_NAMES = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
}


def split_name(text: str) -> str:
    return _OTHER_NAMES.get(text.lower(), text.lower())


def independent_groups(rows: pd.DataFrame) -> pd.Series:
    """For each row, the name of its group: the rows joined by a patient, a slide, a scan or identical files."""
    links = [
        pd.Series(f"{column} " + rows[column].str.casefold()).where(rows[column] != "")
        for column in ("patient", "slide", "digest", "scan")
        if column in rows
    ]
    joined = pd.concat([link.reset_index(drop=True) for link in links]).dropna()
    keys, names = pd.factorize(joined)
    size = len(rows) + len(names)
    graph = coo_array((np.ones(len(keys)), (joined.index, keys + len(rows))), shape=(size, size))
    component = connected_components(graph, directed=False)[1][: len(rows)]
    return links[0].fillna(links[1]).fillna(links[2]).groupby(component).transform("min")


def assign_splits(groups: pd.Series, seed: int, shares: tuple[float, ...] = SHARES) -> pd.Series:
    """Deal whole groups so that the images come near `shares`, whatever the order of the rows."""
    sizes = groups.value_counts()
    order = sorted(sizes.index, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    wanted, held = np.array(shares) * len(groups), np.zeros(len(shares))
    dealt = {}
    for place, name in enumerate(order):
        empty = np.flatnonzero(held == 0)
        is_last_chance = len(order) - place <= len(empty)
        chosen = empty[0] if is_last_chance else np.argmax(wanted - held)
        held[chosen] += sizes[name]
        dealt[name] = chosen
    names, largest = list(SPLITS), int(np.argmax(held))
    names[0], names[largest] = names[largest], names[0]  # one large slide among few must not be held out
    return groups.map({name: names[pile] for name, pile in dealt.items()})
