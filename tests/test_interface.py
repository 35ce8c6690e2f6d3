"""The public names are promised to every later release, so docs/interface.md must list exactly them."""

import importlib
import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/interface.md").read_text(encoding="utf-8")
LISTED = dict(re.findall(r"^\| `(skincaption[\w.]*)` \| (.*) \|$", PAGE, re.MULTILINE))


def test_the_page_lists_the_modules():
    assert {"skincaption", "skincaption.layers", "skincaption.models", "skincaption.original"} <= set(LISTED)


@pytest.mark.parametrize("name", LISTED)
def test_a_module_exports_what_the_page_says(name):
    module = importlib.import_module(name)
    assert set(re.findall(r"`(\w+)`", LISTED[name])) == set(module.__all__)
    for export in module.__all__:
        assert getattr(module, export).__doc__
