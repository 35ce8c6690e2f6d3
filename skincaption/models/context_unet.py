"""The U-Net that both kinds of prior are built around."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
from keras import ops

from skincaption.layers._backend import Tensor
from skincaption.layers.convolution import fold_blocks, unfold_blocks
from skincaption.models.network import Network

_HINT_WIDTH, _MOST_LEVELS = 16, 3


def built_convolution(
    channels: int, width: int, side: int, policy: keras.DTypePolicy | str, initial: str = "lecun_normal"
) -> keras.Layer:
    layer = keras.layers.Conv2D(width, side, padding="same", kernel_initializer=initial, dtype=policy)
    layer.build((None, None, None, channels))
    return layer


class PlainBlock(keras.Layer):
    """Two convolutions beside a shortcut. It starts out as the shortcut alone.

    A `modulation` has a gain and then an offset for each channel between the two (Perez et al. 2018).
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.first = built_convolution(width, width, 3, self.dtype_policy)
        self.second = built_convolution(width, width, 3, self.dtype_policy, "zeros")
        self.built = True

    def call(self, hidden: Tensor, modulation: Tensor = None) -> Tensor:
        inner = self.first(hidden)
        if modulation is not None:
            gain, offset = ops.split(modulation, 2, axis=-1)
            inner = inner * (1 + gain) + offset
        return hidden + self.second(ops.relu(inner))


class ContextUNet(Network):
    """Reads a grid of `channels` beside a grid of context that is `stride` times as coarse."""

    def __init__(self, channels: int, context_width: int, stride: int, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if stride < 2 or stride % 2:
            raise ValueError(f"stride must be an even number, not {stride}.")
        self.context_width, self.stride, policy = context_width, stride, self.dtype_policy
        widths = [filters * (2 + level) // 2 for level in range(_MOST_LEVELS) if stride % 2**level == 0]
        self.context_entry = built_convolution(context_width, filters, 3, policy)
        self.context_block = PlainBlock(filters, dtype=policy)
        self.hint = built_convolution(filters, _HINT_WIDTH * stride**2, 1, policy)
        self.context_at_depth = built_convolution(filters, widths[-1], 1, policy)
        self.entry = built_convolution(channels + _HINT_WIDTH, filters, 3, policy)
        self.down_blocks = [PlainBlock(width, dtype=policy) for width in widths]
        self.downs = [built_convolution(4 * upper, lower, 1, policy) for upper, lower in pairwise(widths)]
        self.ups = [built_convolution(lower, 4 * upper, 1, policy) for upper, lower in pairwise(widths)]
        self.up_blocks = [PlainBlock(width, dtype=policy) for width in widths]

    def _u_net(self, grid: Tensor, context: Tensor, modulations: Sequence[Tensor] = ()) -> Tensor:
        """`modulations` are those of the blocks, in the order in which they run."""
        waiting = iter(modulations)
        context = self.context_block(ops.relu(self.context_entry(context)))
        hint = unfold_blocks(self.hint(context), self.stride)
        hidden, skipped = self.entry(ops.concatenate([ops.cast(grid, hint.dtype), hint], axis=-1)), []
        for block, down in zip(self.down_blocks, self.downs, strict=False):
            skipped.append(block(hidden, next(waiting, None)))
            hidden = down(fold_blocks(skipped[-1], 2))
        spread = self.stride // 2 ** len(self.downs)
        hidden += unfold_blocks(ops.tile(self.context_at_depth(context), (1, 1, 1, spread**2)), spread)
        for block in (self.down_blocks[-1], self.up_blocks[-1]):
            hidden = block(hidden, next(waiting, None))
        for block, up, above in reversed([*zip(self.up_blocks, self.ups, skipped, strict=False)]):
            hidden = block(above + unfold_blocks(up(hidden), 2), next(waiting, None))
        return hidden
