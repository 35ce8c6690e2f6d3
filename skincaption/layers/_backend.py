"""What only TensorFlow needs, and `keras.ops` cannot say. On other back ends these change nothing."""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras

Tensor = Any
Shape = tuple[Any, ...]

# Or a process would reserve the whole of every card. TensorFlow reads this when it first uses one.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def gather_over_replicas(values: Tensor) -> Tensor:
    """The rows of every replica, in order, so that all replicas can make the same update."""
    context = _one_of_several_replicas()
    return context.all_gather(values, 0) if context else values


def through(layers: Iterable[Callable[..., Tensor]], batch: Tensor, **options: Any) -> Tensor:
    """Call `layers` in turn, on a batch or a tuple of batches. They must treat each row alone.

    A replica can be left with an empty batch, on which cuDNN's LSTMs fail and oneDNN's convolutions return the
    wrong shape. On some processors those take 200 times as long for a batch of one. Such batches get blank rows
    for the trip.
    """
    first = keras.tree.flatten(batch)[0]
    rows = keras.ops.shape(first)[0]
    least = 2 if forces_onednn() else int(_one_of_several_replicas() is not None)

    def filled(part: Tensor) -> Tensor:
        shape = (least - keras.ops.minimum(rows, least), *keras.ops.shape(part)[1:])
        return keras.ops.concatenate([part, keras.ops.zeros(shape, part.dtype)])

    if is_guarded := least and (first.shape[0] or 0) < least:
        batch = keras.tree.map_structure(filled, batch)
    for layer in layers:
        batch = layer(batch, **options)
    return keras.tree.map_structure(lambda result: result[:rows], batch) if is_guarded else batch


def forces_onednn() -> bool:
    if keras.backend.backend() != "tensorflow" or os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "1":
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")


def _one_of_several_replicas() -> Any:
    """The replica context, if there are other replicas."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


def outside_graphs() -> AbstractContextManager[object]:
    if keras.backend.backend() != "tensorflow":
        return nullcontext()
    import tensorflow as tf

    return tf.init_scope()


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
