"""Arithmetic, rounding and bounds, element by element."""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import ClassVar

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, NotApplicable
from irfront.ir.propagation import ratios
from irfront.ops.bases import Binary, Elementwise, Unary, broadcast_type, room_for
from irfront.ops.type_rules import tracking
from irfront.ops.type_rules.checks import require_dtype, require_single, same_dtype
from irfront.ops.type_rules.tracking import follow, follow_arithmetic, follow_steps

__all__ = [
    "Abs",
    "Add",
    "Ceil",
    "Clip",
    "Div",
    "Floor",
    "Max",
    "Mean",
    "Min",
    "Mod",
    "Mul",
    "Neg",
    "Pow",
    "Reciprocal",
    "Round",
    "Sign",
    "Sub",
    "Sum",
]


@frozen
class Add(Binary):
    """`a + b`. Integers wrap around."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE | ir.Trait.MAY_OVERFLOW
    ufunc = np.add

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow_steps(self, (a, b), [operator.add])


@frozen
class Sub(Binary):
    """`a - b`. Integers wrap around."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_OVERFLOW
    ufunc = np.subtract

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow_steps(self, (a, b), [operator.sub])

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return a + (b * np.iinfo(b.dtype).max if b.dtype in ir.UNSIGNED else -b)


@frozen
class Mul(Binary):
    """`a * b`. Integers wrap around."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE | ir.Trait.MAY_OVERFLOW
    ufunc = np.multiply

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow_arithmetic(self, (a, b), operator.mul, ratios.multiply)


@frozen
class Div(Binary):
    """`a / b`. A quotient of integers is rounded toward zero.

    Dividing an integer by zero is an error.
    """

    def compute(self, a: ir.Array, b: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        if a.dtype not in ir.INTEGERS:
            return np.divide(a, b, out=out)
        _refuse_zero_divisor(a, b)
        quotient: ir.Array = np.floor_divide(a - np.fmod(a, b), b, out=out)
        return quotient

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow_arithmetic(self, (a, b), tracking.quotient, ratios.divide)


@frozen
class Mod(Binary):
    """The remainder of `a / b`, with the sign of `b`, or with that of `a` if `fmod` is set.

    Dividing an integer by zero is an error.
    """

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.COMPARISON

    fmod: bool = False

    def compute(self, a: ir.Array, b: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        if a.dtype in ir.INTEGERS:
            _refuse_zero_divisor(a, b)
        return np.fmod(a, b, out=out) if self.fmod else np.remainder(a, b, out=out)

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        if a.dtype in ir.FLOATS:
            raise NotApplicable("a remainder of floats has no exact formula")
        rest = a - a / b * b
        if self.fmod or a.dtype in ir.UNSIGNED:
            return rest
        return (b < 0).where(rest > 0, rest < 0).where(rest + b, rest)

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow(self, (a, b), partial(tracking.remainder, truncated=self.fmod))


def _refuse_zero_divisor(a: ir.Array, b: ir.Array) -> None:
    if a.size and not b.all():
        raise Error("it divides an integer by zero")


@frozen
class Pow(Binary):
    """`a` to the power `b`, in the element type of `a`.

    An integer result is rounded toward zero. Powers of integers are exact and wrap around, where
    ONNX Runtime goes through float64, and a negative power of the integer 0 is an error.
    """

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_OVERFLOW
    input_roles = {"b": ir.InputRole.COUNT}
    dtypes = ir.FLOATS | ir.INDICES

    def infer(self, a: ir.Value, b: ir.Value) -> ir.Type:
        require_dtype(b, ir.NUMBERS)
        return broadcast_type(require_dtype(a, self.dtypes), a, b)

    def compute(self, a: ir.Array, b: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        if a.dtype in ir.INTEGERS and (b.dtype in ir.INTEGERS or np.isin(b, range(64)).all()):
            power = _integer_power(a, b)
        elif a.dtype in ir.FLOATS and b.size == 1 and b.item() in (0.5, 2, 3, 4):
            base = ir.widen(a).reshape((1,) * (b.ndim - a.ndim) + a.shape)
            power = _small_power(base, b.item())
        elif a.dtype == b.dtype:
            power = np.power(a, b, out=out)
        else:
            power = np.power(a.astype(ir.FLOAT64), b.astype(ir.FLOAT64))
        return power.astype(a.dtype, copy=False)

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow_arithmetic(self, (a, b), tracking.power, ratios.power)


def _integer_power(base: ir.Array, exponent: ir.Array) -> ir.Array:
    inverted = exponent < 0
    if (inverted & (base == 0)).any():
        raise Error("it raises the integer 0 to a negative power")
    # Unsigned products wrap as signed ones do. Of negative powers, only those of 1 and -1 are
    # not 0, and they depend on the exponent's lowest bit alone.
    power = np.power(base.astype(np.uint64), exponent.astype(np.uint64))
    return np.where(inverted & (base != 1) & (base != -1), np.uint64(0), power)


def _small_power(base: ir.Array, exponent: float) -> ir.Array:
    """Many times faster than the general power, above all for negative bases."""
    if exponent == 0.5:
        root: ir.Array = np.sqrt(base)
        if base.min(initial=1) > 0:
            return root
        return np.where(base == -np.inf, np.inf, np.abs(root))  # as C's pow does with -inf and -0
    power: ir.Array = np.square(base)
    if exponent > 2:
        power *= base if exponent == 3 else power
    return power


@frozen
class _Variadic(Elementwise):
    """Combines one or more tensors of one element type, from left to right."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE

    ufunc: ClassVar[np.ufunc]

    def infer(self, first: ir.Value, *others: ir.Value) -> ir.Type:
        require_dtype(first, self.dtypes)
        return broadcast_type(same_dtype(first, *others), first, *others)

    def compute(self, *inputs: ir.Array) -> ir.Array:
        return reduce(self.ufunc, inputs)


