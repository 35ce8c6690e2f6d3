import keras
import tensorflow as tf

from skincaption.layers._backend import Tensor
from skincaption.training.replicas import sum_over_replicas


class CodeUsage(keras.Metric):
    """How many codes were chosen at all, and the perplexity: how many would do if chosen equally often."""

    def __init__(self, codebook_size: int) -> None:
        super().__init__(name="code_usage")
        self.counts = self.add_variable((codebook_size,), "zeros", name="counts")

    def update_state(self, codes: Tensor) -> None:
        counts = tf.math.unsorted_segment_sum(tf.ones_like(codes, tf.float32), codes, self.counts.shape[0])
        self.counts.assign_add(sum_over_replicas(counts))

    def result(self) -> dict[str, Tensor]:
        shares = tf.math.divide_no_nan(self.counts.value, tf.reduce_sum(self.counts.value))
        return {
            "codes_used": tf.math.count_nonzero(shares, dtype=tf.float32),
            "perplexity": tf.exp(-tf.reduce_sum(tf.math.xlogy(shares, shares))),
        }
