"""Losses return one value per example; the trainers average them over the batch of all devices.

The embedding loss belongs to `skincaption.layers.VectorQuantizer`.
"""

from skincaption.losses.basic import (
    adaptive_weight,
    caption_loss,
    discriminator_loss,
    generator_loss,
    l1_loss,
    l2_loss,
    mask_loss,
    ssim_loss,
)
from skincaption.losses.perceptual import PerceptualLoss, TextureLoss

__all__ = [
    "PerceptualLoss",
    "TextureLoss",
    "adaptive_weight",
    "caption_loss",
    "discriminator_loss",
    "generator_loss",
    "l1_loss",
    "l2_loss",
    "mask_loss",
    "ssim_loss",
]
