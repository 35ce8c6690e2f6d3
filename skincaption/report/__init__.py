"""Figures from plain results: uint8 images, arrays and dictionaries. Each returns a matplotlib Figure."""

from skincaption.report.galleries import (
    attention_maps,
    caption_examples,
    concept_sweeps,
    image_rows,
    textures,
)
from skincaption.report.maps import interpolations, map_by_finding, map_with_images
from skincaption.report.scores import caption_scores, concept_accuracy, confusion_matrices

__all__ = [
    "attention_maps",
    "caption_examples",
    "caption_scores",
    "concept_accuracy",
    "concept_sweeps",
    "confusion_matrices",
    "image_rows",
    "interpolations",
    "map_by_finding",
    "map_with_images",
    "textures",
]
