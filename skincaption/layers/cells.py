"""What the fine codes under a code say about its cells."""

from typing import Any

import keras
from keras import ops

from skincaption.layers._backend import Tensor, build_chain, through
from skincaption.layers.convolution import fold_blocks, unfold_blocks

ABSENT = -1


def beneath(codes: Tensor, fine_codes: Tensor) -> Tensor:
    """Each code, followed by the fine codes under it, row by row: (batch, rows, columns, 1 + ratio**2)."""
    under = fold_blocks(ops.expand_dims(fine_codes, -1), fine_codes.shape[1] // codes.shape[1])
    return ops.concatenate([ops.expand_dims(codes, -1), under], axis=-1)


class CellReader(keras.Layer):
    """Fine codes (batch, rows, columns, ratio**2) to one vector for each square of `merge` codes.

    It ends on an average, so it tells how the cells look and not where each one lies. Each square is also told
    the mean and the most of the whole image, which attention would be slow to learn to gather. It adds nothing
    to an image whose fine codes are ABSENT.
    """

    def __init__(
        self,
        codebook_size: int,
        code_width: int,
        ratio: int,
        filters: int,
        merge: int,
        width: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        policy, layers, self.ratio = self.dtype_policy, keras.layers, ratio

        def conv(channels: int, stride: int) -> keras.Layer:
            return layers.Conv2D(
                channels, 3, stride, "same", activation="relu", kernel_initializer="he_normal", dtype=policy
            )

        self.embedding = layers.Embedding(codebook_size, code_width, trainable=False, dtype=policy)
        self.chain = [
            conv(filters, 1),
            conv(3 * filters // 2, ratio // 2),
            conv(3 * filters // 2, 1),
            layers.AveragePooling2D(merge, dtype=policy),
            layers.Dense(2 * filters, "relu", dtype=policy),
        ]
        self.exit = layers.Dense(
            width, kernel_initializer=keras.initializers.RandomNormal(stddev=0.03), dtype=policy
        )
        self.exit.build((None, 6 * filters))
        self.embedding.build()
        build_chain(self.chain, (None, None, None, 4 * code_width))
        self.built = True

    def call(self, codes: Tensor) -> Tensor:
        vectors = self.embedding(unfold_blocks(ops.maximum(codes, 0), self.ratio)[..., 0])
        read = through(self.chain, fold_blocks(vectors, 2))
        whole = [
            pool(read, axis=(1, 2), keepdims=True) + ops.zeros_like(read) for pool in (ops.mean, ops.max)
        ]
        read = self.exit(ops.concatenate([read, *whole], axis=-1))
        return read * ops.cast(ops.not_equal(codes[:, :1, :1, :1], ABSENT), read.dtype)
