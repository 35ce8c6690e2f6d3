"""The two priors: "prior" draws cells under the VQ-GAN's codes, and "drawing" draws those from a caption."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import ndimage

from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.data.images import from_network, to_network
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.stages.stage import Stage, Tensor, traced
from skincaption.stages.vqgan import VQGAN, FineCodes
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import keras

    from skincaption.stages import StagedModel
    from skincaption.stages.job import Column, Job

MOST_PICTURES = 1000
_PAINTING_BATCH, _DRAWING_BATCH = 4, 16
# The prior is local, so it learns from squares of this many coarse codes. Each image gives several.
_CROP, _CROPS = 8, 16
_TYPICAL_CROPS, _NOISE_TILES = 400, 512


class Prior(Stage):
    """Pictures with cells. The same codes give the same picture, alone or in a batch."""

    name = "prior"
    needs_vqgan = True

    @classmethod
    def parents(cls, settings: Settings) -> list[str]:
        return ["vqgan"] if settings.prior.draws_pixels else ["vqgan", "fine"]

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return FineCodes.is_default(settings, manifest)

    @classmethod
    def check(cls, settings: Settings, manifest: Manifest) -> None:
        if not settings.fine_codes_fit:
            raise InputError(
                f"A code of the VQ-GAN spans {settings.data.image_size // settings.code_grid} px, which must be an "
                f"even multiple of fine.pixel_block ({settings.fine.pixel_block}) for the stage 'prior'. Lower that."
            )

    def new_network(self) -> keras.Model:
        from skincaption.models import CodePrior, PixelPrior

        settings, fine = self.settings, self.settings.fine
        context = settings.vqgan.code_width, settings.fine_ratio
        if settings.prior.draws_pixels:
            return PixelPrior(*context, fine.pixel_block, settings.prior.filters)
        return CodePrior(fine.codebook_size, fine.code_width, *context, settings.prior.filters)

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.training import PixelPriorTrainer, PriorTrainer

        stage, settings, span = cls(job.model), job.settings.prior, job.settings.code_grid
        fine = None if settings.draws_pixels else job.model.stage(FineCodes)

        def columns(rows: pd.DataFrame) -> list[Column]:
            coarse = job.model.stage(VQGAN).training_codes(job, rows, settings)
            if fine:
                digest = job.model.bundle.stages["fine"].digest
                cells = job.data.derived("fine codes", rows, digest, fine.encode, settings)
            else:
                cells = job.data.images(rows, settings)
            return [_Crops(coarse, span, stage.contexts), _Crops(cells, span)]

        examples, codebook = job.examples(columns), fine.vectors if fine else None
        with job.scope(settings.precision):
            network = stage.new_network()
            if fine:
                job.started(network).set_codebook(codebook)
            else:
                _, typical = examples[0].take(examples[0].shuffled(_TYPICAL_CROPS, 1, (0,))[0])
                network.set_components(to_network(typical.astype(np.float32)))
                job.started(network)  # a tuned prior gets back the components that it learnt with
            trainer = (PriorTrainer if fine else PixelPriorTrainer)(network, seed=job.settings.seed)
            trainer.compile(job.optimizer(examples, muon=True))
        return job.fit(stage, trainer, network, examples)

    @cached_property
    def contexts(self) -> np.ndarray:
        """What the prior is told of each coarse code: its vector, standardised."""
        from skincaption.layers.quantizer import standardised

        return standardised(self.model.stage(VQGAN).vectors)

    @traced
    def decode(self, codes: Tensor, pixels: Tensor = None, freedom: Tensor = None) -> Tensor:
        """Pixels in [-1, 1]. Of the picture `pixels`, it redraws each small block as far as its `freedom` allows."""
        from keras import ops

        context, settings = ops.take(self.contexts, codes, axis=0), self.settings.prior
        if settings.draws_pixels:
            return self.network.sample(context, self._noise(codes), settings.sampling_steps, pixels, freedom)
        return self._through_fine_codes(context, pixels, freedom)

    def _through_fine_codes(self, context: Tensor, pixels: Tensor, freedom: Tensor) -> Tensor:
        from keras import ops

        from skincaption.models.prior import MASKED

        fine, settings = self.model.stage(FineCodes).network, self.settings.prior
        shape = [side * self.network.stride for side in context.shape[1:3]]
        noise = ops.zeros_like(context[:, :1, :1, 0]) + np.random.default_rng(0).random(shape, np.float32)
        sampling = context, noise, settings.sampling_steps, settings.temperature
        if pixels is None:
            return fine.decode(self.network.sample(*sampling))
        own = fine.encode(pixels)
        given = ops.where(freedom > np.random.default_rng(1).random(shape).astype(np.float32), MASKED, own)
        # Where cells are kept, so is the little that their codes cannot hold.
        kept = ops.image.resize(ops.clip(1 - 2 * freedom[..., None], 0, 1), pixels.shape[1:3])
        return fine.decode(self.network.sample(*sampling, codes=given)) + kept * (pixels - fine.decode(own))

    def _noise(self, codes: Tensor) -> Tensor:
        """A tile of noise for each code and place. If all pictures had one noise, they would share their nuclei."""
        from keras import ops

        from skincaption.layers.convolution import unfold_blocks

        rng, stride = np.random.default_rng(0), self.network.stride
        tiles = rng.standard_normal((_NOISE_TILES, stride**2 * self.network.width), np.float32)
        picks = (codes + rng.integers(_NOISE_TILES, size=codes.shape[1:], dtype=np.int32)) % _NOISE_TILES
        return unfold_blocks(ops.take(tiles, picks, axis=0), stride)

    def pictures(self, codes: np.ndarray) -> np.ndarray:
        """uint8 images."""
        return from_network(
            map_batches(self.decode, self.model.stage(VQGAN).checked(codes), size=_PAINTING_BATCH)
        )

    def repainted(self, pixels: np.ndarray, codes: np.ndarray, freedom: np.ndarray) -> np.ndarray:
        """One image under each of several grids of codes. `freedom` is the share of each place that is drawn anew."""
        pictures, moved = np.repeat(pixels[None], len(codes), axis=0), freedom.any(axis=(1, 2))
        if moved.any():
            originals = to_network(pictures[moved].astype(np.float32))
            by_block = ndimage.zoom(
                freedom[moved], (1, *[self.network.stride] * 2), np.float32, 1, "nearest", grid_mode=True
            )
            painted = map_batches(self.decode, codes[moved], originals, by_block, size=_PAINTING_BATCH)
            pictures[moved] = from_network(painted)
        return pictures


def best_decoder(model: StagedModel) -> Prior | VQGAN:
    """What makes the best pictures from the VQ-GAN's codes."""
    return model.stage(Prior) if "prior" in model.stages else model.stage(VQGAN)


