from typing import Any

import tensorflow as tf

from skincaption.layers._backend import Tensor, register
from skincaption.models import CodePrior, PixelPrior
from skincaption.models.pixel_prior import KNOWN_NOISE
from skincaption.models.prior import MASKED
from skincaption.training.trainer import Trainer, example_count, network_pixels, own_rows

_WHERE, _HOW_MUCH, _DROPPED = range(3)
_MOST_SCORED = 256
# The noise's deviation is log-normal, around that which just hides a nucleus.
_LOG_LEVEL, _LOG_SPREAD = -0.4, 1.35
_USUAL_DEVIATION = 0.5  # of a clean component


class _RestoringTrainer(Trainer):
    """Hides some of each example, and trains `prior` to restore it from the rest and from its context."""

    prior: CodePrior | PixelPrior

    def call(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return self.prior(inputs)

    def train_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        context, examples = data
        count, weights = example_count(examples), self.prior.trainable_weights
        with tf.GradientTape() as tape:
            errors = self._errors(
                self._in_training(context), examples, self._key(_WHERE), self._key(_HOW_MUCH)
            )
            loss = self.optimizer.scale_loss(tf.reduce_sum(errors) / count)
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return self._log(count, loss=errors)

    def test_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        return self._log(example_count(data[1]), loss=self._errors(*data, (0, _WHERE), (0, _HOW_MUCH)))

    def _errors(self, context: Tensor, examples: Tensor, where_key: Any, amount_key: Any, /) -> Tensor:
        raise NotImplementedError

    def _in_training(self, context: Tensor) -> Tensor:
        return context


@register
class PriorTrainer(_RestoringTrainer):
    """Trains a `CodePrior` on batches of (context, codes), by the cross-entropy of masked codes.

    Args:
        prior: The network, with its codebook set. Codes are integers, (batch, rows, columns), and the context
            is (batch, rows / stride, columns / stride, context_width).
        context_groups: The sizes of consecutive groups of the context's channels, such as a caption's layers.
            Each is at times replaced by zeros, so that the prior learns to draw without it.
        seed: Decides the masks. Validation always sees the same.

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

    def _errors(self, context: Tensor, codes: Tensor, mask_key: Any, share_key: Any) -> Tensor:
        """For each example, the mean over a sample of its masked codes."""
        (total, own), count = own_rows(codes), codes.shape[1] * codes.shape[2]
        shares = _spread_evenly(total, share_key)[own, None] ** 1.5
        all_draws = tf.random.stateless_uniform((total, count), mask_key)[own]
        draws, chosen = tf.math.top_k(all_draws, min(count, _MOST_SCORED))
        flat = tf.reshape(tf.cast(codes, tf.int32), (-1, count))
        given = tf.reshape(tf.where(all_draws < shares, flat, MASKED), (-1, *codes.shape[1:]))
        states = self.prior.states(given, context)
        states = tf.gather(tf.reshape(states, (-1, count, states.shape[-1])), chosen, batch_dims=1)
        errors = tf.nn.sparse_softmax_cross_entropy_with_logits(
            tf.gather(flat, chosen, batch_dims=1), self.prior.logits(states)
        )
        is_masked = tf.cast(draws >= shares, tf.float32)
        return tf.math.divide_no_nan(tf.reduce_sum(errors * is_masked, 1), tf.reduce_sum(is_masked, 1))

    def _in_training(self, context: Tensor) -> Tensor:
        """Drops all groups for a tenth of the examples, which guidance needs, and each for a quarter of the rest."""
        if not self.context_groups:
            return context
        total, own = own_rows(context)
        draws = tf.random.stateless_uniform((total, 1 + len(self.context_groups)), self._key(_DROPPED))[own]
        is_kept = tf.cast((draws[:, :1] > 0.1) & (draws[:, 1:] > 0.25), context.dtype)
        return context * tf.repeat(is_kept, self.context_groups, axis=1)[:, None, None]


@register
class PixelPriorTrainer(_RestoringTrainer):
    """Trains a `PixelPrior` on batches of (context, images), by the squared error of its estimates under noise.

    Args:
        prior: The network, with its components set. Images are uint8, or floats in [-1, 1].
        seed: Decides the noise. Validation always sees the same.

    Example:
        >>> from skincaption.models import PixelPrior
        >>> trainer = PixelPriorTrainer(PixelPrior(context_width=6, stride=2, pixel_block=2, filters=4))
        >>> trainer.compile("adam")
        >>> context, images = np.ones((2, 2, 2, 6), np.float32), np.zeros((2, 8, 8, 3), np.uint8)
        >>> list(trainer.evaluate(context, images, verbose=0, return_dict=True))
        ['loss']
    """

    def __init__(self, prior: PixelPrior, *, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(("loss",), seed, **kwargs)
        self.prior = prior

    def _errors(self, context: Tensor, images: Tensor, noise_key: Any, level_key: Any) -> Tensor:
        """For each example, weighted so that every level of noise counts about equally."""
        (total, own), clean = own_rows(images), self.prior.components(network_pixels(images))
        levels = tf.exp(_LOG_LEVEL + _LOG_SPREAD * tf.math.ndtri(_spread_evenly(total, level_key)[own]))
        levels = tf.clip_by_value(levels, *KNOWN_NOISE)[:, None, None, None]
        noise = tf.random.stateless_normal((total, *clean.shape[1:]), noise_key)[own]
        errors = (self.prior((clean + levels * noise, levels, context)) - clean) ** 2
        return tf.reduce_mean(errors * (levels**-2 + _USUAL_DEVIATION**-2), axis=(1, 2, 3))


def _spread_evenly(count: Tensor, key: Any) -> Tensor:
    """One number from each equal part of 0 to 1, which steadies a small batch."""
    total = tf.cast(count, tf.float32)
    return (tf.range(total) + tf.random.stateless_uniform((), key)) / total
