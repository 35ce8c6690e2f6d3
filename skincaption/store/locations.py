"""From what a user calls a model to its model folder."""

import os
from pathlib import Path

from skincaption.core.errors import ModelError
from skincaption.core.files import PathLike

_PACKAGE = Path(__file__).parents[1]
# The latest shipped model. Each earlier one, "shipped-N", is in the folder `shipped_N` beside it.
SHIPPED = _PACKAGE / "shipped"
LATEST_SHIPPED = "shipped-3"
# TensorFlow leaves this folder of a SavedModel to other programs.
WITHIN_EXPORT = Path("assets.extra/skincaption")


def model_folder(name: PathLike | None) -> Path:
    """`name` is a model folder, an exported SavedModel, hf://OWNER/NAME[@REVISION], a shipped model's name or None."""
    if name is None:
        return SHIPPED
    text = os.fspath(name)
    earlier = {folder.name.replace("_", "-"): folder for folder in _PACKAGE.glob("shipped_*")}
    shipped = earlier | {"shipped": SHIPPED, LATEST_SHIPPED: SHIPPED}
    if text in shipped and not Path(text).exists():
        return shipped[text]
    folder = _download(text.removeprefix("hf://")) if text.startswith("hf://") else Path(text)
    return folder / WITHIN_EXPORT if (folder / WITHIN_EXPORT).is_dir() else folder


def weights_file(folder: Path, name: str) -> Path:
    """Shipped models share the weights that they have in common: the latest to have a file holds it."""
    shared = _PACKAGE.glob(f"shipped*/{name}") if folder.resolve().parent == _PACKAGE.resolve() else ()
    return next(iter(shared), folder / name)


def _download(name: str) -> Path:
    import huggingface_hub

    repository, _, revision = name.partition("@")
    wanted = [f"{folder}{file}" for folder in ("", "*/") for file in ("model.json", "*.npz", "README.md")]
    try:
        folder = Path(
            huggingface_hub.snapshot_download(repository, revision=revision or None, allow_patterns=wanted)
        )
    except Exception as error:  # the hub's client passes on the errors of its HTTP library
        raise ModelError(
            f"Cannot download hf://{name}: {error}\nCheck the name and the connection."
        ) from error
    if not any((folder / place / "model.json").exists() for place in ("", WITHIN_EXPORT)):
        raise ModelError(f"hf://{name} is not a skincaption model: it has no model.json.")
    return folder
