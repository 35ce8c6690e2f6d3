"""What layers need that `keras.ops` cannot say: building weights in a fixed order, and TensorFlow's special cases."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras

Tensor = Any
Shape = tuple[Any, ...]

_BLOCK_ROWS, _GROUP = 512, 64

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


def argmin_of(scores: Callable[[Tensor], Tensor], rows: Tensor, columns: int) -> Tensor:
    """`argmin(scores(rows), 1)`, where each of the (n, width) `rows` has `columns` scores.

    For a large codebook on a CPU this is five times as fast: blocks of rows stay in the cache, and TensorFlow's
    slow argmin sees only the minima of groups, and then one group.
    """
    if columns < _GROUP * 16 or columns % _GROUP or not is_tensorflow_on_cpu():
        return keras.ops.argmin(scores(rows), axis=1)
    import tensorflow as tf

    def of_block(block: Tensor) -> Tensor:
        groups = tf.reshape(scores(block), (_BLOCK_ROWS, -1, _GROUP))
        best = tf.argmin(tf.reduce_min(groups, 2), 1, tf.int32)
        return best * _GROUP + tf.argmin(tf.gather(groups, best, batch_dims=1), 1, tf.int32)

    count = tf.shape(rows)[0]
    filled = tf.pad(rows, ((0, tf.where(count > 0, -count % _BLOCK_ROWS, _BLOCK_ROWS)), (0, 0)))
    blocks = tf.reshape(filled, (-1, _BLOCK_ROWS, rows.shape[1]))
    return tf.reshape(tf.map_fn(of_block, blocks, fn_output_signature=tf.int32), (-1,))[:count]


def is_tensorflow_on_cpu() -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")


def forces_onednn() -> bool:
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and is_tensorflow_on_cpu()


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


@contextmanager
def without_graphs() -> Iterator[None]:
    """For a few images, which take less time than tracing the networks would."""
    import tensorflow as tf

    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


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


register = keras.saving.register_keras_serializable(package="skincaption")


def build_chain(layers: Iterable[keras.Layer], shape: Shape) -> Shape:
    """Build layers that feed one another, and return the last one's output shape."""
    for layer in layers:
        if not layer.built:
            layer.build(shape)
        shape = layer.compute_output_shape(shape)
    return shape


def resized(shape: Shape, factor: float, channels: int) -> Shape:
    return (shape[0], *(side and int(side * factor) for side in shape[1:3]), channels)
