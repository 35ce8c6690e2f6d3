"""Moving a patch through the latent space, while keeping what the move does not touch."""

from dataclasses import dataclass, field, replace
from html import escape

import numpy as np
from PIL import Image
from scipy import ndimage

from skincaption.data.images import data_url
from skincaption.stages.batch import Batch
from skincaption.stages.captioner import Caption, Captioner
from skincaption.stages.latent import LatentSpace
from skincaption.stages.pictures import Prior
from skincaption.stages.vqgan import VQGAN

# A picture shows about half of a move in w, by the score that it gets itself.
_OVERSHOOT = 2
# A place is left alone if its features move by less than the first share of the largest move, and is drawn anew from
# the second. The largest counts as at least `_CLEAR_MOVE` of their length, so that a small amount changes little.
_UNCHANGED, _CHANGED, _CLEAR_MOVE = 0.35, 0.6, 0.4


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


def edited(batch: Batch, index: int, moves: np.ndarray) -> tuple[np.ndarray, list[Caption] | None]:
    """A picture of one image of the batch for each row of `moves`, which is added to its w, and their captions."""
    model, w = batch.model, batch.w[index]
    if "prior" in model.stages:
        pictures = _repainted(batch, index, moves)
    else:
        pictures = model.stage(VQGAN).pictures(codes := model.stage(LatentSpace).codes(w + moves))
    if "captioner" not in model.stages:
        return pictures, None
    if "prior" in model.stages:  # the caption is then that of the very picture
        codes = np.concatenate([one.captioner_inputs for one in model.read(pictures)])
    captions = model.stage(Captioner).caption(codes)
    return pictures, [replace(caption, flag=batch.flags[index]) for caption in captions]


def _repainted(batch: Batch, index: int, moves: np.ndarray) -> np.ndarray:
    """Only the places that the move changes most pass through the autoencoder, which loses detail."""
    model, own = batch.model, batch.features[index]
    latents = batch.w[index] + _OVERSHOOT * np.vstack([0 * moves[:1], moves])
    decoded = np.asarray(model.stage(LatentSpace).features(latents.astype(np.float32)))
    lengths = np.linalg.norm(decoded[1:] - decoded[0], axis=-1) / np.linalg.norm(own, axis=-1).mean()
    lengths = ndimage.gaussian_filter(lengths, (0, 0.6, 0.6))
    shares = lengths / np.maximum(lengths.max(axis=(1, 2), keepdims=True), _CLEAR_MOVE)
    freedom = np.clip((shares - _UNCHANGED) / (_CHANGED - _UNCHANGED), 0, 1)
    codes = np.asarray(model.stage(VQGAN).quantize(own + (decoded[1:] - own) * freedom[..., None]))
    return model.stage(Prior).repainted(batch.pixels[index], codes, freedom)
