"""Measures on plain arrays and strings. None needs TensorFlow or a download."""

from skincaption.metrics.captions import imageclef_bleu
from skincaption.metrics.pixels import frechet_distance, kernel_distance

__all__ = ["frechet_distance", "imageclef_bleu", "kernel_distance"]
