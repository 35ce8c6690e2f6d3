"""`skincaption.export`: a model as a SavedModel that runs with TensorFlow alone."""

import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.layers._backend import Tensor
from skincaption.model import Model, as_model
from skincaption.models.sentences import FREE
from skincaption.run import exported_pixels
from skincaption.stages.arae import Alignment
from skincaption.stages.captioner import Captioner
from skincaption.stages.familiarity import Familiarity
from skincaption.stages.image_features import FromVQGAN
from skincaption.stages.latent import LatentSpace
from skincaption.stages.pictures import Drawing, best_decoder
from skincaption.stages.segmenter import Segmenter
from skincaption.stages.vqgan import VQGAN, finest_codes
from skincaption.store.bundle import write_bundle
from skincaption.store.locations import WITHIN_EXPORT
from skincaption.text import END
from skincaption.text.tokenizer import SPACING

Endpoint = tuple[Callable[[Tensor], Tensor], tf.TensorSpec]
_IMAGES = tf.TensorSpec((None, None, None, 3), tf.uint8, "images")
_CAPTIONS = tf.TensorSpec((None,), tf.string, "captions")
_OWN_FILES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}


def export(out: PathLike, model: Model | PathLike | None = None) -> Path:
    """Write a SavedModel with those endpoints that the model's stages allow, and return its folder.

    They are `caption`, `flag`, `segment`, `encode`, `decode`, `reconstruct`, `draw`, `embed`, `render` and
    `concept_scores`.

    Args:
        out: A new or empty folder, or that of an earlier export, which is replaced. Your own files in its
            `assets.extra` stay.
        model: A `Model`, or a name for `load`. By default the shipped one.

    Example:
        >>> import tensorflow as tf
        >>> saved = tf.saved_model.load(sc.export("saved", "run/model"))
        >>> saved.caption(np.full((2, 300, 400, 3), 200, np.uint8)).shape
        TensorShape([2])
    """
    folder = Path(out)
    present = {file.name for file in folder.glob("*")}
    if folder.is_file() or (present and not ((folder / WITHIN_EXPORT).is_dir() and present <= _OWN_FILES)):
        raise InputError(f"{folder} holds other files. Export to a new or empty folder.")
    model = as_model(model)
    model.image_features.require_pictures()
    bundle = model.current()
    module, graphs, endpoints = tf.Module(), {}, _endpoints(model)
    if not endpoints:
        raise InputError("This model reads no images. Train the stage vqgan or alignment first.")
    for name, (function, spec) in endpoints.items():
        setattr(module, name, graph := tf.function(partial(function), [spec], autograph=False))
        graphs[name] = graph.get_concrete_function()
    module.weights = list({id(one): one for graph in graphs.values() for one in graph.variables}.values())
    if "concept_scores" in endpoints:
        module.concept_names = tf.Variable(model.concept_names, trainable=False)

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.resolve().parent) as scratch:
        signatures = graphs | {"serving_default": next(iter(graphs.values()))}
        tf.saved_model.save(module, scratch, signatures)
        write_bundle(bundle, Path(scratch) / WITHIN_EXPORT)
        # The rest of assets.extra is the user's: TensorFlow Serving keeps its warm-up requests there.
        for own in ("variables", "assets", WITHIN_EXPORT):
            if (folder / own).exists():
                shutil.rmtree(folder / own)
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
    return folder


