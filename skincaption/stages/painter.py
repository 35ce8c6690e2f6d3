"""The stage "prior": pictures with cells, from the VQ-GAN's codes."""

import numpy as np
from keras import ops
from scipy import ndimage

from skincaption.core.batches import map_batches
from skincaption.data.images import from_network
from skincaption.layers._backend import Tensor, in_graph
from skincaption.models import CodePrior
from skincaption.models.prior import MASKED
from skincaption.settings.sections import PriorSettings
from skincaption.stages.codes import Codes

_BATCH = 4


def as_context(coarse: Codes) -> np.ndarray:
    """What the prior is told of each coarse code: its vector, standardised."""
    vectors = coarse.vectors
    return (vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-6)


class Painter:
    """The same codes give the same picture, alone or in a batch. `decode` takes one batch, also inside a graph."""

    def __init__(self, network: CodePrior, coarse: Codes, fine: Codes, settings: PriorSettings) -> None:
        self.network, self._coarse, self._fine = network, coarse, fine
        self._contexts, self._sampling = as_context(coarse), (settings.sampling_steps, settings.temperature)
        self.decode, self._redraw = in_graph(self._paint), in_graph(self._paint)

    def pictures(self, codes: np.ndarray) -> np.ndarray:
        """uint8 images."""
        return from_network(map_batches(self.decode, self._coarse.checked(codes), size=_BATCH))

    def repainted(self, pixels: np.ndarray, codes: np.ndarray, freedom: np.ndarray) -> np.ndarray:
        """One image under each of several grids of codes. `freedom` is the share of each place that is drawn anew."""
        own = np.asarray(self._fine.encode(pixels[None]))
        lost = pixels.astype(np.float32) - self._fine.pictures(own)
        pictures, moved = np.repeat(pixels[None], len(codes), axis=0), freedom.any(axis=(1, 2))
        if moved.any():
            is_free = _enlarged(freedom[moved], own.shape[1]) > np.random.default_rng(1).random(own.shape)
            given = np.where(is_free, MASKED, own).astype(np.int32)
            painted = from_network(map_batches(self._redraw, codes[moved], given, size=_BATCH))
            # Where cells are kept, so is the little that their codes cannot hold.
            kept = np.clip(1 - 2 * _enlarged(freedom[moved], len(pixels)), 0, 1)[..., None]
            pictures[moved] = np.clip(np.rint(painted + kept * lost), 0, 255)
        return pictures

    def _paint(self, codes: Tensor, given: Tensor = None) -> Tensor:
        context = ops.take(self._contexts, codes, axis=0)
        shape = [side * self.network.stride for side in codes.shape[1:]]
        noise = ops.zeros_like(context[:, :1, :1, 0]) + np.random.default_rng(0).random(shape, np.float32)
        return self._fine.decode(self.network.sample(context, noise, *self._sampling, codes=given))


def _enlarged(maps: np.ndarray, side: int) -> np.ndarray:
    factor = side / maps.shape[1]
    return np.stack(
        [ndimage.zoom(one, factor, order=1, mode="nearest", grid_mode=True) for one in maps]
    ).astype(np.float32)