@dataclass(frozen=True, eq=False)
class _Crops:
    """Squares of images or grids that are `span` coarse codes wide. Their places follow from the row number alone."""

    grids: Column
    span: int
    vectors: np.ndarray | None = None

    def __len__(self) -> int:
        return _CROPS * len(self.grids)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        grids = self.grids[indices % len(self.grids)]
        ratio, side = grids.shape[1] // self.span, min(_CROP, self.span)
        crops = np.empty_like(grids[:, : side * ratio, : side * ratio])
        for crop, grid, index in zip(crops, grids, indices, strict=True):
            top, left = ratio * np.random.default_rng(index).integers(self.span - side + 1, size=2)
            crop[...] = grid[top : top + len(crop), left : left + len(crop)]
        return crops if self.vectors is None else self.vectors[crops]


class Drawing(Stage):
    name = "drawing"
    needs_captions = True
    needs_vqgan = True
    learns_from = ("caption", "content")

    class Record(Stage.Record):
        """`words` has, for each layer, the terms and modifiers that the prior has met."""

        vocabulary: Vocabulary
        words: dict[str, list[str]]

    record: Record

    @classmethod
    def parents(cls, settings: Settings) -> list[str]:
        return ["vqgan"]

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return manifest.is_controlled and FineCodes.is_default(settings, manifest)

    @classmethod
    def check(cls, settings: Settings, manifest: Manifest) -> None:
        if not manifest.is_controlled:
            raise InputError(
                f"'drawing' learns from findings, but the captions of {manifest.path} are free text."
            )

    def new_network(self) -> keras.Model:
        from skincaption.models import CodePrior

        settings, width = self.settings, sum(map(len, self.record.words.values()))
        sizes = settings.vqgan.codebook_size, settings.vqgan.code_width, width
        return CodePrior(*sizes, settings.code_grid, settings.drawing.filters)

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.training import PriorTrainer

        settings, vqgan, start = job.settings.drawing, job.model.stage(VQGAN), job.start(cls)
        findings, vocabulary = job.manifest.findings, job.manifest.vocabulary
        met = findings.loc[job.data.rows("train").index]
        words = {
            layer.name: sorted(
                {word for stated in met[layer.name] for word in layer.findings.get(stated, ())}
            )
            for layer in vocabulary.layers
        }
        stage = cls(job.model, cls.Record(vocabulary=vocabulary, words=words))

        def columns(rows: pd.DataFrame) -> list[Column]:
            return [
                stage.context(findings.loc[rows.index].to_dict("records")),
                vqgan.training_codes(job, rows, settings),
            ]

        examples, codebook = job.examples(columns), vqgan.vectors
        with job.scope(settings.precision):
            network = stage.new_network()
            # A channel of the context means one word, so weights that learnt other words are no start.
            if start and start.record.words == words:
                job.started(network)
            network.set_codebook(codebook)
            trainer = PriorTrainer(
                network, context_groups=tuple(map(len, words.values())), seed=job.settings.seed
            )
            trainer.compile(job.optimizer(examples, muon=True))
        return job.fit(stage, trainer, network, examples)

    def context(self, findings: Sequence[Mapping[str, str]]) -> np.ndarray:
        """(n, 1, 1, words): 1 for each term or modifier that is stated, and 0 throughout a layer that is not."""
        layers, words = (
            {layer.name: layer.findings for layer in self.record.vocabulary.layers},
            self.record.words,
        )
        rows = [
            [word in layers[name].get(stated.get(name, ""), ()) for name in words for word in words[name]]
            for stated in findings
        ]
        return np.array(rows, np.float32)[:, None, None]

    @traced
    def sample(self, context: Tensor, noise: Tensor) -> Tensor:
        settings = self.settings.drawing
        return self.network.sample(
            context, noise, settings.sampling_steps, settings.temperature, settings.guidance
        )

    def codes(self, caption: str, count: int, seed: int) -> np.ndarray:
        """The first pictures of a seed are the same however many follow."""
        if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_PICTURES:
            raise InputError(f"Ask for 1 to {MOST_PICTURES:,} pictures, not {count}.")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"The seed must be a whole number from 0, not {seed}.")
        context = self.context([self._findings(caption)] * count)
        side = self.network.stride
        noise = np.random.default_rng(seed).random((count, side, side), np.float32)
        return map_batches(self.sample, context, noise, size=_DRAWING_BATCH)

    def sentences(self) -> tuple[list[str], np.ndarray]:
        """Each that it can draw, and its context."""
        known = [
            {layer.name: finding}
            for layer in self.record.vocabulary.layers
            for finding, words in layer.findings.items()
            if set(words) <= set(self.record.words.get(layer.name, ()))
        ]
        return [*map(self.record.vocabulary.format, known)], self.context(known)[:, 0, 0]

    def _findings(self, caption: str) -> dict[str, str]:
        findings = self.record.vocabulary.stated_in(caption)
        for layer in self.record.vocabulary.layers:
            known = self.record.words.get(layer.name, ())
            asked = layer.findings.get(findings.get(layer.name, ""), ())
            if new := [word for word in asked if word not in known]:
                raise InputError(
                    f"The model met no {layer.name} with '{new[0]}' in training, so it cannot draw one. "
                    f"It knows: {', '.join(known) or 'nothing of that layer'}."
                )
        return findings
