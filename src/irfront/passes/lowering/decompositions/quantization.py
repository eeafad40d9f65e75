"""Rules for quantisation and for packed codes."""

import math

import numpy as np
from numpy.typing import ArrayLike

from irfront import ops
from irfront.ir.dtypes import FLOAT16, FLOAT32, INT32, INT64, UINT8, Array, is_integer, value_range
from irfront.ir.node import Node
from irfront.ops.kernels.gguf import FORMATS, Blocks
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import ceil_div


@formula(ops.QuantizeLinear)
def quantize_linear(
    op: ops.QuantizeLinear, x: Term, scale: Term, zero_point: Term | None = None, *, node: Node
) -> Term:
    dtype, precision = node.outputs[0].dtype, op.quotient_dtype(scale.dtype)
    y = (x.cast(precision) / _spread(op, scale.cast(precision), x)).widen()
    offset = None if zero_point is None else _spread(op, zero_point.cast(y.dtype), x)
    if not is_integer(dtype):
        # Subtracting the negative keeps -0.0, which adding a zero point of 0 would not.
        y = y if offset is None else y - (0 - offset)
        return y.apply(ops.Cast(dtype, saturate=op.saturate))
    y = y.apply(ops.Round())
    codes = y if offset is None else y + offset
    return codes.apply(ops.Clip(), *value_range(dtype)).cast(dtype)


@formula(ops.DequantizeLinear)
def dequantize_linear(
    op: ops.DequantizeLinear, x: Term, scale: Term, zero_point: Term | None = None, *, node: Node
) -> Term:
    y = x.cast(FLOAT32)
    if zero_point is not None:
        y = y - _spread(op, zero_point.cast(FLOAT32), x)
    return (y * _spread(op, scale.widen(), x)).cast(node.outputs[0].dtype)


def _spread(op: ops.QuantizeLinear | ops.DequantizeLinear, parameter: Term, x: Term) -> Term:
    """A scale or zero point in a form that broadcasts to `x`."""
    if op.block_size:
        return parameter.gather(x.arange(x.shape[op.axis]) / op.block_size, op.axis)
    if parameter.shape in ((), (1,)) or not 0 <= op.axis < x.rank:
        return parameter.reshape(())
    return parameter.unsqueeze(*range(1, x.rank - op.axis))


@formula(ops.DynamicQuantizeLinear)
def dynamic_quantize_linear(op: ops.DynamicQuantizeLinear, x: Term, *, outputs: int) -> list[Term]:
    low = x.apply(ops.ReduceMin(keepdims=False)).minimum(0)
    high = x.apply(ops.ReduceMax(keepdims=False)).maximum(0)
    scale = low.equals(high).where(1, (high - low) / 255)
    zero_point = (-low / scale).apply(ops.Round()).apply(ops.Clip(), 0, 255).cast(UINT8)
    return [x.apply(ops.QuantizeLinear(), scale, zero_point), scale, zero_point][:outputs]


@formula(ops.Pack)
def pack(op: ops.Pack, x: Term) -> Term:
    radix, count, width = op.grouping
    numbers = _from_digits(x.move_axis(op.axis, -1).cast(INT64), radix, count)
    words = _from_digits(_to_digits(numbers, 2, width), 2, 8 * op.output_type.itemsize)
    return words.cast(op.output_type).move_axis(-1, op.axis)


@formula(ops.Unpack)
def unpack(op: ops.Unpack, x: Term, count: Term) -> Term:
    radix, group_size, width = op.grouping
    bits = _to_digits(x.move_axis(op.axis, -1).cast(INT64), 2, 8 * x.dtype.itemsize)
    codes = _to_digits(_from_digits(bits, 2, width), radix, group_size).cast(UINT8)
    wanted = codes.apply(ops.Slice(), x.sizes([0]), count.reshape([1]), x.sizes([-1]))
    return wanted.move_axis(-1, op.axis)


def _from_digits(digits: Term, radix: int, count: int) -> Term:
    """Each `count` digits along the last axis as one number, the lowest digit first."""
    if count == 1:
        return digits
    *outer, size = digits.shape
    numbers = ceil_div(size, count)
    padded = digits.pad([0] * digits.rank, [*[0] * len(outer), numbers * count - size])
    return padded.reshape([*outer, numbers, count]) @ radix ** np.arange(count)


def _to_digits(numbers: Term, radix: int, count: int) -> Term:
    """The inverse of `_from_digits`."""
    if count == 1:
        return numbers
    *outer, size = numbers.shape
    digits = numbers.unsqueeze(-1) / radix ** np.arange(count) % radix
    return digits.reshape([*outer, size * count])


@formula(ops.DequantizePacked)
def dequantize_packed(op: ops.DequantizePacked, x: Term) -> Term:
    block = FORMATS[op.format]
    rows = x.reshape([math.prod(op.shape) // block.elements, block.nbytes])
    y: Term = block.decode(_TermBlocks(rows))
    return y.reshape(op.shape).cast(op.output_dtype)


class _TermBlocks(Blocks):
    def __init__(self, rows: Term) -> None:
        octets = rows.cast(INT32)
        following = concat([octets.slice(1, 1, None), octets.slice(1, 0, 1)], axis=1)
        self._pairs = octets + 256 * following

    def bits(self, start: Array, width: int) -> Term:
        shifted: Term = self._pairs.gather(start // 8, 1) / (1 << start % 8)
        return (shifted % (1 << width)).cast(FLOAT32)

    def lookup(self, table: ArrayLike, index: Term) -> Term:
        return index.constant(table, FLOAT32).gather(index.cast(INT32))

    def as_float(self, low: Term, high: Term | None = None) -> Term:
        if high is None:
            return low.cast(np.uint16).apply(ops.BitCast(FLOAT16)).widen()
        word = high.cast(INT64) * 2**16 + low.cast(INT64)
        return word.cast(np.uint32).apply(ops.BitCast(FLOAT32))
