"""The networks that a set of settings describes, new or with a stage's weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import keras

from skincaption.core.errors import ModelError
from skincaption.layers._backend import outside_graphs
from skincaption.models import (
    ARAE,
    VQVAE,
    CaptionTransformer,
    CodePrior,
    FeatureAutoencoder,
    ImageToTextCode,
    PatchGAN,
)
from skincaption.settings.config import Settings
from skincaption.store.bundle import Stage

Network = TypeVar("Network", bound=keras.Model)

# The arguments of a network that are settings. A `VQVAE` calls two of them by shorter names.
_SAME_NAMES = ("filters", "halvings", "codebook_size", "code_width", "groups", "attention", "dropout")
VQVAE_KEYS = {key: key for key in (*_SAME_NAMES, "pixel_block", "grain", "commitment")}
VQVAE_KEYS |= {"unit_length": "unit_length_codes", "decay": "codebook_decay"}
CAPTIONER_KEYS = {"blocks", "width", "feed_forward", "heads", "dropout", "max_tokens"}
CAPTIONER_KEYS |= {"mask_code_zero", "merge_codes"}
AUTOENCODER_KEYS = {"filters", "latent_width", "groups"}


def new_vqvae(settings: Settings) -> VQVAE:
    return VQVAE(**{argument: getattr(settings.vqgan, key) for argument, key in VQVAE_KEYS.items()})


def new_fine_vqvae(settings: Settings) -> VQVAE:
    sizes = settings.fine.model_dump(include={"filters", "codebook_size", "code_width", "pixel_block"})
    return VQVAE(
        halvings=0, groups=None, attention=False, commitment=0.25, unit_length=True, decay=0.98, **sizes
    )


def new_prior(settings: Settings) -> CodePrior:
    fine = settings.fine
    sizes = fine.codebook_size, fine.code_width, settings.vqgan.code_width, settings.fine_ratio
    return CodePrior(*sizes, settings.prior.filters)


def new_drawing_prior(settings: Settings, context_width: int) -> CodePrior:
    vqgan = settings.vqgan
    return CodePrior(
        vqgan.codebook_size, vqgan.code_width, context_width, settings.code_grid, settings.drawing.filters
    )


def new_discriminator(settings: Settings) -> PatchGAN:
    vqgan = settings.vqgan
    return PatchGAN(
        vqgan.discriminator_filters, vqgan.discriminator_halvings, vqgan.groups, vqgan.average_logits
    )


def new_captioner(
    settings: Settings, vocabulary_size: int, feature_width: int | None = None
) -> CaptionTransformer:
    captioner, fine = settings.captioner, settings.fine
    if feature_width:
        sizes = captioner.model_dump(include=CAPTIONER_KEYS - {"mask_code_zero", "merge_codes"})
        tokens = max(vocabulary_size, captioner.vocabulary_size)
        return CaptionTransformer(1, tokens, code_width=1, feature_width=feature_width, **sizes)
    fine_codes = fine.codebook_size, fine.code_width, settings.fine_ratio
    return CaptionTransformer(
        settings.vqgan.codebook_size,
        max(vocabulary_size, captioner.vocabulary_size),
        code_width=settings.vqgan.code_width if captioner.embed_codebook else None,
        fine_codes=fine_codes if settings.captions_read_fine_codes else None,
        fine_filters=captioner.fine_filters or 1,
        **captioner.model_dump(include=CAPTIONER_KEYS),
    )


def new_autoencoder(settings: Settings) -> FeatureAutoencoder:
    sizes = settings.features.model_dump(include=AUTOENCODER_KEYS)
    return FeatureAutoencoder(settings.code_grid, settings.vqgan.code_width, **sizes)


def new_arae(settings: Settings, vocabulary_size: int, length: int) -> ARAE:
    shared = {"width", "noise_width", "temperature", "code_gain"}
    shared |= {"reverse_input", "copy_bias", "stack_start", "plain_gan"}
    return ARAE(vocabulary_size, length, **settings.arae.model_dump(include=shared))


def new_alignment(settings: Settings, feature_width: int | None = None) -> ImageToTextCode:
    alignment = settings.alignment
    side, channels = {
        "pixels": (alignment.image_size, 3),
        "vqgan": (settings.code_grid, settings.vqgan.code_width),
        "encoder": (1, feature_width or 0),
    }[alignment.source]
    return ImageToTextCode(settings.arae.width, side, channels, alignment.filters)


@contextmanager
def precision(name: str) -> Iterator[None]:
    """Networks made in here have this precision, whatever the program has chosen for its own."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def restored(stage: Stage, new: Callable[..., Network], *arguments: object) -> Network:
    """`new(*arguments)` with the stage's weights, which it has at once even while a graph is being traced."""
    with outside_graphs(), precision("float32"):
        network = new(*arguments)
        try:
            network.set_weights(stage.weights)
        except ValueError as error:
            raise ModelError(
                f"The saved weights do not fit the {type(network).__name__} that the model's settings describe. "
                "Was model.json edited? Copy it again."
            ) from error
    return network
