"""One object for each stage of a model, made when first needed, and one pass of a batch through them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import keras
import numpy as np

from skincaption.core.errors import InputError, ModelError
from skincaption.data.images import ImageLike, Images, as_sequence, read_batches
from skincaption.layers._backend import Tensor, in_graph
from skincaption.layers.cells import beneath
from skincaption.stages import networks
from skincaption.stages.alignment import Alignment
from skincaption.stages.captioning import Caption, Captioner
from skincaption.stages.codes import Codes
from skincaption.stages.concepts import Concepts
from skincaption.stages.drawing import Drawing
from skincaption.stages.encoders import Encoder, FittedEncoder, as_w
from skincaption.stages.familiarity import (
    Familiarity,
    FirstFamiliarity,
    familiarity_from,
    with_missing_epidermis,
)
from skincaption.stages.latent_space import LatentSpace
from skincaption.stages.networks import Network
from skincaption.stages.painter import Painter
from skincaption.stages.text_space import TextSpace
from skincaption.stages.views import views
from skincaption.store.bundle import Bundle, Stage, lineage
from skincaption.store.stages import parents
from skincaption.text.tokenizer import Tokenizer, WordTokenizer
from skincaption.text.vocabulary import Vocabulary

_BATCH_PIXELS = 8 * 256**2
_METHOD_STAGES = {"transformer": "captioner", "arae": "alignment"}
# The model that each network was taken from, so that `Model.from_parts` can bring along what belongs with it.
ORIGINS: WeakKeyDictionary[keras.Model, Bundle] = WeakKeyDictionary()


class Parts:
    """What `Model`, the commands and the recipes work with. Asking for an absent stage is a `ModelError`."""

    def __init__(self, bundle: Bundle, encoder: Encoder | None = None) -> None:
        self.bundle, self.settings, self._given_encoder = bundle, bundle.settings, encoder
        self.batch_size = max(1, _BATCH_PIXELS // bundle.settings.data.image_size**2)
        self._networks: dict[str, keras.Model] = {}

    def __contains__(self, stage: str) -> bool:
        return stage in self.bundle.stages

    @cached_property
    def encoder(self) -> FittedEncoder:
        return FittedEncoder(self.bundle.stage("encoder"), self.settings, self._given_encoder)

    @property
    def feature_width(self) -> int | None:
        """Of the frozen encoder, if it has one."""
        return self.bundle.stage("encoder").details["shape"][-1] if "encoder" in self else None

    @property
    def w_stage(self) -> str:
        return "encoder" if "encoder" in self else "features"

    @cached_property
    def codes(self) -> Codes:
        return Codes(self._restored("vqgan", networks.new_vqvae), self.batch_size)

    @cached_property
    def fine(self) -> Codes:
        return Codes(self._restored("fine", networks.new_fine_vqvae), self.batch_size)

    @cached_property
    def captioner(self) -> Captioner:
        details = self.bundle.stage("captioner").details
        network = self._restored(
            "captioner", networks.new_captioner, len(details["tokens"]), self.feature_width
        )
        text = Tokenizer(details["tokens"]), self.vocabulary, details["sentences"]
        calibration = details.get("temperatures", {}), details.get("cautions", {})
        return Captioner(network, *text, self.settings.captioner, *calibration)

    def caption_codes(self, view: Tensor, codes: Tensor = None) -> Tensor:
        """What the captioner reads of one batch of pixels, also inside a graph. Give their `codes` if known."""
        codes = self.codes.encode(view) if codes is None else codes
        return beneath(codes, self.fine.encode(view)) if self.settings.captions_read_fine_codes else codes

    @cached_property
    def views(self) -> Callable[[Tensor], list[Tensor]]:
        """Of one batch of pixels, those that the captioner reads."""
        return in_graph(lambda pixels: views(pixels, self.settings))

    @cached_property
    def latent_space(self) -> LatentSpace:
        return LatentSpace(self._restored("features", networks.new_autoencoder), self.codes)

    @property
    def concepts(self) -> Concepts:
        return Concepts.from_stage(self.bundle.stage("concepts"), self.settings.concepts.define)

    @property
    def has_concepts(self) -> bool:
        """The stage can be empty, if the data had too few examples for any."""
        return "concepts" in self and bool(self.concepts)

    @cached_property
    def familiarity(self) -> Familiarity | FirstFamiliarity:
        return familiarity_from(self.bundle.stage("familiarity"))

    @cached_property
    def painter(self) -> Painter:
        network = self._restored("prior", networks.new_prior)
        return Painter(network, self.codes, self.fine, self.settings.prior)

    @property
    def decoder(self) -> Painter | Codes:
        """What makes the best pictures from the VQ-GAN's codes."""
        return self.painter if "prior" in self else self.codes

    @cached_property
    def drawing(self) -> Drawing:
        details, settings = self.bundle.stage("drawing").details, self.settings.drawing
        network = self._restored(
            "drawing", networks.new_drawing_prior, sum(map(len, details["words"].values()))
        )
        vocabulary = Vocabulary.model_validate(details["vocabulary"])
        return Drawing(network, details["words"], vocabulary, settings)

    @cached_property
    def text_space(self) -> TextSpace:
        details = self.bundle.stage("arae").details
        network = self._restored("arae", networks.new_arae, len(details["tokens"]), details["length"])
        return TextSpace(network, WordTokenizer(details["tokens"]))

    @cached_property
    def alignment(self) -> Alignment:
        network = self._restored("alignment", networks.new_alignment, self.feature_width)
        vocabulary = self.vocabulary if self.bundle.stage("alignment").details["is_controlled"] else None
        return Alignment(network, self.text_space, vocabulary)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The one that the model was trained with."""
        return self.bundle.vocabulary

    @property
    def methods(self) -> list[str]:
        """The ways in which it can caption."""
        return [method for method, stage in _METHOD_STAGES.items() if stage in self]

    @property
    def default_method(self) -> str:
        return (*self.methods, "transformer")[0]

    def reader(self, method: str | None = None) -> Captioner | Alignment:
        method = method or self.default_method
        if method not in _METHOD_STAGES:
            raise InputError(f"There is no method '{method}'. Choose from {', '.join(_METHOD_STAGES)}.")
        return self.captioner if method == "transformer" else self.alignment

    def read(self, images: Images) -> Iterator["Batch"]:
        sources, size = as_sequence(images), self.batch_size
        for index, pixels in enumerate(read_batches(sources, self.settings.data.image_size, size)):
            yield Batch(self, pixels, sources[index * size : (index + 1) * size])

    def read_one(self, image: ImageLike) -> "Batch":
        if len(as_sequence(image)) != 1:
            raise InputError("Give one image here, not a batch.")
        return next(self.read(image))

    def collect(self, images: Images, result: Callable[["Batch"], np.ndarray]) -> np.ndarray:
        return np.concatenate([result(batch) for batch in self.read(images)])

    def set_concepts(self, concepts: Concepts) -> None:
        stages = self.bundle.stages
        details = stages["concepts"].details if "concepts" in self else {}
        stage = Stage(
            concepts.weights, {**details, "names": list(concepts)}, lineage("concepts", self.settings, stages)
        )
        self.bundle = replace(self.bundle, stages={**stages, "concepts": stage})

    def current(self) -> Bundle:
        """The bundle with the weights that the networks have now, since a user may have trained one further."""
        stages = dict(self.bundle.stages)
        for name, network in self._networks.items():
            # By value, since a stage may be stored in half precision.
            if not all(map(np.array_equal, weights := network.get_weights(), stages[name].weights)):
                stages[name] = replace(stages[name], weights=weights)
        for name, stage in stages.items():
            if stage.trained_on != lineage(name, self.settings, stages):
                raise ModelError(
                    f"The weights of {' or '.join(parents(name, self.settings))} have changed since '{name}' "
                    "learnt from them. Make a model of the parts that still fit with `Model.from_parts`."
                )
        return replace(self.bundle, stages=stages)

    def _restored(self, stage: str, new: Callable[..., Network], *sizes: int | None) -> Network:
        self._networks[stage] = networks.restored(self.bundle.stage(stage), new, self.settings, *sizes)
        ORIGINS[self._networks[stage]] = self.bundle
        return self._networks[stage]


@dataclass(eq=False)
class Batch:
    """All that a model makes of some images. Each result is computed once, when first asked for."""

    parts: Parts
    pixels: np.ndarray
    sources: Images

    @cached_property
    def features(self) -> np.ndarray:
        return np.asarray(self.parts.codes.features(self.pixels))

    @cached_property
    def encoded(self) -> np.ndarray:
        return self.parts.encoder.features(self.pixels, as_sequence(self.sources))

    @cached_property
    def codes(self) -> np.ndarray:
        return np.asarray(self.parts.codes.quantize(self.features))

    @cached_property
    def view_codes(self) -> np.ndarray:
        """(n, views, rows, columns, ...). A view that is the image itself is not encoded again."""
        if "encoder" in self.parts:
            return self.encoded[:, None]
        seen = [
            self.parts.caption_codes(view, self.codes if np.array_equal(view, self.pixels) else None)
            for view in self.parts.views(self.pixels)
        ]
        return np.stack(seen, axis=1)

    @cached_property
    def fine_codes(self) -> np.ndarray:
        return np.asarray(self.parts.fine.encode(self.pixels))

    @cached_property
    def w(self) -> np.ndarray:
        if "encoder" in self.parts:
            return as_w(self.encoded)
        return np.asarray(self.parts.latent_space.embed(self.features))

    @cached_property
    def flags(self) -> list[str | None]:
        if "familiarity" not in self.parts:
            return [None] * len(self.pixels)
        flags = self.parts.familiarity.flags(self.pixels)
        needs_epidermis = self.parts.bundle.stage("familiarity").details.get("needs_epidermis")
        return with_missing_epidermis(flags, self.pixels) if needs_epidermis else flags

    @cached_property
    def text_codes(self) -> np.ndarray:
        settings = self.parts.settings.alignment
        if settings.source == "vqgan":
            return np.asarray(self.parts.alignment.text_codes(self.features))
        if settings.source == "encoder":
            return np.asarray(self.parts.alignment.text_codes(self.w[:, None, None]))
        (pixels,) = read_batches(self.sources, settings.load_size, len(self.pixels))
        return np.asarray(self.parts.alignment.text_codes(pixels[:, settings.centre, settings.centre]))

    def reader_inputs(self, method: str | None = None) -> np.ndarray:
        """Image codes for the transformer, and text codes for the ARAE."""
        return self.view_codes if isinstance(self.parts.reader(method), Captioner) else self.text_codes

    def captions(
        self, method: str | None = None, decoding: str | None = None, beams: int = 4
    ) -> list[Caption]:
        captions = self.parts.reader(method).caption(self.reader_inputs(method), decoding, beams)
        return [replace(one, flag=flag) for one, flag in zip(captions, self.flags, strict=True)]

    @property
    def scores(self) -> dict[str, np.ndarray]:
        concepts = self.parts.concepts.items() if "concepts" in self.parts else ()
        return {name: concept.scores(self.w) for name, concept in concepts}

    def attention(self, captions: list[Caption]) -> list[list[tuple[str, np.ndarray]]]:
        return self.parts.captioner.attention(self.view_codes, captions)

    def reconstructions(self) -> np.ndarray:
        """uint8 images, through the finest codes that the model has."""
        if "fine" in self.parts:
            return self.parts.fine.pictures(self.fine_codes)
        return self.parts.codes.pictures(self.codes)

    def routes(self) -> dict[str, tuple[Codes, np.ndarray]]:
        """By stage, each way in which the model can rebuild the images: the codes, and what decodes them."""
        parts = self.parts
        routes = {"fine": (parts.fine, self.fine_codes)} if "fine" in parts else {}
        routes["vqgan"] = parts.codes, self.codes
        if "features" in parts:
            routes["features"] = parts.codes, parts.latent_space.codes(self.w)
        return routes
