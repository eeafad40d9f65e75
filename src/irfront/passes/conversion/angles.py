"""Estimates how large the angles get that a graph computes from an input."""

import math
from collections.abc import Sequence, Set

import numpy as np

from irfront import ir, ops
from irfront.passes.conversion.constants import numbers_of
from irfront.passes.conversion.dataflow import Dataflow, floats

_SMALL_ANGLE = 64
"""Rounding to float16 moves an angle of this size by 0.03 at most."""
_LEAST_EXTENT, _MOST_EXTENT = 16, 2**14
"""A whole divisor between these, or half of one, is taken for an extent such as a width."""
_MOST_AXES = 4


def has_large_angles(
    flow: Dataflow, source: ir.Value, path: Set[ir.Value], angles: Set[ir.Value]
) -> bool:
    """Whether rounding `source` may visibly turn the `angles` that `path` leads to.

    An input may have any size, until it is divided by its extent. From there it is about 1, times
    the constant factors that follow. Only points and boxes have a constant extent: a time that is
    divided by its period may still be large.
    """
    has_extent = len(source.shape or ()) > 1 and source.dims[-1] in range(2, _MOST_AXES + 1)
    sizes = {source: math.inf}

    def size_of(value: ir.Value) -> float:
        return max(sizes.get(each, 0) for each in flow.origins([value]))

    for node in flow.nodes:
        if not path.isdisjoint(node.outputs) and any(found := list(map(size_of, floats(node)))):
            size = _size(flow, node, found, has_extent)
            sizes.update(dict.fromkeys(filter(None, node.outputs), size))
    return any(size_of(angle) > _SMALL_ANGLE for angle in angles)


def _size(flow: Dataflow, node: ir.Node, sizes: Sequence[float], has_extent: bool) -> float:
    """The size of the result, from the `sizes` of the operands: 0 where the input has no part."""
    if getattr(node.op, "reduction", None) == "none" and ir.Trait.MOVEMENT in node.op.traits:
        return sizes[-1] or sizes[0]  # So exporters write `points[..., 0] /= width`.
    if node.op.traits & (ir.Trait.MOVEMENT | ir.Trait.EXACT | ir.Trait.CONVERSION):
        return max(sizes)
    if ir.is_a(node.op, ops.Add, ops.Sub):
        return sum(sizes)
    divides = ir.is_a(node.op, ops.Div)
    if divides and all(sizes):
        return 1
    is_product = ir.is_a(node.op, ops.Mul) or ir.Trait.CONTRACTION in node.op.traits
    if not (sizes[0] if divides else is_product and len(sizes) > 1 and not all(sizes[:2])):
        return math.inf
    other = floats(node)[1 if sizes[0] else 0]
    if (data := numbers_of(other)) is None:
        return 1 if divides and _is_shape(flow, other) else math.inf
    with np.errstate(divide="ignore"):
        factors = np.abs(data.peek().astype(float)) ** (-1 if divides else 1)
    factor = float(factors.max(initial=0))
    if has_extent and factors.size <= _MOST_AXES and factor and _is_extent(1 / factor):
        return 1
    return factor and factor * max(sizes)


def _is_extent(divisor: float) -> bool:
    is_in_range = _LEAST_EXTENT <= divisor <= _MOST_EXTENT
    return is_in_range and math.isclose(2 * divisor, round(2 * divisor), rel_tol=1e-6)


def _is_shape(flow: Dataflow, value: ir.Value) -> bool:
    """Whether `value` holds sizes of tensors, as floats."""
    copies = ir.Trait.MOVEMENT | ir.Trait.CONVERSION
    found = flow.backward([value], lambda node: floats(node) if node.op.traits & copies else ())
    return any(
        ir.is_a(node.op, ops.Cast, ops.CastLike) and node.inputs[0].contents is not None
        for node in flow.making(found)
    )
