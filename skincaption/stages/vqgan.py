"""The stages "vqgan" and "fine": pixels to features to codes, and codes to pictures."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from skincaption.core import files
from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError, ModelError
from skincaption.data.images import from_network, tile, to_network
from skincaption.data.manifest import Manifest
from skincaption.settings.config import Settings
from skincaption.stages.stage import Stage, Tensor, traced

if TYPE_CHECKING:
    import keras

    from skincaption.stages import StagedModel
    from skincaption.stages.job import Column, Copying, Job

# Each argument of a `VQVAE`, and its setting. It calls two of them by shorter names.
_SAME_NAMES = ("filters", "halvings", "codebook_size", "code_width", "groups", "attention", "dropout")
VQVAE_KEYS = {key: key for key in (*_SAME_NAMES, "pixel_block", "grain", "commitment")}
VQVAE_KEYS |= {"unit_length": "unit_length_codes", "decay": "codebook_decay"}
# What a user's own networks may hold, beside Keras's layers and ours.
_PLAIN_MODULES = {f"keras.{name}" for name in ("initializers", "regularizers", "constraints")}
_PLAIN_MODULES |= {"keras.src.ops.numpy", "keras.src.ops.nn"}
_PLAIN_CLASSES = {
    ("keras", "Sequential"),
    ("keras", "DTypePolicy"),
    ("keras.src.models.functional", "Functional"),
}
_PLAIN_CLASSES |= {("None", f"__{name}__") for name in ("keras_tensor", "tuple", "slice", "ellipsis")}
_PICTURED = 8
# SSIM hardly notices a tint on the glass, so L1 must count for more.
_SSIM_WEIGHT = 0.5


class Codes(Stage):
    """A stage whose network is a `VQVAE`."""

    needs_vqgan = True

    @traced
    def features(self, pixels: Tensor) -> Tensor:
        """z_e, as the quantizer sees it."""
        from keras import ops

        return self.network.quantizer.prepare(self.network.encoder(to_network(ops.cast(pixels, "float32"))))

    @traced
    def quantize(self, features: Tensor) -> Tensor:
        return self.network.quantizer.encode(features)

    @traced
    def decode(self, codes: Tensor) -> Tensor:
        return self.network.decode(codes)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.quantize(self.features(pixels))

    @property
    def vectors(self) -> np.ndarray:
        """Of every code: (codebook_size, code_width)."""
        from skincaption.layers._backend import outside_graphs

        quantizer = self.network.quantizer
        with outside_graphs():
            return np.asarray(quantizer.lookup(np.arange(quantizer.codebook_size)))

    def checked(self, codes: np.ndarray) -> np.ndarray:
        codes, size = np.asarray(codes), self.network.quantizer.codebook_size
        is_batch = codes.ndim == 3 and codes.size and codes.dtype.kind in "iu"
        if not is_batch or codes.min() < 0 or codes.max() >= size:
            raise InputError(
                f"Codes must be integers from 0 to {size - 1}, of shape (n, rows, columns), as `encode` gives "
                f"them. These are {codes.dtype} of shape {codes.shape}."
            )
        return codes.astype(np.int32)

    def pictures(self, codes: np.ndarray) -> np.ndarray:
        """uint8 images."""
        return map_batches(
            lambda batch: from_network(self.decode(batch)), self.checked(codes), size=self.model.batch_size
        )


class VQGAN(Codes):
    """The VQ-GAN of Thomas et al."""

    name = "vqgan"

    class Record(Stage.Record):
        """`own_networks` has the Keras config of a user's own "encoder" or "decoder"."""

        own_networks: dict[str, dict[str, Any]] | None = None

    record: Record

    def new_network(self) -> keras.Model:
        from skincaption.models import VQVAE

        own = self.record.own_networks or {}
        if foreign := next(foreign_parts(own), None):
            raise ModelError(
                f"The model's own networks name '{foreign}', which could run code. It is not loaded."
            )
        sizes = {argument: getattr(self.settings.vqgan, key) for argument, key in VQVAE_KEYS.items()}
        return VQVAE.from_config(sizes | copy.deepcopy(own))

    def new_discriminator(self) -> keras.Model:
        from skincaption.models import PatchGAN

        own = self.settings.vqgan
        return PatchGAN(own.discriminator_filters, own.discriminator_halvings, own.groups, own.average_logits)

    def training_features(
        self, job: Job, rows: pd.DataFrame, copies: Copying | None, flips: bool = True
    ) -> Column:
        """All stages share them, so each copy of an image is encoded once in a run."""
        digest = self.model.bundle.stages[self.name].digest
        return job.data.derived("features", rows, digest, self.features, copies, flips)

    def training_codes(
        self, job: Job, rows: pd.DataFrame, copies: Copying | None, flips: bool = True
    ) -> np.ndarray:
        return job.in_memory(self.quantize, self.training_features(job, rows, copies, flips))

    @classmethod
    def train(cls, job: Job) -> Self:
        import tensorflow as tf

        from skincaption.layers._backend import in_graph
        from skincaption.training import VQGANTrainer

        settings, runtime, start = job.settings.vqgan, job.settings.runtime, job.start(cls)
        stage = cls(job.model, start.record if start else None)
        job.data.workers.download(stage.perceptual_loss)
        with job.scope(settings.precision):
            perceptual = stage.perceptual_loss()
        examples = job.examples(lambda rows: [_cropped_for_training(job, rows, settings, settings.crop_size)])
        steps = job.steps_per_epoch(examples)
        weights = {"perceptual_weight", "l1_pooling", "adversarial_weight", "adaptive_weight"}
        with job.scope(settings.precision):
            vqvae = job.started(stage.new_network())
            trainer = VQGANTrainer(
                vqvae,
                stage.new_discriminator(),
                perceptual,
                **settings.model_dump(include=weights),
                warmup_steps=round(settings.warmup_epochs * steps),
                ramp_steps=round(settings.ramp_epochs * steps),
                micro_batch_size=runtime.micro_batch_size,
                seed=job.settings.seed,
                xla=runtime.xla,
            )
            muon = settings.optimizer == "muon"
            trainer.compile(job.optimizer(examples, muon), job.optimizer(examples, muon, weight_decay=0))

        (originals,) = examples[1].take(examples[1].shuffled(_PICTURED, 1, (0,))[0])
        reconstruct = in_graph(lambda images: vqvae.decode(vqvae.encode(images)))

        def draw(epoch: int) -> None:
            picture = tile([originals, from_network(reconstruct(to_network(originals.astype(np.float32))))])
            with files.replacing(job.folder / "reconstructions" / f"epoch-{epoch:04d}.png") as scratch:
                picture.save(scratch)
            tf.summary.image("vqgan/reconstructions", np.asarray(picture)[None])

        return job.fit(stage, trainer, vqvae, examples, after_epoch=draw)

    def perceptual_loss(self) -> Any:
        from skincaption.losses import PerceptualLoss, TextureLoss

        settings = self.settings.vqgan
        network, blocks = (settings.perceptual, settings.perceptual_weights_file), settings.perceptual_blocks
        if not settings.perceptual_weight:
            return None
        if settings.perceptual_compares == "texture":
            return TextureLoss(*network, blocks)
        return PerceptualLoss(*network, settings.perceptual_channel_weights_file, blocks)