def _endpoints(model: Model) -> dict[str, Endpoint]:
    settings, stages, endpoints = model.settings, model.stages, dict[str, Endpoint]()

    def fitted(images: Tensor) -> Tensor:
        return exported_pixels.fitted(images, settings.data.image_size)

    def decode(codes: Tensor) -> Tensor:
        return _from_network(best_decoder(model).decode(codes))

    def caption(images: Tensor) -> Tensor:
        source, pixels = FromVQGAN(model), fitted(images)
        return _transformer_captions(model.stage(Captioner), source.views(pixels, source.masks(pixels)))

    def caption_by_arae(images: Tensor) -> Tensor:
        alignment, own = model.stage(Alignment), settings.alignment
        if alignment.reads_pixels:
            codes = alignment.text_codes(
                exported_pixels.fitted(images, own.load_size)[:, own.centre, own.centre]
            )
        else:
            codes = alignment.text_codes(model.stage(VQGAN).features(fitted(images)))
        return _as_text(alignment.space.network.generate(codes), alignment.space.tokenizer.tokens)

    def reconstruct(images: Tensor) -> Tensor:
        return _from_network(finest_codes(model).decode(finest_codes(model).encode(fitted(images))))

    def embed(images: Tensor) -> Tensor:
        return model.stage(LatentSpace).embed(model.stage(VQGAN).features(fitted(images)))

    def render(w: Tensor) -> Tensor:
        return decode(model.stage(VQGAN).quantize(model.stage(LatentSpace).features(w)))

    if model.methods:
        endpoints["caption"] = caption if "captioner" in stages else caption_by_arae, _IMAGES
    if "vqgan" in stages:
        endpoints["encode"] = (lambda images: model.stage(VQGAN).encode(fitted(images))), _IMAGES
        endpoints["decode"] = decode, tf.TensorSpec((None, *[settings.code_grid] * 2), tf.int32, "codes")
    if "vqgan" in stages or "fine" in stages:
        endpoints["reconstruct"] = reconstruct, _IMAGES
    if "segmenter" in stages:
        endpoints["segment"] = (lambda images: model.stage(Segmenter).masks(fitted(images))), _IMAGES
    if "drawing" in stages:
        endpoints["draw"] = (lambda captions: decode(_drawn_codes(model.stage(Drawing), captions))), _CAPTIONS
    if "features" in stages:
        endpoints["embed"] = embed, _IMAGES
        endpoints["render"] = render, tf.TensorSpec((None, settings.features.latent_width), tf.float32, "w")
    if model.concept_names:
        concepts = list(model.concepts.values())
        normals, offsets = np.stack([one.normal for one in concepts], 1), [one.offset for one in concepts]
        endpoints["concept_scores"] = (lambda images: embed(images) @ normals + offsets), _IMAGES
    if "familiarity" in stages:
        familiarity = model.stage(Familiarity)
        endpoints["flag"] = (lambda images: exported_pixels.flags(familiarity, fitted(images))), _IMAGES
    return endpoints


def _transformer_captions(captioner: Captioner, codes: Tensor) -> Tensor:
    if captioner.decoding != "vocabulary":
        return _as_text(captioner.search(codes, captioner.decoding), captioner.tokenizer.tokens)
    layers = captioner.vocabulary.layers
    free = tf.ensure_shape(tf.fill((tf.shape(codes)[0], len(layers)), FREE), (None, len(layers)))
    choices, _ = captioner.choose(codes, free)
    sentences = [
        tf.gather([layer.sentence(finding) for finding in layer.findings], choices[:, index])
        for index, layer in enumerate(layers)
    ]
    return tf.strings.join(sentences, " ")


def _drawn_codes(drawing: Drawing, captions: Tensor) -> Tensor:
    """Sentences must be as the vocabulary prints them. The noise follows from the captions and their order."""
    sentences, contexts = drawing.sentences()
    stated = tf.stack(
        [tf.strings.regex_full_match(captions, f"(.* )?{re.escape(one)}( .*)?") for one in sentences], 1
    )
    others = tf.strings.regex_replace(captions, "|".join([*map(re.escape, sentences), r"\s"]), "")
    is_clean = tf.reduce_all(tf.reduce_any(stated, axis=1) & (others == ""))
    with tf.control_dependencies([tf.debugging.Assert(is_clean, ["Cannot draw these captions:", captions])]):
        context = tf.matmul(tf.cast(stated, tf.float32), contexts)[:, None, None]
    side, seed = (
        drawing.network.stride,
        tf.strings.to_hash_bucket_fast(tf.strings.reduce_join(captions), 2**24),
    )
    noise = tf.random.stateless_uniform((tf.shape(captions)[0], side, side), (seed, 0))
    return drawing.sample(context, noise)


def _as_text(ids: Tensor, tokens: list[str]) -> Tensor:
    """`Tokenizer.decode` in TensorFlow's own operations."""
    is_kept = (tf.cumsum(tf.cast(ids == END, tf.int32), axis=1) == 0) & (ids > END) & (ids < len(tokens))
    spaced = ["", *(f" {token}" for token in tokens[1:])]
    text = tf.strings.reduce_join(tf.gather(spaced, tf.where(is_kept, ids, 0)), axis=1)
    for pattern, replacement in SPACING:
        text = tf.strings.regex_replace(text, pattern.replace(r"\w", r"[\pL\pN_]"), replacement)
    marked = tf.strings.regex_replace(tf.strings.strip(text), "([.!?]) ", "\\1\n")
    sentences = tf.strings.split(marked, "\n")
    first, rest = (
        tf.strings.substr(sentences, 0, 1, "UTF8_CHAR"),
        tf.strings.regex_replace(sentences, "^.", "", replace_global=False),
    )
    capitalised = tf.strings.join([tf.strings.upper(first, "utf-8"), rest])
    return tf.strings.reduce_join(capitalised, axis=1, separator=" ")


def _from_network(values: Tensor) -> Tensor:
    return exported_pixels.as_bytes((values + 1) * 127.5)
