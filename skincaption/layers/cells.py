"""What the fine codes under a code say about its cells."""

from typing import Any

import keras
from keras import ops

from skincaption.data.masks import LAYERS
from skincaption.layers._backend import Tensor, build_chain, through
from skincaption.layers.convolution import fold_blocks, unfold_blocks

ABSENT = -1
# How many numbers a layer's reader gives about its cells.
SCORES = 12
# Of a square and of an image. Less of a layer than this says little about its cells.
_LEAST_SHARE, _LEAST_AREA = 0.25, 0.01
# Of whole channels. A grade that rests on few of them does not hold in other laboratories.
_FEATURE_DROPOUT = 0.4


def beneath(codes: Tensor, fine_codes: Tensor) -> Tensor:
    """Each code, followed by the fine codes under it, row by row: (batch, rows, columns, 1 + ratio**2)."""
    under = fold_blocks(ops.expand_dims(fine_codes, -1), fine_codes.shape[1] // codes.shape[1])
    return ops.concatenate([ops.expand_dims(codes, -1), under], axis=-1)


def _conv(channels: int, side: int, stride: int, policy: keras.DTypePolicy) -> keras.Layer:
    return keras.layers.Conv2D(
        channels, side, stride, "same", activation="relu", kernel_initializer="he_normal", dtype=policy
    )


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

        self.embedding = layers.Embedding(codebook_size, code_width, trainable=False, dtype=policy)
        self.chain = [
            _conv(filters, 3, 1, policy),
            _conv(3 * filters // 2, 3, ratio // 2, policy),
            _conv(3 * filters // 2, 3, 1, policy),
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


def in_layers(fine_codes: Tensor, masks: Tensor, codebook_size: int) -> Tensor:
    """Each fine code, plus `codebook_size` times the layer at its centre. `masks` has a value for each pixel."""
    block = masks.shape[1] // fine_codes.shape[1]
    centres = masks[:, block // 2 :: block, block // 2 :: block]
    return fine_codes + codebook_size * ops.cast(centres, fine_codes.dtype)


class OneLayerReader(keras.Layer):
    """Fine codes `in_layers` to a few scores of the cells of one layer, which is all that it sees."""

    def __init__(
        self, layer: int, code_width: int, ratio: int, filters: int, merge: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        policy, layers = self.dtype_policy, keras.layers
        self.layer, self.ratio, self.merge = layer, ratio, merge

        self.chain = [_conv(max(3 * filters // 4, 1), 4, 2, policy), _conv(filters, 3, ratio // 2, policy)]
        self.dropout = layers.Dropout(_FEATURE_DROPOUT, (None, 1, 1, None), dtype=policy)
        self.hidden = layers.Dense(2 * filters, "relu", dtype=policy)
        self.scores = layers.Dense(SCORES, dtype=policy)
        build_chain(self.chain, (None, None, None, code_width + 1))
        build_chain([self.hidden, self.scores], (None, filters + 2))
        self.built = True

    def call(self, vectors: Tensor, layers: Tensor, training: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """From each fine code's vector and layer: the scores of the whole layer, followed by two measures of its
        area; the scores in each square; and the share of each square that it fills."""
        is_own = ops.cast(ops.equal(layers, self.layer), vectors.dtype)[..., None]
        share = ops.average_pool(is_own, self.ratio, self.ratio)
        cells = through(self.chain, ops.concatenate([vectors * is_own, is_own], axis=-1))
        cells = self.dropout(cells, training=training) * share
        area, here = ops.mean(share, (1, 2), keepdims=True), ops.average_pool(share, self.merge, self.merge)
        size = ops.concatenate([4 * area, ops.log(area + 2 * _LEAST_AREA) + 1.5], axis=-1)

        def scores(means: Tensor) -> Tensor:
            return self.scores(
                self.hidden(ops.concatenate([means, size + ops.zeros_like(means[..., :1])], -1))
            )

        whole = scores(ops.mean(cells, (1, 2), keepdims=True) / (area + _LEAST_AREA))
        local = scores(ops.average_pool(cells, self.merge, self.merge) / (here + _LEAST_SHARE))
        return ops.concatenate([whole, size], axis=-1), local, here


class LayerReader(keras.Layer):
    """Fine codes `in_layers` to a vector for each square of `merge` codes, in each of keratin, epidermis and dermis.

    Each layer has a reader of its own, so a tumour in the dermis cannot pass for a thick epidermis.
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
        policy, self.ratio = self.dtype_policy, ratio
        self.embedding = keras.layers.Embedding(codebook_size, code_width, trainable=False, dtype=policy)
        self.readers = [
            OneLayerReader(one, code_width, ratio, filters, merge, dtype=policy) for one in LAYERS.values()
        ]
        self.exits = [keras.layers.Dense(width, "relu", dtype=policy) for _ in LAYERS]
        self.embedding.build()
        for exit_ in self.exits:
            exit_.build((None, 2 * SCORES + 2))
        self.built = True

    def vectors_and_layers(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        grid, size = unfold_blocks(ops.maximum(codes, 0), self.ratio)[..., 0], self.embedding.input_dim
        return self.embedding(grid % size), grid // size

    def call(self, codes: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """The vectors, (batch, layers, squares, width), and which of the squares to attend to: those that hold the
        layer or, if it is not in view, any tissue."""
        seen, read, shares = self.vectors_and_layers(codes), [], []
        for reader, exit_ in zip(self.readers, self.exits, strict=True):
            whole, local, here = reader(*seen, training=training)
            read.append(exit_(ops.concatenate([whole + ops.zeros_like(here), local], axis=-1)))
            shares.append(here)
        shape = (-1, len(LAYERS), here.shape[1] * here.shape[2])
        holds = ops.cast(ops.reshape(ops.stack(shares, axis=1), shape) > 0, "int32")
        # 2 where a square holds this layer, 1 where it holds only others, 0 on glass.
        rank = holds + ops.max(holds, axis=1, keepdims=True)
        stacked = ops.reshape(ops.stack(read, axis=1), (*shape, read[0].shape[-1]))
        return stacked, ops.equal(rank, ops.max(rank, axis=2, keepdims=True))
