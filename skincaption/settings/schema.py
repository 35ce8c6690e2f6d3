"""Frozen, validated sections of a TOML file, and messages that name each fault."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from skincaption.core.errors import InputError
from skincaption.core.files import reading

MAX_TOML_BYTES = 2**20
_MAX_DOTS = 200


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


SectionType = TypeVar("SectionType", bound=Section)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with reading(path, MAX_TOML_BYTES):
            text = path.read_text(encoding="utf-8-sig")
        # Each dot of a key nests a table, at a cost that grows with the square.
        if any(line.count(".") > _MAX_DOTS for line in text.split("\n")):
            raise InputError(f"{path} has a line with over {_MAX_DOTS} full stops. Break it up.")
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def validated(kind: type[SectionType], values: Mapping[str, Any], source: str) -> SectionType:
    """`kind(**values)`, with every fault listed in one message."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = "".join(f"\n  {_explain(kind, fault)}" for fault in error.errors())
        raise InputError(f"Cannot use {source}:{faults}") from None


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _explain(kind: type[Section], fault: Mapping[str, Any]) -> str:
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        return f"{name}: {fault['msg'].removeprefix('Value error, ')}".removeprefix(": ")
    known = [*kind.model_fields, *flattened(kind.model_construct().model_dump())]
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"{name}: unknown key." + (f" Did you mean {nearest[0]}?" if nearest else "")
