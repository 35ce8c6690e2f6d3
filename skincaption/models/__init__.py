"""The networks alone, with no optimizers and no files. They run on any Keras back end."""

from skincaption.models.arae import ARAE, ImageToTextCode
from skincaption.models.captioner import CaptionTransformer
from skincaption.models.features import FeatureAutoencoder
from skincaption.models.pixel_prior import PixelPrior
from skincaption.models.prior import CodePrior
from skincaption.models.segmenter import LayerSegmenter
from skincaption.models.vqvae import VQVAE, Decoder, Encoder, PatchGAN

__all__ = [
    "ARAE",
    "VQVAE",
    "CaptionTransformer",
    "CodePrior",
    "Decoder",
    "Encoder",
    "FeatureAutoencoder",
    "ImageToTextCode",
    "LayerSegmenter",
    "PatchGAN",
    "PixelPrior",
]
