"""The two things that `keras.ops` cannot say. On other back ends both change nothing."""

import functools
from collections.abc import Callable
from typing import Any

import keras

Tensor = Any
Shape = tuple[Any, ...]


def gather_over_replicas(values: Tensor) -> Tensor:
    """The rows of every replica, in order, so that all replicas can make the same update."""
    if keras.backend.backend() != "tensorflow":
        return values
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return values if context is None or context.num_replicas_in_sync == 1 else context.all_gather(values, 0)


def in_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace `function` once for all batch sizes. Positional arguments are batches; keywords are constants."""
    if keras.backend.backend() != "tensorflow":
        return function
    import tensorflow as tf

    @functools.cache
    def traced(specs: tuple[Any, ...], **constants: Any) -> Callable[..., Any]:
        return tf.function(lambda *batches: function(*batches, **constants), specs, autograph=False)

    def run(*batches: Tensor, **constants: Any) -> Any:
        specs = tuple(tf.TensorSpec((None, *batch.shape[1:]), batch.dtype) for batch in batches)
        return traced(specs, **constants)(*batches)

    return run
