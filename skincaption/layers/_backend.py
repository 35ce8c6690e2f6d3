"""What only TensorFlow needs, and `keras.ops` cannot say. On other back ends these change nothing."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import keras

Tensor = Any
Shape = tuple[Any, ...]


def gather_over_replicas(values: Tensor) -> Tensor:
    """The rows of every replica, in order, so that all replicas can make the same update."""
    context = _one_of_several_replicas()
    return context.all_gather(values, 0) if context else values


def through(layers: Iterable[Callable[..., Tensor]], batch: Tensor, **options: Any) -> Tensor:
    """Call `layers` in turn. They must treat each row alone.

    A short batch can leave a replica empty, and oneDNN's convolutions then return the wrong shape. Such a
    replica gets a blank row, which is dropped from the result.
    """
    rows = keras.ops.shape(batch)[0]
    if is_guarded := _one_of_several_replicas() is not None:
        blank = keras.ops.zeros((1 - keras.ops.minimum(rows, 1), *keras.ops.shape(batch)[1:]), batch.dtype)
        batch = keras.ops.concatenate([batch, blank])
    for layer in layers:
        batch = layer(batch, **options)
    return keras.tree.map_structure(lambda result: result[:rows], batch) if is_guarded else batch


def _one_of_several_replicas() -> Any:
    """The replica context, if there are other replicas."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


def in_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace `function` once for all batch sizes. Positional arguments are batches; keywords are constants."""
    if keras.backend.backend() != "tensorflow":
        return function
    import tensorflow as tf

    @functools.cache
    def traced(specs: tuple[Any, ...], **constants: Any) -> Callable[..., Any]:
        # A partial, because TensorFlow warns of retracing when many graphs share one lambda's code.
        bound = functools.partial(lambda *batches: function(*batches, **constants))
        return tf.function(bound, specs, autograph=False)

    def run(*batches: Tensor, **constants: Any) -> Any:
        specs = tuple(tf.TensorSpec((None, *batch.shape[1:]), batch.dtype) for batch in batches)
        return traced(specs, **constants)(*batches)

    return run
