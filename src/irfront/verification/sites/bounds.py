"""Finds the conditions that can fall only one way, such as `Softmax(x) < 0`."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.errors import Error
from irfront.verification.guards import is_guard

_MAX_DEPTH = 8
_MAX_CONSTANT = 2**24


class _Bounds(NamedTuple):
    """The numbers that a value can hold."""

    low: float
    high: float
    has_nan: bool


def has_constant_result(node: ir.Node) -> bool:
    """Whether the bounds of its operand settle the result of `node`."""
    if (x := _only_operand(node)) is None:
        return False
    try:
        bounds = _bounds(x, _MAX_DEPTH)
        results = _results(node, x, bounds._replace(has_nan=bounds.has_nan and is_guard(node)))
    except Error:  # A node refuses some of the samples.
        return False
    return len(np.unique(results)) == 1


def _bounds(value: ir.Value, depth: int) -> _Bounds:
    if value.data is not None and value.data.size <= _MAX_CONSTANT:
        return _bounds_of(value.data.peek())
    low, high = ir.value_range(value.dtype)
    anything = _Bounds(low, high, ir.is_float(value.dtype))
    if not (node := value.producer) or not node.inputs or not depth:
        return anything
    op, first = node.op, node.inputs[0]
    if ir.is_a(op, ops.ArgMax, ops.ArgMin, ops.NonZero):
        return anything._replace(low=0)
    if ir.is_a(op, ops.Softmax):
        return _Bounds(0, 1, True)
    if not _is_real(first):
        return anything
    if ir.Trait.RESHAPE in op.traits or ir.is_a(op, ops.Transpose, ops.Gather, ops.Slice):
        return _bounds(first, depth - 1)
    if ir.is_a(op, ops.ReduceSum, ops.ReduceMean) and ir.is_float(value.dtype):
        return anything._replace(low=0) if _bounds(first, depth - 1).low >= 0 else anything
    if ir.is_a(op, ops.Where) and (test := first.producer) and ir.is_a(test.op, ops.IsNaN):
        is_cleared = test.inputs[0] is node.inputs[2]
        return anything._replace(has_nan=not is_cleared or _bounds(node.inputs[1], 0).has_nan)
    # Samples say little about a function with steps or many poles, or one that wraps around.
    has_steps = ir.Trait.DISCONTINUOUS in op.traits or ir.is_a(op, ops.Tan)
    is_smooth = ir.is_float(value.dtype) and not has_steps
    if is_smooth and (x := _only_operand(node)):
        return _bounds_of(_results(node, x, _bounds(x, depth - 1)))
    return anything


def _bounds_of(array: ir.Array) -> _Bounds:
    x = array.astype(float)
    numbers = x[x == x]
    low, high = (numbers.min(), numbers.max()) if numbers.size else (-np.inf, np.inf)
    return _Bounds(low, high, numbers.size < x.size)


def _results(node: ir.Node, operand: ir.Value, bounds: _Bounds) -> ir.Array:
    """What `node` gives for samples of its operand, which include its own constants."""
    is_float = ir.is_float(operand.dtype)
    largest = float(ml_dtypes.finfo(operand.dtype).max) / 2 if is_float else 2.0**62
    large = np.geomspace(1 / largest, largest, 200)
    constants = [v.known.astype(float).ravel() for v in node.inputs if v and v.known is not None]
    ends = [np.inf, -np.inf] if is_float else []
    low, high = np.clip(bounds[:2], -largest / 2, largest / 2)
    within = np.linspace(low, high, 4001)
    grid = np.concatenate([np.linspace(-10, 10, 4001), within, large, -large, ends, *constants])
    points = np.append(np.clip(grid, bounds.low, bounds.high), [np.nan] * bounds.has_nan)
    with np.errstate(all="ignore"):
        x = points.astype(operand.dtype)
        arguments = [x if v is operand else v and np.reshape(v.known, ()) for v in node.inputs]  # type: ignore[arg-type]
        result: ir.Array = ir.call_kernel(node.op, arguments, outputs=1)[0]
    return result


def _only_operand(node: ir.Node) -> ir.Value | None:
    """The operand of an elementwise node whose other operands are single numbers."""
    varying = {v for v in node.inputs if v and (v.known is None or v.known.size != 1)}
    is_simple = ir.Trait.ELEMENTWISE in node.op.traits and node.is_pure and len(varying) == 1
    return varying.pop() if is_simple and all(_is_real(v) for v in node.inputs if v) else None


def _is_real(value: ir.Value | None) -> bool:
    is_tensor = value is not None and isinstance(value.type, ir.TensorType)
    return is_tensor and value.dtype in (*ir.FLOATS, *ir.INTEGERS, ir.BOOL)  # type: ignore[union-attr]
