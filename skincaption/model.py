"""What a user holds: a trained model that captions, encodes and edits images."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.images import ImageLike, Images, as_sequence
from skincaption.metrics.morphometry import MEASUREMENTS, measure
from skincaption.settings.schema import validated
from skincaption.slides.settings import PatchSettings
from skincaption.stages import StagedModel
from skincaption.stages.arae import TextAutoencoder, TextSpace
from skincaption.stages.captioner import Caption, Captioner
from skincaption.stages.concepts import Concept, Concepts, Labelled, fit_concept
from skincaption.stages.editing import Edit, edited
from skincaption.stages.encoders import EncoderLike
from skincaption.stages.image_features import give_encoder
from skincaption.stages.latent import LatentSpace
from skincaption.stages.pictures import Drawing, best_decoder
from skincaption.stages.segmenter import Segmenter
from skincaption.stages.similarity import nearest
from skincaption.stages.vqgan import VQGAN
from skincaption.store.bundle import read_bundle, refuse_to_replace, write_bundle
from skincaption.store.locations import model_folder
from skincaption.text.tokenizer import Tokenizer
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from skincaption.models import VQVAE, CaptionTransformer, FeatureAutoencoder, LayerSegmenter


class Model(StagedModel):
    """A trained model, from `skincaption.load`, `skincaption.train` or `Model.from_parts`.

    `images` is a path, a PIL image, or a uint8 array or tensor (height, width, 3); a list of those; or a batch.
    The central square of each is scaled to the model's size. Results are batch-first, also for a single
    image. Shapes below are those of every preset but `tiny`, whose images have 64 px.

    Args:
        bundle: A stored model. Use one of the three functions above.
        encoder: Its frozen encoder, opened, if it has one.

    Example:
        >>> model = sc.load()
        >>> model.caption("patch.png")[0].text
        'The upper layer ... The epidermis ... The dermis ...'
        >>> model.encode("patch.png").shape, model.embed("patch.png").shape
        ((1, 16, 16), (1, 512))
    """

    def __repr__(self) -> str:
        return f"<skincaption.Model for {self.settings.data.image_size} px: {', '.join(self.stages)}>"

    @classmethod
    def from_parts(
        cls,
        vqvae: VQVAE,
        image_size: int = 256,
        *,
        captioner: CaptionTransformer | None = None,
        tokenizer: Tokenizer | None = None,
        vocabulary: Vocabulary | None = None,
        feature_autoencoder: FeatureAutoencoder | None = None,
        concepts: Mapping[str, Concept] | None = None,
    ) -> Model:
        """A model of networks that you trained or took from other models. It holds copies of their weights.

        Sizes are checked, but not that the parts learnt from one another. A captioner that was taken out of a
        model brings its fine codes and its way of reading images. The model does not know which images your own
        networks have seen, so `evaluate` cannot leave those out. `train(start_from=model)` adds stages, by
        default with the settings of the preset "small".

        Args:
            vqvae: Its grid of codes, at `image_size`, must be a multiple of 4 wide.
            image_size: The side, in pixels, to which images are scaled.
            captioner, tokenizer: A transformer that reads the codes of `vqvae`, and its tokens.
            vocabulary: The sentences that the captioner learnt. By default the skin vocabulary if the
                tokenizer can spell it, else free text.
            feature_autoencoder: One that takes the features of `vqvae`.
            concepts: Directions in the latent space of `feature_autoencoder`, by name.

        Example:
            >>> from skincaption.models import VQVAE
            >>> own = sc.Model.from_parts(vqvae=VQVAE(filters=8, halvings=2, groups=4), image_size=64)
            >>> own.encode("patch.png").shape
            (1, 16, 16)
        """
        from skincaption.stages.assembly import assemble

        return cls(
            assemble(vqvae, image_size, captioner, tokenizer, vocabulary, feature_autoencoder, concepts)
        )

    @property
    def notice(self) -> str:
        """The model's limits in one line. Its folder's README.md says more."""
        return self.bundle.notice

    @property
    def patch_settings(self) -> PatchSettings:
        """The field and framing of its training patches, for `extract_patches`. `describe` uses them."""
        return validated(PatchSettings, self.bundle.framing, "the framing in model.json")

    @property
    def vqvae(self) -> VQVAE:
        """The Keras network from pixels in [-1, 1] to codes and back."""
        return self.stage(VQGAN).network

    @property
    def captioner(self) -> CaptionTransformer:
        """The Keras network from codes to token ids. `caption` can be better than it is on `encode`'s codes, since
        that may also standardise the stain, read the fine codes layer by layer, and mirror the image."""
        return self.stage(Captioner).network

    @property
    def tokenizer(self) -> Tokenizer:
        """Between text and the token ids of `captioner`."""
        return self.stage(Captioner).tokenizer

    @property
    def feature_autoencoder(self) -> FeatureAutoencoder:
        """The Keras network from features to w and back. Features are `quantizer.prepare(encoder(pixels))`."""
        return self.stage(LatentSpace).network

    @property
    def segmenter(self) -> LayerSegmenter:
        """The Keras network from pixels in [-1, 1] to the logits of their layers."""
        return self.stage(Segmenter).network

    @property
    def concepts(self) -> Mapping[str, Concept]:
        """Each `Concept` by name."""
        return self.stage(Concepts)

    @property
    def text_space(self) -> TextSpace:
        """The ARAE: it can `encode`, `decode`, `sample` and `interpolate` sentences."""
        return self.stage(TextAutoencoder).space

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write a model folder, with the networks' present weights and any concepts that were added.

        Args:
            folder: A new or empty one, or one that holds this model, perhaps with fewer concepts or stages.
            overwrite: Replace a different model there.

        Example:
            >>> sc.load().save("copy")
        """
        bundle = self.current()
        refuse_to_replace(Path(folder), bundle, overwrite)
        write_bundle(bundle, Path(folder))
        for remark in self.remarks:
            progress.note(remark)

    def caption(
        self, images: Images, method: str | None = None, decoding: str | None = None, beams: int = 4
    ) -> list[Caption]:
        """Describe each image.

        Args:
            images: Upright patches, keratin on top.
            method: "transformer" or "arae". By default, the first of these that the model has.
            decoding: "greedy" as in the papers or, for the transformer, "beam", or "vocabulary", which
                allows only grammatical captions. By default, what the model's settings say.
            beams: How many captions "beam" follows.
        """
        self.reader(method)
        return [one for batch in self.read(images) for one in batch.captions(method, decoding, beams)]

    def attention(self, images: Images) -> list[list[tuple[str, np.ndarray]]]:
        """For each image, the transformer's first three sentences, each with a square map of where it looked.

        Args:
            images: Upright patches.
        """
        return [
            maps for batch in self.read(images) for maps in batch.attention(batch.captions("transformer"))
        ]

    def segment(self, images: Images) -> np.ndarray:
        """The layer of each pixel: uint8, (n, 256, 256), with 0 glass, 1 keratin, 2 epidermis and 3 dermis.

        Args:
            images: Upright patches.

        Example:
            >>> sc.load().segment("patch.png").shape
            (1, 256, 256)
        """
        return np.concatenate([batch.masks for batch in self.read(images)])

    def measure(self, images: Images, field_um: float | None = None) -> pd.DataFrame:
        """A row for each image: `keratin_um`, `epidermis_um`, `junction_ratio` and `dermis_cellularity`.

        A layer that runs out of the image is NaN, and so is all of an image that the model flags. `describe` reads
        further in the slide.

        Args:
            images: Upright patches.
            field_um: The width of their central square on the slide. By default that of `patch_settings`.

        Example:
            >>> list(sc.load().measure("patch.png"))
            ['keratin_um', 'epidermis_um', 'junction_ratio', 'dermis_cellularity']
        """
        field = (
            self.patch_settings
            if field_um is None
            else validated(PatchSettings, {"field_um": field_um}, "measure")
        )
        mpp = field.field_um / self.settings.data.image_size
        rows = [
            {} if flag else measure(pixels, mask, mpp)
            for batch in self.read(images)
            for pixels, mask, flag in zip(batch.pixels, batch.masks, batch.flags, strict=True)
        ]
        return pd.DataFrame(rows, columns=MEASUREMENTS, dtype=float)

    def encode(self, images: Images) -> np.ndarray:
        """Integer codes, (n, 16, 16).

        Args:
            images: Patches.
        """
        return np.concatenate([batch.codes for batch in self.read(images)])

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """uint8 images, (n, 256, 256, 3). With the stage "prior" they show cells, which are made up.

        Args:
            codes: Integers, (n, rows, columns), as from `encode`.
        """
        return best_decoder(self).pictures(codes)

    def reconstruct(self, images: Images) -> np.ndarray:
        """uint8 images, (n, 256, 256, 3), from the finest codes that the model has.

        Args:
            images: Patches.
        """
        return np.concatenate([batch.reconstructions() for batch in self.read(images)])

    def embed(self, images: Images) -> np.ndarray:
        """The latent vectors w, (n, 512). With a frozen encoder, the mean of its standardised features.

        Args:
            images: Patches.
        """
        return np.concatenate([batch.w for batch in self.read(images)])

    def render(self, w: np.ndarray) -> np.ndarray:
        """uint8 images, (n, 256, 256, 3), through the quantizer and `decode`.

        Args:
            w: Latent vectors, (n, 512).
        """
        return self.decode(self.stage(LatentSpace).codes(w))

    def concept_scores(self, images: Images) -> pd.DataFrame:
        """A row for each image and a column for each concept. Higher means more of it; 0 is the classifier's
        boundary, and the unit is the standard deviation over the training images.

        Args:
            images: Upright patches.
        """
        return self.stage(Concepts).scores(self.embed(images))

    def edit(self, image: ImageLike, concept: str | Mapping[str, float], amount: float = 2.0) -> Edit:
        """Move an image along concepts, and caption it again.

        With the stage "prior", the picture keeps the patch's own pixels wherever the move changes nothing.
        With a segmenter too, only the concept's own layer changes, and what that layer grows over.

        Args:
            image: One upright patch.
            concept: A concept's name, or several names, each with its own amount.
            amount: For one name, in standard deviations of its score.

        Example:
            >>> edit = sc.load().edit("patch.png", {"dysplasia": 2, "inflammation": -1})
            >>> edit.image.shape
            (256, 256, 3)
        """
        amounts = concept if isinstance(concept, Mapping) else {concept: amount}
        (picture, baseline), captions = edited(self.read_one(image), 0, [amounts, dict.fromkeys(amounts, 0)])
        after, before = captions or (None, None)
        return Edit(picture, after, baseline, before)

    def draw(self, caption: str, n: int = 4, seed: int = 0) -> np.ndarray:
        """Generated patches that show what a caption says: uint8, (n, 256, 256, 3). They are not tissue.

        Args:
            caption: Sentences of the vocabulary. Layers that it leaves out are free.
            n: How many, up to 1,000.
            seed: The same one gives the same pictures.

        Example:
            >>> sc.load().draw("The epidermis shows severe dysplasia.", n=2).shape
            (2, 256, 256, 3)
        """
        return self.decode(self.stage(Drawing).codes(caption, n, seed))

    def similar(self, image: ImageLike, among: PathLike, k: int = 10) -> pd.DataFrame:
        """The nearest patches of a manifest, nearest first, with `image`, `slide`, their place and `distance`.

        From an image the distance is that between the two w, with both images in the captioner's standard stain if
        it has one. From a caption it is minus the logarithm of the model's probability of its findings; the
        manifest's own captions play no part. What the model makes of the patches is kept in the user's cache folder.

        Args:
            image: One patch, or a caption in the vocabulary, whole or in part.
            among: A manifest.
            k: How many.

        Example:
            >>> sc.load().similar("The dermis shows inflammation.", among="data/manifest.csv", k=3).shape
            (3, 5)
        """
        return nearest(self, image, among, k)

    def interpolate(self, image_a: ImageLike, image_b: ImageLike, steps: int = 8) -> np.ndarray:
        """uint8 images, (steps, 256, 256, 3), on the straight line through w from one image to another.

        Args:
            image_a, image_b: The patches at its ends.
            steps: How many, ends included.
        """
        if steps < 2:
            raise InputError(f"An interpolation needs at least 2 steps, not {steps}.")
        return self.render(np.linspace(self.read_one(image_a).w[0], self.read_one(image_b).w[0], steps))

    def add_concept(self, name: str, positive: Images, negative: Images) -> None:
        """Define a concept by examples. Its unit is the standard deviation over them. `save` keeps it.

        Args:
            name: A new one.
            positive, negative: Images that show it, and images that do not: `concepts.min_examples` of each.
        """
        known = self.stage(Concepts) if "concepts" in self.stages else Concepts(self)
        if name in known:
            raise InputError(f"The model has a concept '{name}' already. Choose another name.")
        groups, least = [as_sequence(negative), as_sequence(positive)], self.settings.concepts.min_examples
        if min(map(len, groups)) < least:
            raise InputError(f"A concept needs at least {least} positive and {least} negative images.")
        classes = np.repeat([0, 1], [len(group) for group in groups])
        added = fit_concept(
            Labelled(self.embed([*groups[0], *groups[1]]), classes), self.settings.concepts.direction
        )
        self.set_stage(Concepts.of(self, {**known, name: added}, known.record))


def load(path: PathLike | None = None, encoder: EncoderLike | None = None) -> Model:
    """Open a model. No code is run from it.

    Args:
        path: A model folder such as RUN/model, a folder from `export`, or "hf://OWNER/NAME" to download one
            from the Hugging Face Hub. By default, or as "shipped", the model that comes with skincaption;
            "shipped-1", "shipped-2" and "shipped-3" will always name the same weights.
        encoder: For a model that was trained with one, as for `train`. Another is refused. It can be left out
            if it is a download that this machine has, or a file of the same name beside or above the images.

    Example:
        >>> sc.load("run/model")
        <skincaption.Model for ... px: vqgan, ...>
    """
    model = Model(read_bundle(model_folder(path)))
    if encoder is not None:
        give_encoder(model, encoder)
    return model


def as_model(model: Model | PathLike | None) -> Model:
    return model if isinstance(model, Model) else load(model)
