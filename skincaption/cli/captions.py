import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import skincaption as sc
from skincaption.cli.options import AsJson, ModelFolder
from skincaption.core import progress

_BATCH, _FEW = 32, 4


def caption(
    images: Annotated[list[Path], typer.Argument(help="Upright patches, keratin on top.")],
    model: ModelFolder = None,
    method: Annotated[
        str | None, typer.Option(help="transformer or arae. Default: the first that the model has.")
    ] = None,
    decoding: Annotated[
        str | None, typer.Option(help="greedy, beam or vocabulary. Default: the model's setting.")
    ] = None,
    as_json: AsJson = False,
    imageclef: Annotated[bool, typer.Option("--imageclef", help="Print an ImageCLEF submission.")] = False,
    encoder: Annotated[
        str | None, typer.Option(help="That which the model was trained with, if any.")
    ] = None,
) -> None:
    """Describe images. One that cannot be read is named, and the rest are still captioned."""
    from skincaption.data.images import read_image
    from skincaption.layers._backend import without_graphs

    loaded = sc.load(model, encoder)
    results: list[tuple[str, sc.Caption]] = []
    for start in progress.track(range(0, len(images), _BATCH), "Captioning"):
        paths = []
        for path in images[start : start + _BATCH]:
            try:
                whole = read_image(path)
            except sc.InputError as error:
                progress.note(f"Error: {error}")
                continue
            if max(whole.shape[:2]) > 1.1 * min(whole.shape[:2]):
                progress.note(
                    f"{path}: only the central square is used. `skincaption patches` cuts up a section."
                )
            paths.append(str(path))
        with without_graphs() if len(images) <= _FEW else nullcontext():
            results += zip(paths, loaded.caption(paths, method, decoding) if paths else [], strict=True)

    progress.note(loaded.notice)
    for name, result in results:
        if result.flag:
            progress.note(f"Warning: {name} is flagged as {result.flag}. Do not trust its caption.")
        elif result.unsure:
            progress.note(f"{name}: the model is unsure of the {' and the '.join(result.unsure)}.")
    if as_json:
        fields = [
            {"image": p}
            | {key: getattr(c, key) for key in ("text", "findings", "confidence", "flag", "unsure")}
            for p, c in results
        ]
        print(json.dumps(fields, indent=2))
    elif imageclef:
        for name, result in results:
            print(f"{Path(name).stem}\t{result.text}")
    else:
        for name, result in results:
            print(f"{name}\t{result.text}" if len(images) > 1 else result.text)
    if len(results) < len(images):
        raise typer.Exit(1)
