"""Attention in its kinds, through matrix products."""

import operator
from functools import reduce

import numpy as np

from irfront import ops
from irfront.ir.dtypes import BOOL, FLOAT32
from irfront.ir.node import Node
from irfront.ops.terms.bodies import Captured
from irfront.ops.terms.heads import by_head, packed, unpacked
from irfront.ops.terms.recurrences import Outcome, recur
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import Size
from irfront.symbolic.facts import is_equal


def _repeated(x: Term, axis: int, heads: Size) -> Term:
    """`x` with each head repeated in place, so that `axis` has `heads` of them."""
    before, own, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if is_equal(own, heads):
        return x
    copies = x.unsqueeze(axis + 1).expand([heads // own, *[1] * len(after)])
    return copies.reshape([*before, heads, *after])


def _scaled(q: Term, scale: float | None) -> Term:
    if scale is not None:
        return q * scale
    size = q.shape[-1]
    return q * max(size, 1) ** -0.5 if isinstance(size, int) else q / q.like(size).sqrt()


@formula(ops.Attention)
def attention_by_softmax(
    op: ops.Attention,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    lengths: Term | None = None,
    *,
    node: Node,
) -> list[Term | None]:
    """Two products around a Softmax."""
    dtype = op.precision(q.dtype, v.dtype)
    queries = by_head(q, op.q_num_heads or 1).cast(dtype)
    k, v = (by_head(x, op.kv_num_heads or 1) for x in (k, v))
    if past_key and past_value:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    heads = queries.shape[1]
    keys, values = (_repeated(x.cast(dtype), 1, heads) for x in (k, v))
    scores = _scaled(queries, op.scale) @ keys.transpose(0, 1, 3, 2)
    capped = (scores / op.softcap).apply(ops.Tanh()) * op.softcap if op.softcap else scores
    bias = mask and _additive(mask, scores)
    if visible := _visible(op, scores, past_key.shape[2] if past_key else 0, lengths):
        bias = visible.where(bias or scores.constant(0), -np.inf)
    biased = capped + bias if bias else capped
    weights = biased.apply(ops.Softmax(axis=3))
    # Without these, each query sees at least the first key.
    if bias and (mask or lengths or op.reach[0] is not None):
        peak = bias.reduce(ops.ReduceMax, [-1], keepdims=True) if bias.rank else bias
        weights = peak.equals(-np.inf).where(0, weights)
    y = weights @ values
    y = packed(y) if q.rank == 3 else y
    results = y, k, v, (scores, capped, biased, weights)[op.qk_matmul_output_mode]
    pairs = zip(node.outputs, results, strict=False)
    return [result.cast(value.dtype) if value else None for value, result in pairs]


def _additive(mask: Term, scores: Term) -> Term:
    """The mask as numbers to add to `scores`. It hides the keys that it is too short for."""
    bias = (
        mask.where(scores.constant(0), -np.inf) if mask.dtype == BOOL else mask.cast(scores.dtype)
    )
    if not bias.rank or is_equal(bias.shape[-1], scores.shape[3]):
        return bias
    none = [0] * bias.rank
    return bias.pad(none, [*none[1:], scores.shape[3] - bias.shape[-1]], -np.inf)


def _visible(op: ops.Attention, scores: Term, past: Size, lengths: Term | None) -> Term | None:
    """Which keys the positions allow each query to see, or `None` if they allow all."""
    before, after = op.reach
    if before is None and after is None and lengths is None:
        return None
    _, _, count, total = scores.shape
    keys, ends = scores.arange(total), lengths and lengths.unsqueeze(1, 2, 3)
    conditions = [keys < ends] if ends else []
    if before is not None or after is not None:
        positions = scores.arange(count).unsqueeze(1) + (ends - count if ends else past)
        conditions += [] if before is None else [keys >= positions - before]
        conditions += [] if after is None else [keys <= positions + after]
    return reduce(operator.and_, conditions)


@formula(ops.RotaryEmbedding)
def rotation_by_parts(
    op: ops.RotaryEmbedding, x: Term, cos: Term, sin: Term, position_ids: Term | None = None
) -> Term:
    """Slices out the two features of each pair, and joins their rotations."""
    heads = (unpacked(x, op.num_heads) if op.num_heads and x.rank == 3 else x).widen()
    cos, sin = (
        (table.gather(position_ids) if position_ids else table).widen().unsqueeze(5 - x.rank)
        for table in (cos, sin)
    )
    pairs = cos.shape[3]
    rotated = 2 * pairs
    if op.interleaved:
        real, imaginary = heads.slice(3, 0, rotated, 2), heads.slice(3, 1, rotated, 2)
    else:
        real, imaginary = heads.slice(3, 0, pairs), heads.slice(3, pairs, rotated)
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if op.interleaved:
        parts = [
            concat([part.unsqueeze(4) for part in parts], 4).reshape([*heads.shape[:3], rotated])
        ]
    if not is_equal(rotated, heads.shape[3]):
        parts.append(heads.slice(3, rotated, None))
    return concat(parts, 3).reshape(x.shape).cast(x.dtype)


@formula(ops.LinearAttention)
def linear_attention_as_loop(op: ops.LinearAttention, *operands: Term, outputs: int) -> list[Term]:
    """A Loop that carries the state."""
    return _linear_attention(op, *operands, outputs=outputs, unroll=False)


@formula(ops.LinearAttention)
def unrolled_linear_attention(op: ops.LinearAttention, *operands: Term, outputs: int) -> list[Term]:
    """For targets without Loop."""
    return _linear_attention(op, *operands, outputs=outputs, unroll=True)


def _linear_attention(
    op: ops.LinearAttention,
    q: Term,
    k: Term,
    v: Term,
    past: Term | None = None,
    decay: Term | None = None,
    beta: Term | None = None,
    *,
    outputs: int,
    unroll: bool,
) -> list[Term]:
    heads = op.state_heads
    keys = _repeated(unpacked(k.widen(), op.kv_num_heads), 2, heads)
    values = unpacked(v.widen(), heads)
    (batch, length, _, size), value_size = keys.shape, values.shape[3]
    queries = _scaled(unpacked(q.widen(), op.q_num_heads), op.scale or None)
    # The queries that read one state are the rows of a matrix.
    readers = (batch, length, heads, op.output_heads // heads)
    series = [
        _repeated(queries, 2, op.output_heads).reshape([*readers, size]),
        keys.unsqueeze(3),
        values.unsqueeze(3),
        decay and unpacked(decay.widen().exp(), heads).unsqueeze(4),
        beta and beta.widen().unsqueeze(3, 4),
    ]

    def step(now: Captured, states: list[Term], _: Captured) -> Outcome:
        query, key, value, retained, rate = now
        state = states[0] * retained if retained else states[0]
        update = rate * (value - key @ state) if rate else value
        state += key.transpose(0, 1, 3, 2) * update
        return [state], [query @ state, state][: 1 + (outputs > 2)]

    def batch_first(stack: Term, *sizes: Size) -> Term:
        return stack.reshape([length, batch, *sizes]).move_axis(0, 1)

    matrices = (heads, size, value_size)
    initial = past.widen() if past else q.constant(0, FLOAT32).expand([batch, *matrices])
    series = [term and term.move_axis(1, 0) for term in series]
    (state,), (y, *history) = recur(step, series, [initial], unroll=unroll)
    states = [state, *(batch_first(stack, *matrices) for stack in history)]
    y = batch_first(y, op.output_heads * value_size).cast(q.dtype)
    return [y, *(one.cast((past or q).dtype) for one in states)][:outputs]
