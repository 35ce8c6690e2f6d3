"""A patch folder's hidden record of each slide: whose name it is, and which cells we wrote."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.slides.patches.merging import Cells


class SlideRecord(BaseModel):
    """`kept` and `dropped` have the rows of the two tables, by key."""

    format_version: Literal[1] = 1
    source_id: str
    kept: dict[str, Cells] = {}
    dropped: dict[str, Cells] = {}


def read_record(folder: Path, name: str) -> SlideRecord | None:
    path = _path(folder, name)
    try:
        return SlideRecord.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError:
        raise InputError(
            f"{path} is damaged, or from a newer skincaption. Upgrade, or delete that file."
        ) from None


def write_record(folder: Path, name: str, record: SlideRecord) -> None:
    files.write_text(_path(folder, name), record.model_dump_json())


def _path(folder: Path, name: str) -> Path:
    """Names that differ only in case are one name, as they are on some file systems."""
    return folder / ".slides" / f"{hashlib.sha256(name.casefold().encode()).hexdigest()[:16]}.json"
