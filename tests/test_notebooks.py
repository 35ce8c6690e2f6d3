"""Each notebook runs in a Jupyter kernel of its own, as the script that saves their outputs runs it."""

import runpy
from pathlib import Path

import nbformat
import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts/run_notebooks.py"))
each_notebook = pytest.mark.parametrize("path", SCRIPT["NOTEBOOKS"], ids=lambda path: path.stem)


def pictures(notebook):
    return [
        any("image/jpeg" in output.get("data", ()) for output in cell.get("outputs", ()))
        for cell in notebook.cells
    ]


def test_there_are_eight():
    assert len(SCRIPT["NOTEBOOKS"]) == 8


@each_notebook
def test_saved_outputs_are_small_and_name_no_folder_of_ours(path):
    assert any(pictures(nbformat.read(path, 4)))
    assert path.stat().st_size < 500_000
    assert not any(folder in path.read_text("utf-8") for folder in ("/tmp/", "/home/", "site-packages"))


@pytest.mark.thorough
@each_notebook
def test_a_notebook_runs_and_shows_the_pictures_that_were_saved(path, tmp_path, request):
    if reads_weights := "weights.h5" in path.read_text("utf-8"):
        (weights,) = (request.getfixturevalue("shared") / "reference/captioner").glob("*.h5")
        (tmp_path / "weights.h5").symlink_to(weights)
    notebook = SCRIPT["executed"](path, tmp_path)
    assert pictures(notebook) == pictures(nbformat.read(path, 4))
    assert not reads_weights or "tf.Tensor" in notebook.cells[-2].outputs[0].text
