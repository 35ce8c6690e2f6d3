"""The stages "vqgan" and "fine": pixels to features to codes, and codes to pictures."""

import numpy as np
from keras import ops

from skincaption.core.batches import map_batches
from skincaption.core.errors import InputError
from skincaption.data.images import from_network, to_network
from skincaption.layers._backend import Tensor, in_graph, outside_graphs
from skincaption.models import VQVAE


class Codes:
    """`features`, `quantize`, `encode` and `decode` take one batch, also inside a graph. Features are z_e, as the
    quantizer sees it."""

    def __init__(self, network: VQVAE, batch_size: int) -> None:
        self.network, self._batch_size = network, batch_size
        encoder, quantizer = network.encoder, network.quantizer
        self.features = in_graph(
            lambda pixels: quantizer.prepare(encoder(to_network(ops.cast(pixels, "float32"))))
        )
        self.quantize, self.decode = in_graph(quantizer.encode), in_graph(network.decode)

    @property
    def vectors(self) -> np.ndarray:
        """Of every code: (codebook_size, code_width)."""
        quantizer = self.network.quantizer
        with outside_graphs():
            return np.asarray(quantizer.lookup(np.arange(quantizer.codebook_size)))

    def encode(self, pixels: Tensor) -> Tensor:
        return self.quantize(self.features(pixels))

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
            lambda batch: from_network(self.decode(batch)), self.checked(codes), size=self._batch_size
        )
