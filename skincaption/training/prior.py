from typing import Any

import tensorflow as tf

from skincaption.layers._backend import Tensor
from skincaption.layers._building import register
from skincaption.losses import l2_loss
from skincaption.models import CodePrior
from skincaption.training.replicas import example_count, own_rows
from skincaption.training.trainer import Trainer

_NOISE, _TIMES, _DROPPED = range(3)


@register
class PriorTrainer(Trainer):
    """Trains a `CodePrior` on batches of (context, codes), by the squared error of its velocity.

    Args:
        prior: The network, with its codebook set. Codes are integers, (batch, rows, columns), and the context
            is (batch, rows / stride, columns / stride, context_width).
        context_groups: The sizes of consecutive groups of the context's channels, such as a caption's layers.
            Each is at times replaced by zeros, so that the prior learns to draw without it.
        seed: Decides the noise. Validation always sees the same.

    Example:
        >>> from skincaption.models import CodePrior
        >>> trainer = PriorTrainer(CodePrior(codebook_size=64, code_width=4, context_width=6, stride=2, filters=4))
        >>> trainer.compile("adam")
        >>> context, codes = np.ones((2, 2, 2, 6), np.float32), np.zeros((2, 4, 4), np.int32)
        >>> list(trainer.evaluate(context, codes, verbose=0, return_dict=True))
        ['loss']
    """

    def __init__(
        self, prior: CodePrior, *, context_groups: tuple[int, ...] = (), seed: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(("loss",), seed, **kwargs)
        self.prior, self.context_groups = prior, tuple(context_groups)

    def call(self, inputs: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        return self.prior(inputs)

    def train_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        context, codes = data
        count, weights = example_count(codes), self.prior.trainable_weights
        with tf.GradientTape() as tape:
            errors = self._errors(self._partly_dropped(context), codes, self._key(_NOISE), self._key(_TIMES))
            loss = self.optimizer.scale_loss(tf.reduce_sum(errors) / count)
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return self._log(count, loss=errors)

    def test_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        return self._log(example_count(data[1]), loss=self._errors(*data, (0, _NOISE), (0, _TIMES)))

    def _errors(self, context: Tensor, codes: Tensor, noise_key: Any, time_key: Any) -> Tensor:
        (total, own), wanted = own_rows(codes), self.prior.lookup(codes)
        noise = tf.random.stateless_normal(tf.concat([[total], tf.shape(wanted)[1:]], 0), noise_key)[own]
        # One time from each equal share of the range, which steadies a small batch.
        places = tf.cast(tf.range(total), tf.float32) + tf.random.stateless_uniform((), time_key)
        times = places[own] / tf.cast(total, tf.float32)
        along = times[:, None, None, None]
        velocity = self.prior(((1 - along) * noise + along * wanted, times, context))
        return l2_loss(wanted - noise, velocity)

    def _partly_dropped(self, context: Tensor) -> Tensor:
        """All groups for a tenth of the examples, which guidance needs, and each group for a quarter of the rest."""
        if not self.context_groups:
            return context
        total, own = own_rows(context)
        draws = tf.random.stateless_uniform((total, 1 + len(self.context_groups)), self._key(_DROPPED))[own]
        is_kept = tf.cast((draws[:, :1] > 0.1) & (draws[:, 1:] > 0.25), context.dtype)
        return context * tf.repeat(is_kept, self.context_groups, axis=1)[:, None, None]
