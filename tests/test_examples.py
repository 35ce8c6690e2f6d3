"""Every public name documents its arguments, and its example runs."""

import doctest
import functools
import importlib
import inspect
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import skincaption as sc
from skincaption.synthetic import SyntheticSection, draw_patch

PAGE = (Path(__file__).parents[1] / "docs/interface.md").read_text(encoding="utf-8")
MODULES = map(importlib.import_module, re.findall(r"^\| `(skincaption[\w.]*)` \|", PAGE, re.MULTILINE))
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
# Keras and tensorflow-datasets document these.
INHERITED = {"call", "build", "compute_output_shape", "train_step", "test_step", "get_config", "from_config"}
INHERITED |= {"compile_from_config"}


def methods(export):
    own = [one for one in getattr(export, "__mro__", ()) if one.__module__.startswith("skincaption")]
    for name in {name for one in own for name in vars(one) if not name.startswith("_")} - INHERITED:
        if inspect.isfunction(method := getattr(export, name)) or inspect.ismethod(method):
            yield method


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_arguments_and_an_example(name):
    assert "Args:" in PUBLIC[name].__doc__
    assert ">>>" in PUBLIC[name].__doc__
    for method in methods(PUBLIC[name]):
        has_arguments = set(inspect.signature(method).parameters) - {"self"}
        assert not has_arguments or re.search("Args:|^Internal", method.__doc__ or ""), method


@pytest.fixture(scope="module")
def desk(tmp_path_factory, micro_manifest, micro_run):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(micro_manifest.parent, folder / "data")
    shutil.copytree(micro_run, folder / "run")
    SyntheticSection(length_um=1000, mpp=2).write(folder / "case.svs")
    Image.fromarray(draw_patch(0).image).save(folder / "patch.png")
    return folder


LOAD = functools.cache(sc.load)  # the graphs of one model serve all examples


WORKFLOWS = {"explore", "export", "evaluate", "Evaluation", "crossval", "demo"}


@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[pytest.mark.thorough] * (one in WORKFLOWS)) for one in PUBLIC]
)
def test_its_examples_run(name, desk, micro_as_shipped, request, monkeypatch):
    monkeypatch.chdir(desk)
    export = PUBLIC[name]
    if name in ("Model", "Edit", "Caption", "Concept", "Tokenizer"):
        micro_as_shipped.undo()
        monkeypatch.setattr(sc, "load", LOAD)
    if export.__module__ == "skincaption.original":
        for file in request.getfixturevalue("shared").glob("reference/*/*.h5"):
            shutil.copy(file, "captioner.h5" if "transformer" in file.name else file.name)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(
        export, name, False, {"np": np, "keras": keras, "sc": sc, name: export}
    ):
        runner.run(test)
    assert (runner.failures, runner.tries > 0) == (0, True)