class FineCodes(Codes):
    """A second, shallow VQ-VAE, whose small codes keep each nucleus in its place."""

    name = "fine"
    is_implied = True

    @classmethod
    def is_default(cls, settings: Settings, manifest: Manifest) -> bool:
        return settings.fine.enabled and settings.fine_codes_fit

    def new_network(self) -> keras.Model:
        from skincaption.models import VQVAE

        sizes = self.settings.fine.model_dump(
            include={"filters", "codebook_size", "code_width", "pixel_block"}
        )
        return VQVAE(
            halvings=0, groups=None, attention=False, commitment=0.25, unit_length=True, decay=0.98, **sizes
        )

    @classmethod
    def train(cls, job: Job) -> Self:
        from skincaption.losses import ssim_loss
        from skincaption.training import VQGANTrainer

        stage, settings, seed, xla = (
            cls(job.model),
            job.settings.fine,
            job.settings.seed,
            job.settings.runtime.xla,
        )
        crop = min(
            settings.crop_size - settings.crop_size % settings.pixel_block, job.settings.data.image_size
        )
        examples = job.examples(lambda rows: [_cropped_for_training(job, rows, settings, crop)])
        with job.scope():
            vqvae = job.started(stage.new_network())
            trainer = VQGANTrainer(vqvae, None, ssim_loss, perceptual_weight=_SSIM_WEIGHT, seed=seed, xla=xla)
            trainer.compile(job.optimizer(examples, muon=True))
        return job.fit(stage, trainer, vqvae, examples)


def finest_codes(model: StagedModel) -> Codes:
    return model.stage(FineCodes) if "fine" in model.stages else model.stage(VQGAN)


def foreign_parts(config: Any) -> Iterator[str]:
    """The classes in a Keras config that may do more than arithmetic. Keras's safe mode lets some read files."""
    if isinstance(config, dict) and "class_name" in config and not _only_computes(config):
        yield str(config["class_name"])
    if isinstance(config, dict | list | tuple):
        for item in config.values() if isinstance(config, dict) else config:
            yield from foreign_parts(item)


def _only_computes(config: dict[str, Any]) -> bool:
    import keras

    module, name, registered = (str(config.get(key)) for key in ("module", "class_name", "registered_name"))
    if name == "function":
        return False
    if registered not in ("None", name):
        kind = keras.saving.get_registered_object(registered)
        return getattr(kind, "__module__", "").startswith(("skincaption.layers.", "skincaption.models."))
    if module == "keras.layers":
        home = getattr(getattr(keras.layers, name, None), "__module__", "")
        return home.startswith("keras.src.layers.") and ".preprocessing." not in home and name != "Lambda"
    return module in _PLAIN_MODULES or (module, name) in _PLAIN_CLASSES


def _cropped_for_training(job: Job, rows: pd.DataFrame, copies: Copying, side: int | None) -> Column:
    """Validation images stay whole."""
    images = job.data.images(rows, copies)
    return replace(images, crop=side) if (rows["split"] == "train").all() else images
