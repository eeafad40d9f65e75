"""Scaled dot-product attention, and the rotation that tells it about positions."""

import math
import operator
from functools import reduce
from typing import Literal

import numpy as np
from attrs import evolve, frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.heads import (
    by_head,
    head_shape,
    pack_heads,
    packed,
    repeat_heads,
    require_heads,
    scaled_queries,
    split_heads,
    unpacked,
)
from irfront.ops.kernels.arrays import first_outside, require_positions
from irfront.ops.kernels.products import matmul
from irfront.ops.nn.softmax import Softmax
from irfront.ops.type_rules.checks import (
    require_broadcast_to,
    require_dtype,
    require_rank,
    require_shape,
    same_dtype,
)

__all__ = ["Attention", "RotaryEmbedding"]

_FAR = 2**62
"""A window size that counts as unlimited. Adding it to a position does not overflow."""


@frozen(kw_only=True)
class Attention(ir.Op):
    """For each query, the mean of the values, weighted by how well their keys match it.

    A query that may see no key gives zeros. Everything is computed in the widest of float32,
    the input types and `softmax_precision`. From opset 24, a mask whose last size is 1 is padded
    like any other short one; in opset 23 it broadcasts. Output mode 0 gives the scores before
    `softcap`, as ONNX Runtime does; onnx.reference gives them after.
    """

    traits = ir.Trait.CONTRACTION
    input_roles = {"mask": ir.InputRole.LOGITS}
    family = ir.Family.PRODUCT

    is_causal: bool = False
    kv_num_heads: int | None = None
    left_window_size: int = -1
    q_num_heads: int | None = None
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0
    right_window_size: int = -1
    scale: float | None = None
    softcap: float = 0.0
    softmax_precision: ir.DType | None = None

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How many positions before and after its own a query sees; `None` for all."""
        before, after = self.left_window_size, 0 if self.is_causal else self.right_window_size
        return before if 0 <= before < _FAR else None, after if 0 <= after < _FAR else None

    def precision(self, q: ir.DType, v: ir.DType) -> ir.DType:
        """The type to compute in, given those of the queries and the values."""
        return np.result_type(*map(ir.working_dtype, (q, v, self.softmax_precision or q)))

    def canonical(self, q: ir.Value, k: ir.Value, *others: ir.Value | None) -> ir.Op:
        if len(q.shape or ()) != 4:
            return self
        head_shape(q, 4, self.q_num_heads, "q_num_heads")
        head_shape(k, 4, self.kv_num_heads, "kv_num_heads")
        return evolve(self, q_num_heads=None, kv_num_heads=None)

    def infer(
        self,
        q: ir.Value,
        k: ir.Value,
        v: ir.Value,
        mask: ir.Value | None = None,
        past_key: ir.Value | None = None,
        past_value: ir.Value | None = None,
        nonpad_kv_seqlen: ir.Value | None = None,
    ) -> tuple[ir.TensorType, ...]:
        self._check_attributes()
        require_dtype(q, ir.FLOATS)
        require_dtype(v, ir.FLOATS)
        same_dtype(q, k, past_key)
        same_dtype(v, past_value)
        ranks = [len(x.shape) for x in (q, k, v) if x.shape is not None]
        rank = ranks[0] if ranks else 3 if self.q_num_heads else 4
        batch, heads, queries, size = head_shape(q, rank, self.q_num_heads, "q_num_heads")
        key_shape = head_shape(k, rank, self.kv_num_heads, "kv_num_heads")
        value_shape = head_shape(v, rank, self.kv_num_heads, "kv_num_heads")
        (_, kv_heads, keys, _), value_size = key_shape, value_shape[3]
        require_heads(k, key_shape, (batch, kv_heads, keys, size))
        require_heads(v, value_shape, (batch, kv_heads, keys, value_size))
        symbolic.require_at_most(1, kv_heads, "keys and values need at least one head")
        symbolic.require_divisible(
            heads, kv_heads, f"{heads} query heads cannot share {kv_heads} key heads"
        )
        if (past_key is None) != (past_value is None):
            raise Error("past_key and past_value must be given together")
        if past_key is not None:
            past = require_rank(past_key, 4)[2]
            require_shape(past_key, (batch, kv_heads, past, size))
            require_shape(past_value, (batch, kv_heads, past, value_size))
            keys += past
        if nonpad_kv_seqlen is not None:
            if past_key is not None:
                raise Error("nonpad_kv_seqlen cannot be combined with past_key and past_value")
            require_dtype(nonpad_kv_seqlen, [ir.INT64])
            require_shape(nonpad_kv_seqlen, (batch,))
        if mask is not None:
            _check_mask(mask, (batch, heads, queries), keys)
        y = (
            (batch, queries, heads * value_size)
            if rank == 3
            else (batch, heads, queries, value_size)
        )
        return (
            # Before opset 25, inputs of rank 4 could state their head counts too.
            ir.TensorType(q.dtype, y if ranks or rank == 4 else None),
            ir.TensorType(q.dtype, (batch, kv_heads, keys, size)),
            ir.TensorType(v.dtype, (batch, kv_heads, keys, value_size)),
            ir.TensorType(q.dtype, (batch, heads, queries, keys)),
        )

    def _check_attributes(self) -> None:
        if (window := min(self.left_window_size, self.right_window_size)) < -1:
            raise Error(f"a window size must be -1 or more, not {window}")
        if not 0 <= self.softcap < math.inf:
            raise Error(f"softcap must be finite and not negative, but is {self.softcap}")
        if self.softmax_precision not in {None, *ir.FLOATS}:
            raise Error(f"softmax_precision must be a float type, not {self.softmax_precision}")

    def compute(
        self,
        q: ir.Array,
        k: ir.Array,
        v: ir.Array,
        mask: ir.Array | None = None,
        past_key: ir.Array | None = None,
        past_value: ir.Array | None = None,
        nonpad_kv_seqlen: ir.Array | None = None,
        *,
        outputs: int = 4,
    ) -> tuple[ir.Array, ...]:
        queries = split_heads(q, self.q_num_heads).astype(self.precision(q.dtype, v.dtype))
        k, v = split_heads(k, self.kv_num_heads), split_heads(v, self.kv_num_heads)
        positions = np.arange(queries.shape[2])[:, None]
        if past_key is not None and past_value is not None:
            k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
            positions += past_key.shape[2]
        queries *= max(queries.shape[3], 1) ** -0.5 if self.scale is None else self.scale
        scores = _grouped_product(queries, k.mT)
        bias = self._bias(scores, positions, mask, nonpad_kv_seqlen)
        stages = [scores]
        stages.append(self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores)
        stages.append(stages[1] if bias is None else stages[1] + bias)
        stages.append(weights := Softmax().compute(stages[2]))
        if bias is not None and (blind := np.all(bias == -np.inf, axis=-1, keepdims=True)).any():
            np.copyto(weights, 0, where=blind)
        y = _grouped_product(weights, v).astype(q.dtype, copy=False)
        results = pack_heads(y) if q.ndim == 3 else y, k, v
        if outputs < 4:
            return results
        return *results, stages[self.qk_matmul_output_mode].astype(q.dtype, copy=False)

    def formula(
        self,
        q: ir.Term,
        k: ir.Term,
        v: ir.Term,
        mask: ir.Term | None = None,
        past_key: ir.Term | None = None,
        past_value: ir.Term | None = None,
        lengths: ir.Term | None = None,
        *,
        node: ir.Node,
    ) -> list[ir.Term | None]:
        dtype = self.precision(q.dtype, v.dtype)
        queries = by_head(q, self.q_num_heads or 1).cast(dtype)
        k, v = (by_head(x, self.kv_num_heads or 1) for x in (k, v))
        if past_key and past_value:
            k, v = ir.concat([past_key, k], 2), ir.concat([past_value, v], 2)
        heads = queries.shape[1]
        keys, values = (repeat_heads(x.cast(dtype), 1, heads) for x in (k, v))
        scores = scaled_queries(queries, self.scale) @ keys.transpose(0, 1, 3, 2)
        capped = (
            (scores / self.softcap).apply(ops.Tanh()) * self.softcap if self.softcap else scores
        )
        bias = mask and _additive_term(mask, scores)
        visible = visible_keys(self, scores, past_key.shape[2] if past_key else 0, lengths)
        if visible is not None:
            bias = visible.where(bias or scores.constant(0), -np.inf)
        biased = capped + bias if bias else capped
        weights = biased.apply(ops.Softmax(axis=3))
        # Without these, each query sees at least the first key.
        if bias and (mask or lengths or self.reach[0] is not None):
            peak = bias.reduce(ops.ReduceMax, [-1], keepdims=True) if bias.rank else bias
            weights = peak.equals(-np.inf).where(0, weights)
        y = weights @ values
        y = packed(y) if q.rank == 3 else y
        results = y, k, v, (scores, capped, biased, weights)[self.qk_matmul_output_mode]
        pairs = zip(node.outputs, results, strict=False)
        return [result.cast(value.dtype) if value else None for value, result in pairs]

    def _bias(
        self, scores: ir.Array, positions: ir.Array, mask: ir.Array | None, lengths: ir.Array | None
    ) -> ir.Array | None:
        """What is added to the scores: the mask, and minus infinity for each hidden key."""
        keys = np.arange(scores.shape[3])
        conditions = []
        if lengths is not None:
            lengths = lengths.reshape(-1, 1, 1, 1)
            positions = positions + lengths - len(positions)
            conditions.append(keys < lengths)
        before, after = self.reach
        if before is not None:
            conditions.append(keys >= positions - before)
        if after is not None:
            conditions.append(keys <= positions + after)
        if mask is None and not conditions:
            return None
        bias = np.zeros((), scores.dtype) if mask is None else _additive(mask, scores)
        for visible in conditions:
            bias = np.where(visible, bias, -np.inf)
        return np.atleast_1d(bias)

    def macs(self, node: ir.Node) -> symbolic.Size:
        """Each element of the queries and of the result meets every key or value once."""
        queries, keys, past = node.inputs[0], node.inputs[1], node.input(4)
        length = keys.dims[-2] + (past.dims[-2] if past else 0)
        return (symbolic.product(queries.dims) + symbolic.product(node.outputs[0].dims)) * length


def _check_mask(mask: ir.Value, rows: ir.Shape, keys: symbolic.Size) -> None:
    require_dtype(mask, ir.NUMBERS | {ir.BOOL})
    if mask.shape:
        symbolic.require_at_most(
            mask.shape[-1], keys, f"{quote(mask.name)} covers more than {keys} keys"
        )
        require_broadcast_to(mask, (*rows, mask.shape[-1]))


def _additive(mask: ir.Array, scores: ir.Array) -> ir.Array:
    """The mask as numbers to add to `scores`. It hides the keys that it is too short for."""
    bias = (np.where(mask, 0, -np.inf) if mask.dtype == ir.BOOL else mask).astype(scores.dtype)
    if bias.ndim and (missing := scores.shape[3] - bias.shape[-1]):
        return np.pad(bias, [(0, 0)] * (bias.ndim - 1) + [(0, missing)], constant_values=-np.inf)
    return bias


def _grouped_product(a: ir.Array, b: ir.Array) -> ir.Array:
    """`a @ b`, where each head of `b` serves a run of neighboring heads of `a`."""
    batch, heads, rows, depth = a.shape
    groups = b.shape[1]
    stacked = a.reshape(batch, groups, heads // groups * rows, depth)
    return matmul(stacked, b.astype(a.dtype, copy=False)).reshape(batch, heads, rows, b.shape[3])


@frozen(kw_only=True)
class RotaryEmbedding(ir.Op):
    """Rotates pairs of each head's features by angles that depend on the position.

    One row of positions, or of cosines and sines, may serve the whole batch.
    """

    family = ir.Family.PRODUCT

    interleaved: bool = False
    num_heads: int | None = None
    rotary_embedding_dim: int = 0

    def canonical(self, x: ir.Value, *others: ir.Value | None) -> ir.Op:
        return evolve(self, num_heads=None) if len(x.shape or ()) == 4 else self

    def infer(
        self, x: ir.Value, cos: ir.Value, sin: ir.Value, position_ids: ir.Value | None = None
    ) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        result = ir.TensorType(same_dtype(x, cos, sin), x.shape)
        if self.rotary_embedding_dim < 0:
            raise Error(f"rotary_embedding_dim is negative: {self.rotary_embedding_dim}")
        if position_ids is not None:
            require_dtype(position_ids, [ir.INT64])
            require_positions(position_ids.known, require_rank(cos, 2)[0])
        if x.shape is None:
            return result
        batch, _, length, size = head_shape(x, len(x.shape), self.num_heads, "num_heads")
        rotated = self.rotary_embedding_dim or size
        symbolic.require_at_most(
            rotated, size, f"heads of size {size} have no {rotated} features to rotate"
        )
        symbolic.require_divisible(rotated, 2, f"{rotated} features cannot be rotated in pairs")
        if position_ids is None:
            table = (*require_rank(cos, 3)[:2], rotated // 2)
            require_broadcast_to(cos, (batch, length, rotated // 2))
        else:
            table = (require_rank(cos, 2)[0], rotated // 2)
            require_shape(position_ids, (require_rank(position_ids, 2)[0], length))
            require_broadcast_to(position_ids, (batch, length))
        require_shape(cos, table)
        require_shape(sin, table)
        return result

    def compute(
        self, x: ir.Array, cos: ir.Array, sin: ir.Array, position_ids: ir.Array | None = None
    ) -> ir.Array:
        if position_ids is not None:
            if (invalid := first_outside(position_ids, len(cos))) is not None:
                raise Error(f"the position {invalid} is out of range for {len(cos)} angles")
            cos, sin = cos[position_ids], sin[position_ids]
        cos, sin = ir.widen(cos)[:, None], ir.widen(sin)[:, None]
        y = x.astype(cos.dtype, order="C")
        heads, pairs = split_heads(y, self.num_heads), cos.shape[-1]
        if self.interleaved:
            real, imaginary = heads[..., 0 : 2 * pairs : 2], heads[..., 1 : 2 * pairs : 2]
        else:
            real, imaginary = heads[..., :pairs], heads[..., pairs : 2 * pairs]
        real[...], imaginary[...] = real * cos - imaginary * sin, real * sin + imaginary * cos
        return y.astype(x.dtype, copy=False)

    def formula(
        self, x: ir.Term, cos: ir.Term, sin: ir.Term, position_ids: ir.Term | None = None
    ) -> ir.Term:
        """Slices out the two features of each pair, and joins their rotations."""
        heads = (unpacked(x, self.num_heads) if self.num_heads and x.rank == 3 else x).widen()
        cos, sin = (
            (table.gather(position_ids) if position_ids else table).widen().unsqueeze(5 - x.rank)
            for table in (cos, sin)
        )
        pairs = cos.shape[3]
        rotated = 2 * pairs
        if self.interleaved:
            real, imaginary = heads.slice(3, 0, rotated, 2), heads.slice(3, 1, rotated, 2)
        else:
            real, imaginary = heads.slice(3, 0, pairs), heads.slice(3, pairs, rotated)
        parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
        if self.interleaved:
            parts = [
                ir.concat([part.unsqueeze(4) for part in parts], 4).reshape(
                    [*heads.shape[:3], rotated]
                )
            ]
        if not symbolic.is_equal(rotated, heads.shape[3]):
            parts.append(heads.slice(3, rotated, None))
        return ir.concat(parts, 3).reshape(x.shape).cast(x.dtype)


def _additive_term(mask: ir.Term, scores: ir.Term) -> ir.Term:
    """The mask as numbers to add to `scores`. It hides the keys that it is too short for."""
    bias = (
        mask.where(scores.constant(0), -np.inf)
        if mask.dtype == ir.BOOL
        else mask.cast(scores.dtype)
    )
    if not bias.rank or symbolic.is_equal(bias.shape[-1], scores.shape[3]):
        return bias
    none = [0] * bias.rank
    return bias.pad(none, [*none[1:], scores.shape[3] - bias.shape[-1]], -np.inf)


def visible_keys(
    op: Attention, scores: ir.Term, past: symbolic.Size, lengths: ir.Term | None
) -> ir.Term | None:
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
