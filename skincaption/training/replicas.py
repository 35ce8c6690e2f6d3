"""Arithmetic across the replicas of a strategy. All of it is for use inside a training step."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from skincaption.layers._backend import Tensor, gather_over_replicas


def sum_over_replicas(value: Any) -> Any:
    return tf.distribute.get_replica_context().all_reduce("sum", value)


def example_count(batch: Tensor) -> Tensor:
    """Examples on all replicas together. Replicas' gradients are summed, so losses are divided by this."""
    return sum_over_replicas(tf.cast(tf.shape(batch)[0], tf.float32))


def token_count(tokens: Tensor) -> Tensor:
    """Tokens to predict on all replicas together: all but the first and the padding."""
    return sum_over_replicas(tf.math.count_nonzero(tokens[:, 1:], dtype=tf.float32))


def own_rows(batch: Tensor) -> tuple[Tensor, slice]:
    """The size of the whole batch, and this replica's part of it.

    Drawing random numbers for the whole batch and keeping this part makes several devices equal to one.
    """
    sizes = tf.cast(gather_over_replicas(tf.cast(tf.shape(batch)[:1], tf.float32)), tf.int32)
    start = tf.reduce_sum(sizes[: tf.distribute.get_replica_context().replica_id_in_sync_group])
    return tf.reduce_sum(sizes), slice(start, start + tf.shape(batch)[0])


def dense(gradients: Sequence[Tensor]) -> list[Tensor]:
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def apply_whole(
    optimizer: keras.Optimizer, gradients: Sequence[Tensor], weights: Sequence[keras.Variable]
) -> None:
    """Apply gradients that are already those of the whole batch, and the same on every replica."""
    replicas = tf.distribute.get_replica_context().num_replicas_in_sync
    optimizer.apply([gradient / replicas for gradient in gradients], weights)
