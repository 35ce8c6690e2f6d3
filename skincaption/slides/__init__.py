"""From whole slides to upright patches along the epidermis. Nothing here imports TensorFlow."""

from skincaption.slides.patches.extract import extract_patches
from skincaption.slides.settings import PatchSettings

__all__ = ["PatchSettings", "extract_patches"]
