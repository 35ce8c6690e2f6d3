from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def test_there_are_seven():
    assert len(NOTEBOOKS) == 7


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_results(path, tmp_path, request):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    if "weights.h5" in code[-1].source:
        (weights,) = (request.getfixturevalue("shared") / "reference/captioner").glob("*.h5")
        (tmp_path / "weights.h5").symlink_to(weights)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / path.name)
    assert code[-1].outputs
    for shown in (output["data"] for cell in code for output in cell.outputs if "data" in output):
        assert "Figure size" not in shown["text/plain"] or "image/png" in shown
