"""The part of the captioner that reads the epidermis. It learns first, and only whether there is a lesion.

Left to learn it from the captions, it also learns to tell generated images from real ones, since their grades follow
their thickness, and then takes thick benign skin of a new laboratory for a generated lesion. So it hands the
transformer a single score, and is frozen while that learns.
"""

from collections.abc import Collection
from pathlib import Path

import keras
import manifests
import numpy as np
import pandas as pd
import sources

import skincaption as sc
from skincaption.data.augmentation import restained_and_rescanned
from skincaption.data.masks import EPIDERMIS
from skincaption.layers.cells import SCORES, LayerReader, OneLayerReader
from skincaption.layers.quantizer import standardised
from skincaption.stages.image_features import FromVQGAN
from skincaption.stages.stage import Tensor
from skincaption.stages.vqgan import FineCodes

_STEPS, _BATCH = 1600, 24
_AUGMENTED_SHARE = 0.7
# In log odds. The transformer sees more generated lesions than the grader does, and learns to add about this much.
_TRANSFORMERS_LEAN = 0.5


def of(cells: LayerReader) -> OneLayerReader:
    return next(reader for reader in cells.readers if reader.layer == EPIDERMIS)


def install(weights: list[np.ndarray], model: sc.Model) -> None:
    """Into a trained captioner, whose lean it takes back."""
    grader = of(model.captioner.cells)
    grader.set_weights(weights)
    grader.scores.bias.assign_sub(np.float32(_TRANSFORMERS_LEAN * (np.arange(SCORES) == 0)))


class LesionScore(keras.Model):
    def __init__(self, cells: LayerReader) -> None:
        super().__init__()
        self.grader, self._seen = of(cells), cells.vectors_and_layers

    def call(self, codes: Tensor, training: bool = False) -> Tensor:
        return self.grader(*self._seen(codes), training=training)[0][:, 0, 0, 0]


def trained(
    manifest: Path, start: sc.Model, without: Collection[str] = (), seed: int = 0
) -> list[np.ndarray]:
    """Its weights. `start` has the fine codes and the segmenter."""
    rows, codes = _examples(manifest, start)
    keras.utils.set_random_seed(seed)
    settings = start.settings
    sizes = settings.fine.codebook_size, settings.fine.code_width, settings.fine_ratio
    cells = LayerReader(*sizes, settings.captioner.fine_filters, settings.captioner.merge_codes, 2)
    cells.embedding.embeddings.assign(standardised(start.stage(FineCodes).vectors))

    network = LesionScore(cells)
    rate = keras.optimizers.schedules.CosineDecay(1e-4, _STEPS, warmup_target=4e-3, warmup_steps=50)
    network.compile(
        keras.optimizers.AdamW(rate, weight_decay=0.2), keras.losses.BinaryCrossentropy(from_logits=True)
    )
    is_lesion = rows["epidermis"].isin(sources.VOCABULARY.layers[1].high_grades).to_numpy(np.float32)
    allowed = np.flatnonzero(~manifests.has_parts_of(rows, without))
    for batch in np.random.default_rng(seed).choice(allowed, (_STEPS, _BATCH)):
        network.train_on_batch(codes[batch].astype(np.int32), is_lesion[batch])
    for weight in of(cells).scores.weights:  # the other scores are left for fine-tuning to use
        weight.assign(weight * (np.arange(SCORES) == 0))
    return of(cells).get_weights()


def _examples(manifest: Path, start: sc.Model) -> tuple[pd.DataFrame, np.ndarray]:
    """The captioner's training rows, with a third of the generated ones, and their fine codes."""
    rows = sources.listed(manifest).query("split == 'train' and epidermis != ''")
    rows = rows.drop(rows[rows["slide"].str.startswith("block")].sample(frac=2 / 3, random_state=0).index)
    if not (kept := manifest.with_name("graded-codes.npy")).exists():
        rng, parts, source = np.random.default_rng(0), [], FromVQGAN(start)
        for batch in start.read(list(rows["image"]), "Encoding"):
            images = [
                restained_and_rescanned(one, rng) if rng.random() < _AUGMENTED_SHARE else one
                for one in batch.pixels
            ]
            parts.append(np.asarray(source.view(np.stack(images), batch.masks))[..., 1:].astype(np.int16))
        np.save(kept, np.concatenate(parts))
    return rows, np.load(kept)
