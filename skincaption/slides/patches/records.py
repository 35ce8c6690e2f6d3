"""A patch folder's hidden records of each slide: whose name it is, which cells we wrote, and what is finished."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ValidationError

from skincaption import __version__
from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.data.sheet import lock_for
from skincaption.slides.patches.merging import Cells


class SlideRecord(BaseModel):
    """`kept` and `dropped` have the rows of the two tables, by key. `columns` is its row in a table of slides."""

    format_version: Literal[1] = 1
    source_id: str
    kept: dict[str, Cells] = {}
    dropped: dict[str, Cells] = {}
    columns: Cells = {}


class Finished(BaseModel):
    """Work on one slide that need not be done again, while its `recipe` is the same and its files are there."""

    SUFFIX: ClassVar[str]

    format_version: Literal[1] = 1
    name: str
    recipe: str
    sizes: dict[str, int]

    @classmethod
    def read(cls, folder: Path, name: str) -> Self | None:
        """One that cannot be read only costs doing the work again."""
        try:
            return cls.model_validate_json(_path(folder, name, cls.SUFFIX).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def write(self, folder: Path) -> None:
        files.write_text(_path(folder, self.name, self.SUFFIX), self.model_dump_json())

    def stands(self, folder: Path, recipe: str) -> bool:
        return self.recipe == recipe and self.sizes == file_sizes(folder, self.sizes)


def recipe_of(*ingredients: object) -> str:
    return hashlib.sha256(repr((__version__, *ingredients)).encode()).hexdigest()


def file_sizes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: (folder / name).stat().st_size for name in names if (folder / name).is_file()}


def claim(folder: Path, name: str, source_id: str) -> str:
    """`name`, with a suffix if another slide has it. From now on no other gets it, not even in another job."""
    folder.mkdir(parents=True, exist_ok=True)
    with lock_for(folder / "manifest.csv"):
        if (record := read_record(folder, name)) and record.source_id != source_id:
            name = f"{name}-{source_id}"
        if read_record(folder, name) is None:
            write_record(folder, name, SlideRecord(source_id=source_id))
    return name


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


def _path(folder: Path, name: str, suffix: str = ".json") -> Path:
    """Names that differ only in case are one name, as they are on some file systems."""
    return folder / ".slides" / f"{hashlib.sha256(name.casefold().encode()).hexdigest()[:16]}{suffix}"
