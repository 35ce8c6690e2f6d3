"""Greedy and beam search over a whole batch, one token a step, with cached keys and values."""

from typing import Any

import numpy as np
from keras import ops

from skincaption.layers._backend import Tensor
from skincaption.text.tokens import END, PADDING, START

_IMPOSSIBLE = -1e9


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
        allowed, is_now = ops.not_equal(tokens, PADDING)[:, None], ops.equal(places, place)[:, None]
        updated: list[Tensor] = []
        for index, (block, memory) in enumerate(zip(captioner.decoder_blocks, memories, strict=True)):
            fresh, cached = block.attentions[0].keys_values(hidden), caches[2 * index : 2 * index + 2]
            updated += [ops.where(is_now, new, old) for new, old in zip(fresh, cached, strict=True)]
            hidden, _ = block.decode_cached(hidden, tuple(updated[-2:]), allowed, memory, memory_allowed)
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
