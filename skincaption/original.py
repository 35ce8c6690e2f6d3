"""Loaders for the Keras 2 weight files that the code of Thomas et al. writes. Sizes are read from the file."""

from collections.abc import Callable
from typing import TypeVar

import h5py
import keras
import numpy as np

from skincaption.core.errors import ModelError
from skincaption.core.files import PathLike
from skincaption.models import VQVAE, CaptionTransformer, PatchGAN

__all__ = ["load_captioner", "load_discriminator", "load_vqvae"]

_Network = TypeVar("_Network", bound=keras.Model)
_Layers = list[list[np.ndarray]]


def load_vqvae(path: PathLike) -> VQVAE:
    """For `x` in [-1, 1]: `vqvae(x)`, `vqvae.encoder(x)` and `vqvae.encode(x)`.

    Args:
        path: The authors' .h5 file of a VQ-VAE, which takes (batch, 256, 256, 3).

    Example:
        >>> load_vqvae("vqvae.h5").encode(np.zeros((1, 64, 64, 3), "float32")).ndim
        3
    """

    def create(layers: _Layers) -> VQVAE:
        encoder, (codebook,), _ = layers
        # Two convolutions of 2 arrays, and residual blocks of 10, of which two do not halve.
        halvings = (len(encoder) - 4) // 10 - 2
        return VQVAE(encoder[0].shape[-1], halvings, codebook.shape[1], codebook.shape[0], attention=False)

    return _load(path, "VQ-VAE", create)


def load_discriminator(path: PathLike) -> PatchGAN:
    """`discriminator(x)` gives one logit per image.

    Args:
        path: The authors' .h5 file of a PatchGAN.

    Example:
        >>> load_discriminator("discriminator.h5")(np.zeros((1, 64, 64, 3), "float32")).shape
        TensorShape([1, 1])
    """

    def create(layers: _Layers) -> PatchGAN:
        return PatchGAN(layers[0][0].shape[3], (len(layers) - 3) // 2, average_logits=True)

    return _load(path, "discriminator", create)


def load_captioner(path: PathLike, heads: int = 1) -> CaptionTransformer:
    """`captioner((codes, tokens))` gives logits, and `captioner.generate(codes)` token ids.

    The vocabulary of the published model was not published with it.

    Args:
        path: The authors' .h5 file of a transformer.
        heads: The file does not record them; the published model has one.

    Example:
        >>> load_captioner("captioner.h5")((np.ones((1, 256), int), np.array([[2, 7]]))).shape
        TensorShape([1, 2, 250])
    """

    def create(layers: _Layers) -> CaptionTransformer:
        encoder, decoder, _ = layers
        # After the embedding, a block has 16 arrays, and the ninth is its first feed-forward kernel.
        codebook_size, width = encoder[0].shape
        blocks = len(encoder) // 16
        feed_forward = encoder[9].shape[1]
        return CaptionTransformer(
            codebook_size, len(decoder[0]), blocks, width, feed_forward, heads, mask_code_zero=True
        )

    return _load(path, "captioner", create)


def _load(path: PathLike, kind: str, create: Callable[[_Layers], _Network]) -> _Network:
    try:
        with h5py.File(path, "r") as file:
            # A whole saved model keeps the same layout under this group. Its config is never read.
            root = file.get("model_weights", file)
            groups = [root[name] for name in root.attrs["layer_names"]]
            layers = [[group[name][()] for name in group.attrs["weight_names"]] for group in groups]
        network = create([layer for layer in layers if layer])
        network.set_weights([array for layer in layers for array in layer])
    except OSError as error:
        raise ModelError(f"Cannot read {path} as an .h5 file: {error}") from error
    except (KeyError, ValueError, IndexError) as error:
        raise ModelError(
            f"{path} does not hold the authors' {kind}. Check that it is the right file for this loader."
        ) from error
    return network
