"""Operators at which a rounding error in the input can make a large difference in the output."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from irfront import ops
from irfront.ir.domain import is_a, is_standard, standard_name
from irfront.ir.dtypes import FLOATS, Array, epsilon, is_float, is_integer
from irfront.ir.formulas import expansion
from irfront.ir.node import Node, Value
from irfront.ir.op import call_kernel
from irfront.ir.traits import Trait
from irfront.ir.types import TensorType
from irfront.verification.comparison import is_float_tensor, is_inexact, typical_magnitude

_EDGE_ULPS = 16
_MOST_FLIPS = 0.01


def is_discontinuous(node: Node) -> bool:
    """Whether `node`, its formula or one of its subgraphs jumps at some float inputs."""
    if _jumps(node):
        return True
    inner = [expansion(node)] if node.op.is_composite else node.op.bodies.values()
    return any(is_discontinuous(each) for graph in inner for each in graph.nodes)


def is_exact_step(node: Node) -> bool:
    """Whether `node` jumps, and rounds nothing first. Equal inputs then demand equal results."""
    quantizes = is_a(node.op, ops.QuantizeLinear, ops.DynamicQuantizeLinear)
    return _jumps(node) and is_standard(type(node.op)) and not quantizes


def is_rounding_cast(node: Node) -> bool:
    """Whether `node` casts to an ordinary float type."""
    return standard_name(node.op) in ("Cast", "CastLike") and node.outputs[0].dtype in FLOATS


def quantized_values(nodes: Sequence[Node]) -> set[Value]:
    """The narrow integers that stand for reals: made with a scale, or from others of their kind."""
    found: set[Value] = set()
    for node in nodes:
        scales = any(map(is_float_tensor, node.inputs)) and not is_exact_step(node)
        if scales or not found.isdisjoint(node.inputs):
            tensors = (v for v in node.outputs if v and isinstance(v.type, TensorType))
            found.update(v for v in tensors if is_integer(v.dtype) and v.dtype.itemsize <= 2)
    return found


def is_near_miss(node: Node, arguments: Sequence[Any], result: Array, other: Any) -> bool:
    """Whether `other` differs only in a few elements whose input lies on the very edge of a step.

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
    if np.count_nonzero(flipped) > max(_MOST_FLIPS * flipped.size, flipped.size > 4):
        return False
    if _is_short(x[flipped]).all():  # These are true ties, as 2.5 is, and no rounding errors.
        return False
    with np.errstate(all="ignore"):
        nudge = (np.abs(x) + typical_magnitude(x)) * (_EDGE_ULPS * epsilon(x.dtype)) * flipped
        lower, upper = (
            call_kernel(node.op, [np.asarray(nudged, x.dtype), *others], outputs=1)[0]
            for nudged in (x - nudge, x + nudge)
        )
    return bool(np.all(~flipped | (other == lower) | (other == upper)))


def _is_short(x: Array) -> Array:
    """Which elements need only half the digits of their type."""
    scaled = np.ldexp(np.frexp(x.astype(float))[0], ml_dtypes.finfo(x.dtype).nmant // 2)
    return np.asarray(scaled == np.rint(scaled))


def _jumps(node: Node) -> bool:
    if not any(map(is_float_tensor, node.inputs)):
        return False
    name = standard_name(node.op)
    if name in ("Cast", "CastLike"):
        source, target = node.inputs[0].dtype, node.outputs[0].dtype
        return is_float(source) and (not is_float(target) or target.itemsize < source.itemsize)
    return Trait.DISCONTINUOUS in node.op.traits or (name == "MaxPool" and len(node.outputs) > 1)
