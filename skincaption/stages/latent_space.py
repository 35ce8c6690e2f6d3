"""The stage "features": features to vectors w, and w to codes."""

import numpy as np

from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.layers._backend import in_graph
from skincaption.models import FeatureAutoencoder
from skincaption.stages.codes import Codes

_BATCH = 32


class LatentSpace:
    """`embed` and `features` take one batch, also inside a graph."""

    def __init__(self, network: FeatureAutoencoder, codes: Codes) -> None:
        self.network, self._codes = network, codes
        self.embed, self.features = in_graph(network.encode), in_graph(network.decode)

    def codes(self, w: np.ndarray) -> np.ndarray:
        w, width = np.asarray(w, np.float32), self.network.latent_width
        if w.ndim != 2 or w.shape[1] != width or not len(w) or not np.isfinite(w).all():
            raise InputError(f"w must be finite numbers of shape (n, {width}); these have shape {w.shape}.")
        return map_batches(lambda batch: self._codes.quantize(self.features(batch)), w, size=_BATCH)
