"""`skincaption.label`: a local page on which a person captions patches."""

import os
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.model import as_model
from skincaption.store.locations import model_folder
from skincaption.study.label.manifest import LiveManifest
from skincaption.study.label.routes import new_app
from skincaption.study.label.server import LabelPage
from skincaption.study.label.suggestions import Suggester
from skincaption.study.label.tissue import Tiles
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from skincaption.model import Model


def label(
    folder: PathLike,
    model: "Model | PathLike | None" = None,
    port: int | None = None,
    browser: bool = True,
    vocabulary: PathLike | None = None,
    rater: str | None = None,
) -> LabelPage:
    """Serve a page for captioning patches, and return at once. The page saves each change to the manifest.

    Args:
        folder: A folder from `extract_patches` or `describe`, or any manifest.
        model: The model that suggests findings. By default the shipped one or, where the manifest has them,
            the captions from `describe`.
        port: The port on 127.0.0.1. By default, the first free one from 8642.
        browser: Whether to open the page in the default browser.
        vocabulary: A vocabulary file. By default the folder's, with the findings of `model`. The folder keeps it.
        rater: A name under which findings are kept apart from other raters', and hidden from them.

    Returns:
        The running page. It has an `address`, and ends with `close()`, its `with` block or the program.
        In a script, `wait()` keeps it running.

    Example:
        >>> with sc.label("data/manifest.csv", browser=False) as page:
        ...     page.address.startswith("http://127.0.0.1:")
        True
    """
    path = Path(folder)
    if path.is_dir() and not (path := path / "manifest.csv").exists():
        raise InputError(f"{folder} has no manifest.csv. Run `skincaption patches`, or name the manifest.")
    source = model_folder(model) if model is None or isinstance(model, str | os.PathLike) else model
    manifest = LiveManifest(path, Vocabulary.load(vocabulary) if vocabulary else None, rater or "")
    if model is not None and not vocabulary:
        manifest.study.use(as_model(source).vocabulary, keeps_earlier=True)
    suggester = Suggester(manifest, source, prefers_recorded=model is None)

    tiles = Tiles()

    def stop() -> None:
        tiles.close()
        suggester.stop()
        manifest.close()

    page = LabelPage(new_app(manifest, suggester, tiles), port, stop)
    if browser:
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[page.address], daemon=True).start()
    return page
