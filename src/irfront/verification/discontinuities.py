"""Operators at which a rounding error in the input can make a large difference in the output."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.verification.tolerance import is_float_tensor, is_inexact, typical_magnitude

_EDGE_ULPS = 16
"""An input within this many rounding errors of a step may fall on either side of it."""
MAX_FLIPS = 0.01
"""The fraction of a tensor's elements that may fall on the other side of a step."""


def is_discontinuous(node: ir.Node) -> bool:
    """Whether `node`, its formula or one of its subgraphs is discontinuous in a float input."""
    if _has_steps(node):
        return True
    inner = [ir.expansion(node)] if node.op.is_composite else node.op.bodies.values()
    return any(is_discontinuous(each) for graph in inner for each in graph.nodes)


def is_exact_step(node: ir.Node) -> bool:
    """Whether `node` is discontinuous but does no arithmetic, so that it cannot round."""
    quantizes = ir.Trait.CONVERSION in node.op.traits and not ir.is_a(
        node.op, ops.Cast, ops.CastLike
    )
    return _has_steps(node) and ir.is_standard(type(node.op)) and not quantizes


def is_rounding_cast(node: ir.Node) -> bool:
    """Whether `node` casts to a float type of 16 bits or more."""
    return ir.is_a(node.op, ops.Cast, ops.CastLike) and node.outputs[0].dtype in ir.FLOATS


def quantized_values(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """The integers of at most 16 bits that stand for real numbers.

    They are computed from floats, such as a scale, or from other quantized values.
    """
    found: set[ir.Value] = set()
    for node in nodes:
        scales = any(map(is_float_tensor, node.inputs)) and not is_exact_step(node)
        if scales or not found.isdisjoint(node.inputs):
            tensors = (v for v in node.outputs if v and isinstance(v.type, ir.TensorType))
            found.update(v for v in tensors if ir.is_integer(v.dtype) and v.dtype.itemsize <= 2)
    return found


def is_near_miss(node: ir.Node, arguments: Sequence[Any], result: ir.Array, other: Any) -> bool:
    """Whether `other` differs from `result` only in a few elements whose input is next to a step.

    `result` is the first output of `node` on `arguments`.
    """
    x, *others = arguments
    if node.op.bodies or not node.is_pure or not is_inexact(x):
        return False
    if not isinstance(other, np.ndarray) or other.dtype != result.dtype:
        return False
    if not x.shape == result.shape == other.shape:
        return False
    flipped = np.asarray(result != other)
    if np.count_nonzero(flipped) > max(MAX_FLIPS * flipped.size, flipped.size > 4):
        return False
    if _has_few_digits(x[flipped]).all():  # Exact ties such as 2.5 must round alike.
        return False
    with np.errstate(all="ignore"):
        nudge = (np.abs(x) + typical_magnitude(x)) * (_EDGE_ULPS * ir.epsilon(x.dtype)) * flipped
        lower, upper = (
            ir.call_kernel(node.op, [np.asarray(nudged, x.dtype), *others], outputs=1)[0]
            for nudged in (x - nudge, x + nudge)
        )
    return bool(np.all(~flipped | (other == lower) | (other == upper)))


def _has_few_digits(x: ir.Array) -> ir.Array:
    """Which elements need only half the digits of their type."""
    scaled = np.ldexp(np.frexp(x.astype(float))[0], ml_dtypes.finfo(x.dtype).nmant // 2)
    return np.asarray(scaled == np.rint(scaled))


def _has_steps(node: ir.Node) -> bool:
    if not any(map(is_float_tensor, node.inputs)):
        return False
    if ir.is_a(node.op, ops.Cast, ops.CastLike):
        source, target = node.inputs[0].dtype, node.outputs[0].dtype
        return ir.is_float(source) and (
            not ir.is_float(target) or target.itemsize < source.itemsize
        )
    gives_indices = ir.is_a(node.op, ops.MaxPool) and len(node.outputs) > 1
    return ir.Trait.DISCONTINUOUS in node.op.traits or gives_indices
