"""Moving a patch through the latent space, while keeping what the move does not touch."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from skincaption.inference.captioning import Caption
from skincaption.inference.parts import Batch

# A place is left alone if its features move by less than the first share of their usual length, and is drawn
# anew from the second.
_UNCHANGED, _CHANGED = 0.2, 0.6


def edited(batch: Batch, index: int, moves: np.ndarray) -> tuple[np.ndarray, list[Caption] | None]:
    """A picture of one image of the batch for each row of `moves`, which is added to its w, and their captions."""
    parts, w = batch.parts, batch.w[index]
    if "prior" in parts:
        pictures = _repainted(batch, index, moves)
    else:
        pictures = parts.codes.pictures(codes := parts.latent_space.codes(w + moves))
    if "captioner" not in parts:
        return pictures, None
    if "prior" in parts:  # the caption is then that of the very picture
        codes = parts.collect(pictures, lambda one: one.view_codes)
    return pictures, [replace(caption, flag=batch.flags[index]) for caption in parts.captioner.caption(codes)]


def _repainted(batch: Batch, index: int, moves: np.ndarray) -> np.ndarray:
    """Only the change passes through the autoencoder, so what that cannot hold of the patch is not lost."""
    parts, own = batch.parts, batch.features[index]
    decoded = np.asarray(
        parts.latent_space.features((batch.w[index] + np.vstack([0 * moves[:1], moves])).astype(np.float32))
    )
    shifts = decoded[1:] - decoded[0]
    lengths = np.linalg.norm(shifts, axis=-1) / np.linalg.norm(own, axis=-1).mean()
    freedom = np.clip(
        (ndimage.gaussian_filter(lengths, (0, 0.6, 0.6)) - _UNCHANGED) / (_CHANGED - _UNCHANGED), 0, 1
    )
    codes = np.asarray(parts.codes.quantize(own + shifts * (freedom > 0)[..., None]))
    return parts.painter.repainted(batch.pixels[index], codes, freedom)
