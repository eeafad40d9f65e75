"""Multi-head attention in its forms, and rotary embeddings."""

from itertools import accumulate, pairwise
from typing import Literal

import ml_dtypes
import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.heads import by_head, packed
from irfront.ops.microsoft.base import Contrib, dims, plus, refuse, require_shape, scalar
from irfront.ops.microsoft.integer_products import integer_product
from irfront.ops.type_rules.checks import require_broadcast_to, require_dtype

__all__ = ["Attention", "MRotaryEmbedding", "MultiHeadAttention", "QAttention", "RotaryEmbedding"]


def column_blocks(x: ir.Term, *widths: symbolic.Size) -> list[ir.Term]:
    """`x` cut along its last axis into parts of these widths."""
    symbolic.require_equal(
        x.shape[-1], sum(widths), f"{quote(x.value.name)} must be {sum(widths)} wide"
    )
    return [x.slice(-1, *span) for span in pairwise(accumulate(widths, initial=0))]


@frozen(kw_only=True)
class _MultiHead(Contrib):
    """Masks add `mask_filter_value`, so masking every key has the effect of masking none."""

    traits = ir.Trait.CONTRACTION
    input_roles = {"attention_bias": ir.InputRole.LOGITS}
    family = ir.Family.PRODUCT

    mask_filter_value: float = -10000.0
    num_heads: int
    scale: float | None = None
    unidirectional: bool = False

    def _attend(
        self,
        qkv: list[ir.Term],
        mask: ir.Term | None,
        bias: ir.Term | None,
        past_key: ir.Term | None,
        past_value: ir.Term | None,
        outputs: int,
    ) -> list[ir.Term]:
        """The output, the present keys and values, and the scores."""
        q, k, v = (by_head(x, self.num_heads) for x in qkv)
        batch, _, queries, _ = dims(q, 4)
        require_shape(k, batch, self.num_heads, *dims(k, 4)[2:])
        past = dims(past_key, 4)[2] if past_key else 0
        keys = past + k.shape[2]
        is_causal = self.unidirectional and not symbolic.is_equal(queries, 1)
        if is_causal:
            symbolic.require_equal(
                queries, k.shape[2], "unidirectional needs as many keys as queries"
            )
        if bias:
            require_shape(bias, *dims(bias, 4)[:2], queries, keys)
        if mask:
            visible = _visible(mask, batch, queries, keys)
            if is_causal and self.mask_filter_value <= _lowest(ir.FLOAT32):
                # ONNX Runtime's causal mask uses this number too, so later keys count as masked.
                visible &= q.arange(keys) <= (q.arange(queries) + q.size(past)).unsqueeze(1)
                is_causal = False
            # Its standard Attention would take the lowest number for minus infinity.
            fill = max(self.mask_filter_value, _lowest(q.dtype) * (1 - ir.epsilon(q.dtype)))
            hidden = visible.where(q.like(0), fill)
            bias = hidden + bias if bias else hidden
        op = ops.Attention(
            is_causal=is_causal,
            scale=self.scale or None,
            qk_matmul_output_mode=2 if outputs > 3 else 0,
        )
        y, *others = q.apply_many(op, k, v, bias, past_key, past_value, outputs=outputs)
        if is_causal and outputs > 3:  # ONNX Runtime hides later keys with a finite number.
            others[2] = others[2].maximum(_lowest(q.dtype))
        return [packed(y), *others]

    def _attend_to_self(
        self,
        projected: ir.Term,
        widths: tuple[int, ...] | None,
        mask: ir.Term | None,
        past: ir.Term | None,
        bias: ir.Term | None,
        outputs: int,
    ) -> list[ir.Term]:
        """For queries, keys and values that lie side by side, and one cache for keys and values."""
        qkv = column_blocks(projected, *widths or [dims(projected, 3)[2] // 3] * 3)
        if past:
            require_shape(past, 2, *dims(past, 5)[1:])
        past_key, past_value = (past and past.gather(k) for k in (0, 1))
        y, *cache = self._attend(qkv, mask, bias, past_key, past_value, 3 if outputs > 1 else 1)
        return [y, ir.concat([part.unsqueeze(0) for part in cache])] if cache else [y]


def _lowest(dtype: ir.DType) -> float:
    return float(ml_dtypes.finfo(dtype).min)


def _visible(
    mask: ir.Term, batch: symbolic.Size, queries: symbolic.Size, keys: symbolic.Size
) -> ir.Term:
    """Which keys `mask` leaves to each query, with an axis for the heads."""
    require_dtype(mask.value, [ir.INT32])
    if mask.rank == 1:
        return _within_spans(mask, batch, keys).unsqueeze(1, 2)
    if mask.rank == 3:
        require_shape(mask, batch, queries, keys)
        return (mask > 0).unsqueeze(1)
    if dims(mask, 2)[1] == 1:  # a placeholder, which hides nothing
        require_broadcast_to(mask.value, (batch, 1))
        return mask.constant(True, bool).expand([1, 1, 1, keys])
    require_shape(mask, batch, keys)
    return (mask > 0).unsqueeze(1, 2)


def _within_spans(mask: ir.Term, batch: symbolic.Size, keys: symbolic.Size) -> ir.Term:
    """The vector `mask` holds an end for each sequence. At twice that size, the starts follow."""
    (size,) = mask.shape
    problem = f"{quote(mask.value.name)} must have {batch}, {2 * batch} or {3 * batch + 2} elements"
    if all(
        symbolic.is_equal(size, allowed) is False for allowed in (batch, 2 * batch, 3 * batch + 2)
    ):
        raise Error(problem)
    symbolic.require_at_most(batch, size, problem)
    positions = mask.arange(keys).cast(ir.INT32)
    visible = positions < mask.slice(0, 0, batch).unsqueeze(1)
    if symbolic.is_equal(size, batch) or symbolic.is_equal(size, 2 * batch) is False:
        return visible
    starts = mask.size(size).equals(2 * batch).where(mask.slice(0, size - batch, None), 0)
    return visible & (positions >= starts.unsqueeze(1))


@frozen(kw_only=True)
class Attention(_MultiHead):
    """Self-attention, with the projection of the input to queries, keys and values."""

    do_rotary: bool = False
    past_present_share_buffer: bool = False
    qkv_hidden_sizes: tuple[int, ...] | None = None
    rotary_embedding_dim: int = 0

    def formula(
        self,
        x: ir.Term,
        weights: ir.Term,
        bias: ir.Term | None = None,
        mask_index: ir.Term | None = None,
        past: ir.Term | None = None,
        attention_bias: ir.Term | None = None,
        past_sequence_length: ir.Term | None = None,
        *,
        outputs: int = 1,
    ) -> list[ir.Term]:
        refuse(
            do_rotary=self.do_rotary,
            past_present_share_buffer=self.past_present_share_buffer,
            past_sequence_length=past_sequence_length,
        )
        widths = self.qkv_hidden_sizes
        if widths and len(widths) != 3:
            raise Error(f"qkv_hidden_sizes must have 3 entries, but is {list(widths)}")
        dims(x, 3), dims(weights, 2)
        projected = plus(x @ weights, bias)
        return self._attend_to_self(projected, widths, mask_index, past, attention_bias, outputs)


@frozen(kw_only=True)
class QAttention(_MultiHead):
    """Attention whose input and weights are quantized."""

    do_rotary: bool = False
    past_present_share_buffer: bool = False

    def formula(
        self,
        x: ir.Term,
        weights: ir.Term,
        bias: ir.Term,
        x_scale: ir.Term,
        weight_scale: ir.Term,
        mask_index: ir.Term | None = None,
        x_zero_point: ir.Term | None = None,
        weight_zero_point: ir.Term | None = None,
        past: ir.Term | None = None,
        *,
        outputs: int = 1,
    ) -> list[ir.Term]:
        refuse(do_rotary=self.do_rotary, past_present_share_buffer=self.past_present_share_buffer)
        dims(x, 3), dims(weights, 2)
        projected = integer_product(
            x, weights, scalar(x_scale), weight_scale, x_zero_point, weight_zero_point, bias
        )
        return self._attend_to_self(projected, None, mask_index, past, None, outputs)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        x, weights, _, x_scale, weight_scale = node.inputs[:5]
        return [
            ir.Quantization(x, x_scale, node.input(6)),
            ir.Quantization(weights, weight_scale, node.input(7), -1),
        ]


@frozen(kw_only=True)
class MultiHeadAttention(_MultiHead):
    """Self- or cross-attention on inputs that are projected already, except for `bias`.

    Keys and values of rank 4 come from a cache, so they hold their bias already.
    """

    def formula(
        self,
        query: ir.Term,
        key: ir.Term | None = None,
        value: ir.Term | None = None,
        bias: ir.Term | None = None,
        key_padding_mask: ir.Term | None = None,
        attention_bias: ir.Term | None = None,
        past_key: ir.Term | None = None,
        past_value: ir.Term | None = None,
        past_sequence_length: ir.Term | None = None,
        cache_indirection: ir.Term | None = None,
        *,
        outputs: int = 1,
    ) -> list[ir.Term]:
        refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
        if key is None:
            qkv = self._unstacked(query, 3)
        else:
            qkv = [query, key, value] if value else [query, *self._unstacked(key, 2)]
        if bias:
            width = dims(qkv[0], 3)[2]
            parts = column_blocks(bias, width, width, dims(bias, 1)[0] - 2 * width)
            qkv = [x if x.rank == 4 else plus(x, own) for x, own in zip(qkv, parts, strict=True)]
        return self._attend(qkv, key_padding_mask, attention_bias, past_key, past_value, outputs)

    def _unstacked(self, x: ir.Term, count: int) -> list[ir.Term]:
        batch, length, _, _, size = dims(x, 5)
        require_shape(x, batch, length, self.num_heads, count, size)
        shape = [batch, length, self.num_heads * size]
        return [x.gather(k, axis=3).reshape(shape) for k in range(count)]


@frozen(kw_only=True)
class _Rotary(Contrib):
    family = ir.Family.ELEMENTWISE

    interleaved: bool = False
    is_packed_batching: bool = False
    num_heads: int = 0
    rotary_embedding_dim: int = 0
    scale: float = 1.0

    def _heads(self, x: ir.Term, cos: ir.Term) -> ir.Term:
        refuse(is_packed_batching=self.is_packed_batching, scale=self.scale != 1)
        if x.rank == 4:
            return x
        # If the rotated size is not given, the tables give the head size.
        width, size = dims(x, 3)[2], 2 * dims(cos, 2)[1]
        if self.rotary_embedding_dim:
            return by_head(x, self.num_heads)
        symbolic.require_at_most(1, size, "the tables are empty")
        symbolic.require_divisible(width, size, f"the input does not divide into heads of {size}")
        return by_head(x, width // size)

    def _rotated(self, heads: ir.Term, rank: int, *operands: ir.Term) -> ir.Term:
        rotated = self.rotary_embedding_dim
        op = ops.RotaryEmbedding(interleaved=self.interleaved, rotary_embedding_dim=rotated)
        y = heads.apply(op, *operands)
        return y if rank == 4 else packed(y)


@frozen(kw_only=True)
class RotaryEmbedding(_Rotary):
    """The standard RotaryEmbedding. A single position is that of the first token."""

    def formula(self, x: ir.Term, position_ids: ir.Term, cos: ir.Term, sin: ir.Term) -> ir.Term:
        heads = self._heads(x, cos)
        if position_ids.rank < 2:
            position_ids = (scalar(position_ids) + x.arange(heads.shape[2])).unsqueeze(0)
        return self._rotated(heads, x.rank, cos, sin, position_ids)


@frozen(kw_only=True)
class MRotaryEmbedding(_Rotary):
    """RotaryEmbedding with three positions for each token: in time, height and width.

    `mrope_section` says how many columns of the tables each position picks the row of. These
    columns lie side by side (`mrope_layout=0`), or take turns (1).
    """

    mrope_layout: Literal[0, 1] = 0
    mrope_section: tuple[int, ...]

    def formula(self, x: ir.Term, position_ids: ir.Term, cos: ir.Term, sin: ir.Term) -> ir.Term:
        sections, half = self.mrope_section, sum(self.mrope_section)
        if len(sections) != 3 or min(sections) < 0:
            raise Error(f"mrope_section must be 3 sizes, not {list(sections)}")
        heads = self._heads(x, cos)
        batch, _, length, size = heads.shape
        problem = f"mrope_section must add up to half of the rotated size, not to {half}"
        symbolic.require_equal(2 * half, self.rotary_embedding_dim or size, problem)
        require_shape(position_ids, 3, batch, length)
        columns = x.arange(half)
        if self.mrope_layout:
            turns = columns % 3
            sources = (columns / 3 < columns.constant(sections).gather(turns)).where(turns, 0)
        else:
            sources = (columns.unsqueeze(1) >= np.cumsum(sections)).cast(ir.INT64).sum(1)
        rows = position_ids.reshape([3, batch * length]).gather(sources).transpose(1, 0)
        tables = (table.apply(ops.GatherElements(axis=0), rows) for table in (cos, sin))
        return self._rotated(heads, x.rank, *(t.reshape([batch, length, half]) for t in tables))
