import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from skincaption.core.errors import InputError
from skincaption.layers._backend import Shape, Tensor, argmin_of, gather_over_replicas, register
from skincaption.layers.normalization import unit_length

# A code is dead when it is chosen less than this share as often as the average code.
_DEAD_SHARE = 0.03


@register
class VectorQuantizer(keras.Layer):
    """Replaces each vector by the nearest of `codebook_size`, and passes gradients straight through.

    Calling it adds the embedding loss of van den Oord et al. 2017 to `losses`:
    |sg[z] - e|^2 + commitment * |z - sg[e]|^2, each a mean over elements. It always works in float32.

    Args:
        codebook_size: Number of codes, k.
        code_width: Length of each vector, d: the last axis of the input.
        commitment: Beta in the loss.
        unit_length: Scale inputs and codes to length 1, so that only direction counts.
        decay: None learns the codebook by gradient, as in the paper, which leaves most codes unused.
            A rate such as 0.98 uses all of it: codes start from the first training batch, follow a running
            mean of the vectors that choose them, and move to badly served vectors when they fall out of use.

    Example:
        >>> quantizer, z_e = VectorQuantizer(512, 16, decay=0.98), keras.random.normal((2, 4, 4, 16))
        >>> quantizer(z_e, training=True).shape, quantizer.encode(z_e).shape
        (TensorShape([2, 4, 4, 16]), TensorShape([2, 4, 4]))
    """

    def __init__(
        self,
        codebook_size: int = 2048,
        code_width: int = 256,
        commitment: float = 1.0,
        unit_length: bool = False,
        decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.autocast = False
        self.codebook_size, self.code_width = codebook_size, code_width
        self.commitment, self.unit_length, self.decay = commitment, unit_length, decay
        initial = keras.initializers.RandomUniform(-0.05, 0.05)
        add = functools.partial(self.add_weight, dtype="float32", autocast=False, aggregation="mean")
        self.codebook = add((code_width, codebook_size), initial, trainable=decay is None, name="codebook")
        if decay is not None:
            self.running_counts = add((codebook_size,), "zeros", trainable=False, name="running_counts")

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        quantized, codes, loss = self.snap(inputs)
        self.add_loss(ops.sum(loss) / ops.maximum(ops.cast(ops.shape(loss)[0], "float32"), 1.0))
        if training and self.trainable:
            self.update_codebook(inputs, codes)
        return ops.cast(quantized, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def snap(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Internal: the quantized vectors, their codes, and one embedding loss per example. Changes no state."""
        vectors, codes = self.prepare(inputs), self.encode(inputs)
        chosen = self.lookup(codes)
        loss = self.commitment * ops.square(vectors - ops.stop_gradient(chosen))
        if self.decay is None:
            loss += ops.square(ops.stop_gradient(vectors) - chosen)
        per_example = ops.mean(loss, axis=tuple(range(1, len(loss.shape))))
        return vectors + ops.stop_gradient(chosen - vectors), codes, per_example

    def encode(self, inputs: Tensor) -> Tensor:
        """The index of each vector's nearest code.

        Args:
            inputs: (..., code_width). The result lacks the last axis.
        """
        return nearest(ops.stop_gradient(self.prepare(inputs)), ops.stop_gradient(self._vectors()))

    def distances(self, inputs: Tensor) -> Tensor:
        """Squared distance to each code, less the input's own squared length: (..., codebook_size).

        Args:
            inputs: (..., code_width).
        """
        vectors, codebook = ops.stop_gradient(self.prepare(inputs)), ops.stop_gradient(self._vectors())
        flat = ops.reshape(vectors, (-1, self.code_width))
        return ops.reshape(_distances_to(codebook)(flat), (*ops.shape(vectors)[:-1], self.codebook_size))

    def lookup(self, codes: Tensor) -> Tensor:
        """The vector of each code: (..., code_width).

        Args:
            codes: Integers of any shape.
        """
        return ops.take(self._vectors(), as_codes(codes), axis=0)

    def update_codebook(self, inputs: Tensor, codes: Tensor) -> None:
        """Internal: with `decay`, one step of running k-means over the whole batch, alike on every replica."""
        if self.decay is None:
            return
        vectors = ops.reshape(ops.stop_gradient(self.prepare(inputs)), (-1, self.code_width))
        vectors, codes = gather_over_replicas(vectors), gather_over_replicas(ops.reshape(codes, (-1,)))
        counts = ops.segment_sum(ops.ones_like(codes, "float32"), codes, self.codebook_size)
        sums = ops.segment_sum(vectors, codes, self.codebook_size)

        kept = self.decay * self.running_counts
        running = kept + (1 - self.decay) * counts
        totals = kept[:, None] * self._vectors() + (1 - self.decay) * sums
        means = totals / ops.maximum(running, 1e-9)[:, None]

        # Before the first batch every count is zero, so every code starts from the data.
        dead = ops.less_equal(self.running_counts, _DEAD_SHARE * ops.mean(self.running_counts))
        errors = ops.sum(ops.square(vectors - self.lookup(codes)), axis=-1)
        revived = ops.take(vectors, _spread_by_error(errors, dead), axis=0)
        self.codebook.assign(ops.transpose(ops.where(dead[:, None], revived, means)))
        self.running_counts.assign(ops.where(dead, ops.mean(counts), running))

    def _vectors(self) -> Tensor:
        return self.prepare(ops.transpose(self.codebook))

    def prepare(self, inputs: Tensor) -> Tensor:
        """The vectors as they are compared with the codes: in float32 and, with `unit_length`, of length 1.

        Args:
            inputs: (..., code_width).
        """
        if inputs.shape[-1] != self.code_width:
            raise ValueError(
                f"The quantizer's code_width is {self.code_width}, but its input has {inputs.shape[-1]} "
                "channels. Set code_width to match, or project the input first."
            )
        return unit_length(inputs) if self.unit_length else ops.cast(inputs, "float32")


def nearest(vectors: Tensor, codebook: Tensor) -> Tensor:
    """For each of `vectors`, (..., width), the index of the nearest row of `codebook`."""
    flat = ops.reshape(vectors, (-1, codebook.shape[1]))
    return ops.reshape(argmin_of(_distances_to(codebook), flat, codebook.shape[0]), ops.shape(vectors)[:-1])


def _distances_to(codebook: Tensor) -> Callable[[Tensor], Tensor]:
    lengths, doubled = ops.sum(ops.square(codebook), axis=1), -2 * ops.transpose(codebook)
    return lambda rows: ops.matmul(rows, doubled) + lengths


def standardised(vectors: Tensor) -> np.ndarray:
    """A codebook with mean 0 and deviation 1 in each channel, for a network that reads its codes."""
    vectors = ops.convert_to_numpy(vectors)
    return (vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-6)


def as_codes(codes: Tensor, rank: int | None = None) -> Tensor:
    """int32 codes. Floats are refused: they are features or pixels, which a cast would turn to nonsense."""
    codes = ops.convert_to_tensor(codes) if isinstance(codes, list | tuple) else codes
    if "int" not in ops.dtype(codes) or rank not in (None, len(codes.shape)):
        raise InputError(
            f"Codes must be integers{' of shape (batch, rows, columns)' if rank else ''}, as `encode` gives them. "
            f"These are {ops.dtype(codes)} of shape {tuple(codes.shape)}."
        )
    return ops.cast(codes, "int32")


def _spread_by_error(errors: Tensor, dead: Tensor) -> Tensor:
    """A vector for each dead code, drawn in proportion to its error at even steps, with no random state."""
    ranks = ops.cumsum(ops.cast(dead, "float32"))
    targets = (ranks - 0.5) / ops.maximum(ranks[-1], 1.0) * ops.sum(errors)
    return ops.minimum(ops.searchsorted(ops.cumsum(errors), targets), ops.shape(errors)[0] - 1)
