"""Training, validation and test splits that never part a patient or a slide."""

import hashlib
import re
import unicodedata
from collections.abc import Collection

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
_PATIENT_HEADING = re.compile(
    r"(patient|subject|participant|donor)[_-]?(id|no|number)?|case[_-]?(id|no|number)"
)


def id_key(identifier: str) -> str:
    """The same for every spelling of an id: P01, p 01, P-01 and P1."""
    words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKC", identifier).casefold())
    return " ".join(word.lstrip("0") or "0" for word in words) or identifier


def patient_heading(columns: Collection[str]) -> str | None:
    """The column that names patients, where none is headed `patient`. A patient may have several cases."""
    found = sorted(filter(_PATIENT_HEADING.fullmatch, columns), key=lambda name: name.startswith("case"))
    return found[0] if found and "patient" not in columns else None


def split_name(text: str) -> str:
    return _OTHER_NAMES.get(text.lower(), text.lower())


def independent_groups(rows: pd.DataFrame) -> pd.Series:
    """For each row, its group's name. A patient, a slide, a block, a scan or an identical file joins rows."""
    links = [
        (f"{column} " + rows[column].map(id_key).astype(str)).where(rows[column] != "")
        for column in ("patient", "slide", "digest", "block", "scan")
    ]
    joined = pd.concat([link.reset_index(drop=True) for link in links]).dropna()
    keys, names = pd.factorize(joined)
    size = len(rows) + len(names)
    graph = coo_array((np.ones(len(keys)), (joined.index, keys + len(rows))), shape=(size, size))
    component = connected_components(graph, directed=False)[1][: len(rows)]
    patient, slide, file = (
        (f"{column} " + rows[column].str.casefold()).where(rows[column] != "")
        for column in ("patient", "slide", "digest")
    )
    return patient.fillna(slide).fillna(file).groupby(component).transform("min")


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
