"""Arithmetic, logic and casts."""

from functools import reduce

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir.stablehlo.barriers import merges_with
from irfront.mlir.stablehlo.tensor import Tensor
from irfront.mlir.stablehlo.translator import Call, translation
from irfront.ops.kernels.conversion import E8M0, FLOAT8S

_UNARY: dict[type[ir.Op], str] = {
    ops.Neg: "negate",
    ops.Not: "not",
    ops.BitwiseNot: "not",
    ops.Floor: "floor",
    ops.Ceil: "ceil",
    ops.Round: "round_nearest_even",
}
_FUNCTIONS: dict[type[ir.Op], str] = {
    ops.Sqrt: "sqrt",
    ops.Exp: "exponential",
    ops.Expm1: "exponential_minus_one",
    ops.Log: "log",
    ops.Log1p: "log_plus_one",
    ops.Sigmoid: "logistic",
    ops.Sin: "sine",
    ops.Cos: "cosine",
    ops.Tan: "tan",
    ops.Tanh: "tanh",
    ops.Erf: "chlo.erf",
    ops.Atan: "chlo.atan",
}
_FOLDS: dict[type[ir.Op], str] = {
    ops.Add: "add",
    ops.Sub: "subtract",
    ops.Mul: "multiply",
    ops.Max: "maximum",
    ops.Min: "minimum",
    ops.And: "and",
    ops.Or: "or",
    ops.Xor: "xor",
    ops.BitwiseAnd: "and",
    ops.BitwiseOr: "or",
    ops.BitwiseXor: "xor",
}
_COMPARISONS: dict[type[ir.Op], str] = {
    ops.Equal: "EQ",
    ops.Less: "LT",
    ops.LessOrEqual: "LE",
    ops.Greater: "GT",
    ops.GreaterOrEqual: "GE",
}


@translation(*_UNARY)
def unary(call: Call, x: Tensor) -> Tensor:
    return x.apply(_UNARY[type(call.op)])


@translation(*_FUNCTIONS)
def transcendental(call: Call, x: Tensor) -> Tensor:
    """Compilers expand some of these into several steps, too many for half precision."""
    wide = x.cast(ir.FLOAT64) if x.dtype in ir.INTEGERS else x.widen()
    name = _FUNCTIONS[type(call.op)]
    return (wide.hidden() if merges_with(name, wide.form) else wide).apply(name).cast(x.dtype)


@translation(*_FOLDS)
def fold(call: Call, *operands: Tensor) -> Tensor:
    name = _FOLDS[type(call.op)]
    return reduce(lambda a, b: a.combine(name, b), operands)


