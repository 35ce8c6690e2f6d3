"""The public names are promised to every later release, so docs/interface.md must list exactly them."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest
import typer

from skincaption.cli import app
from skincaption.settings.config import Settings
from skincaption.settings.schema import flattened
from skincaption.slides import PatchSettings

PAGE = (Path(__file__).parents[1] / "docs/interface.md").read_text(encoding="utf-8")
LISTED = dict(re.findall(r"^\| `(skincaption[\w.]*)` \| (.*) \|$", PAGE, re.MULTILINE))
KERAS_HOOKS = {
    "build",
    "compute_output_shape",
    "get_config",
    "from_config",
    "get_compile_config",
    "compile_from_config",
}


def test_the_page_lists_the_modules():
    assert {"skincaption", "skincaption.layers", "skincaption.models", "skincaption.original"} <= set(LISTED)


@pytest.mark.parametrize("name", LISTED)
def test_a_module_exports_what_the_page_says(name):
    module = importlib.import_module(name)
    assert set(re.findall(r"`(\w+)`", LISTED[name])) == set(module.__all__)
    for export in module.__all__:
        assert getattr(module, export).__doc__


def call(name, function):
    signature = inspect.signature(function)
    plain = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def calls(name, export):
    if not inspect.isclass(export):
        yield call(name, export)
    elif not issubclass(export, Exception):
        if name not in ("skincaption.Model", "skincaption.TextSpace"):
            is_settings = hasattr(export, "model_fields")
            yield f"{name}({', '.join(export.model_fields)})" if is_settings else call(name, export.__init__)
        own = [one for one in export.__mro__ if one.__module__.startswith("skincaption")]
        for member in sorted({member for one in own for member in vars(one)} - KERAS_HOOKS):
            value = getattr(export, member, None)
            if member.startswith("_") or (value.__doc__ or "").startswith("Internal"):
                continue
            if inspect.isroutine(value) or isinstance(value, property):
                yield call(f"{name}.{member}", value) if callable(value) else f"{name}.{member}"


def interface():
    for module in map(importlib.import_module, LISTED):
        for name in sorted(module.__all__):
            yield from calls(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in typer.main.get_command(app).commands.items():
        yield " ".join(["skincaption", name, *(option for one in command.params for option in one.opts)])
    defaults = Settings().model_dump(mode="json", exclude={"concepts": {"define"}})
    yield from (f"{key} = {value}" for key, value in flattened(defaults).items())


def test_arguments_options_and_settings_are_as_promised():
    """Add to the file as the interface grows. To remove or reorder anything in it breaks users' programs."""
    assert list(interface()) == (Path(__file__).parent / "fixtures/interface.txt").read_text().splitlines()


def test_every_setting_is_described_and_the_reference_is_up_to_date():
    sections = [field.annotation for field in Settings.model_fields.values() if field.description is None]
    assert all(
        field.description for section in (*sections, PatchSettings) for field in section.model_fields.values()
    )
    root = Path(__file__).parents[1]
    page = runpy.run_path(root / "scripts/settings_reference.py")["page"]()
    assert (root / "docs/settings.md").read_text(encoding="utf-8") == page + "\n"
