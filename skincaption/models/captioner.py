"""The transformer from image codes to caption tokens (Thomas et al. 2022, figure 3)."""

import math
from collections.abc import Sequence
from typing import Any, cast

import keras
import numpy as np
from keras import ops

from skincaption.core.errors import InputError
from skincaption.data.masks import LAYERS
from skincaption.layers import TransformerDecoderBlock, TransformerEncoderBlock
from skincaption.layers._backend import Shape, Tensor, build_chain, in_graph, register
from skincaption.layers.cells import ABSENT, CellReader, LayerReader
from skincaption.layers.convolution import fold_blocks
from skincaption.layers.quantizer import as_codes, standardised
from skincaption.layers.transformer import KeysValues
from skincaption.models.network import Network
from skincaption.text import END, PADDING, START

_IMPOSSIBLE = -1e9
_EVERY_LAYER = 0


def search(captioner: Any, codes: Tensor, beams: int) -> Tensor:
    """See `CaptionTransformer.generate`."""
    memories, memory_allowed = captioner.recall(codes)
    if beams > 1:
        memories = [tuple(ops.repeat(part, beams, axis=0) for part in memory) for memory in memories]
        memory_allowed = None if memory_allowed is None else ops.repeat(memory_allowed, beams, axis=0)
    places = ops.arange(captioner.max_tokens)
    # Everything in the loop's state is shaped after the memory, so that its shape stays the same in a graph.
    blank = ops.zeros_like(memories[0][0][:, :, :1])
    rows = ops.cast(blank[:, 0, 0, 0], "int32")
    empty_cache = blank + ops.zeros((captioner.max_tokens, 1), blank.dtype)

    def is_running(place: Tensor, tokens: Tensor, *_: Tensor) -> Tensor:
        return ops.logical_and(place < captioner.max_tokens - 1, ops.any(ops.logical_not(_has_ended(tokens))))

    def step(place: Tensor, tokens: Tensor, scores: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        hidden = captioner.embed_tokens(ops.take(tokens, place[None], axis=1), place[None])
        # Only padding follows the newest token, so the last place sees what that one does.
        allowed, in_view = (
            None if one is None else one[:, -1:] for one in captioner.in_view(tokens, memory_allowed)
        )
        is_now = ops.equal(places, place)[:, None]
        updated: list[Tensor] = []
        for index, (block, memory) in enumerate(zip(captioner.decoder_blocks, memories, strict=True)):
            fresh, cached = block.attentions[0].keys_values(hidden), caches[2 * index : 2 * index + 2]
            updated += [ops.where(is_now, new, old) for new, old in zip(fresh, cached, strict=True)]
            hidden, _ = block.decode_cached(hidden, tuple(updated[-2:]), allowed, memory, in_view)
        logits = captioner.to_logits(hidden)[:, 0]

        if beams == 1:
            chosen = ops.where(_has_ended(tokens), PADDING, ops.argmax(logits, axis=-1))
        else:
            parents, chosen, scores = _best_continuations(logits, scores, _has_ended(tokens), beams)
            tokens, *updated = (ops.take(part, parents, axis=0) for part in (tokens, *updated))
        tokens = ops.where(ops.equal(places, place + 1), chosen[:, None], tokens)
        return place + 1, tokens, scores, *updated

    tokens = rows[:, None] + ops.where(ops.equal(places, 0), START, PADDING)
    # The beams of one image start alike, so only the first may be continued at first.
    scores = ops.where(ops.equal((ops.cumsum(rows + 1) - 1) % beams, 0), 0.0, _IMPOSSIBLE)
    start = (ops.zeros((), "int32"), tokens, scores, *[empty_cache] * (2 * len(memories)))
    best = ops.while_loop(is_running, step, start)[1][::beams]
    return best[:, : ops.max(ops.where(ops.not_equal(best, PADDING), places, 0)) + 1]


def _has_ended(tokens: Tensor) -> Tensor:
    return ops.any(ops.equal(tokens, END), axis=1)


def _best_continuations(logits: Tensor, scores: Tensor, ended: Tensor, beams: int) -> tuple[Tensor, ...]:
    """For each new beam, best first: the row it continues, its next token and its log-probability."""
    size = logits.shape[-1]
    only_padding = np.where(np.arange(size) == PADDING, 0, _IMPOSSIBLE).astype(np.float32)
    totals = scores[:, None] + ops.where(ended[:, None], only_padding, ops.log_softmax(logits))
    best, flat = ops.top_k(ops.reshape(totals, (-1, beams * size)), beams)
    parents = flat // size + beams * ops.arange(ops.shape(flat)[0])[:, None]
    return tuple(ops.reshape(part, ops.shape(scores)) for part in (parents, flat % size, best))


@register
class CaptionTransformer(Network):
    """Called on (codes, tokens), gives logits (batch, length, vocabulary_size) for each next token.

    Codes are (batch, rows, columns) or flat. Token ids 0 to 3 are padding, unknown, start and end.

    Args:
        codebook_size, vocabulary_size: Numbers of image codes and of text tokens.
        blocks: Blocks in the encoder, and again in the decoder.
        width, feed_forward, heads, dropout: See `TransformerEncoderBlock`.
        max_tokens: The longest caption that `generate` writes, with its start and end tokens.
        mask_code_zero: Ignore code 0 as if it were padding, as the authors' code does.
        code_width: If set, codes are embedded by projecting the vectors given to `set_codebook`, so that
            codes that look alike start alike. If None, each code learns its own embedding.
        merge_codes: Squares of this many codes a side become one position of the encoder.
        fine_codes: To read finer codes too: their codebook's size and width, and how many lie along the side of
            one code, an even number. Codes may then be (batch, rows, columns, 1 + that number squared): each
            code, and the fine ones under it row by row. It still reads codes alone, but grades them less well.
        fine_filters: Channels of the first convolution over the fine codes.
        feature_width: If set, it reads no codes but another encoder's features: floats, (batch, rows, columns,
            feature_width).
        sentence_layers: To read the layers apart: the only one that each sentence sees, 1 keratin, 2 epidermis or
            3 dermis, or 0 for all. Each fine code then has the codebook's size times its layer added, and the
            coarse codes are read only where there are no fine ones.
        sentence_end: The token by which it counts those sentences.

    Example:
        >>> captioner, codes = CaptionTransformer(blocks=1), np.zeros((2, 16, 16), np.int32)
        >>> captioner((codes, np.array([[2, 7, 9], [2, 5, 3]]))).shape
        TensorShape([2, 3, 250])
    """

    # Keras would add a signature of floats to each export, which codes refuse.
    _default_save_signature = None

    def __init__(
        self,
        codebook_size: int = 2048,
        vocabulary_size: int = 250,
        blocks: int = 4,
        width: int = 16,
        feed_forward: int = 16,
        heads: int = 1,
        dropout: float = 0.1,
        max_tokens: int = 64,
        mask_code_zero: bool = False,
        code_width: int | None = None,
        merge_codes: int = 1,
        fine_codes: tuple[int, int, int] | None = None,
        fine_filters: int = 32,
        feature_width: int | None = None,
        sentence_layers: Sequence[int] | None = None,
        sentence_end: int = END,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if width % 2:
            raise ValueError(f"width must be even, for sine and cosine positions, not {width}.")
        if mask_code_zero and merge_codes > 1:
            raise ValueError("Merged codes cannot be masked one by one. Set mask_code_zero=False.")
        policy, sizes = self.dtype_policy, (width, feed_forward, heads, dropout)
        self.width, self.vocabulary_size, self.max_tokens = width, vocabulary_size, max_tokens
        self.mask_code_zero, self.code_width, self.merge_codes = mask_code_zero, code_width, merge_codes
        self.feature_width, self.sentence_layers, self.sentence_end = (
            feature_width,
            sentence_layers,
            sentence_end,
        )

        self.code_embedding = keras.layers.Embedding(
            codebook_size, code_width or width, trainable=not (code_width or feature_width), dtype=policy
        )
        is_projected = code_width is not None or merge_codes > 1 or feature_width is not None
        self.code_projection = keras.layers.Dense(width, dtype=policy) if is_projected else None
        self.encoder_blocks = [TransformerEncoderBlock(*sizes, dtype=policy) for _ in range(blocks)]
        self.token_embedding = keras.layers.Embedding(vocabulary_size, width, dtype=policy)
        self.decoder_blocks = [TransformerDecoderBlock(*sizes, dtype=policy) for _ in range(blocks)]
        self.to_logits = keras.layers.Dense(vocabulary_size, dtype="float32")
        self.dropout = keras.layers.Dropout(dropout, dtype=policy)
        reader = CellReader if sentence_layers is None else LayerReader
        self.cells = (
            reader(*fine_codes, fine_filters, merge_codes, width, dtype=policy) if fine_codes else None
        )
        self._search = in_graph(lambda codes, beams: search(self, codes, beams))
        self.build(((None, None), (None, None)))

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        sequence = (None, None, self.width)
        self.code_embedding.build()
        if self.code_projection is not None:
            merged = self.code_embedding.output_dim * self.merge_codes**2
            self.code_projection.build((None, None, self.feature_width or merged))
        for block in self.encoder_blocks:
            block.build(sequence)
        self.token_embedding.build()
        for block in self.decoder_blocks:
            block.build(sequence, sequence)
        build_chain([self.to_logits], sequence)

    def call(self, inputs: tuple[Tensor, Tensor], training: bool = False) -> Tensor:
        return self._teacher_forced(*inputs, training)[0]

    def generate(self, codes: Tensor, beams: int = 1) -> Tensor:
        """Token ids: the start token first, zeros after the end token, as long as the longest caption.

        One beam is the paper's greedy search. More beams return the likeliest whole caption among them.

        Args:
            codes: Integers, (batch, rows, columns) or flat.
            beams: How many captions to follow.
        """
        if beams < 1:
            raise ValueError(f"beams must be at least 1, not {beams}.")
        return self._search(codes if self.feature_width else as_codes(codes), beams=beams)

    def attention(self, codes: Tensor, tokens: Tensor) -> Tensor:
        """Where the last block looks to predict each next token: (batch, length, encoder positions).

        Args:
            codes: Integers, (batch, rows, columns) or flat.
            tokens: Token ids, (batch, length).
        """
        weights = self._teacher_forced(codes, tokens, training=False)[1]
        if isinstance(self.cells, LayerReader) and self._fine_codes(codes) is not None:
            return sum(ops.split(weights, len(LAYERS), axis=-1))
        return weights

    def set_codebook(self, vectors: Tensor, fine: bool = False) -> None:
        """Embed codes by the quantizer's vectors, standardised. They are not trained.

        Args:
            vectors: (codebook_size, code_width).
            fine: They are those of the fine codes.
        """
        embedding = self.cells.embedding if fine and self.cells else self.code_embedding
        embedding.embeddings.assign(standardised(vectors))

    def _teacher_forced(self, codes: Tensor, tokens: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        memory, memory_allowed = self._encode(codes, training)
        hidden = self.embed_tokens(tokens, ops.arange(ops.shape(tokens)[1]), training)
        in_view = self.in_view(tokens, memory_allowed)
        for block in self.decoder_blocks:
            hidden, scores = block(hidden, memory, *in_view, return_attention_scores=True, training=training)
        return self.to_logits(hidden), scores

    def _encode(self, codes: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        hidden, allowed = (
            self._from_features(codes, training) if self.feature_width else self._from_codes(codes)
        )
        hidden = self.dropout(hidden + self._positions(ops.arange(ops.shape(hidden)[1])), training=training)
        for block in self.encoder_blocks:
            hidden = block(hidden, allowed, training=training)
        fine = self._fine_codes(codes)
        if isinstance(self.cells, LayerReader) and fine is not None:
            return self._by_layer(hidden, fine, training)
        return hidden, allowed

    def _from_features(self, features: Tensor, training: bool) -> tuple[Tensor, None]:
        flat = ops.reshape(features, (-1, math.prod(features.shape[1:3]), self.feature_width))
        return cast(keras.Layer, self.code_projection)(self.dropout(flat, training=training)), None

    def _from_codes(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        fine = self._fine_codes(codes)
        codes = as_codes(codes) if fine is None else as_codes(codes)[..., 0]
        if len(codes.shape) not in (2, 3) or any(
            side and side % self.merge_codes for side in codes.shape[1:]
        ):
            raise InputError(
                f"The captioner takes codes of shape (batch, rows, columns), with sides that are multiples of "
                f"{self.merge_codes}, not {tuple(codes.shape)}."
            )
        count = math.prod(codes.shape[1:]) if None not in tuple(codes.shape[1:]) else ops.shape(codes)[1]
        flat = ops.reshape(codes, (ops.shape(codes)[0], count))
        hidden = self.code_embedding(flat)
        if self.code_width is None:
            hidden *= self.width**0.5
        if self.merge_codes > 1:
            rows = codes.shape[1] if len(codes.shape) == 3 else math.isqrt(count)
            grid = ops.reshape(hidden, (-1, rows, count // rows, hidden.shape[-1]))
            merged = fold_blocks(grid, self.merge_codes)
            hidden = ops.reshape(merged, (-1, count // self.merge_codes**2, merged.shape[-1]))
        if self.code_projection is not None:
            hidden = self.code_projection(hidden)
        if fine is not None and isinstance(self.cells, CellReader):
            hidden += ops.reshape(self.cells(fine), (-1, *hidden.shape[1:]))
        return hidden, ops.not_equal(flat, 0)[:, None] if self.mask_code_zero else None

    def _fine_codes(self, codes: Tensor) -> Tensor:
        has_them = self.cells and len(codes.shape) == 4 and codes.shape[-1] == 1 + self.cells.ratio**2
        return as_codes(codes)[..., 1:] if has_them else None

    def _by_layer(self, coarse: Tensor, fine: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """The memory of each layer in turn, and what of it each sentence may attend to, and then any further one."""
        read, holds = cast(LayerReader, self.cells)(fine, training=training)
        memory = ops.where(ops.equal(fine[:, :1, :1, :1], ABSENT), coarse[:, None], read)
        sentences, size = (*(self.sentence_layers or ()), _EVERY_LAYER), math.prod(holds.shape[1:])
        sees = np.array([[one in (layer, _EVERY_LAYER) for layer in LAYERS.values()] for one in sentences])
        allowed = ops.logical_and(holds[:, None], sees[..., None])
        return ops.reshape(memory, (-1, size, self.width)), ops.reshape(allowed, (-1, len(sees), size))

    def in_view(self, tokens: Tensor, memory_allowed: Tensor) -> tuple[Tensor, Tensor]:
        """Internal: the tokens, and the places of the memory, that each token may attend to."""
        is_real = ops.not_equal(tokens, PADDING)[:, None]
        if not self.sentence_layers:
            return is_real, memory_allowed
        # A full stop begins the next sentence, since that is where its first word is predicted.
        sentences = ops.cumsum(ops.cast(ops.equal(tokens, self.sentence_end), "int32"), axis=1)
        sentences = ops.minimum(sentences, len(self.sentence_layers))
        layers = ops.take(np.array([*self.sentence_layers, _EVERY_LAYER]), sentences)
        sees_all = ops.equal(layers, _EVERY_LAYER)[..., None]
        is_own = ops.logical_or(ops.equal(sentences[..., None], sentences[:, None]), sees_all)
        if memory_allowed is not None and memory_allowed.shape[1] > 1:
            rows = ops.one_hot(sentences, memory_allowed.shape[1])
            memory_allowed = ops.matmul(rows, ops.cast(memory_allowed, rows.dtype))
        return ops.logical_and(is_real, is_own), memory_allowed

    def recall(self, codes: Tensor) -> tuple[list[KeysValues], Tensor]:
        """Internal: what each decoder block needs of the image, computed once for a whole search."""
        memory, allowed = self._encode(codes)
        return [block.attentions[1].keys_values(memory) for block in self.decoder_blocks], allowed

    def embed_tokens(self, tokens: Tensor, positions: Tensor, training: bool = False) -> Tensor:
        """Internal: the decoder's input, for tokens at any positions."""
        embedded = self.token_embedding(tokens) * self.width**0.5 + self._positions(positions)
        return self.dropout(embedded, training=training)

    def _positions(self, positions: Tensor) -> Tensor:
        """Interleaved sines and cosines, in float32 because half precision cannot hold the angles."""
        channels = np.arange(self.width)
        rates = (10000.0 ** (-2 * (channels // 2) / self.width)).astype(np.float32)
        angles = ops.cast(positions, "float32")[..., None] * rates
        return ops.cast(ops.where(channels % 2 == 0, ops.sin(angles), ops.cos(angles)), self.compute_dtype)