@frozen
class Max(_Variadic):
    """The greatest of the inputs, or NaN if any is NaN."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE | ir.Trait.EXACT | ir.Trait.COMPARISON
    dtypes = ir.NUMBERS
    ufunc = np.maximum

    def track(self, *inputs: ir.Value) -> ir.Array | None:
        return follow_steps(self, inputs, [symbolic.maximum] * (len(inputs) - 1))

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return range(len(node.inputs))


@frozen
class Min(_Variadic):
    """The least of the inputs, or NaN if any is NaN."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE | ir.Trait.EXACT | ir.Trait.COMPARISON
    dtypes = ir.NUMBERS
    ufunc = np.minimum

    def track(self, *inputs: ir.Value) -> ir.Array | None:
        return follow_steps(self, inputs, [symbolic.minimum] * (len(inputs) - 1))

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return range(len(node.inputs))


@frozen
class Sum(_Variadic):
    """The sum of the inputs."""

    def compute(self, *inputs: ir.Array) -> ir.Array:
        return reduce(np.add, map(ir.widen, inputs)).astype(inputs[0].dtype, copy=False)

    def formula(self, *inputs: ir.Term) -> ir.Term:
        terms = [x.widen() for x in inputs] if len(inputs) > 2 else inputs
        total: ir.Term = reduce(operator.add, terms)
        return total.cast(inputs[0].dtype)


@frozen
class Mean(_Variadic):
    """The mean of the inputs."""

    compute = ir.Op.compute

    def formula(self, *inputs: ir.Term) -> ir.Term:
        if len(inputs) == 1:
            return inputs[0]
        total: ir.Term = reduce(operator.add, [x.widen() for x in inputs])
        return (total / len(inputs)).cast(inputs[0].dtype)


