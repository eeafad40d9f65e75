"""Short formulas that the rules of several families share."""

from irfront import ops
from irfront.ir.dtypes import FLOAT64, INTEGERS
from irfront.ops.terms.term import Term


def as_floats(x: Term) -> Term:
    """`x` in a float type to calculate in: float64 for integers, and else its working type."""
    return x.cast(FLOAT64) if x.dtype in INTEGERS else x.widen()


def clamp(x: Term, low: Term | float, high: Term | float) -> Term:
    """`x` within the limits. If `low > high`, the result is `high`, as in Clip."""
    return x.maximum(low).minimum(high)


def flipped(x: Term, axis: int) -> Term:
    """`x` in reverse order along `axis`."""
    return x.slice(axis, None, None, -1)


def positions_along(x: Term, axis: int) -> Term:
    """The index of each element of `x` along `axis`, in a shape that broadcasts to `x`."""
    return x.arange(x.shape[axis]).unsqueeze(*range(1, x.rank - axis))


def volume(shape: Term) -> Term:
    """The product of a vector of sizes, as a vector of one element."""
    return shape.reduce(ops.ReduceProd, [0], keepdims=True)
