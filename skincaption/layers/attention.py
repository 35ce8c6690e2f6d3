"""Scaled dot-product attention (Vaswani et al. 2017, equation 1), with no dropout on its weights."""

from typing import Any

import keras
from keras import ops

from skincaption.layers._backend import Shape, Tensor
from skincaption.layers._building import register

KeysValues = tuple[Tensor, Tensor]


class Attention(keras.Layer):
    """Attention whose keys and values can be computed once and kept."""

    def __init__(self, width: int, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if width % heads:
            raise ValueError(f"width ({width}) must be a multiple of heads ({heads}). Change either.")
        self.width, self.heads = width, heads
        self.query, self.key, self.value, self.projection = (
            keras.layers.Dense(width, dtype=self.dtype_policy) for _ in range(4)
        )

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        self.query.build(inputs_shape)
        self.key.build(context_shape or inputs_shape)
        self.value.build(context_shape or inputs_shape)
        self.projection.build((None, None, self.width))

    def call(
        self,
        inputs: Tensor,
        context: Tensor = None,
        attention_mask: Tensor = None,
        return_attention_scores: bool = False,
    ) -> Tensor:
        keys_values = self.keys_values(inputs if context is None else context)
        outputs, scores = self.attend(inputs, keys_values, attention_mask)
        return (outputs, scores) if return_attention_scores else outputs

    def keys_values(self, context: Tensor) -> KeysValues:
        """Internal: each of shape (batch, heads, positions, width / heads)."""
        return self._split(self.key(context)), self._split(self.value(context))

    def attend(
        self, inputs: Tensor, keys_values: KeysValues, allowed: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """Internal: the outputs, and the attention weights averaged over heads."""
        keys, values = keys_values
        queries = self._split(self.query(inputs)) * (self.width // self.heads) ** -0.5
        scores = ops.cast(ops.einsum("bhqc,bhkc->bhqk", queries, keys), "float32")
        if allowed is not None:
            scores += (ops.cast(allowed, "float32")[:, None] - 1) * 1e9
        weights = ops.ones_like(scores) if scores.shape[-1] == 1 else ops.softmax(scores)  # Keras would warn
        attended = ops.transpose(ops.matmul(ops.cast(weights, self.compute_dtype), values), (0, 2, 1, 3))
        outputs = self.projection(ops.reshape(attended, (*ops.shape(inputs)[:2], self.width)))
        return outputs, ops.mean(weights, axis=1)

    def _split(self, values: Tensor) -> Tensor:
        heads = ops.reshape(values, (*ops.shape(values)[:2], self.heads, self.width // self.heads))
        return ops.transpose(heads, (0, 2, 1, 3))


@register
class SingleHeadAttention(Attention):
    """One head of attention, with dense query, key, value and output layers of `width` units.

    Args:
        width: Channels of the output.

    Call arguments:
        inputs: (batch, queries, channels).
        context: (batch, keys, channels) to attend to; by default `inputs`.
        attention_mask: Boolean (batch, queries or 1, keys), true where attention is allowed.
        return_attention_scores: Also return the weights, (batch, queries, keys).

    Example:
        >>> SingleHeadAttention(16)(keras.ops.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(width, 1, **kwargs)
