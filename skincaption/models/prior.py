"""A prior over a grid of codes, by masked-token prediction (Chang et al. 2022)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from skincaption.layers._backend import Shape, Tensor, register, through
from skincaption.layers.quantizer import as_codes
from skincaption.models.context_unet import ContextUNet

MASKED = -1
# The widest codes whose products of two channels are worth a place in the logits.
_MOST_PAIRED = 16


@register
class CodePrior(ContextUNet):
    """Draws a grid of codes that suits a coarser grid of context: the codes above them, or a caption.

    Called on (codes, context), a small U-Net gives the logits of the code at each place, (batch, rows, columns,
    codebook_size). Codes are integers, (batch, rows, columns), and -1 where they are masked. The context is
    (batch, rows / stride, columns / stride, context_width).

    Args:
        codebook_size, code_width: Those of the quantizer whose codes it draws. See `set_codebook`.
        context_width: Channels of the context.
        stride: Codes along the side of one position of the context: an even number. For a context that
            describes the whole picture, it is the side of the grid.
        filters: Channels at the resolution of the codes. Up to two lower ones have 1.5 and 2 times as many.

    Example:
        >>> prior = CodePrior(codebook_size=64, code_width=4, context_width=6, stride=4, filters=8)
        >>> context, noise = keras.ops.zeros((2, 3, 3, 6)), keras.random.uniform((2, 12, 12))
        >>> prior.sample(context, noise, steps=2).shape
        TensorShape([2, 12, 12])
    """

    def __init__(
        self,
        codebook_size: int,
        code_width: int,
        context_width: int,
        stride: int,
        filters: int = 64,
        **kwargs: Any,
    ) -> None:
        super().__init__(code_width + 1, context_width, stride, filters, **kwargs)
        self.code_width = code_width
        self.codebook = self.add_weight(
            (codebook_size, code_width),
            "random_normal",
            "float32",
            trainable=False,
            autocast=False,
            name="codebook",
        )
        self.widen = keras.layers.Dense(2 * filters, "relu", dtype="float32")
        self.narrow = keras.layers.Dense(filters, kernel_initializer="zeros", dtype="float32")
        self.widen.build((None, filters))
        self.narrow.build((None, 2 * filters))
        paired = min(code_width, _MOST_PAIRED)
        self.by_vector, self.by_code = (
            self.add_weight((filters + 1, width), "zeros", "float32", autocast=False, name=name)
            for name, width in (("by_vector", code_width + paired**2), ("by_code", codebook_size))
        )
        self.built = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[0], self.codebook.shape[0])

    def call(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        return self.logits(self.states(*inputs))

    def set_codebook(self, vectors: Tensor) -> None:
        """Take the quantizer's vectors, centred and scaled to a deviation of 1. They are not trained.

        Args:
            vectors: (codebook_size, code_width).
        """
        vectors = ops.convert_to_numpy(vectors)
        centred = vectors - vectors.mean(axis=0)
        self.codebook.assign(centred / (centred.std() + 1e-6))

    def states(self, codes: Tensor, context: Tensor) -> Tensor:
        """Internal: the U-Net's result. Logits are large, so they are made only where they are needed."""
        return ops.cast(through([self._read], (as_codes(codes, rank=3), context)), "float32")

    def logits(self, states: Tensor) -> Tensor:
        """Internal: a quadratic in each code's vector, so that like codes learn together, and a term of its own."""
        vectors = ops.convert_to_tensor(self.codebook)
        paired = vectors[:, :_MOST_PAIRED]
        products = ops.reshape(paired[:, :, None] * paired[:, None] / 4, (vectors.shape[0], -1))
        table = ops.matmul(self.by_vector, ops.transpose(ops.concatenate([vectors, products], 1))) / 2
        table += self.by_code
        return ops.matmul(states + self.narrow(self.widen(states)), table[:-1]) + table[-1]

    def sample(
        self,
        context: Tensor,
        noise: Tensor,
        steps: int = 16,
        temperature: float = 1.0,
        guidance: float = 1.0,
        codes: Tensor = None,
    ) -> Tensor:
        """Integer codes, (batch, rows, columns). Each step draws places that lie far apart. It has no random state.

        Args:
            context: As for a call.
            noise: Uniform from 0 to 1, (batch, rows, columns). It decides each code.
            steps: Passes of the network.
            temperature: Divides the logits. Under 1, pictures are cleaner and less varied.
            guidance: Above 1, exaggerate what the context adds to a context of zeros (Ho & Salimans 2022).
            codes: Codes to keep, and -1 for those to draw. By default all are drawn.
        """
        grid, count = (-1, *noise.shape[1:]), noise.shape[1] * noise.shape[2]
        ranks = _dither(*grid[1:])
        # One context for the whole picture leaves its layout open, and few codes must then settle that first.
        ramp = 3 if context.shape[1] == 1 else 1
        ends = np.ceil(count * np.linspace(0, 1, steps + 1)[1:] ** ramp).astype(np.int32)
        most, order = int(np.diff(ends, prepend=0).max()), np.argsort(ranks).astype(np.int32)
        noise = ops.reshape(ops.cast(noise, "float32"), (-1, count))

        def fill(step: Tensor, known: Tensor) -> Tensor:
            end = ops.take(ends, step)
            start = ops.maximum(end - most, 0)
            places = ops.take(order, start + ops.arange(most))

            def logits(given: Tensor) -> Tensor:
                states = self.states(ops.reshape(known, grid), given)
                return self.logits(ops.take(ops.reshape(states, (-1, count, states.shape[-1])), places, 1))

            scores = logits(context)
            if guidance != 1:
                scores += (guidance - 1) * (scores - logits(ops.zeros_like(context)))
            below = ops.cumsum(ops.softmax(scores / temperature), axis=-1)[..., :-1]
            drawn = ops.sum(ops.cast(below < ops.take(noise, places, axis=1)[..., None], "int32"), axis=-1)
            spread = ops.take(drawn, ops.clip(ranks - start, 0, most - 1), axis=1)
            is_due = ops.logical_and(ops.equal(known, MASKED), ranks < end)
            return ops.reshape(ops.where(is_due, spread, known), ops.shape(noise))

        first = ops.zeros_like(noise, "int32") + MASKED if codes is None else as_codes(codes, rank=3)
        return ops.reshape(ops.fori_loop(0, steps, fill, ops.reshape(first, (-1, count))), grid)

    def _read(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        codes, context = inputs
        is_known = ops.cast(ops.not_equal(codes, MASKED), "float32")[..., None]
        vectors = ops.take(self.codebook, ops.maximum(codes, 0), 0) * is_known
        return self._u_net(ops.concatenate([vectors, is_known], -1), context)


def _dither(rows: int, columns: int) -> np.ndarray:
    """Each place's rank in Bayer's ordered dither, row by row. Places of close rank lie far apart."""
    matrix = np.zeros((1, 1), int)
    while len(matrix) < max(rows, columns):
        matrix = np.block([[4 * matrix, 4 * matrix + 2], [4 * matrix + 3, 4 * matrix + 1]])
    # Begin in the middle, since a corner says little about the rest.
    middle = np.roll(matrix, (rows // 2, columns // 2), (0, 1))[:rows, :columns]
    return middle.ravel().argsort().argsort().astype(np.int32)
