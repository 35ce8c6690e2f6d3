"""Attention (Vaswani et al. 2017, equation 1) with no dropout on its weights, and post-norm transformer blocks.

Each sub-layer of a block is LayerNorm(x + dropout(f(x))).
"""

from typing import Any

import keras
from keras import ops

from skincaption.layers._backend import Shape, Tensor, build_chain, register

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


class _Block(keras.Layer):
    def _create(self, attentions: int, width: int, feed_forward: int, heads: int, dropout: float) -> None:
        policy = self.dtype_policy
        self.width = width
        self.attentions = [Attention(width, heads, dtype=policy) for _ in range(attentions)]
        self.expand = keras.layers.Dense(feed_forward, activation="relu", dtype=policy)
        self.contract = keras.layers.Dense(width, dtype=policy)
        self.norms = [
            keras.layers.LayerNormalization(epsilon=1e-6, dtype=policy) for _ in range(attentions + 1)
        ]
        self.dropout = keras.layers.Dropout(dropout, dtype=policy)

    def _build(self, inputs_shape: Shape, context_shapes: list[Shape]) -> None:
        if inputs_shape[-1] != self.width:
            raise ValueError(
                f"The block's width is {self.width}, but its input has {inputs_shape[-1]} channels. "
                "Set width to match, or project the input first."
            )
        for attention, context_shape in zip(self.attentions, context_shapes, strict=True):
            attention.build(inputs_shape, context_shape)
        build_chain([self.expand, self.contract, *self.norms], inputs_shape)

    def _add(self, place: int, inputs: Tensor, change: Tensor, training: bool) -> Tensor:
        return self.norms[place](inputs + self.dropout(change, training=training))

    def _feed_forward(self, inputs: Tensor, training: bool) -> Tensor:
        return self._add(-1, inputs, self.contract(self.expand(inputs)), training)


@register
class TransformerEncoderBlock(_Block):
    """Self-attention, then a ReLU feed-forward layer. (batch, positions, width) in and out.

    Args:
        width: Channels of the input and output.
        feed_forward: Units of the hidden dense layer.
        heads: Attention heads.
        dropout: Rate after each sub-layer.

    Call arguments:
        attention_mask: Boolean (batch, positions or 1, positions), true where attention is allowed.

    Example:
        >>> TransformerEncoderBlock(width=16)(keras.ops.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(
        self, width: int = 16, feed_forward: int = 16, heads: int = 1, dropout: float = 0.1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._create(1, width, feed_forward, heads, dropout)

    def build(self, inputs_shape: Shape) -> None:
        self._build(inputs_shape, [inputs_shape])

    def call(self, inputs: Tensor, attention_mask: Tensor = None, training: bool = False) -> Tensor:
        attended = self.attentions[0](inputs, attention_mask=attention_mask)
        return self._feed_forward(self._add(0, inputs, attended, training), training)


@register
class TransformerDecoderBlock(_Block):
    """Causal self-attention, attention to `memory`, then a ReLU feed-forward layer.

    Args:
        width, feed_forward, heads, dropout: As for `TransformerEncoderBlock`.

    Call arguments:
        inputs: (batch, positions, width), also the shape of the output.
        memory: (batch, memory positions, channels).
        self_attention_mask, cross_attention_mask: Boolean (batch, positions or 1, keys), true where
            attention is allowed. Later positions are never attended to.
        return_attention_scores: Also return the attention to `memory`, averaged over heads.

    Example:
        >>> TransformerDecoderBlock(width=16)(keras.ops.ones((2, 5, 16)), keras.ops.ones((2, 9, 8))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(
        self, width: int = 16, feed_forward: int = 16, heads: int = 1, dropout: float = 0.1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._create(2, width, feed_forward, heads, dropout)

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        self._build(inputs_shape, [inputs_shape, memory_shape])

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        self_attention_mask: Tensor = None,
        cross_attention_mask: Tensor = None,
        return_attention_scores: bool = False,
        training: bool = False,
    ) -> Tensor:
        positions = ops.arange(ops.shape(inputs)[1])
        causal = positions[None, :, None] >= positions[None, None, :]
        allowed = causal if self_attention_mask is None else ops.logical_and(causal, self_attention_mask)
        own, remembered = self.attentions[0].keys_values(inputs), self.attentions[1].keys_values(memory)
        outputs, scores = self.decode_cached(inputs, own, allowed, remembered, cross_attention_mask, training)
        return (outputs, scores) if return_attention_scores else outputs

    def decode_cached(
        self,
        inputs: Tensor,
        own: KeysValues,
        own_allowed: Tensor,
        memory: KeysValues,
        memory_allowed: Tensor,
        training: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Internal: the block on given keys and values, which generation takes from its cache."""
        hidden = self._add(0, inputs, self.attentions[0].attend(inputs, own, own_allowed)[0], training)
        recalled, scores = self.attentions[1].attend(hidden, memory, memory_allowed)
        return self._feed_forward(self._add(1, hidden, recalled, training), training), scores
