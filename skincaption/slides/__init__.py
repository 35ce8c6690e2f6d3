"""From whole slides to upright patches along the epidermis. Nothing here imports TensorFlow."""

from typing import TYPE_CHECKING, Any

import skincaption
from skincaption.slides.settings import PatchSettings

__all__ = ["PatchSettings", "extract_patches"]

if TYPE_CHECKING:
    from skincaption.study.patches import extract_patches


def __getattr__(name: str) -> Any:
    """`extract_patches` fills a study folder, whose code imports this package."""
    if name != "extract_patches":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return skincaption.extract_patches
