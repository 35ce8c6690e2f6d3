"""What a user holds: a trained model that captions, encodes and edits images."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from keras import ops
from PIL import Image

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.images import (
    ImageLike,
    Images,
    as_sequence,
    data_url,
    from_network,
    read_batches,
    to_network,
)
from skincaption.inference import concepts, networks
from skincaption.inference.captioning import Caption, Captioner, in_batches
from skincaption.inference.familiarity import Familiarity
from skincaption.inference.text_space import TextCodeReader, TextSpace
from skincaption.layers._backend import Tensor, in_graph
from skincaption.models import VQVAE, FeatureAutoencoder
from skincaption.settings.config import ConceptDefinition, Settings
from skincaption.store.bundle import Bundle, Stage, read_bundle, write_bundle
from skincaption.store.locations import model_folder
from skincaption.text.tokenizer import Tokenizer, WordTokenizer
from skincaption.text.vocabulary import Vocabulary

_BATCH_PIXELS = 8 * 256**2
_READER_STAGES = {"transformer": "captioner", "arae": "alignment"}


@dataclass(frozen=True)
class Edit:
    """An edited image and its caption. The baseline took the same trip through the autoencoder unedited,
    so that what the autoencoder loses is not mistaken for the edit."""

    image: np.ndarray = field(repr=False)
    caption: Caption | None
    baseline_image: np.ndarray = field(repr=False)
    baseline_caption: Caption | None

    def _repr_html_(self) -> str:
        pairs = ("Baseline", self.baseline_image, self.baseline_caption), ("Edited", self.image, self.caption)
        figures = "".join(
            f'<figure style="width: 256px; margin: 0"><img src="{data_url(Image.fromarray(image), "png")}" '
            f'width="256" alt="{name}"><figcaption><b>{name}.</b> {escape(str(caption or ""))}</figcaption></figure>'
            for name, image, caption in pairs
        )
        return f'<div style="display: flex; gap: 12px">{figures}</div>'


class Model:
    """A trained model, from `skincaption.load` or `skincaption.train`.

    `images` is a list of paths, PIL images or uint8 arrays, or one batch array. The central square of each
    is scaled to the model's size. Results are batch-first, also for a single image.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._batch_size = max(1, _BATCH_PIXELS // bundle.settings.data.image_size**2)

    def __repr__(self) -> str:
        return f"<skincaption.Model for {self.settings.data.image_size} px: {', '.join(self.stages)}>"

    @property
    def settings(self) -> Settings:
        """What it was trained with, under the keys of a settings file: `settings.data.image_size`, say."""
        return self._bundle.settings

    @property
    def stages(self) -> tuple[str, ...]:
        """The names of those that it has."""
        return tuple(self._bundle.stages)

    @property
    def notice(self) -> str:
        """The model's limits in one line. Its folder's README.md says more."""
        return self._bundle.notice

    @cached_property
    def vqvae(self) -> VQVAE:
        """The Keras network, which takes pixels in [-1, 1]."""
        return networks.restored(self._bundle.stage("vqgan"), networks.new_vqvae, self.settings)

    @cached_property
    def text_space(self) -> TextSpace:
        """The ARAE: it can `encode`, `decode`, `sample` and `interpolate` sentences."""
        stage = self._bundle.stage("arae")
        tokenizer = WordTokenizer(stage.details["tokens"])
        sizes = len(tokenizer.tokens), stage.details["length"]
        return TextSpace(networks.restored(stage, networks.new_arae, self.settings, *sizes), tokenizer)

    def save(self, folder: PathLike) -> None:
        """Write a model folder, with any concepts that were added."""
        folder = Path(folder)
        if folder.exists() and not (folder / "model.json").exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files. Save the model to a new or empty folder.")
        write_bundle(self._bundle, folder)

    def caption(
        self, images: Images, method: str | None = None, decoding: str | None = None, beams: int = 4
    ) -> list[Caption]:
        """Describe each image.

        Args:
            method: "transformer" or "arae". By default, the first of these that the model has.
            decoding: "greedy" as in the papers or, for the transformer, "beam", or "vocabulary", which
                allows only grammatical captions. By default, what the model's settings say.
        """
        method = method or self._default_method
        reader, sources = self._reader(method), as_sequence(images)
        captions = reader.caption(self._reader_inputs(method, sources), decoding, beams)
        return [replace(one, flag=flag) for one, flag in zip(captions, self._flags(sources), strict=True)]

    def attention(self, images: Images) -> list[list[tuple[str, np.ndarray]]]:
        """For each image, the transformer's first three sentences, each with a map of where it looked."""
        batches = in_batches(self.encode(images), self._batch_size)
        return [
            maps
            for codes in batches
            for maps in self._captioner.attention(codes, self._captioner.caption(codes))
        ]

    def encode(self, images: Images) -> np.ndarray:
        """Integer codes, (n, 16, 16) with every preset."""
        return _each(self._quantize, self._features(images))

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """uint8 images from codes."""
        codes, size = np.asarray(codes), self.settings.vqgan.codebook_size
        is_batch = codes.ndim == 3 and codes.size and codes.dtype.kind in "iu"
        if not is_batch or codes.min() < 0 or codes.max() >= size:
            raise InputError(f"Codes must be integers from 0 to {size - 1}, of shape (n, rows, columns).")
        return _each(
            lambda batch: from_network(self._decode(batch)),
            in_batches(codes.astype(np.int32), self._batch_size),
        )

    def embed(self, images: Images) -> np.ndarray:
        """The latent vectors w, (n, 512) with every preset."""
        return _each(self._to_latent, self._features(images))

    def render(self, w: np.ndarray) -> np.ndarray:
        """uint8 images from latent vectors, through the quantizer and the decoder."""
        return self.decode(self._latent_codes(w))

    def concept_scores(self, images: Images) -> pd.DataFrame:
        """A column for each concept. Higher means more of it; 0 is the classifier's boundary, and the unit
        is the standard deviation over the training images."""
        return self._scores(self.embed(images))

    def edit(self, image: ImageLike, concept: str, amount: float = 2.0) -> Edit:
        """Move an image along a concept by `amount` standard deviations, and caption it again."""
        step = self._concept(concept).step
        codes = self._latent_codes(self._embed_one(image) + np.outer([amount, 0], step))
        edited, baseline = self.decode(codes)
        after, before = self._captioner.caption(codes) if "captioner" in self.stages else (None, None)
        return Edit(edited, after, baseline, before)

    def interpolate(self, image_a: ImageLike, image_b: ImageLike, steps: int = 8) -> np.ndarray:
        """`steps` uint8 images on the straight line through w from one image to the other, ends included."""
        if steps < 2:
            raise InputError(f"An interpolation needs at least 2 steps, not {steps}.")
        return self.render(np.linspace(self._embed_one(image_a), self._embed_one(image_b), steps))

    def add_concept(self, name: str, positive: Images, negative: Images) -> None:
        """Define a concept by images that show it and images that do not. `save` keeps it.

        Its unit is the standard deviation over these images.
        """
        known = self._concepts if "concepts" in self.stages else {}
        if name in known:
            raise InputError(f"The model has a concept '{name}' already. Choose another name.")
        groups, least = [as_sequence(negative), as_sequence(positive)], self.settings.concepts.min_examples
        if min(map(len, groups)) < least:
            raise InputError(f"A concept needs at least {least} positive and {least} negative images.")
        classes = np.repeat([0, 1], [len(group) for group in groups])
        added = concepts.fit_concept(
            self.embed([*groups[0], *groups[1]]), classes, self.settings.concepts.direction
        )
        details = self._bundle.stage("concepts").details if known else {}
        stage = Stage(
            concepts.pack([*known.values(), added]),
            {**details, "names": [*known, name]},
            self._bundle.stage("features").digest,
        )
        self._bundle = replace(self._bundle, stages={**self._bundle.stages, "concepts": stage})

    def _all_features(self, images: Images) -> np.ndarray:
        return np.concatenate(list(self._features(images)))

    def _features(self, images: Images) -> Iterator[np.ndarray]:
        """Batches of z_e, as the quantizer sees it."""
        for batch in read_batches(images, self.settings.data.image_size, self._batch_size):
            yield np.asarray(self._to_features(batch))

    def _embed_one(self, image: ImageLike) -> np.ndarray:
        if len(as_sequence(image)) != 1:
            raise InputError("Give one image here, not a batch.")
        return self.embed(image)[0]

    def _latent_codes(self, w: np.ndarray) -> np.ndarray:
        w, width = np.asarray(w, np.float32), self.settings.features.latent_width
        if w.ndim != 2 or w.shape[1] != width or not len(w) or not np.isfinite(w).all():
            raise InputError(f"w must be finite numbers of shape (n, {width}); these have shape {w.shape}.")
        return _each(lambda batch: self._quantize(self._from_latent(batch)), in_batches(w, self._batch_size))

    def _codes_by_route(self, images: Images) -> dict[str, np.ndarray]:
        """Codes straight from the encoder and, if the model has it, through the feature autoencoder."""
        features = list(self._features(images))
        routes = {"vqgan": _each(self._quantize, features)}
        if "features" in self.stages:
            routes["features"] = self._latent_codes(_each(self._to_latent, features))
        return routes

    @property
    def _readers(self) -> list[str]:
        return [method for method, stage in _READER_STAGES.items() if stage in self.stages]

    @property
    def _default_method(self) -> str:
        return (*self._readers, "transformer")[0]

    def _flags(self, images: Images) -> list[str | None]:
        if "familiarity" not in self.stages:
            return [None] * len(as_sequence(images))
        familiarity = Familiarity(*self._bundle.stage("familiarity").weights)
        batches = read_batches(images, self.settings.data.image_size, self._batch_size)
        return [flag for batch in batches for flag in familiarity.flags(batch)]

    def _reader(self, method: str) -> Captioner | TextCodeReader:
        if method not in _READER_STAGES:
            raise InputError(f"There is no method '{method}'. Choose from {', '.join(_READER_STAGES)}.")
        return self._captioner if method == "transformer" else self._text_code_reader

    def _reader_inputs(self, method: str, images: Images) -> np.ndarray:
        """Image codes for the transformer, and text codes for the ARAE."""
        if method == "transformer":
            return self.encode(images)
        settings = self.settings.alignment
        if settings.source == "vqgan":
            return _each(self._to_text_code, self._features(images))
        centre, batches = settings.centre, read_batches(images, settings.load_size, self._batch_size)
        return _each(
            self._to_text_code, (to_network(batch[:, centre, centre].astype(np.float32)) for batch in batches)
        )

    @property
    def _vocabulary(self) -> Vocabulary:
        """The one that the model was trained with."""
        saved = [stage.details for stage in self._bundle.stages.values() if "vocabulary" in stage.details]
        return Vocabulary.model_validate(saved[0]["vocabulary"]) if saved else Vocabulary.load()

    def _scores(self, w: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            {name: one.scores(w) for name, one in self._concepts.items()}, index=range(len(w))
        )

    def _concept(self, name: str) -> concepts.Concept:
        if name not in self._concepts:
            raise InputError(
                f"There is no concept '{name}'. The model has: {', '.join(self._concepts) or 'none'}."
            )
        return self._concepts[name]

    @property
    def _concepts(self) -> dict[str, concepts.Concept]:
        stage = self._bundle.stage("concepts")
        return dict(zip(stage.details["names"], concepts.unpack(stage.weights), strict=True))

    @property
    def _concept_definitions(self) -> dict[str, ConceptDefinition]:
        """Of the concepts that came from findings, not from lists of images."""
        names = self._bundle.stage("concepts").details.get("from_findings", [])
        return {name: self.settings.concepts.define[name] for name in names}

    @cached_property
    def _captioner(self) -> Captioner:
        stage = self._bundle.stage("captioner")
        tokenizer = Tokenizer(stage.details["tokens"])
        network = networks.restored(stage, networks.new_captioner, self.settings, len(tokenizer.tokens))
        vocabulary = Vocabulary.model_validate(stage.details["vocabulary"])
        return Captioner(
            network, tokenizer, vocabulary, stage.details["sentences"], self.settings.captioner.decoding
        )

    @cached_property
    def _text_code_reader(self) -> TextCodeReader:
        is_controlled = self._bundle.stage("alignment").details["is_controlled"]
        return TextCodeReader(self.text_space, self._vocabulary if is_controlled else None)

    @cached_property
    def _to_text_code(self) -> Callable[[np.ndarray], Tensor]:
        return in_graph(
            networks.restored(self._bundle.stage("alignment"), networks.new_alignment, self.settings)
        )

    @cached_property
    def _autoencoder(self) -> FeatureAutoencoder:
        return networks.restored(self._bundle.stage("features"), networks.new_autoencoder, self.settings)

    @cached_property
    def _to_features(self) -> Callable[[np.ndarray], Tensor]:
        encoder, quantizer = self.vqvae.encoder, self.vqvae.quantizer
        return in_graph(lambda pixels: quantizer._prepared(encoder(to_network(ops.cast(pixels, "float32")))))

    @cached_property
    def _quantize(self) -> Callable[[np.ndarray], Tensor]:
        return in_graph(self.vqvae.quantizer.encode)

    @cached_property
    def _decode(self) -> Callable[[np.ndarray], Tensor]:
        return in_graph(self.vqvae.decode)

    @cached_property
    def _to_latent(self) -> Callable[[np.ndarray], Tensor]:
        return in_graph(self._autoencoder.encode)

    @cached_property
    def _from_latent(self) -> Callable[[np.ndarray], Tensor]:
        return in_graph(self._autoencoder.decode)


def load(path: PathLike | None = None) -> Model:
    """Open a model. No code is run from it.

    Args:
        path: A model folder such as RUN/model, a folder from `export`, or "hf://OWNER/NAME" to download one
            from the Hugging Face Hub. By default, or as "shipped", the model that comes with skincaption.
    """
    return Model(read_bundle(model_folder(path)))


def as_model(model: Model | PathLike | None) -> Model:
    return model if isinstance(model, Model) else load(model)


def _each(function: Callable[[np.ndarray], Tensor], batches: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([function(batch) for batch in batches])
