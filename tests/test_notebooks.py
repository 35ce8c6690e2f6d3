"""Notebooks run in an IPython shell in this process: a kernel for each would import TensorFlow seven times."""

import json
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture
def shell(monkeypatch, tmp_path, two_devices):
    monkeypatch.setattr("tensorflow.distribute.MirroredStrategy", lambda: two_devices)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.chdir(tmp_path)
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    yield shell
    InteractiveShell.clear_instance()


def test_there_are_seven():
    assert len(NOTEBOOKS) == 7


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_results(path, shell, request):
    cells = [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in cells)
    if "weights.h5" in "".join(cells[-1]["source"]):
        Path("weights.h5").symlink_to(
            *(request.getfixturevalue("shared") / "reference/captioner").glob("*.h5")
        )
    for cell in cells:
        with capture_output() as captured:
            result = shell.run_cell("".join(cell["source"]))
        result.raise_error()
        assert "Traceback" not in captured.stdout  # a widget prints its error and carries on
        shown, _ = shell.display_formatter.format(result.result)
        assert "Figure size" not in shown["text/plain"] or "image/png" in shown
    assert captured.outputs or captured.stdout
