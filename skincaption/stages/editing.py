"""Moving a patch through the latent space, while keeping what the move does not touch."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from skincaption.stages.captioning import Caption
from skincaption.stages.parts import Batch

# A picture shows about half of a move in w, by the score that it gets itself.
_OVERSHOOT = 2
# A place is left alone if its features move by less than the first share of the largest move, and is drawn anew from
# the second. The largest counts as at least `_CLEAR_MOVE` of their length, so that a small amount changes little.
_UNCHANGED, _CHANGED, _CLEAR_MOVE = 0.35, 0.6, 0.4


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
    """Only the places that the move changes most pass through the autoencoder, which loses detail."""
    parts, own = batch.parts, batch.features[index]
    latents = batch.w[index] + _OVERSHOOT * np.vstack([0 * moves[:1], moves])
    decoded = np.asarray(parts.latent_space.features(latents.astype(np.float32)))
    lengths = np.linalg.norm(decoded[1:] - decoded[0], axis=-1) / np.linalg.norm(own, axis=-1).mean()
    lengths = ndimage.gaussian_filter(lengths, (0, 0.6, 0.6))
    shares = lengths / np.maximum(lengths.max(axis=(1, 2), keepdims=True), _CLEAR_MOVE)
    freedom = np.clip((shares - _UNCHANGED) / (_CHANGED - _UNCHANGED), 0, 1)
    codes = np.asarray(parts.codes.quantize(own + (decoded[1:] - own) * freedom[..., None]))
    return parts.painter.repainted(batch.pixels[index], codes, freedom)
