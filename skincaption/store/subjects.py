"""The slides and patients that a model learnt from, in a form that can be checked but not read."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache

import pandas as pd

from skincaption.data.manifest import scan_ids
from skincaption.data.splits import id_key

# By salt, the hashes of ids. Each run has its own salt, and a fine-tuned model has its parent's too.
Subjects = Mapping[str, Sequence[str]]


def subjects_of(rows: pd.DataFrame) -> Subjects:
    salt = hashlib.sha256("".join(sorted(rows["digest"])).encode()).hexdigest()[:16]
    hashes = sorted(_hashed(name, salt) for name in _names(rows).unique())
    return {salt: hashes} if hashes else {}


def is_among(rows: pd.DataFrame, subjects: Subjects) -> pd.Series:
    """For each row of a manifest, whether its slide, its patient or its scan is one of `subjects`."""
    names, known = _names(rows), {salt: set(hashes) for salt, hashes in subjects.items()}
    met = [name for name in names.unique() if any(_hashed(name, salt) in known[salt] for salt in known)]
    return pd.Series(rows.index.isin(names.index[names.isin(met)]), rows.index)


def _names(rows: pd.DataFrame) -> pd.Series:
    """Each id as it is typed, which every model has stored, and in the form that all its spellings share."""
    ids = {"slide": rows["slide"], "patient": rows["patient"], "scan": scan_ids(rows)}
    return pd.concat(
        f"{kind} " + column[column != ""].map(form).astype(str)
        for kind, column in ids.items()
        for form in (str.casefold, id_key)
    )


@cache
def _hashed(name: str, salt: str) -> str:
    """Slow on purpose, since ids are short and could be guessed."""
    return hashlib.scrypt(name.encode(), salt=salt.encode(), n=2**11, r=8, p=1, dklen=8).hex()
