"""Setting up a process that is all ours: a command, or one of its workers."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def prepare_process() -> None:
    # TensorFlow and its graphs are millions of lasting objects, among which the collector would keep looking in vain.
    gc.set_threshold(100_000, 20, 50)
    atexit.register(gc.freeze)
    if (
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    ):  # whoever lowers it wants to hear from TensorFlow
        sys.meta_path.insert(0, _QuietTensorFlow())
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # our own message names a damaged file


class _QuietTensorFlow(MetaPathFinder):
    """TensorFlow writes some lines before it reads its log level, so standard error is closed for that import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "tensorflow" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def quietly(module: ModuleType) -> None:
            sys.stderr.flush()
            kept = os.dup(2)
            try:
                with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), 2)
                execute(module)
            finally:
                os.dup2(kept, 2)
                os.close(kept)

        spec.loader.exec_module = quietly  # type: ignore[method-assign]
        return spec
