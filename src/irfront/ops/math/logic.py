"""Comparisons, logic, selection and operations on bits."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.ops.bases import Binary, Elementwise, Unary, broadcast_type
from irfront.ops.kernels.conversion import FLOAT8S
from irfront.ops.type_rules import tracking
from irfront.ops.type_rules.checks import require_dtype, same_dtype
from irfront.ops.type_rules.tracking import equal, follow, less, map_entries

__all__ = [
    "And",
    "BitShift",
    "BitwiseAnd",
    "BitwiseNot",
    "BitwiseOr",
    "BitwiseXor",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "IsInf",
    "IsNaN",
    "Less",
    "LessOrEqual",
    "Not",
    "Or",
    "Where",
    "Xor",
]

_TRUTHS = frozenset({ir.BOOL})


@frozen
class _Comparison(Binary):
    """Compares two tensors. The result is false wherever either is NaN."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.COMPARISON

    def infer(self, a: ir.Value, b: ir.Value) -> ir.Type:
        require_dtype(a, self.dtypes)
        same_dtype(a, b)
        return broadcast_type(ir.BOOL, a, b)


@frozen
class Equal(_Comparison):
    """Whether `a == b`."""

    traits = (
        ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.COMPARISON
    )
    dtypes = ir.NUMBERS | {ir.BOOL, ir.STRING}
    ufunc = np.equal

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow(self, (a, b), equal)


@frozen
class Less(_Comparison):
    """Whether `a < b`."""

    ufunc = np.less

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow(self, (a, b), less)

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return b > a


@frozen
class LessOrEqual(_Comparison):
    """Whether `a <= b`."""

    ufunc = np.less_equal

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow(self, (a, b), lambda m, n: 1 - less(n, m))

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        """With NaN, "not greater" does not mean "less or equal"."""
        return (a < b) | a.equals(b) if a.dtype in ir.FLOATS else ~(b < a)


@frozen
class Greater(_Comparison):
    """Whether `a > b`."""

    ufunc = np.greater

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow(self, (a, b), lambda m, n: less(n, m))

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return b < a


@frozen
class GreaterOrEqual(_Comparison):
    """Whether `a >= b`."""

    ufunc = np.greater_equal

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow(self, (a, b), lambda m, n: 1 - less(m, n))

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return b <= a


@frozen
class Not(Unary):
    """Whether `x` is false."""

    dtypes = _TRUTHS
    ufunc = np.logical_not

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow(self, [x], lambda truth: 1 - truth)


@frozen
class And(Binary):
    """Whether both are true."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE
    dtypes = _TRUTHS
    ufunc = np.logical_and

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return map_entries(tracking.both, (a, b))

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return ~(~a | ~b)


@frozen
class Or(Binary):
    """Whether at least one is true."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE
    dtypes = _TRUTHS
    ufunc = np.logical_or

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return map_entries(tracking.either, (a, b))

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return ~(~a & ~b)


@frozen
class Xor(Binary):
    """Whether exactly one is true."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE
    dtypes = _TRUTHS
    ufunc = np.logical_xor

    def track(self, a: ir.Value, b: ir.Value) -> ir.Array | None:
        return follow(self, (a, b), lambda m, n: (m + n) % 2)

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return ~a.equals(b)


@frozen
class Where(Elementwise):
    """`x` where `condition` is true, and `y` elsewhere."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.EXACT
    dtypes = ir.ALL

    def infer(self, condition: ir.Value, x: ir.Value, y: ir.Value) -> ir.Type:
        require_dtype(condition, _TRUTHS)
        return broadcast_type(same_dtype(x, y), condition, x, y)

    def compute(self, condition: ir.Array, x: ir.Array, y: ir.Array) -> ir.Array:
        return np.where(condition, x, y)

    def track(self, condition: ir.Value, x: ir.Value, y: ir.Value) -> ir.Array | None:
        return map_entries(tracking.select, (condition, x, y))

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return 1, 2


@frozen
class _FloatTest(Elementwise):
    """Tests each element of a floating-point tensor."""

    dtypes = ir.FLOATS | FLOAT8S

    def infer(self, x: ir.Value) -> ir.Type:
        require_dtype(x, self.dtypes)
        return ir.TensorType(ir.BOOL, x.shape)


@frozen
class IsNaN(_FloatTest):
    """Whether `x` is not a number."""

    def compute(self, x: ir.Array) -> ir.Array:
        return np.isnan(x)

    def formula(self, x: ir.Term) -> ir.Term:
        wide = x.widen()
        return ~wide.equals(wide)


@frozen
class IsInf(_FloatTest):
    """Whether `x` is an infinity with one of the chosen signs."""

    detect_negative: bool = True
    detect_positive: bool = True

    def formula(self, x: ir.Term) -> ir.Term:
        wide = x.widen()
        if self.detect_negative and self.detect_positive:
            return abs(wide).equals(np.inf)
        if self.detect_negative or self.detect_positive:
            return wide.equals(np.inf if self.detect_positive else -np.inf)
        return wide < wide


@frozen
class BitShift(Binary):
    """The bits of `a`, moved by `b` places. A signed number keeps its sign on a right shift.

    A negative `b`, or one beyond the width of the type, moves every bit out.
    """

    input_roles = {"b": ir.InputRole.COUNT}
    dtypes = ir.INTEGERS

    direction: Literal["LEFT", "RIGHT"]

    def compute(self, a: ir.Array, b: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        shift = np.left_shift if self.direction == "LEFT" else np.right_shift
        return shift(a, b, out=out)


@frozen
class BitwiseAnd(Binary):
    """The bits that are set in both."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE
    dtypes = ir.INTEGERS
    ufunc = np.bitwise_and


@frozen
class BitwiseOr(Binary):
    """The bits that are set in at least one."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE
    dtypes = ir.INTEGERS
    ufunc = np.bitwise_or

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return a.apply(BitwiseXor(), b).apply(BitwiseXor(), a.apply(BitwiseAnd(), b))


@frozen
class BitwiseXor(Binary):
    """The bits that are set in exactly one."""

    traits = ir.Trait.COMMUTATIVE | ir.Trait.ELEMENTWISE
    dtypes = ir.INTEGERS
    ufunc = np.bitwise_xor


@frozen
class BitwiseNot(Unary):
    """`x` with every bit flipped."""

    dtypes = ir.INTEGERS
    ufunc = np.invert

    def formula(self, x: ir.Term) -> ir.Term:
        return x.apply(BitwiseXor(), ~np.zeros((), x.dtype))
