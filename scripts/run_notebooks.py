"""Run the notebooks, each in a kernel and an empty folder of its own, and save their outputs in them."""

import argparse
import base64
import io
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
_WIDEST = 1100


def executed(path: Path, folder: Path) -> nbformat.NotebookNode:
    """Without progress and logs, and with pictures as JPEG, which is far smaller."""
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, record_timing=False).execute(cwd=folder)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _is_result(output)]
            for output in cell.outputs:
                if "image/png" in output.get("data", ()):
                    output.data = {"image/jpeg": _as_jpeg(output.data["image/png"])}
    return notebook


def _is_result(output: nbformat.NotebookNode) -> bool:
    """The library's progress is shown as display data, and TensorFlow logs to both streams."""
    is_printed = output.get("name") == "stdout" and not output.text.startswith("INFO:")
    return is_printed or output.output_type == "execute_result"


def _as_jpeg(png: str) -> str:
    picture, file = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"), io.BytesIO()
    picture.thumbnail((_WIDEST, _WIDEST))
    picture.save(file, "JPEG", quality=75, optimize=True)
    return base64.b64encode(file.getvalue()).decode()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=NOTEBOOKS)
    for path in parser.parse_args().notebooks:
        with tempfile.TemporaryDirectory() as scratch:
            nbformat.write(executed(path, Path(scratch)), path)
        print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)
