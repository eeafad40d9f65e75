"""Reads the constant scales, zero points and operands of a quantized graph."""

from typing import Any

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.errors import NotApplicable, quote
from irfront.passes.integer.fixed_point import FixedPoint, compact
from irfront.passes.integer.narrow_floats import is_narrow
from irfront.passes.matching import producer


def constant_of(value: ir.Value) -> ir.Array | None:
    """The numbers of a constant, dequantized if it is quantized."""
    while copy := producer(value, ops.Identity):  # PyTorch exports equal weights this way.
        value = copy.inputs[0]
    cast = producer(value, ops.Cast) if value.dtype in ir.FLOATS else None
    node = producer(cast.inputs[0] if cast else value, ops.DequantizeLinear)
    if node and (codes := constant_of(node.inputs[0])) is not None:
        scale, zero_point = parameters(node)
        real = np.asarray((codes - zero_point) * scale)
        for dtype in filter(is_narrow, (node.outputs[0].dtype, value.dtype)):
            with np.errstate(over="ignore"):
                real = real.astype(ir.FLOAT32).astype(dtype).astype(ir.FLOAT64)
        return real
    array = value.known if value.data is None else value.data.peek()
    return None if array is None else array.astype(ir.FLOAT64)


def required_constant(value: ir.Value) -> ir.Array:
    """Like `constant_of`, for an operand that has to be constant and finite."""
    array = constant_of(value)
    if array is None or not np.isfinite(array).all():
        raise NotApplicable(f"{quote(value.name)} is not a finite constant")
    return array


def parameters(node: ir.Node[Any]) -> tuple[ir.Array, ir.Array]:
    """The scale and zero point of a QuantizeLinear or DequantizeLinear, shaped to broadcast."""
    x, given = node.inputs[0], node.input(2)
    codes = node.outputs[0] if isinstance(node.op, ops.QuantizeLinear) else x
    if node.op.block_size or not ir.is_integer(codes.dtype):
        raise NotApplicable("only integers with a scale for each tensor or channel are converted")
    scale, zero_point = (
        array.reshape(-1, *[1] * (len(x.dims) - node.op.axis - 1)) if array.ndim else array
        for array in map(compact, (required_constant(node.inputs[1]), _zero_point(given)))
    )
    return scale, zero_point.astype(ir.INT64)


def dequantized(x: ir.Term, scale: ir.Array, zero_point: ir.Array) -> FixedPoint:
    """The real numbers that the integers `x` stand for."""
    if x.dtype == ir.BOOL:
        return FixedPoint(x.cast(ir.INT8), scale, zero_point, 255)
    if not ir.is_integer(x.dtype) or (x.dtype.itemsize > 2 and x.dtype != ir.INT32):
        raise NotApplicable(f"{quote(x.value.name)} does not hold codes")
    limits = ml_dtypes.iinfo(x.dtype)
    low, high = int(limits.min), int(limits.max)
    if x.dtype == ir.INT32 and (known := constant_of(x.value)) is not None:
        low, high = known.min(initial=0), known.max(initial=0)
    bound = np.maximum(high - zero_point, zero_point - low)
    return FixedPoint(
        x.cast(ir.INT8) if x.dtype in ir.NARROW_INTEGERS else x, scale, zero_point, bound
    )


def quantize(real: ir.Array, scale: ir.Array, zero_point: ir.Array) -> ir.Array:
    """What QuantizeLinear makes of constants, for one scale and zero point."""
    with np.errstate(all="ignore"):
        operands = (np.asarray(real, np.float32), np.asarray(scale, np.float32), zero_point)
        return ops.QuantizeLinear().compute(*operands)


def _zero_point(value: ir.Value | None) -> ir.Array:
    return np.zeros(()) if value is None else required_constant(value)
