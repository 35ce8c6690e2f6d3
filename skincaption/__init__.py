"""Describe skin histology in a pathologist's words, and show why. For research, not diagnosis."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Imported on first use, because TensorFlow takes seconds to load.
_HOMES = {
    "Caption": "inference.captioning",
    "Concept": "inference.concepts",
    "Edit": "inference.edit",
    "Evaluation": "workflows.evaluate",
    "InputError": "core.errors",
    "Model": "inference.model",
    "ModelError": "core.errors",
    "SkinCaptionError": "core.errors",
    "TextSpace": "inference.text_space",
    "Tokenizer": "text.tokenizer",
    "TrainingError": "core.errors",
    "Vocabulary": "text.vocabulary",
    "check": "workflows.check",
    "crossval": "workflows.crossval",
    "demo": "workflows.demo",
    "describe": "workflows.describe",
    "evaluate": "workflows.evaluate",
    "explore": "workflows.explore",
    "export": "workflows.export",
    "extract_patches": "slides",
    "label": "workflows.label",
    "load": "inference.model",
    "train": "workflows.train.run",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from skincaption.core.errors import InputError as InputError
    from skincaption.core.errors import ModelError as ModelError
    from skincaption.core.errors import SkinCaptionError as SkinCaptionError
    from skincaption.core.errors import TrainingError as TrainingError
    from skincaption.inference.captioning import Caption as Caption
    from skincaption.inference.concepts import Concept as Concept
    from skincaption.inference.edit import Edit as Edit
    from skincaption.inference.model import Model as Model
    from skincaption.inference.model import load as load
    from skincaption.inference.text_space import TextSpace as TextSpace
    from skincaption.slides import extract_patches as extract_patches
    from skincaption.text.tokenizer import Tokenizer as Tokenizer
    from skincaption.text.vocabulary import Vocabulary as Vocabulary
    from skincaption.workflows.check import check as check
    from skincaption.workflows.crossval import crossval as crossval
    from skincaption.workflows.demo import demo as demo
    from skincaption.workflows.describe import describe as describe
    from skincaption.workflows.evaluate import Evaluation as Evaluation
    from skincaption.workflows.evaluate import evaluate as evaluate
    from skincaption.workflows.explore import explore as explore
    from skincaption.workflows.export import export as export
    from skincaption.workflows.label import label as label
    from skincaption.workflows.train.run import train as train


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skincaption' has no attribute '{name}'")
    return getattr(importlib.import_module(f"skincaption.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
