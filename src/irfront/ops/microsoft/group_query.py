"""The attention of decoders: grouped heads, rotary positions and a cache, in one operator."""

from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.heads import by_head, packed
from irfront.ops.microsoft.attention import column_blocks
from irfront.ops.microsoft.base import Contrib, dims, refuse, require_shape, scalar
from irfront.ops.type_rules.checks import require_dtype

__all__ = ["GroupQueryAttention"]

_Quantization = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]


class FullCache:
    """Row `i` of `capacity` holds position `i`. Each sequence has `held` tokens before the step."""

    def __init__(self, capacity: symbolic.Size, held: ir.Term) -> None:
        self._held = held
        self.positions = held.arange(capacity)
        """The position of the token in each row that the queries read."""
        self._is_past = self.positions.unsqueeze(1) < held.unsqueeze(1, 2, 3)

    def update(self, past: ir.Term, new: ir.Term) -> tuple[ir.Term, ir.Term]:
        """The rows that the queries read, and the present cache."""
        present = self._is_past.where(_resized(past, 2, self.positions.shape[0]), 0)
        if not symbolic.is_equal(new.shape[2], 0):
            present = present.apply(ops.TensorScatter(axis=2), new, self._held)
        return present, present

    def columns(self, x: ir.Term) -> ir.Term:
        """From a column for each position to one for each row that the queries read."""
        return _resized(x, 3, self.positions.shape[0])


class SlidingCache:
    """Holds the latest tokens from row 0 on. When it is full, it drops all but the last window."""

    def __init__(
        self,
        capacity: symbolic.Size,
        window: int,
        held: ir.Term,
        news: symbolic.Size,
        ends: ir.Term,
    ) -> None:
        stride = capacity - window + 1

        def dropped(count: ir.Term) -> ir.Term:
            return ((count - capacity).maximum(0) + (stride - 1)) / stride * stride

        held, ends, rows = held.unsqueeze(1), ends.unsqueeze(1), held.arange(capacity)
        before, after = dropped(held) + rows, dropped(ends) + rows
        # Unused rows get a position that no query sees.
        positions = ir.concat([(before < held).where(before, ends), held + held.arange(news)], 1)
        self.positions = positions.unsqueeze(1, 2)
        self._was_used = (before < held).unsqueeze(1, 3)
        self._is_used = (after < ends).unsqueeze(1, 3)
        sources = (after < held).where(after - dropped(held), after - held + capacity)
        self._sources = self._is_used.where(sources.unsqueeze(1, 3), 0)

    def update(self, past: ir.Term, new: ir.Term) -> tuple[ir.Term, ir.Term]:
        """The rows that the queries read, and the present cache."""
        rows = ir.concat([self._was_used.where(past, 0), new], 2)  # Unused rows may hold NaN.
        sources = self._sources.expand([new.shape[1], 1, new.shape[3]])
        return rows, self._is_used.where(rows.apply(ops.GatherElements(axis=2), sources), 0)

    def columns(self, x: ir.Term) -> ir.Term:
        """From a column for each position to one for each row that the queries read."""
        indices = self.positions.minimum(x.size(x.shape[3] - 1)).expand([*x.shape[1:3], 1])
        return x.expand([indices.shape[0], 1, 1, 1]).apply(ops.GatherElements(axis=3), indices)


