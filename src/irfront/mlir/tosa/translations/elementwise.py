"""Arithmetic, logic and casts. Narrow types compute in 32 bits, and are cast back."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir import syntax
from irfront.mlir.tosa.function import offset_of, storage_of
from irfront.mlir.tosa.tensor import INT32_MIN, PROPAGATE, Tensor
from irfront.mlir.tosa.translations.floats import float_quotient
from irfront.mlir.tosa.translator import Call, translation
from irfront.ops.accelerator.integer import MulShift

_ARITHMETIC: dict[type[ir.Op], Callable[[Tensor, Tensor], Tensor]] = {
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Max: Tensor.maximum,
    ops.Min: Tensor.minimum,
}
_CONDITIONS: dict[type[ir.Op], Callable[..., Tensor]] = {
    ops.Equal: Tensor.equals,
    ops.Less: operator.lt,
    ops.LessOrEqual: operator.le,
    ops.Greater: operator.gt,
    ops.GreaterOrEqual: operator.ge,
    ops.And: operator.and_,
    ops.Or: operator.or_,
    ops.Xor: lambda a, b: a.apply("logical_xor", b),
    ops.Not: operator.invert,
    ops.Where: Tensor.where,
}
_BITWISE: dict[type[ir.Op], str] = {
    ops.BitwiseAnd: "bitwise_and",
    ops.BitwiseOr: "bitwise_or",
    ops.BitwiseXor: "bitwise_xor",
}


def _arithmetic(x: Tensor) -> Tensor:
    """TOSA has arithmetic on float16, but none on narrow integers."""
    return x if x.dtype in ir.FLOATS else x.widen()


@translation(*_ARITHMETIC)
def arithmetic(call: Call, *operands: Tensor) -> Tensor:
    return reduce(_ARITHMETIC[type(call.op)], map(_arithmetic, operands)).cast(call.dtype)


@translation(ops.Add)
def add(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """A constant that is added to an integer convolution becomes its bias."""
    for x, bias in ((a, b.array), (b, a.array)):
        if bias is not None and bias.ndim <= x.rank and (y := x.with_bias(bias)):
            return y
    return (_arithmetic(a) + _arithmetic(b)).cast(call.dtype)


@translation(MulShift)
def mul_shift(call: Call[MulShift], a: Tensor, b: Tensor) -> Tensor:
    return a.multiply(b, call.op.shift)


@translation(ops.Neg, ops.Abs)
def sign_change(call: Call, x: Tensor) -> Tensor:
    wide = _arithmetic(x)
    return (-wide if isinstance(call.op, ops.Neg) else abs(wide)).cast(x.dtype)


@translation(ops.Div)
def divide(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = a.widen(), b.widen()
    if a.dtype in ir.FLOATS:
        return float_quotient(a, b, is_exact=call.is_rounded).cast(call.dtype)
    return _integer_quotient(a, b).cast(call.dtype)


def _integer_quotient(a: Tensor, b: Tensor) -> Tensor:
    if b.bounds[0] > 0:
        return a.apply("intdiv", b).within(*(int(p / q) for p in a.bounds for q in b.bounds))
    least = 0 if min(*a.bounds, *b.bounds) >= 0 else -a.magnitude
    return a.apply("intdiv", b).within(least, a.magnitude)


def _has_integers(node: ir.Node) -> bool:
    if node.outputs[0].dtype in ir.FLOATS:
        raise NotApplicable("TOSA has no exact remainder of floats")
    return True


@translation(ops.Mod, when=_has_integers)
def modulo(call: Call[ops.Mod], a: Tensor, b: Tensor) -> Tensor:
    """What INTDIV leaves has the sign of `a`."""
    a, b = (x.widen().within(*x.bounds) for x in (a, b))  # Refuses a constant beyond int32.
    signs, most = a if call.op.fmod else b, max(b.magnitude - 1, 0)
    bounds = -most * (signs.bounds[0] < 0), most * (signs.bounds[1] > 0)
    dtype, a, b = a.dtype, a.cast(ir.INT32), b.cast(ir.INT32)
    if a.bounds[0] == INT32_MIN and b.bounds[0] <= -1 <= b.bounds[1]:
        b = b.equals(-1).where(1, b)  # The same remainder, from a quotient that fits.
    rest = a - _integer_quotient(a, b) * b
    if not call.op.fmod and min(*a.bounds, *b.bounds) < 0:
        has_wrong_sign = rest < 0 if b.bounds[0] > 0 else (b < 0).where(rest > 0, rest < 0)
        rest += has_wrong_sign.where(b, 0)
    return rest.within(*bounds).cast(dtype).cast(call.dtype)


@translation(*_CONDITIONS)
def condition(call: Call, *operands: Tensor) -> Tensor:
    return _CONDITIONS[type(call.op)](*operands)


@translation(*_BITWISE)
def bitwise(call: Call, a: Tensor, b: Tensor) -> Tensor:
    limit = 1 << max(n if n >= 0 else ~n for n in (*a.bounds, *b.bounds)).bit_length()
    least = 0 if min(*a.bounds, *b.bounds) >= 0 else -limit
    y = a.widen().apply(_BITWISE[type(call.op)], b.widen())
    return y.within(least, limit - 1).cast(call.dtype)


@translation(ops.Cast)
def cast(call: Call, x: Tensor) -> Tensor:
    return x.cast(call.dtype)


@translation(ops.Relu)
def relu(call: Call, x: Tensor) -> Tensor:
    return clip(call, x, x.like(0))


@translation(ops.Clip)
def clip(call: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """CLAMP takes constant limits, and no int32."""
    limits = [
        default if given is None else np.nan if given.array is None else given.array.item()
        for given, default in zip((low, high), ir.value_range(x.dtype), strict=True)
    ]
    if storage_of(x.dtype) != ir.INT32 and limits[0] <= limits[1]:
        stored = np.array([n - offset_of(x.dtype) for n in limits], storage_of(x.dtype))
        least, most = (syntax.number(stored[k, ...]) for k in range(2))
        y = x.apply("clamp", min_val=least, max_val=most, nan_mode=PROPAGATE)
        return y.within(*map(int, limits)) if x.dtype in ir.INTEGERS else y
    y = _arithmetic(x)
    y = y.maximum(_arithmetic(low)) if low else y
    return (y.minimum(_arithmetic(high)) if high else y).cast(x.dtype)
