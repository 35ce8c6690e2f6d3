"""Keeps TensorFlow's start-up lines off the terminal. It writes some before it reads its log level."""

import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class QuietTensorFlow(MetaPathFinder):
    """Standard error is closed for that one import, whenever a command comes to need it."""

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
