from pathlib import Path
from typing import Annotated

import typer

from skincaption.cli.options import ModelFolder
from skincaption.core import progress


def draw(
    caption: Annotated[str, typer.Argument(help="Sentences of the vocabulary. Layers left out are free.")],
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")],
    n: Annotated[int, typer.Option(help="How many.")] = 4,
    seed: Annotated[int, typer.Option(help="The same one gives the same pictures.")] = 0,
    model: ModelFolder = None,
) -> None:
    """Generate patches that show what a caption says."""
    from skincaption.study.draw import write_drawings

    print(*write_drawings(caption, out, n, seed, model), sep="\n")
    progress.note("These pictures are generated. They are not tissue.")
