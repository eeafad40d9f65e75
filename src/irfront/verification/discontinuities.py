"""Operators at which a rounding error in the input can make a large difference in the output."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.errors import Error
from irfront.verification.tolerance import (
    default_rtol,
    errors_between,
    is_float_tensor,
    is_inexact,
    magnitudes,
    typical_magnitude,
)

_ON_EDGE_ULPS = 16
"""Any number of inputs within this many rounding errors of a step may fall on either side of it."""
_MAX_FLIPS = 0.01
"""The fraction of inputs that may do so from further away, but still within the tolerance."""
_MAX_BLUR = 0.05
"""Numbers count as tied if they differ by this fraction of how far such numbers usually do."""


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
    return _has_steps(node) and ir.is_standard(ir.built_in_class(node.op)) and not quantizes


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


def require_steps(steps: object) -> None:
    """Refuse what is no number of steps by which a quantized value may be off."""
    if not isinstance(steps, Integral) or steps < 0:
        raise Error(f"quantization_steps must be an integer >= 0, not {steps!r}")


def output_scale(node: ir.Node) -> ir.Value | None:
    """The scale with which `node` quantizes its result, if it does."""
    quantized = node.op.quantized_operands(node)
    return next((each.scale for each in quantized if each.codes is node.outputs[0]), None)


def is_near_miss(
    node: ir.Node, arguments: Sequence[Any], result: ir.Array, other: Any, *, has_equal_inputs: bool
) -> bool:
    """Whether `other` differs from `result` only in elements whose input is next to a step.

    `result` is the first output of `node` on `arguments`. `has_equal_inputs` says that `other`
    comes from the very same arguments, and not from ones that may be rounded otherwise.
    """
    if node.op.bodies or not node.is_pure or (has_equal_inputs and is_exact_step(node)):
        return False
    if not isinstance(other, np.ndarray) or (other.dtype, other.shape) != (
        result.dtype,
        result.shape,
    ):
        return False
    x, flipped = arguments[0], np.asarray(result != other)
    with np.errstate(all="ignore"):
        if not is_inexact(x):  # As in QLinearConv, the real result is seen only through its scale.
            scale = output_scale(node)
            positions = [k for k, value in enumerate(node.inputs) if scale and value is scale]
            if not positions:
                return False
            nudge = arguments[positions[-1]] * default_rtol(ir.FLOAT32)
            low, high = _results_near(node, arguments, positions[-1], nudge)
            return bool(np.all(~flipped | (other == low) | (other == high)))
        if x.shape != result.shape or _flips_exact_ties(node, arguments, flipped, has_equal_inputs):
            return False
        signal = (np.abs(ir.widen(x)) + typical_magnitude(x)) * flipped
        rounding = signal * _ON_EDGE_ULPS * ir.epsilon(signal.dtype)
        (low, high), (lowest, highest) = (
            _results_near(node, arguments, 0, nudge)
            for nudge in (rounding, signal * default_rtol(x.dtype))
        )
        # If steps are so fine that the tolerance spans several, being near one says nothing.
        is_on_edge = ((other == low) | (other == high)) & (low == lowest) & (high == highest)
        further = np.count_nonzero(flipped & ~is_on_edge)
        is_few = further <= max(_MAX_FLIPS * flipped.size, flipped.size > 4)
        is_next = (other == low) | (other == high) | (other == lowest) | (other == highest)
        return bool(is_few and is_next[flipped].all())


def _results_near(
    node: ir.Node, arguments: Sequence[Any], position: int, nudge: ir.Array
) -> list[ir.Array]:
    """The node's first result with one argument moved down by `nudge`, and with it moved up."""
    head, x, tail = arguments[:position], arguments[position], arguments[position + 1 :]
    moved = (np.asarray(each, x.dtype) for each in (x - nudge, x + nudge))
    return [ir.call_kernel(node.op, [*head, each, *tail], outputs=1)[0] for each in moved]


def _flips_exact_ties(
    node: ir.Node, arguments: Sequence[Any], flipped: ir.Array, has_equal_inputs: bool
) -> bool:
    """Whether a tie such as 2.5, which no arithmetic would miss, was rounded the other way."""
    x = arguments[0][flipped]
    if not ir.is_a(node.op, ops.QuantizeLinear):
        return bool(_has_few_digits(x).all())
    to_scales = ops.DequantizeLinear(
        axis=node.op.axis, block_size=node.op.block_size, output_dtype=ir.FLOAT32
    )
    scales = np.asarray(to_scales.compute(np.ones(flipped.shape, np.int8), arguments[1]))[flipped]
    is_tie = (x / scales % 1 == 0.5) & (x * (1 / scales) % 1 == 0.5)
    is_exact = _has_few_digits(x) & _has_few_digits(scales)
    return bool(is_exact.all() or (has_equal_inputs and is_tie.any()))


def is_blurred(node: ir.Node, expected: Any, got: Any) -> bool:
    """Whether an operand is so far off that `node` may decide otherwise even without a tie.

    A tolerance is relative to the size of the numbers. A decision depends on their differences.
    """
    if not (is_inexact(expected) and is_inexact(got) and expected.shape == got.shape):
        return False
    with np.errstate(all="ignore"):
        errors, x = errors_between(expected, got), magnitudes(expected) * np.sign(expected.real)
        rounding = _ON_EDGE_ULPS * ir.epsilon(expected.real.dtype) * typical_magnitude(expected)
        if x.size < 2 or errors.max() <= rounding:
            return False
        axis = getattr(node.op, "axis", None) if expected.ndim > 1 else None
        if ir.is_a(node.op, ops.NonMaxSuppression) and x.shape[-1] == 4 and x.shape[-2] > 1:
            spread = np.abs(x[..., 2:] - (0 if node.op.center_point_box else x[..., :2]))
            errors = np.maximum(errors[..., :2], errors[..., 2:])
        else:
            spread = np.ptp(
                x, None if ir.Trait.CONVERSION in node.op.traits else axis, keepdims=True
            )
        spread = np.maximum(spread, np.median(spread))
        return bool(np.any((errors > _MAX_BLUR * spread) & (spread > rounding)))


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
