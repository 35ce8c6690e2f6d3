"""Describe skin histology in a pathologist's words, and show why. For research, not diagnosis."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Imported on first use, because TensorFlow takes seconds to load.
_HOMES = {
    "Caption": "stages.captioner",
    "Concept": "stages.concepts",
    "Edit": "stages.editing",
    "Evaluation": "study.evaluate",
    "InputError": "core.errors",
    "Model": "model",
    "ModelError": "core.errors",
    "SkinCaptionError": "core.errors",
    "TextSpace": "stages.arae",
    "Tokenizer": "text.tokenizer",
    "TrainingError": "core.errors",
    "Vocabulary": "text.vocabulary",
    "check": "run.train",
    "crossval": "study.crossval",
    "demo": "study.demo",
    "describe": "study.describe",
    "evaluate": "study.evaluate",
    "explore": "study.explore",
    "export": "run.export",
    "extract_patches": "study.patches",
    "label": "study.label",
    "load": "model",
    "train": "run.train",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from skincaption.core.errors import InputError as InputError
    from skincaption.core.errors import ModelError as ModelError
    from skincaption.core.errors import SkinCaptionError as SkinCaptionError
    from skincaption.core.errors import TrainingError as TrainingError
    from skincaption.model import Model as Model
    from skincaption.model import load as load
    from skincaption.run.export import export as export
    from skincaption.run.train import check as check
    from skincaption.run.train import train as train
    from skincaption.stages.arae import TextSpace as TextSpace
    from skincaption.stages.captioner import Caption as Caption
    from skincaption.stages.concepts import Concept as Concept
    from skincaption.stages.editing import Edit as Edit
    from skincaption.study.crossval import crossval as crossval
    from skincaption.study.demo import demo as demo
    from skincaption.study.describe import describe as describe
    from skincaption.study.evaluate import Evaluation as Evaluation
    from skincaption.study.evaluate import evaluate as evaluate
    from skincaption.study.explore import explore as explore
    from skincaption.study.label import label as label
    from skincaption.study.patches import extract_patches as extract_patches
    from skincaption.text.tokenizer import Tokenizer as Tokenizer
    from skincaption.text.vocabulary import Vocabulary as Vocabulary


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'skincaption' has no attribute '{name}'")
    return getattr(importlib.import_module(f"skincaption.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
