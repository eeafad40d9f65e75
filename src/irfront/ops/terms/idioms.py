"""Short expressions that the formulas of several families share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from irfront import ir, ops


def floating(x: ir.Term) -> ir.Term:
    """`x` in a float type to calculate in: float64 for integers, and else its working type."""
    return x.cast(ir.FLOAT64) if x.dtype in ir.INTEGERS else x.widen()


def clamp(x: ir.Term, low: ir.Term | float, high: ir.Term | float) -> ir.Term:
    """`x` within the limits. If `low > high`, the result is `high`, as in Clip."""
    return x.maximum(low).minimum(high)


def flipped(x: ir.Term, axis: int) -> ir.Term:
    """`x` in reverse order along `axis`."""
    return x.slice(axis, None, None, -1)


def positions_along(x: ir.Term, axis: int) -> ir.Term:
    """The index of each element of `x` along `axis`, in a shape that broadcasts to `x`."""
    return x.arange(x.shape[axis]).unsqueeze(*range(1, x.rank - axis))


def volume(shape: ir.Term) -> ir.Term:
    """The product of a vector of sizes, as a vector of one element."""
    return shape.reduce(ops.ReduceProd, [0], keepdims=True)


def diagonals(x: ir.Term) -> ir.Term:
    """For each element of a matrix of `x`, the index of its diagonal."""
    if x.value.shape is None:
        rows, columns = (x.arange(x.shape_term().gather(axis)) for axis in (-2, -1))
    else:
        rows, columns = (x.arange(size) for size in x.shape[-2:])
    return columns - rows.unsqueeze(1)


def in_reverse_order(x: ir.Term) -> ir.Term:
    """A map that reverses the order of all values, never overflows, and is its own inverse."""
    if x.dtype == ir.BOOL:
        return ~x
    if x.dtype in ir.INTEGERS:
        return (np.iinfo(x.dtype).max if x.dtype in ir.UNSIGNED else -1) - x
    return -x


def widened(formula: Callable[..., ir.Term]) -> Callable[..., ir.Term]:
    """Make a formula calculate in float32 if its inputs are narrower, and round once at the end."""

    @wraps(formula)
    def wrapper(op: Any, *inputs: ir.Term) -> ir.Term:
        return formula(op, *(x.widen() for x in inputs)).cast(inputs[0].dtype)

    return wrapper
