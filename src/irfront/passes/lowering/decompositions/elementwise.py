"""Other decompositions of elementwise operators, for special operands and small targets."""

from functools import reduce

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.terms.idioms import widened
from irfront.passes.rewriter.rules import formula

_MOST_FACTORS = 16


@formula(ops.LeakyRelu)
@widened
def leaky_relu_as_relu(op: ops.LeakyRelu, x: ir.Term) -> ir.Term:
    return x.apply(ops.Relu()) + (-x).apply(ops.Relu()) * -op.alpha


@formula(ops.Sigmoid)
@widened
def sigmoid_as_tanh(op: ops.Sigmoid, x: ir.Term) -> ir.Term:
    """For very negative inputs, the absolute error is small but the relative one is not."""
    return 0.5 * (0.5 * x).apply(ops.Tanh()) + 0.5


@formula(ops.Neg)
def neg_as_sub(op: ops.Neg, x: ir.Term) -> ir.Term:
    return -0.0 - x


@formula(ops.Div)
def div_by_constant_as_mul(op: ops.Div, a: ir.Term, b: ir.Term, *, node: ir.Node) -> ir.Term:
    """The product can differ from the quotient in the last bit."""
    divisor = b.known if b.value.data is None else b.value.data.peek()
    if divisor is None or b.dtype not in ir.FLOATS:
        raise NotApplicable("only a division of floats by a constant is a multiplication")
    with np.errstate(all="ignore"):
        factor = (1 / divisor.astype(ir.FLOAT64)).astype(b.dtype).astype(ir.FLOAT64)
    if not np.all(np.isfinite(factor) & (abs(factor) >= float(ml_dtypes.finfo(b.dtype).tiny))):
        raise NotApplicable("the reciprocal of the divisor is not a normal number")
    if node.outputs[0].contents is not None and np.any(
        abs(np.frexp(divisor.astype(ir.FLOAT64))[0]) != 0.5
    ):
        raise NotApplicable("it divides a size, which a rounded reciprocal could change")
    return a * a.constant(factor)


@formula(ops.Div)
def div_of_one_as_reciprocal(op: ops.Div, a: ir.Term, b: ir.Term) -> ir.Term | None:
    return b.apply(ops.Reciprocal()) if b.dtype in ir.FLOATS and _number(a, b) == 1 else None


@formula(ops.Pow)
def whole_power_as_mul(op: ops.Pow, x: ir.Term, y: ir.Term) -> ir.Term:
    exponent = _number(y, x)
    least = -_MOST_FACTORS if x.dtype in ir.FLOATS else 0
    if exponent is None or exponent not in range(least, _MOST_FACTORS + 1):
        raise NotApplicable("the exponent is not one small whole constant")
    if exponent == 0:
        return x.full(1)
    base = x if exponent in (1, 2) else x.widen()
    power = base
    for bit in f"{abs(int(exponent)):b}"[1:]:
        power = power * power * base if bit == "1" else power * power
    return (1 / power if exponent < 0 else power).cast(x.dtype)


@formula(ops.Pow)
def half_power_as_sqrt(op: ops.Pow, x: ir.Term, y: ir.Term) -> ir.Term | None:
    exponent = _number(y, x)
    if exponent not in (0.5, -0.5) or x.dtype not in ir.FLOATS:
        return None
    # Unlike the square root, the power is +0 at -0 and +inf at -inf.
    root = x.equals(-np.inf).where(np.inf, abs(x.sqrt()))
    return root if exponent == 0.5 else 1 / root


@formula(ops.Pow)
def half_power_as_plain_sqrt(op: ops.Pow, x: ir.Term, y: ir.Term) -> ir.Term | None:
    """For targets without Where. It gives NaN at -inf, as it does for every negative base."""
    exponent = _number(y, x)
    if exponent not in (0.5, -0.5) or x.dtype not in ir.FLOATS:
        return None
    # Adding 0 turns -0 into +0, whose reciprocal is +inf as the power is.
    return x.sqrt() if exponent == 0.5 else 1 / (x.sqrt() + 0)


@formula(ops.Max, ops.Min)
def extreme_in_pairs(op: ops.Max | ops.Min, *inputs: ir.Term) -> ir.Term | None:
    return None if len(inputs) == 2 else reduce(lambda a, b: a.apply(op, b), inputs)


@formula(ops.Max)
def max_with_zero_as_relu(op: ops.Max, *inputs: ir.Term) -> ir.Term | None:
    x, bound = _with_number(inputs)
    if bound != 0:
        return None
    return x if x.dtype in ir.UNSIGNED else x.apply(ops.Relu())


@formula(ops.Max, ops.Min)
def extreme_with_number_as_clip(op: ops.Max | ops.Min, *inputs: ir.Term) -> ir.Term | None:
    x, bound = _with_number(inputs)
    if bound is None or np.isnan(bound):
        return None
    return x.apply(ops.Clip(), *([bound] if isinstance(op, ops.Max) else [None, bound]))


@formula(ops.Min)
def min_as_max(op: ops.Min, *inputs: ir.Term) -> ir.Term | None:
    """Not for integers, since negating the lowest one overflows."""
    first, *others = inputs
    return -(-first).apply(ops.Max(), *(-x for x in others)) if first.dtype in ir.FLOATS else None


@formula(ops.Max, ops.Min)
def extreme_as_where(op: ops.Max | ops.Min, *inputs: ir.Term) -> ir.Term | None:
    if len(inputs) != 2:
        return None
    a, b = inputs
    chosen = (a < b if isinstance(op, ops.Max) else b < a).where(b, a)
    return b.equals(b).where(chosen, b) if a.dtype in ir.FLOATS else chosen


def _number(term: ir.Term, other: ir.Term) -> float | None:
    """The number in `term`, if it holds a single known one and adds no axes to `other`."""
    known = term.known
    if known is None or known.size != 1 or known.ndim > len(other.value.shape or ()):
        return None
    number: float = known.item()
    return number


def _with_number(inputs: tuple[ir.Term, ...]) -> tuple[ir.Term, float | None]:
    """Of two operands in either order, the tensor and the number."""
    if len(inputs) == 2:
        for x, other in (inputs, inputs[::-1]):
            if (number := _number(other, x)) is not None:
                return x, number
    return inputs[0], None


@formula(ops.Xor)
def xor_as_and_or(op: ops.Xor, a: ir.Term, b: ir.Term) -> ir.Term:
    return (a | b) & ~(a & b)


@formula(ops.Tanh)
@widened
def tanh_as_sigmoid(op: ops.Tanh, x: ir.Term) -> ir.Term:
    """For targets without Where. Near 0, its relative error is large."""
    return 2 * (2 * x).apply(ops.Sigmoid()) - 1
