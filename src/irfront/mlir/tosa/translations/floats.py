"""The functions of floats. TOSA has no division, square root or rounding to even."""

from typing import Any

import numpy as np

from irfront import ir, ops
from irfront.mlir.tosa.tensor import Tensor
from irfront.mlir.tosa.translator import Call, translation

_LEAST_NORMAL = 2.0**-126
_FUNCTIONS: dict[type[ir.Op], str] = {
    ops.Floor: "floor",
    ops.Ceil: "ceil",
    ops.Exp: "exp",
    ops.Log: "log",
    ops.Sin: "sin",
    ops.Cos: "cos",
    ops.Tanh: "tanh",
    ops.Sigmoid: "sigmoid",
    ops.Erf: "erf",
    ops.Reciprocal: "reciprocal",
}


def _has_floats(node: ir.Node) -> bool:
    return node.outputs[0].dtype in ir.FLOATS


@translation(*_FUNCTIONS, when=_has_floats)
def function(call: Call, x: Tensor) -> Tensor:
    return x.apply(_FUNCTIONS[type(call.op)])


@translation(ops.Round, when=_has_floats)
def round_(call: Call, x: Tensor) -> Tensor:
    """Floats from 2**23 on are whole, so adding that rounds, with ties to even."""
    size = abs(x.widen())
    whole = (size < 2**23).where(size + 2**23 - 2**23, size)
    return (x < 0).where(-whole, whole).cast(x.dtype)


def float_quotient(a: Tensor, b: Tensor, *, is_exact: bool) -> Tensor:
    """`a / b` in float32.

    The product with the reciprocal can be off in its last bit, making floor(41 / 41) zero. With
    `is_exact`, its remainder corrects it.
    """
    if b.array is None or np.any(abs(b.array) < _LEAST_NORMAL):  # Its reciprocal would overflow.
        scale = (abs(b) < _LEAST_NORMAL).where(b.like(2**24), 1)
        a, b = a * scale, b * scale
    if b.array is None:
        inverse = b.apply("reciprocal")
    else:
        inverse = b.like(1 / b.array)
        is_exact &= bool(np.any(abs(np.frexp(b.array)[0]) != 0.5))
    y = a * inverse
    return _corrected(y, _remainder(a, y, b) * inverse) if is_exact else y


@translation(ops.Sqrt, when=_has_floats)
def square_root(call: Call, x: Tensor) -> Tensor:
    inverse = x.widen().apply("rsqrt")
    y = inverse.apply("reciprocal")
    if call.is_rounded:
        y = _corrected(y, _remainder(x.widen(), y, y) * inverse * 0.5)
    return y.cast(x.dtype)


def _remainder(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`x - a * b` without rounding the product, by Dekker's method."""
    with np.errstate(all="ignore"):
        (a1, a2), (b1, b2) = _halves(a), _halves(b if b.array is None else b.array)
    product = a * b
    rest: Tensor = x - product - (a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2)
    return rest


def _halves(x: Any) -> tuple[Any, Any]:
    """Two numbers of 12 bits each, whose sum is `x`."""
    scaled = x * np.float32(2**12 + 1)
    leading = scaled - (scaled - x)
    return leading, x - leading


def _corrected(y: Tensor, correction: Tensor) -> Tensor:
    """A correction that overflowed is left out."""
    return (abs(correction) < np.inf).where(y + correction, y)


def _is_general_power(node: ir.Node) -> bool:
    """Small whole powers and square roots have better decompositions."""
    base, known = node.inputs[0], node.inputs[1].known
    is_single = known is not None and known.size == 1 and known.ndim <= len(base.dims)
    is_plain = known is not None and is_single and abs(known.item()) in (0.5, *range(17))
    return _has_floats(node) and not is_plain


@translation(ops.Pow, when=_is_general_power)
def power(call: Call, x: Tensor, exponent: Tensor) -> Tensor:
    """POW is defined only for a positive base and finite operands."""
    size, y = abs(x.widen()), exponent.cast(ir.FLOAT32)
    is_ordinary = (size > 0) & (size < np.inf) & (abs(y) < np.inf)
    ordinary = is_ordinary.where(size, 1).apply("pow", is_ordinary.where(y, 1))
    is_one = y.equals(0) | x.equals(1) | (size.equals(1) & y.equals(y))
    special = is_one.where(1, (y * size.apply("log")).apply("exp"))
    result = is_ordinary.where(ordinary, special)
    is_whole = y.apply("floor").equals(y)
    if exponent.dtype in ir.INTEGERS:  # float32 may have lost the last bit.
        is_odd = exponent.cast(ir.INT32).apply("bitwise_and", 1).equals(1)
    else:
        is_odd = is_whole & ~(y * 0.5).apply("floor").equals(y * 0.5)
    is_negative = (x < 0) | (x.widen().apply("reciprocal") < 0)
    result = (is_negative & is_odd).where(-result, result)
    return (is_negative & is_ordinary & ~is_whole).where(np.nan, result).cast(x.dtype)
