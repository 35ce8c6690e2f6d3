from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from skincaption.cli.options import ModelFolder
from skincaption.core import progress


def label(
    folder: Annotated[Path, typer.Argument(help="A folder from `patches` or `describe`, or any manifest.")],
    model: ModelFolder = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the first free one from 8642.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
    vocabulary: Annotated[
        Path | None, typer.Option(help="A vocabulary file. Default: the model's vocabulary.")
    ] = None,
) -> None:
    """Caption patches on a local page, with the tissue in view. Each change is saved to the manifest."""
    from skincaption.study.label import label as serve

    with serve(folder, model, port, browser, vocabulary) as page, suppress(KeyboardInterrupt):
        print(page.address, flush=True)
        progress.note("Open that address. Each change is saved at once; Ctrl+C ends.")
        page.wait()
