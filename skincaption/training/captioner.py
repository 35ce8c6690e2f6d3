from typing import Any

import tensorflow as tf

from skincaption.layers._backend import Tensor, register
from skincaption.losses import caption_loss
from skincaption.models import CaptionTransformer
from skincaption.text import PADDING, UNKNOWN
from skincaption.training.trainer import Trainer, dense, token_count


@register
class CaptionTrainer(Trainer):
    """Trains a `CaptionTransformer` on batches of (codes, tokens), each caption with its start and end.

    Loss and accuracy are per token, padding left out. The accuracy is teacher-forced and counts template
    words, so it is far higher than the share of generated captions that are right.

    Args:
        captioner: The network. Codes are (batch, rows, columns) and tokens (batch, length), both integers. A batch
            may have a third member, booleans (batch, length - 1, vocabulary_size): next tokens to leave out of
            the softmax, so that training does not make them less likely. A position where all are is not scored.
        seed: Decides dropout.

    Example:
        >>> model = sc.load("run/model")
        >>> codes, tokens = model.encode("patch.png"), model.tokenizer.encode(["The dermis appears normal."])
        >>> trainer = CaptionTrainer(model.captioner)
        >>> trainer.compile("adam")
        >>> list(trainer.fit(codes, tokens, verbose=0).history)
        ['loss', 'teacher_forced_token_accuracy']
    """

    def __init__(self, captioner: CaptionTransformer, *, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(("loss", "teacher_forced_token_accuracy"), seed, **kwargs)
        self.captioner = captioner

    def call(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        return self.captioner(inputs)

    def train_step(self, data: tuple[Tensor, ...]) -> dict[str, Tensor]:
        count = token_count(_scored(*data[1:]))
        self._reseed()
        with tf.GradientTape() as tape:
            sums = self._sums(*data, training=True)
            loss = self.optimizer.scale_loss(tf.reduce_sum(sums["loss"]) / count)
        # Attention to a single vector of features does not depend on its queries and keys.
        gradients = tape.gradient(
            loss, [weight.value for weight in self.trainable_weights], unconnected_gradients="zero"
        )
        self.optimizer.apply(dense(gradients), self.trainable_weights)
        return self._log(count, **sums)

    def test_step(self, data: tuple[Tensor, ...]) -> dict[str, Tensor]:
        return self._log(token_count(_scored(*data[1:])), **self._sums(*data, training=False))

    def _sums(
        self, codes: Tensor, tokens: Tensor, spared: Tensor = None, *, training: bool
    ) -> dict[str, Tensor]:
        logits = self.captioner((codes, tokens[:, :-1]), training=training)
        targets = _scored(tokens, spared)[:, 1:]
        logits = logits if spared is None else tf.where(spared, -1e4, logits)
        is_right = (tf.argmax(logits, -1, targets.dtype) == targets) & (targets > UNKNOWN)
        return {
            "loss": caption_loss(targets, logits),
            "teacher_forced_token_accuracy": tf.cast(is_right, tf.float32),
        }


def _scored(tokens: Tensor, spared: Tensor = None) -> Tensor:
    """`tokens`, with padding at the positions that are left out."""
    if spared is None:
        return tokens
    is_left_out = tf.pad(tf.reduce_all(spared, axis=-1), ((0, 0), (1, 0)))
    return tf.where(is_left_out, tf.cast(PADDING, tokens.dtype), tokens)
