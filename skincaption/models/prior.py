"""A prior over a grid of codes, by flow matching (Lipman et al. 2023) on the codes' vectors."""

from itertools import pairwise
from typing import Any

import keras
import numpy as np
from keras import ops

from skincaption.layers._backend import Shape, Tensor, through
from skincaption.layers._building import build_chain, register
from skincaption.layers.convolution import fold_blocks, unfold_blocks
from skincaption.layers.quantizer import as_codes
from skincaption.models.network import Network

_TIME_RATES = np.pi * np.array([0.5, 1, 2, 4], np.float32)
_HINT_WIDTH, _MOST_LEVELS = 8, 3


def _conv(width: int, side: int, policy: keras.DTypePolicy, initial: str = "lecun_normal") -> keras.Layer:
    return keras.layers.Conv2D(width, side, padding="same", kernel_initializer=initial, dtype=policy)


class TimedBlock(keras.Layer):
    """Two convolutions beside a shortcut. The time scales and shifts what lies between them."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        policy = self.dtype_policy
        self.steer = keras.layers.Dense(2 * width, kernel_initializer="zeros", dtype=policy)
        self.first, self.second = _conv(width, 3, policy), _conv(width, 3, policy, "zeros")
        self.steer.build((None, 2 * len(_TIME_RATES)))
        build_chain([self.first, self.second], (None, None, None, width))
        self.built = True

    def call(self, hidden: Tensor, time: Tensor) -> Tensor:
        scale, shift = ops.split(self.steer(time)[:, None, None], 2, axis=-1)
        return hidden + self.second(ops.silu(self.first(hidden) * (1 + scale) + shift))


@register
class CodePrior(Network):
    """Draws a grid of codes that suits a coarser grid of context: the codes above them, or a caption.

    Noise x0 is carried to the codes' vectors x1 along x = (1 - t) x0 + t x1. Called on (x, t, context), a
    small U-Net estimates the velocity x1 - x0, as in equation 23 of Lipman et al. x is (batch, rows, columns,
    code_width), t is (batch,), and the context is (batch, rows / stride, columns / stride, context_width).

    Args:
        codebook_size, code_width: Those of the quantizer whose codes it draws. See `set_codebook`.
        context_width: Channels of the context.
        stride: Codes along the side of one position of the context: an even number. For a context that
            describes the whole picture, it is the side of the grid.
        filters: Channels at the resolution of the codes. Up to two lower ones have 1.5 and 2 times as many.

    Example:
        >>> prior = CodePrior(codebook_size=64, code_width=4, context_width=6, stride=4, filters=8)
        >>> context, noise = keras.ops.zeros((2, 3, 3, 6)), keras.random.normal((2, 12, 12, 4))
        >>> prior.sample(context, noise, steps=2).shape
        TensorShape([2, 12, 12])
    """

    def __init__(
        self,
        codebook_size: int,
        code_width: int,
        context_width: int,
        stride: int,
        filters: int = 48,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if stride < 2 or stride % 2:
            raise ValueError(f"stride must be an even number, not {stride}.")
        self.code_width, self.context_width, self.stride = code_width, context_width, stride
        policy = self.dtype_policy
        widths = [filters * (2 + level) // 2 for level in range(_MOST_LEVELS) if stride % 2**level == 0]
        deepest = widths[-1]

        def built(channels: int, width: int, side: int = 1, initial: str = "lecun_normal") -> keras.Layer:
            layer = _conv(width, side, policy, initial)
            layer.build((None, None, None, channels))
            return layer

        self.codebook = self.add_weight(
            (codebook_size, code_width),
            "random_normal",
            "float32",
            trainable=False,
            autocast=False,
            name="codebook",
        )
        self.context_convs = [built(context_width, filters, 3), built(filters, filters, 3)]
        self.hint = built(filters, _HINT_WIDTH * stride**2)
        self.context_at_depth = built(filters, deepest)
        self.entry = built(code_width + _HINT_WIDTH, filters, 3)
        self.down_blocks = [TimedBlock(width, dtype=policy) for width in widths]
        self.downs = [built(4 * upper, lower) for upper, lower in pairwise(widths)]
        self.ups = [built(lower, 4 * upper) for upper, lower in pairwise(widths)]
        self.up_blocks = [TimedBlock(width, dtype=policy) for width in widths]
        self.exit = built(filters, code_width, 3, "zeros")
        self.built = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0]

    def call(self, inputs: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        return ops.cast(through([self._velocity], tuple(inputs)), "float32")

    def set_codebook(self, vectors: Tensor) -> None:
        """Take the quantizer's vectors, centred and scaled to a deviation of 1. They are not trained.

        Args:
            vectors: (codebook_size, code_width).
        """
        vectors = ops.convert_to_numpy(vectors)
        centred = vectors - vectors.mean(axis=0)
        self.codebook.assign(centred / (centred.std() + 1e-6))

    def lookup(self, codes: Tensor) -> Tensor:
        """x1, the scaled vector of each code: (batch, rows, columns, code_width).

        Args:
            codes: Integers, (batch, rows, columns).
        """
        return ops.take(self.codebook, as_codes(codes, rank=3), axis=0)

    def sample(
        self,
        context: Tensor,
        noise: Tensor,
        steps: int = 10,
        guidance: float = 1.0,
        codes: Tensor = None,
        freedom: Tensor = None,
    ) -> Tensor:
        """Integer codes, (batch, rows, columns): the nearest to where the flow ends. It has no random state.

        Args:
            context: As for a call.
            noise: Standard normal, (batch, rows, columns, code_width).
            steps: Passes of the network.
            guidance: Above 1, exaggerate what the context adds to a context of zeros (Ho & Salimans 2022).
            codes, freedom: Codes to start from, and how far each may change, both (batch, rows, columns).
                With a freedom of 0 a code is kept, and with 1 it is drawn anew.
        """
        noise = ops.cast(noise, "float32")
        known = None if codes is None else self.lookup(codes)

        def advance(step: Tensor, place: Tensor) -> Tensor:
            time = ops.cast(step, "float32") / steps
            times = ops.zeros_like(noise[:, 0, 0, 0]) + time
            velocity = self((place, times, context))
            if guidance != 1:
                velocity += (guidance - 1) * (velocity - self((place, times, ops.zeros_like(context))))
            place, time = place + velocity / steps, time + 1 / steps
            if known is not None:
                is_held = ops.expand_dims(time <= 1 - freedom + 1e-4, -1)
                place = ops.where(is_held, (1 - time) * noise + time * known, place)
            return ops.reshape(place, ops.shape(noise))

        vectors, codebook = ops.fori_loop(0, steps, advance, noise), ops.convert_to_tensor(self.codebook)
        flat = ops.reshape(vectors, (-1, self.code_width))
        nearest = ops.argmin(
            ops.sum(codebook**2, axis=1) - 2 * ops.matmul(flat, ops.transpose(codebook)), axis=1
        )
        drawn = ops.reshape(nearest, ops.shape(noise)[:3])
        return drawn if codes is None else ops.where(freedom > 0, drawn, as_codes(codes))

    def _velocity(self, inputs: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        place, times, context = inputs
        angles = ops.cast(times, "float32")[:, None] * _TIME_RATES
        time = ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=1)
        for conv in self.context_convs:
            context = ops.silu(conv(context))
        hint = unfold_blocks(self.hint(context), self.stride)
        hidden, skipped = self.entry(ops.concatenate([ops.cast(place, hint.dtype), hint], axis=-1)), []
        for block, down in zip(self.down_blocks, self.downs, strict=False):
            skipped.append(block(hidden, time))
            hidden = down(fold_blocks(skipped[-1], 2))
        spread = self.stride // 2 ** len(self.downs)
        hidden += unfold_blocks(ops.tile(self.context_at_depth(context), (1, 1, 1, spread**2)), spread)
        hidden = self.up_blocks[-1](self.down_blocks[-1](hidden, time), time)
        for block, up, above in reversed([*zip(self.up_blocks, self.ups, skipped, strict=False)]):
            hidden = block(above + unfold_blocks(up(hidden), 2), time)
        return self.exit(hidden)
