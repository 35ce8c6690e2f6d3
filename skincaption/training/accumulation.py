"""Measuring a batch a few examples at a time, for the same result in less memory."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import tensorflow as tf

from skincaption.layers._backend import Tensor

Pass = TypeVar("Pass")


class Rows(NamedTuple):
    """A result with a row for each example, which is joined over the parts where others are added."""

    values: Tensor


class WholeBatch(Generic[Pass]):
    """One forward pass serves every measure."""

    def __init__(self, forward: Callable[[Tensor], Pass], batch: Tensor, reseed: Callable[[], None]) -> None:
        reseed()
        self._pass = forward(batch)

    def total(self, measure: Callable[..., Any], *arguments: Any) -> Any:
        return measure(self._pass, *arguments)


class MicroBatches(Generic[Pass]):
    """Each measure makes its own forward pass over each part, so only one part's activations are held.

    That also makes a measure one pure function, which `xla` can compile. With no `size`, the batch is one part.
    """

    def __init__(
        self,
        forward: Callable[[Tensor], Pass],
        batch: Tensor,
        reseed: Callable[[], None],
        size: int | None,
        xla: bool,
    ) -> None:
        self._forward, self._batch, self._reseed, self._size = forward, batch, reseed, size
        self._xla = xla

    def total(self, measure: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of `measure(forward(part), *arguments)`, which must be a tuple."""
        size, length = self._size, tf.shape(self._batch)[0]

        def measured(part: Tensor) -> Any:
            return measure(self._forward(part), *arguments)

        if self._xla:
            measured = tf.function(partial(measured), jit_compile=True, autograph=False)
        self._reseed()  # each sweep must see the same dropout
        if size is None:
            return measured(self._batch)

        def of_part(first: Tensor) -> Any:
            results = measured(self._batch[first : first + size])
            return tuple(_placed(one, first, length) if isinstance(one, Rows) else one for one in results)

        def add_part(first: Tensor, totals: Any) -> tuple[Tensor, Any]:
            return first + size, tf.nest.map_structure(tf.add, totals, of_part(first))

        begun = tf.constant(size), of_part(tf.constant(0))
        return tf.while_loop(lambda first, _: first < length, add_part, begun, parallel_iterations=1)[1]


def _placed(rows: Rows, first: Tensor, length: Tensor) -> Rows:
    """Among zeros for the rest of the batch, so that adding the parts joins them."""
    values = rows.values
    margins = [[first, length - first - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
    return Rows(tf.ensure_shape(tf.pad(values, margins), (None, *values.shape[1:])))