@frozen
class Clip(Elementwise):
    """`x`, raised to `min` and then lowered to `max`.

    An omitted bound changes nothing, so infinities pass; ONNX Runtime makes them finite.
    """

    traits = ir.Trait.ELEMENTWISE | ir.Trait.EXACT | ir.Trait.COMPARISON
    dtypes = ir.NUMBERS

    def infer(
        self, x: ir.Value, min: ir.Value | None = None, max: ir.Value | None = None
    ) -> ir.Type:
        require_dtype(x, self.dtypes)
        same_dtype(x, min, max)
        require_single(min)
        require_single(max)
        return x.type

    def compute(
        self,
        x: ir.Array,
        min: ir.Array | None = None,
        max: ir.Array | None = None,
        *,
        out: ir.Array | None = None,
    ) -> ir.Array:
        if min is None and max is None:
            return x
        low, high = [None if bound is None else ir.widen(bound).reshape(()) for bound in (min, max)]
        wide = ir.widen(x)
        return np.clip(wide, low, high, out=room_for(wide, out)).astype(x.dtype, copy=False)

    def formula(
        self, x: ir.Term, low: ir.Term | None = None, high: ir.Term | None = None
    ) -> ir.Term:
        if low is not None:
            x = x.maximum(low.reshape(()))
        return x if high is None else x.minimum(high.reshape(()))

    def track(
        self, x: ir.Value, min: ir.Value | None = None, max: ir.Value | None = None
    ) -> ir.Array | None:
        given = {
            step: bound
            for step, bound in ((symbolic.maximum, min), (symbolic.minimum, max))
            if bound
        }
        op = Min() if min is None else self
        contents = follow_steps(op, (x, *given.values()), list(given))
        return (
            contents.reshape(x.shape)
            if contents is not None and symbolic.is_static(x.shape)
            else None
        )


@frozen
class Neg(Unary):
    """`-x`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.EXACT | ir.Trait.MAY_OVERFLOW
    dtypes = ir.FLOATS | ir.SIGNED
    ufunc = np.negative

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow(self, [x], lambda size: ir.fitted(-size, x.dtype), ratios.negate)

    def formula(self, x: ir.Term) -> ir.Term:
        return x * -1


@frozen
class Abs(Unary):
    """`x` without its sign."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.EXACT | ir.Trait.MAY_OVERFLOW
    dtypes = ir.NUMBERS
    ufunc = np.absolute

    def track(self, x: ir.Value) -> ir.Array | None:
        def magnitude(size: symbolic.Size) -> symbolic.Size | None:
            return (
                ir.fitted(symbolic.maximum(size, -size), x.dtype)
                if ir.require_unwrapped(size)
                else None
            )

        return follow(self, [x], magnitude, ratios.absolute)

    def formula(self, x: ir.Term) -> ir.Term:
        return x if x.dtype in ir.UNSIGNED else x.maximum(-x)


@frozen
class Sign(Unary):
    """-1, 0 or 1, as `x` is negative, zero or positive. NaN stays NaN."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.BOUNDED
    dtypes = ir.NUMBERS
    ufunc = np.sign

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow(self, [x], lambda size: symbolic.maximum(-1, symbolic.minimum(1, size)))

    def formula(self, x: ir.Term) -> ir.Term:
        if x.dtype in ir.FLOATS:
            return (x > 0).where(1, (x < 0).where(-1, x))
        return x.minimum(1) if x.dtype in ir.UNSIGNED else x.minimum(1).maximum(-1)


@frozen
class Reciprocal(Unary):
    """`1 / x`."""

    ufunc = np.reciprocal

    def formula(self, x: ir.Term) -> ir.Term:
        return 1 / x


@frozen
class Floor(Unary):
    """`x` rounded down to a whole number."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.ROUNDING
    ufunc = np.floor

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow(self, [x], on_floats=ratios.floor)

    def formula(self, x: ir.Term) -> ir.Term:
        return -(-x).ceil()


@frozen
class Ceil(Unary):
    """`x` rounded up to a whole number."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.ROUNDING
    ufunc = np.ceil

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow(self, [x], on_floats=ratios.ceil)

    def formula(self, x: ir.Term) -> ir.Term:
        return -(-x).floor()


@frozen
class Round(Unary):
    """The whole number nearest to `x`; of two, the even one."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.ROUNDING
    ufunc = np.rint

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow(self, [x], on_floats=ratios.nearest)

    def formula(self, x: ir.Term) -> ir.Term:
        below = x.floor()
        excess, half = x - below, below * 0.5
        is_odd = half.floor() < half
        return ((excess > 0.5) | (excess.equals(0.5) & is_odd)).where(below + 1, below)
