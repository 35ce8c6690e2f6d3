"""A record of the page's changes, which shows when a spreadsheet has saved an older copy over them."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Change:
    """One field of one patch's label. `aided` says whether a suggestion was in view."""

    image: str
    field: str
    was: str
    now: str
    aided: bool = False


History = dict[tuple[str, str], list[Change]]


def by_field(changes: Sequence[Change]) -> History:
    history: History = {}
    for change in changes:
        history.setdefault((change.image, change.field), []).append(change)
    return history


class Journal:
    """A hidden file beside the manifest, with a line of JSON for each save."""

    def __init__(self, manifest: Path) -> None:
        self.path = manifest.resolve().with_name(f".{manifest.resolve().name}.changes")

    def add(self, changes: Sequence[Change]) -> None:
        line = json.dumps({"format_version": _FORMAT_VERSION, "changes": list(map(astuple, changes))})
        with self.path.open("a", encoding="ascii") as file:
            file.write(f"\n{line}")  # the break comes first, so that a line cut short spoils no other

    def history(self) -> History:
        changes = []
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            try:
                if (save := json.loads(line))["format_version"] == _FORMAT_VERSION:
                    changes += [Change(*change) for change in save["changes"]]
            except (ValueError, KeyError, TypeError):
                continue
        return by_field(changes)