@frozen(kw_only=True)
class GroupQueryAttention(Contrib):
    """Causal attention in which several query heads share a head of keys and values.

    After this step, sequence `i` has `seqlens_k[i] + 1` tokens, which start at row 0 of the cache.
    The present cache has `max(past, total_sequence_length)` rows, so it either grows or is of a
    fixed size. With `sliding_window_cache` it keeps its size, and drops the oldest tokens. Unused
    rows are 0. Keys and values of length 0 share another layer's cache.
    """

    traits = ir.Trait.CONTRACTION
    input_roles = {"attention_bias": ir.InputRole.LOGITS}
    family = ir.Family.PRODUCT

    causal: bool = True
    do_rotary: bool = False
    k_norm_epsilon: float | None = None
    k_quant_type: _Quantization = "NONE"
    kv_cache_bit_width: int = 0
    kv_num_heads: int
    local_window_size: int = -1
    num_heads: int
    q_norm_epsilon: float | None = None
    qk_norm_epsilon: float = 1e-6
    qk_output: Literal[0, 1, 2] = 0
    rotary_interleaved: bool = False
    scale: float | None = None
    sliding_window_cache: bool = False
    smooth_softmax: int = -1
    softcap: float = 0.0
    v_quant_type: _Quantization = "NONE"

    def formula(
        self,
        query: ir.Term,
        key: ir.Term | None,
        value: ir.Term | None,
        past_key: ir.Term | None,
        past_value: ir.Term | None,
        seqlens_k: ir.Term,
        total_sequence_length: ir.Term,
        cos: ir.Term | None = None,
        sin: ir.Term | None = None,
        position_ids: ir.Term | None = None,
        attention_bias: ir.Term | None = None,
        head_sink: ir.Term | None = None,
        k_scale: ir.Term | None = None,
        v_scale: ir.Term | None = None,
        q_norm_weight: ir.Term | None = None,
        k_norm_weight: ir.Term | None = None,
        query_seqlens: ir.Term | None = None,
        *,
        outputs: int = 3,
    ) -> list[ir.Term]:
        refuse(
            k_quant_type=self.k_quant_type != "NONE",
            v_quant_type=self.v_quant_type != "NONE",
            kv_cache_bit_width=self.kv_cache_bit_width,
            k_scale=k_scale,
            v_scale=v_scale,
        )
        for names, one, other in (
            ("key and value", key, value),
            ("past_key and past_value", past_key, past_value),
            ("q_norm_weight and k_norm_weight", q_norm_weight, k_norm_weight),
        ):
            if (one is None) != (other is None):
                raise Error(f"{names} must be given together")
        q, k, v = self._heads(query, key, value)
        q = self._normalized(q, q_norm_weight, self.q_norm_epsilon)
        k = self._normalized(k, k_norm_weight, self.k_norm_epsilon)
        batch, _, length, _ = q.shape
        is_shared = symbolic.is_equal(k.shape[2], 0)
        if not is_shared:
            symbolic.require_equal(
                k.shape[2], length, "there must be a key for each query, or none"
            )

        total = _as_size(total_sequence_length)
        ends = _per_sequence(seqlens_k, batch) + 1
        news = _per_sequence(query_seqlens, batch) if query_seqlens else length
        starts = (ends - news).maximum(0)
        positions = starts.unsqueeze(1) + q.arange(length)
        if (
            position_ids and not query_seqlens
        ):  # The positions of a prompt count up from its first one.
            counted = position_ids.gather(0).gather(0) + q.arange(length)
            position_ids = q.size(total).equals(length).where(counted, position_ids)
        if self.do_rotary:
            q = self._rotated(q, cos, sin, position_ids or positions)
            k = k if is_shared else self._rotated(k, cos, sin, position_ids or positions)

        past_key, past_value = past_key or _resized(k, 2, 0), past_value or _resized(v, 2, 0)
        past, held = dims(past_key, 4)[2], ends if is_shared else starts
        for old in (past_key, past_value):
            require_shape(old, batch, self.kv_num_heads, past, q.shape[3])
        cache = self._cache(past, k.shape[2], total, held, ends)
        (k, present_key), (v, present_value) = (
            cache.update(past_key, k),
            cache.update(past_value, v),
        )

        bias = self._visible(cache.positions, positions.unsqueeze(1, 3), ends.unsqueeze(1, 2, 3))
        if attention_bias:
            require_shape(attention_bias, *dims(attention_bias, 4)[:2], length, total)
            bias = bias.where(cache.columns(attention_bias), -np.inf)
        y, *scores = self._attend(q, k, v, bias, head_sink, with_scores=outputs > 3)
        return [packed(y), present_key, present_value, *(_resized(s, 3, total) for s in scores)]

    def _cache(
        self,
        past: symbolic.Size,
        news: symbolic.Size,
        total: symbolic.Size,
        held: ir.Term,
        ends: ir.Term,
    ) -> FullCache | SlidingCache:
        if not self.sliding_window_cache:
            symbolic.require_at_most(total, past + news, "total_sequence_length exceeds the cache")
            return FullCache(symbolic.maximum(past, total), held)
        window = self.local_window_size
        symbolic.require_at_most(1, window, "sliding_window_cache needs a local_window_size")
        symbolic.require_at_most(window, past, "the cache must hold a whole window")
        return SlidingCache(past, window, held, news, ends)

    def _heads(self, query: ir.Term, key: ir.Term | None, value: ir.Term | None) -> list[ir.Term]:
        counts = self.num_heads, self.kv_num_heads, self.kv_num_heads
        if key and value:
            parts = [query, key, value]
        else:
            size = dims(query, 3)[2] // max(sum(counts), 1)
            parts = column_blocks(query, *(count * size for count in counts))
        for part in parts:
            dims(part, 3)
        return list(map(by_head, parts, counts))

    def _normalized(self, x: ir.Term, weight: ir.Term | None, epsilon: float | None) -> ir.Term:
        if weight is None:
            return x
        return x.apply(ops.RMSNormalization(epsilon=epsilon or self.qk_norm_epsilon), weight)

    def _rotated(
        self, x: ir.Term, cos: ir.Term | None, sin: ir.Term | None, positions: ir.Term
    ) -> ir.Term:
        if cos is None or sin is None:
            raise Error("do_rotary needs cos and sin")
        rotated, size = 2 * dims(cos, 2)[1], x.shape[3]
        if not isinstance(rotated, int):
            symbolic.require_at_most(rotated, size, "the tables are wider than the head")
            symbolic.assume_at_most(
                size, rotated, "tables of a symbolic width must cover the whole head"
            )
            rotated = 0
        op = ops.RotaryEmbedding(interleaved=self.rotary_interleaved, rotary_embedding_dim=rotated)
        return x.apply(op, cos, sin, positions)

    def _visible(self, keys: ir.Term, positions: ir.Term, ends: ir.Term) -> ir.Term:
        """Which keys, given by their positions, the query at each position sees."""
        visible = keys < ends
        if self.causal:
            visible &= keys <= positions
        if self.local_window_size >= 0:
            if not self.causal:
                raise Error("local_window_size needs causal attention")
            visible &= keys > positions - self.local_window_size
        return visible

    def _attend(
        self,
        q: ir.Term,
        k: ir.Term,
        v: ir.Term,
        bias: ir.Term,
        sink: ir.Term | None,
        *,
        with_scores: bool,
    ) -> list[ir.Term]:
        refuse(qk_output=with_scores and (self.qk_output != 2 or self.sliding_window_cache))
        op = ops.Attention(
            scale=self.scale or None,
            softcap=self.softcap,
            qk_matmul_output_mode=3 if with_scores else 0,
        )
        if sink or self.smooth_softmax == 1:
            # The sink is one more key, whose score is its bias and whose value is 0.
            require_shape(sink, self.num_heads)
            k, v = (_resized(x, 2, x.shape[2] + 1) for x in (k, v))
            sinks = sink.unsqueeze(1, 2) if sink else q.like(0)
            bias = bias.where(q.like(0), -np.inf) if bias.dtype == ir.BOOL else bias
            outer = q.shape[:3]
            bias = ir.concat([bias.expand([*outer, 1]), sinks.expand([*outer, 1])], 3)
        return q.apply_many(op, k, v, bias, outputs=4 if with_scores else 1)[::3]


def _per_sequence(counts: ir.Term, batch: symbolic.Size) -> ir.Term:
    """Older exporters give `counts` a second axis."""
    require_dtype(counts.value, [ir.INT32])
    return counts.reshape([batch]).cast(ir.INT64)


def _as_size(count: ir.Term) -> symbolic.Size:
    """The number in `count`, as a new symbol if it depends on data."""
    require_dtype(count.value, [ir.INT32])
    return count.arange(scalar(count).cast(ir.INT64)).shape[0]


def _resized(x: ir.Term, axis: int, size: symbolic.Size) -> ir.Term:
    """`x` cut or padded with zeros at the end of `axis`."""
    if symbolic.is_equal(x.shape[axis], size):
        return x
    growth = x.sizes([size]) - x.sizes([x.shape[axis]])
    return x.apply(ops.Pad(), ir.concat([x.sizes([0]), growth]), None, x.sizes([axis]))
