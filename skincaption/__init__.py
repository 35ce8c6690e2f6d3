"""Describe skin histology in a pathologist's words, and show why. For research, not diagnosis."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, because TensorFlow takes seconds to load.
_HOMES = {
    "Caption": "captioning",
    "Edit": "pipeline",
    "InputError": "errors",
    "Model": "pipeline",
    "ModelError": "errors",
    "SkinCaptionError": "errors",
    "TextSpace": "text_space",
    "TrainingError": "errors",
    "Vocabulary": "grammar",
    "check": "checking",
    "demo": "demonstration",
    "describe": "description",
    "evaluate": "evaluation",
    "explore": "exploration",
    "export": "exporting",
    "extract_patches": "slides",
    "load": "pipeline",
    "train": "stages.run",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from skincaption.captioning import Caption as Caption
    from skincaption.checking import check as check
    from skincaption.demonstration import demo as demo
    from skincaption.description import describe as describe
    from skincaption.errors import InputError as InputError
    from skincaption.errors import ModelError as ModelError
    from skincaption.errors import SkinCaptionError as SkinCaptionError
    from skincaption.errors import TrainingError as TrainingError
    from skincaption.evaluation import evaluate as evaluate
    from skincaption.exploration import explore as explore
    from skincaption.exporting import export as export
    from skincaption.grammar import Vocabulary as Vocabulary
    from skincaption.pipeline import Edit as Edit
    from skincaption.pipeline import Model as Model
    from skincaption.pipeline import load as load
    from skincaption.slides import extract_patches as extract_patches
    from skincaption.stages.run import train as train
    from skincaption.text_space import TextSpace as TextSpace


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skincaption' has no attribute '{name}'")
    return getattr(importlib.import_module(f"skincaption.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
