"""Moving a patch through the latent space, while keeping what the move does not touch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.measure import block_reduce

from skincaption.data.images import data_url
from skincaption.data.masks import DERMIS, EPIDERMIS, GLASS, KERATIN, LAYERS
from skincaption.stages import StagedModel
from skincaption.stages.batch import Batch
from skincaption.stages.captioner import Caption, Captioner
from skincaption.stages.concepts import Concepts
from skincaption.stages.latent import LatentSpace
from skincaption.stages.pictures import Prior
from skincaption.stages.vqgan import VQGAN

# A picture shows about half of a move in w, by the score that it gets itself.
_OVERSHOOT = 2
# A place is left alone if its features move by less than the first share of the largest move, and is drawn anew from
# the second. The largest counts as at least `_CLEAR_MOVE` of their length, so that a small amount changes little.
_UNCHANGED, _CHANGED, _CLEAR_MOVE = 0.35, 0.6, 0.4
_LEAST_DENSITY, _LEAST_TISSUE_PX = 0.1, 100
_GROWS_INTO = {KERATIN: GLASS, EPIDERMIS: DERMIS}


@dataclass(frozen=True)
class Edit:
    """An edited image and its caption, from `Model.edit`.

    Args:
        image: The generated picture, uint8 (height, width, 3).
        caption: Of that picture, with the original's flag. None if the model has no transformer.
        baseline_image, baseline_caption: The same after an edit of 0. With the stage "prior" that is the patch
            itself; without, it shows what the networks lose, so that this is not mistaken for the edit.

    Example:
        >>> edit = sc.load().edit("patch.png", "inflammation")
        >>> edit.image.shape, list(edit.caption.findings)
        ((256, 256, 3), ['keratin', 'epidermis', 'dermis'])
    """

    image: np.ndarray = field(repr=False)
    caption: Caption | None
    baseline_image: np.ndarray = field(repr=False)
    baseline_caption: Caption | None

    def _repr_html_(self) -> str:
        pairs = (
            ("Baseline, edited by 0", self.baseline_image, self.baseline_caption),
            ("Edited (generated)", self.image, self.caption),
        )
        figures = "".join(
            f'<figure style="width: 256px; margin: 0"><img src="{data_url(Image.fromarray(image), "png")}" '
            f'width="256" alt="{name}"><figcaption><b>{name}.</b> {escape(str(caption or ""))}</figcaption></figure>'
            for name, image, caption in pairs
        )
        return f'<div style="display: flex; gap: 12px">{figures}</div>'


def edited(
    batch: Batch, index: int, edits: Sequence[Mapping[str, float]]
) -> tuple[np.ndarray, list[Caption] | None]:
    """A picture of one image of the batch for each edit, which has an amount for each concept; and their captions."""
    model = batch.model
    moves = np.stack([model.stage(Concepts).move(amounts) for amounts in edits])
    if "prior" not in model.stages:
        pictures = model.stage(VQGAN).pictures(
            codes := model.stage(LatentSpace).codes(batch.w[index] + moves)
        )
    elif "segmenter" in model.stages:
        pictures = _repainted_within_layers(batch, index, moves, [_layers_of(model, one) for one in edits])
    else:
        pictures = _repainted(batch, index, moves, np.ones((len(moves), 1, 1)))
    if "captioner" not in model.stages:
        return pictures, None
    if "prior" in model.stages:  # the caption is then that of the very picture
        codes = np.concatenate([one.captioner_inputs for one in model.read(pictures)])
    captions = model.stage(Captioner).caption(codes)
    return pictures, [replace(caption, flag=batch.flags[index]) for caption in captions]


def _layers_of(model: StagedModel, amounts: Mapping[str, float]) -> list[int]:
    """The values in a mask that these concepts are about. One that names no such layer is about them all."""
    definitions = model.stage(Concepts).definitions
    names = [definitions[name].layer if name in definitions else "" for name in amounts if amounts[name]]
    return [LAYERS[name] for name in names] if set(names) <= set(LAYERS) else [GLASS, *LAYERS.values()]


def _repainted_within_layers(
    batch: Batch, index: int, moves: np.ndarray, layers: list[list[int]]
) -> np.ndarray:
    """The other layers keep their pixels, except where the edited one has grown over them."""
    pixels, mask, grid = batch.pixels[index], batch.masks[index], batch.features.shape[1]
    reach = np.stack([np.isin(mask, [*own, *(_GROWS_INTO.get(one, one) for one in own)]) for own in layers])
    block = len(mask) // grid
    pictures = _repainted(batch, index, moves, block_reduce(reach, (1, block, block), np.max))
    new_masks = np.concatenate([one.masks for one in batch.model.read(pictures)])
    for picture, own, within, new_mask in zip(pictures, layers, reach, new_masks, strict=True):
        is_changed = within & (np.isin(mask, own) | np.isin(new_mask, own))
        share = (is_changed * ndimage.uniform_filter(is_changed * 1.0, 3))[..., None]
        picture[...] = np.rint(share * picture + (1 - share) * pixels)
    return pictures


def _repainted(batch: Batch, index: int, moves: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Of the places that are open to a move, only those that it changes most pass through the autoencoder, which
    loses detail."""
    model, pixels, own = batch.model, batch.pixels[index], batch.features[index]
    latents = batch.w[index] + _OVERSHOOT * np.vstack([0 * moves[:1], moves])
    decoded = np.asarray(model.stage(LatentSpace).features(latents.astype(np.float32)))
    lengths = np.linalg.norm(decoded[1:] - decoded[0], axis=-1) / np.linalg.norm(own, axis=-1).mean()
    lengths = ndimage.gaussian_filter(lengths, (0, 0.6, 0.6)) * is_open.astype(np.float32)
    shares = lengths / np.maximum(lengths.max(axis=(1, 2), keepdims=True), _CLEAR_MOVE)
    freedom = np.clip((shares - _UNCHANGED) / (_CHANGED - _UNCHANGED), 0, 1)
    codes = np.asarray(model.stage(VQGAN).quantize(own + (decoded[1:] - own) * freedom[..., None]))
    return within_own_stain(pixels, model.stage(Prior).repainted(pixels, codes, freedom))


def within_own_stain(original: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """Pictures whose changes take only colours that the original's two stains can give (Macenko et al. 2009)."""
    glass = np.maximum(np.percentile(original, 99, axis=(0, 1)), 1)
    tissue = np.log(glass / np.maximum(original, 1)).reshape(-1, 3)
    if len(tissue := tissue[tissue.min(axis=1) > _LEAST_DENSITY]) < _LEAST_TISSUE_PX:
        return pictures
    plane = np.linalg.svd(tissue, full_matrices=False)[2][:2]
    plane *= np.sign(plane[0].sum())
    strengths, sideways = plane @ tissue.T
    hues = np.percentile(sideways / strengths, (1, 99))

    def projected(image: np.ndarray) -> np.ndarray:
        strength, aside = np.moveaxis(np.log(glass / np.maximum(image, 1)) @ plane.T, -1, 0)
        strength = strength.clip(0, strengths.max())
        aside = aside.clip(hues[0] * strength, hues[1] * strength)
        return glass * np.exp(-np.stack([strength, aside], axis=-1) @ plane)

    return np.rint(original + projected(pictures) - projected(original)).clip(0, 255).astype(np.uint8)
