"""A stored model from Keras networks, for `Model.from_parts`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.models import VQVAE, CaptionTransformer, FeatureAutoencoder
from skincaption.settings.config import resolve_settings
from skincaption.stages import linked
from skincaption.stages.captioner import CAPTIONER_KEYS, Captioner, sentence_tokens
from skincaption.stages.concepts import Concept, Concepts, concept_weights
from skincaption.stages.latent import AUTOENCODER_KEYS
from skincaption.stages.vqgan import VQVAE_KEYS, foreign_parts
from skincaption.store.bundle import Bundle, StoredStage
from skincaption.text.tokenizer import Tokenizer
from skincaption.text.vocabulary import Vocabulary

_NOTICE = "For research, not diagnosis. Made from parts, whose training data may not be recorded."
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
    own = json.loads(json.dumps({name: codes[name] for name in ("encoder", "decoder") if name in codes}))
    if foreign := next(foreign_parts(own), None):
        raise InputError(
            f"A model folder holds no code, so it cannot hold '{foreign}'. Make your encoder and decoder of "
            "Keras's layers and skincaption's, in a Sequential or a functional model, with no Lambda."
        )
    if own and (stride := _own_stride(vqvae, image_size)) != _stride(codes):
        codes |= {
            "halvings": 1,
            "pixel_block": stride // 2,
        }  # the other stages take the grid of codes from these
    config: dict[str, Any] = {"data": {"image_size": image_size}, "vqgan": _vqgan_settings(codes, image_size)}
    config["captioner"] = {"fine_filters": None}
    stages = {"vqgan": StoredStage(vqvae.get_weights(), {"own_networks": own} if own else {})}
    if captioner is not None:
        config["captioner"], stages["captioner"] = _captioner(captioner, tokenizer, vocabulary, codes)
    elif tokenizer is not None or vocabulary is not None:
        raise InputError(
            "A tokenizer or a vocabulary needs its captioner. To train one on a vocabulary, set data.vocabulary."
        )
    if autoencoder is not None:
        sizes = _config(autoencoder, FeatureAutoencoder, "feature_autoencoder")
        _refuse_misfit("feature_autoencoder", "code_width", sizes["code_width"], codes["code_width"])
        _refuse_misfit("feature_autoencoder", "grid", sizes["grid"], image_size // _stride(codes))
        config["features"] = {key: sizes[key] for key in AUTOENCODER_KEYS}
        stages["features"] = StoredStage(autoencoder.get_weights())
    if concepts is not None:
        config["concepts"], stages["concepts"] = _concepts(concepts, autoencoder)
    origins = [
        vars(part)["taken_from"] for part in (vqvae, captioner, autoencoder) if hasattr(part, "taken_from")
    ]
    if origin := getattr(captioner, "taken_from", None):
        _as_in_its_model(origin, config, stages)
    elif captioner is not None and captioner.cells:
        progress.note(
            "This captioner comes without its fine codes, so it will read the VQ-GAN's codes alone."
        )
        stages["captioner"] = replace(
            stages["captioner"], weights=captioner.get_weights()[: -len(captioner.cells.weights)]
        )
    settings = resolve_settings("small", config)
    seen = {
        split: sorted({image for one in origins for image in one.seen[split]})
        for split in ("train", "validation")
    }
    credits = dict.fromkeys(
        f"\n---\n\nSome parts came from this model:\n\n{one.card}" for one in origins if one.card
    )
    subjects = {salt: hashes for one in origins for salt, hashes in one.subjects.items()}
    framing = origins[-1].framing if origins else {}
    return Bundle(
        settings, linked(settings, stages), seen, _NOTICE, _CARD + "".join(credits), subjects, framing
    )


def _as_in_its_model(origin: Bundle, config: dict[str, Any], stages: dict[str, StoredStage]) -> None:
    """A captioner that was taken out of a model reads images as it did there. Its calibration holds while its
    weights and the codes are the same."""
    config["captioner"] = origin.settings.captioner.model_dump()
    config["data"]["flips"] = origin.settings.data.flips
    for name in set(Captioner.parents(origin.settings)) - {"vqgan"}:
        config[name], stages[name] = getattr(origin.settings, name).model_dump(), origin.stages[name]
    if all(stages[name].digest == origin.stages[name].digest for name in ("vqgan", "captioner")):
        own = stages["captioner"]
        stages["captioner"] = replace(own, details={**origin.stages["captioner"].details, **own.details})


def _config(network: keras.Model, kind: type[keras.Model], name: str) -> dict[str, Any]:
    """A subclass may compute anything, and a model folder holds no code."""
    if type(network) is not kind:
        raise InputError(
            f"{name} must be a skincaption.models.{kind.__name__}, not {type(network).__name__}."
        )
    return network.get_config()


def _stride(codes: Mapping[str, Any]) -> int:
    return codes["pixel_block"] * 2 ** codes["halvings"]


def _own_stride(vqvae: VQVAE, image_size: int) -> int:
    """The pixels along the side of a code, found by trying the user's networks."""
    images = keras.ops.zeros((1, image_size, image_size, 3))
    _, rows, columns = (codes := vqvae.encode(images)).shape
    if rows != columns or image_size % (2 * rows) or vqvae.decode(codes).shape != images.shape:
        raise InputError(
            f"The vqvae makes {rows} x {columns} codes of {image_size} px. Each code must span a square of an even "
            "number of pixels, and the decoder must give back the image's size."
        )
    return image_size // rows


def _vqgan_settings(codes: Mapping[str, Any], image_size: int) -> dict[str, Any]:
    """With losses that suit any size, in case it is trained further."""
    return {key: codes[argument] for argument, key in VQVAE_KEYS.items()} | {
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
) -> tuple[dict[str, Any], StoredStage]:
    sizes = _config(network, CaptionTransformer, "captioner")
    if sizes["feature_width"]:
        raise InputError("This captioner reads a frozen encoder's features, not the codes of a vqvae.")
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
    settings = {key: sizes[key] for key in (*CAPTIONER_KEYS, "vocabulary_size")}
    settings |= {"standard_stain": False, "mirror": False, "fine_filters": None}
    settings["embed_codebook"] = sizes["code_width"] is not None
    text = {"tokens": tokenizer.tokens, "vocabulary": vocabulary.model_dump(mode="json")}
    return settings, StoredStage(network.get_weights(), text | {"sentences": sentences or []})


def _concepts(
    concepts: Mapping[str, Concept], autoencoder: FeatureAutoencoder | None
) -> tuple[dict[str, Any], StoredStage]:
    if autoencoder is None:
        raise InputError("Concepts need the feature_autoencoder in whose latent space they lie.")
    shape = (autoencoder.latent_width,)
    for name, concept in concepts.items():
        if not isinstance(concept, Concept) or not concept.normal.shape == concept.direction.shape == shape:
            raise InputError(f"'{name}' must be a skincaption.Concept with vectors of shape {shape}.")
    definitions = concepts.definitions if isinstance(concepts, Concepts) else {}
    stage = StoredStage(
        concept_weights(concepts), {"names": list(concepts), "from_findings": list(definitions)}
    )
    return {"define": {name: one.model_dump() for name, one in definitions.items()}}, stage


def _refuse_misfit(part: str, size: str, given: int, needed: int) -> None:
    if given != needed:
        raise InputError(f"The {part}'s {size} is {given}, but the vqvae gives {needed}.")