@translation(ops.Div)
def divide(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """XLA multiplies by the reciprocal of a divisor that it can see, making floor(41 / 41) zero."""
    b = _divisor(call, b)
    if ir.is_float(a.dtype) and call.node.outputs[0] in call.translator.rounded:
        b = b.hidden()
    return a / b


def _divisor(call: Call, b: Tensor) -> Tensor:
    """`b` with 1 for each integer zero, which also poisons the results.

    Shape refinement evaluates arithmetic even in a branch that is not taken, and crashes on zeros.
    """
    if ir.is_float(b.dtype) or ((known := call.node.inputs[1].known) is not None and known.all()):
        return b
    is_nonzero = b.cast(ir.BOOL)
    call.function.check(is_nonzero)
    return is_nonzero.where(b, 1)


@translation(*_COMPARISONS)
def comparison(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return a.compare(_COMPARISONS[type(call.op)], b)


@translation(ops.Where)
def where(call: Call, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)


@translation(ops.Abs)
def absolute(call: Call, x: Tensor) -> Tensor:
    return x if x.dtype in ir.UNSIGNED else x.apply("abs")


@translation(ops.Sign)
def sign(call: Call, x: Tensor) -> Tensor:
    return x.combine("minimum", 1) if x.dtype in ir.UNSIGNED else x.apply("sign")


@translation(ops.Mod)
def modulo(call: Call[ops.Mod], a: Tensor, b: Tensor) -> Tensor:
    """StableHLO's remainder has the sign of `a`."""
    b = _divisor(call, b)
    rest = a.combine("remainder", b)
    if call.op.fmod or a.dtype in ir.UNSIGNED:
        return rest
    is_negative = b < 0
    floored = (rest < 0).combine("xor", is_negative).where(rest + b, rest)
    zero = is_negative.where(a.like(-0.0), 0) if ir.is_float(a.dtype) else rest
    return rest.equals(0).where(zero, floored)


@translation(ops.Pow)
def power(call: Call, a: Tensor, b: Tensor) -> Tensor:
    known = call.node.inputs[1].known
    if known is not None and (known == 2).all():
        return a * a
    if a.dtype in ir.INTEGERS and b.dtype in ir.INTEGERS:
        bits = 8 * b.dtype.itemsize
        if known is not None and (known >= 0).all():
            bits = int(known.max(initial=0)).bit_length()
        elif b.dtype in ir.SIGNED:
            call.function.check(a.cast(ir.BOOL) | (b >= 0))
        return _integer_power(a, b, bits)
    wide = ir.working_dtype(a.dtype)
    with np.errstate(all="ignore"):
        fits = np.can_cast(b.dtype, wide) if known is None else (known.astype(wide) == known).all()
    if a.dtype in ir.INTEGERS or not fits:
        wide = ir.FLOAT64
    return a.cast(wide).combine("power", b.cast(wide)).cast(a.dtype)


def _integer_power(base: Tensor, exponent: Tensor, bits: int) -> Tensor:
    """By repeated squaring, since XLA's own power does not wrap around."""
    result, square = base.like(1), base
    for bit in range(bits):
        is_set = (exponent.combine("shift_right_logical", bit) & 1).cast(ir.BOOL)
        result, square = is_set.where(result * square, result), square * square
    vanishes = (exponent < 0) & base.apply("abs").compare("NE", 1)
    return vanishes.where(base.like(0), result)


@translation(ops.BitShift)
def shift(call: Call[ops.BitShift], a: Tensor, b: Tensor) -> Tensor:
    """StableHLO leaves a shift beyond the width of the type open."""
    width = 8 * a.dtype.itemsize
    is_inside = (b >= 0) & (b < width)
    if call.op.direction == "RIGHT" and a.dtype in ir.SIGNED:
        return a.combine("shift_right_arithmetic", is_inside.where(b, width - 1))
    name = "shift_left" if call.op.direction == "LEFT" else "shift_right_logical"
    return is_inside.where(a.combine(name, b), 0)


def _has_no_round_mode(node: ir.Node[ops.Cast]) -> bool:
    if node.op.to == E8M0:
        raise NotApplicable("StableHLO has no rounding modes for f8e8m0")
    return True


@translation(ops.Cast, when=_has_no_round_mode)
def cast(call: Call[ops.Cast], x: Tensor) -> Tensor:
    to = call.op.to
    if x.dtype in ir.NARROW_FLOATS | ir.NARROW_INTEGERS:
        x = x.widen() if ir.is_float(x.dtype) else x.cast(ir.INT32)
    if to in ir.NARROW_FLOATS and (call.op.saturate or to not in FLOAT8S):
        largest = float(ml_dtypes.finfo(to).max)
        x = x.widen() if ir.is_float(x.dtype) else x.cast(ir.FLOAT64)
        x = x.combine("maximum", -largest).combine("minimum", largest)
    elif to in ir.NARROW_INTEGERS and ir.is_float(x.dtype):
        # Out of range, ONNX leaves the result open; its test data and `run` have 0.
        x, limits = x.widen(), ml_dtypes.iinfo(to)
        x = ((x.like(limits.min - 1) < x) & (x < limits.max + 1)).where(x, 0).cast(ir.INT32)
    elif to in ir.INTEGERS and ir.is_float(x.dtype) and to.itemsize < 4:
        # Beyond the range, XLA saturates, while ONNX Runtime and `run` wrap around.
        x = x.cast(ir.INT32)
    return x.cast(to)


@translation(ops.BitCast)
def bit_cast(call: Call, x: Tensor) -> Tensor:
    """A boolean takes a byte in ONNX and a bit in StableHLO."""
    source = x.cast(ir.UINT8) if x.dtype == ir.BOOL else x
    target = ir.UINT8 if call.dtype == ir.BOOL else call.dtype
    return source.apply("bitcast_convert", dtype=target).cast(call.dtype)
