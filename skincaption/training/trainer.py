"""What every trainer shares: averaging over all devices, randomness by step, totals for the logs, and Muon."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from skincaption.data.images import to_network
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


# More than any layer draws in one step.
_DRAWS_PER_STEP = 1024


def network_pixels(images: Tensor) -> Tensor:
    floats = tf.cast(images, tf.float32)
    return to_network(floats) if images.dtype.is_integer else floats


class Trainer(keras.Model):
    """A model whose `train_step` serves both `fit` and `skincaption.training.loop`.

    To be saved, a subclass keeps each argument of its constructor as an attribute of the same name.
    """

    # The attributes that `compile` sets, by the names of its arguments. Checkpoints depend on their order.
    OPTIMIZERS: tuple[str, ...] = ("optimizer",)

    def __init__(self, logged: Sequence[str], seed: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.means = {name: keras.metrics.Mean(name=name) for name in logged}
        self.built = True

    @property
    def metrics(self) -> list[keras.Metric]:
        return list(self.means.values())

    @property
    def optimizers(self) -> dict[str, keras.Optimizer]:
        """Internal: those that `compile` has set."""
        return {name: getattr(self, name) for name in self.OPTIMIZERS if getattr(self, name, None)}

    def get_config(self) -> dict[str, Any]:
        names = [
            name
            for name in inspect.signature(type(self).__init__).parameters
            if name not in ("self", "kwargs")
        ]
        config = {name: getattr(self, name) for name in names} | {
            "name": self.name,
            "dtype": self.dtype_policy,
        }
        return {name: keras.saving.serialize_keras_object(value) for name, value in config.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(value) for name, value in config.items()})

    def get_compile_config(self) -> dict[str, Any]:
        return {name: keras.saving.serialize_keras_object(one) for name, one in self.optimizers.items()}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**{name: keras.saving.deserialize_keras_object(one) for name, one in config.items()})

    def compile(self, optimizer: keras.Optimizer | str = "adam", **kwargs: Any) -> None:
        """Call this inside the strategy's scope. The losses are the trainer's own.

        Args:
            optimizer: A Keras optimizer, or its name.
        """
        super().compile(optimizer=optimizer, **({"jit_compile": False} | kwargs))
        if not self.optimizer.built:
            self.optimizer.build(self._optimized_weights())

    def _optimized_weights(self) -> list[keras.Variable]:
        return self.trainable_weights

    def steps_of_epoch(self, epoch: int) -> list[Callable[[Any], dict[str, Tensor]]]:
        """Internal: what the loop runs on each batch of this epoch."""
        return [self.train_step]

    def _key(self, stream: int, optimizer: keras.Optimizer | None = None) -> Tensor:
        """A seed for stateless random numbers: the same on every replica, and new after each update."""
        step = tf.cast((optimizer or self.optimizer).iterations, tf.int64)
        return tf.stack([tf.constant(self.seed * 100 + stream, tf.int64), step])

    def _reseed(self) -> None:
        """Make dropout a function of seed, step and replica: Keras would draw alike on every replica."""
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        step = tf.cast(self.optimizer.iterations, tf.int64)
        states = [variable for variable in self.variables if variable.name == "seed_generator_state"]
        for index, state in enumerate(states):
            stream = ((self.seed * 1_000_003 + index) * 1009 + replica) % (2**31 - 1)
            state.assign(tf.cast(tf.stack([stream, step * _DRAWS_PER_STEP]), state.dtype))

    def _log(self, count: Tensor, **sums: Tensor) -> dict[str, Tensor]:
        """Add this replica's sums to the means. Every replica then holds the means of the whole batch."""
        totals = sum_over_replicas(tf.stack([tf.reduce_sum(values) for values in sums.values()]))
        for name, total in zip(sums, tf.unstack(totals), strict=True):
            self.means[name].update_state(total / count, sample_weight=count)
        return {name: self.means[name].result() for name in sums}


@keras.saving.register_keras_serializable(package="skincaption")
class ConvolutionMuon(keras.optimizers.Adam):
    """Muon (Jordan et al. 2024) for convolution kernels, which Keras's own leaves out, and Adam for the rest.

    `beta_1` is the momentum of both. Updates are scaled to Adam's usual size, so they share a learning rate.
    """

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if len(variable.shape) != 4:
            return super().update_step(gradient, variable, learning_rate)
        momentum = self._momentums[self._get_variable_index(variable)]
        moved = self.beta_1 * momentum + gradient
        self.assign(momentum, moved)
        update = _orthogonalised(ops.reshape(gradient + self.beta_1 * moved, (-1, variable.shape[-1])))
        step = learning_rate * 0.2 * max(update.shape) ** 0.5
        return self.assign_sub(variable, step * ops.reshape(update, variable.shape))


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    if matrix.shape[0] < matrix.shape[1]:  # the cost is cubic in the number of columns
        return ops.transpose(_orthogonalised(ops.transpose(matrix)))
    matrix /= ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12
    for _ in range(5):
        gram = ops.transpose(matrix) @ matrix
        matrix = 3.4445 * matrix + matrix @ (2.0315 * gram @ gram - 4.775 * gram)
    return matrix
