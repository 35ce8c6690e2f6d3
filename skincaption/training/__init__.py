"""One trainer per network, for `compile` and `fit` on TensorFlow. `skincaption.train` drives the same ones."""

from skincaption.training.arae import AlignmentTrainer, ARAETrainer
from skincaption.training.captioner import CaptionTrainer
from skincaption.training.features import FeatureTrainer
from skincaption.training.prior import PixelPriorTrainer, PriorTrainer
from skincaption.training.segmenter import SegmenterTrainer
from skincaption.training.vqgan import VQGANTrainer

__all__ = [
    "ARAETrainer",
    "AlignmentTrainer",
    "CaptionTrainer",
    "FeatureTrainer",
    "PixelPriorTrainer",
    "PriorTrainer",
    "SegmenterTrainer",
    "VQGANTrainer",
]
