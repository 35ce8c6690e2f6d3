"""A stored model from Keras networks: the inverse of `networks`."""

from collections.abc import Mapping
from typing import Any

import keras

from skincaption.core.errors import InputError
from skincaption.inference import networks
from skincaption.inference.captioning import sentence_tokens
from skincaption.inference.concepts import Concept, Concepts
from skincaption.models import VQVAE, CaptionTransformer, FeatureAutoencoder
from skincaption.settings.config import resolve_settings
from skincaption.store.bundle import Bundle, Stage, linked
from skincaption.text.tokenizer import Tokenizer
from skincaption.text.vocabulary import Vocabulary

_NOTICE = "For research, not diagnosis. Made from parts, whose training data is not recorded."
_CARD = f"# skincaption model\n\n{_NOTICE} Open it with `skincaption.load`.\n"


def assemble(
    vqvae: VQVAE,
    image_size: int,
    captioner: CaptionTransformer | None,
    tokenizer: Tokenizer | None,
    vocabulary: Vocabulary | None,
    autoencoder: FeatureAutoencoder | None,
    concepts: Mapping[str, Concept] | None,
) -> Bundle:
    """See `Model.from_parts`."""
    codes = _config(vqvae, VQVAE, "vqvae")
    config = {"data": {"image_size": image_size}, "vqgan": _vqgan_settings(codes, image_size)}
    stages = {"vqgan": Stage(vqvae.get_weights())}
    if captioner is not None:
        config["captioner"], stages["captioner"] = _captioner(captioner, tokenizer, vocabulary, codes)
    elif tokenizer is not None or vocabulary is not None:
        raise InputError(
            "A tokenizer or a vocabulary needs its captioner. To train one on a vocabulary, set data.vocabulary."
        )
    if autoencoder is not None:
        sizes = _config(autoencoder, FeatureAutoencoder, "feature_autoencoder")
        _refuse_misfit("feature_autoencoder", "code_width", sizes["code_width"], codes["code_width"])
        _refuse_misfit("feature_autoencoder", "grid", sizes["grid"], image_size // vqvae.encoder.stride)
        config["features"] = {key: sizes[key] for key in networks.AUTOENCODER_KEYS}
        stages["features"] = Stage(autoencoder.get_weights())
    if concepts is not None:
        config["concepts"], stages["concepts"] = _concepts(concepts, autoencoder)
    settings = resolve_settings("small", config)
    return Bundle(settings, linked(settings, stages), {"train": [], "validation": []}, _NOTICE, _CARD)


def _config(network: keras.Model, kind: type[keras.Model], name: str) -> dict[str, Any]:
    """A subclass may compute anything, and a model folder holds no code."""
    if type(network) is not kind:
        raise InputError(
            f"{name} must be a skincaption.models.{kind.__name__}, not {type(network).__name__}."
        )
    return network.get_config()


def _vqgan_settings(codes: Mapping[str, Any], image_size: int) -> dict[str, Any]:
    """With losses that suit any size, in case it is trained further."""
    return {key: codes[argument] for argument, key in networks.VQVAE_KEYS.items()} | {
        "crop_size": None,
        "perceptual_compares": "features",
        "l1_pooling": 1,
        "discriminator_filters": codes["filters"],
        "discriminator_halvings": 1 if image_size < 64 else 2,
    }


def _captioner(
    network: CaptionTransformer,
    tokenizer: Tokenizer | None,
    given: Vocabulary | None,
    codes: Mapping[str, Any],
) -> tuple[dict[str, Any], Stage]:
    sizes = _config(network, CaptionTransformer, "captioner")
    if not isinstance(tokenizer, Tokenizer):
        raise InputError("A captioner needs its tokenizer, a skincaption.Tokenizer.")
    _refuse_misfit("captioner", "codebook_size", sizes["codebook_size"], codes["codebook_size"])
    _refuse_misfit("captioner", "code_width", sizes["code_width"] or codes["code_width"], codes["code_width"])
    if len(tokenizer.tokens) > sizes["vocabulary_size"]:
        raise InputError(
            f"The tokenizer has {len(tokenizer.tokens)} tokens, but the captioner only {sizes['vocabulary_size']}."
        )
    vocabulary = given or Vocabulary.load()
    sentences = sentence_tokens(tokenizer, vocabulary)
    if sentences is None and given is not None:
        raise InputError(
            "The tokenizer lacks words of the vocabulary. For free text, leave the vocabulary out."
        )
    settings = {key: sizes[key] for key in (*networks.CAPTIONER_KEYS, "vocabulary_size")}
    settings |= {"embed_codebook": sizes["code_width"] is not None}
    text = {"tokens": tokenizer.tokens, "vocabulary": vocabulary.model_dump(mode="json")}
    return settings, Stage(network.get_weights(), text | {"sentences": sentences or []})


def _concepts(
    concepts: Mapping[str, Concept], autoencoder: FeatureAutoencoder | None
) -> tuple[dict[str, Any], Stage]:
    if autoencoder is None:
        raise InputError("Concepts need the feature_autoencoder in whose latent space they lie.")
    shape = (autoencoder.latent_width,)
    for name, concept in concepts.items():
        if not isinstance(concept, Concept) or not concept.normal.shape == concept.direction.shape == shape:
            raise InputError(f"'{name}' must be a skincaption.Concept with vectors of shape {shape}.")
    definitions = concepts.definitions if isinstance(concepts, Concepts) else {}
    stage = Stage(Concepts(concepts).weights, {"names": list(concepts), "from_findings": list(definitions)})
    return {"define": {name: one.model_dump() for name, one in definitions.items()}}, stage


def _refuse_misfit(part: str, size: str, given: int, needed: int) -> None:
    if given != needed:
        raise InputError(f"The {part}'s {size} is {given}, but the vqvae gives {needed}.")
