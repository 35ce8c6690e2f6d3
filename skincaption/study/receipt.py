"""Which tables in a description's folder are still as we wrote them. Any other may hold someone's work."""

from pathlib import Path

import pandas as pd

from skincaption.core import files
from skincaption.data.tables import write_table

RECEIPT = ".described"
SIGNED_TABLES = ("manifest.csv", "slides.csv", "patients.csv")


def is_replaceable(path: Path) -> bool:
    return not path.exists() or files.sha256(path) in _digests(path.parent).values()


def write_signed(table: pd.DataFrame, path: Path) -> None:
    """The receipt takes the new table before it is in place, and keeps the old, so a kill leaves a known one."""
    digests = _digests(path.parent)
    with files.rewriting(path) as scratch:
        write_table(table, scratch)
        digests[path.name] = files.sha256(scratch)
        if path.exists():
            digests[f"earlier-{path.name}"] = files.sha256(path)
        files.write_text(path.with_name(RECEIPT), "".join(f"{sha} {name}\n" for name, sha in digests.items()))


def _digests(folder: Path) -> dict[str, str]:
    """The first release wrote the manifest's alone, without its name."""
    lines = (
        (folder / RECEIPT).read_text("utf-8", "replace").splitlines() if (folder / RECEIPT).exists() else []
    )
    return {name or "manifest.csv": digest for digest, _, name in (line.partition(" ") for line in lines)}
