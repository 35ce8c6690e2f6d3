"""Measures on plain arrays and strings. None needs TensorFlow or a download."""

from skincaption.metrics.distributions import frechet_distance, kernel_distance
from skincaption.metrics.imageclef import imageclef_bleu

__all__ = ["frechet_distance", "imageclef_bleu", "kernel_distance"]
