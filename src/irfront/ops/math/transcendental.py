"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.ops.bases import Unary, room_for
from irfront.ops.kernels.gaussian import erf
from irfront.ops.terms.idioms import widened

__all__ = [
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cos",
    "Cosh",
    "Erf",
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
    "Sin",
    "Sinh",
    "Sqrt",
    "Tan",
    "Tanh",
]

_HUGE = 2.0**28
"""From here on, `sqrt(x * x + 1)` is `x` even in float64."""


@frozen
class Sqrt(Unary):
    """The square root."""

    ufunc = np.sqrt


@frozen
class Exp(Unary):
    """e to the power `x`."""

    ufunc = np.exp


@frozen
class Expm1(Unary):
    """`exp(x) - 1`, accurate near 0."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    ufunc = np.expm1

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        """Near 0, the rounding error of `u` cancels between `u - 1` and `log(u)`."""
        u = x.exp()
        less_one = u - 1
        near_zero = u.equals(1).where(x, less_one * (x / u.log()))
        return (abs(x) < 1).where(near_zero, less_one)


@frozen
class Log(Unary):
    """The natural logarithm."""

    ufunc = np.log


@frozen
class Log1p(Unary):
    """`log(1 + x)`, accurate near 0."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    ufunc = np.log1p

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        """The rounding error of `u` cancels between `log(u)` and `u - 1`."""
        u = x + 1
        logarithm = u.log()
        near_zero = u.equals(1).where(x, logarithm * (x / (u - 1)))
        return (x < 1).where(near_zero, logarithm)


@frozen
class Sin(Unary):
    """The sine of an angle in radians."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL | ir.Trait.BOUNDED
    input_roles = {"x": ir.InputRole.POSITION}
    ufunc = np.sin


@frozen
class Cos(Unary):
    """The cosine of an angle in radians."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL | ir.Trait.BOUNDED
    input_roles = {"x": ir.InputRole.POSITION}
    ufunc = np.cos


@frozen
class Tan(Unary):
    """The tangent of an angle in radians."""

    input_roles = {"x": ir.InputRole.POSITION}
    ufunc = np.tan

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return x.apply(Sin()) / x.apply(Cos())


@frozen
class Asin(Unary):
    """The inverse sine."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    ufunc = np.arcsin

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return (x / ((1 - x) * (1 + x)).sqrt()).apply(Atan())


@frozen
class Acos(Unary):
    """The inverse cosine."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    ufunc = np.arccos

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return 2 * ((1 - x) / (1 + x)).sqrt().apply(Atan())


@frozen
class Atan(Unary):
    """The inverse tangent."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.BOUNDED
    ufunc = np.arctan


@frozen
class Sinh(Unary):
    """The hyperbolic sine."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    ufunc = np.sinh

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        e = x.apply(Expm1())
        return (abs(x) < 1).where((e + e / (e + 1)) * 0.5, _half_exp(x) - _half_exp(-x))


@frozen
class Cosh(Unary):
    """The hyperbolic cosine."""

    ufunc = np.cosh

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return _half_exp(x) + _half_exp(-x)


@frozen
class Tanh(Unary):
    """The hyperbolic tangent."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL | ir.Trait.BOUNDED
    ufunc = np.tanh

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        e = (abs(x) * -2).apply(Expm1())
        return _with_sign_of(x, e / (-2 - e))


@frozen
class Asinh(Unary):
    """The inverse hyperbolic sine."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    ufunc = np.arcsinh

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        size, square = abs(x), x * x
        moderate = (size + square / (1 + (1 + square).sqrt())).apply(Log1p())
        return _with_sign_of(x, (size > _HUGE).where(size.log() + math.log(2), moderate))


@frozen
class Acosh(Unary):
    """The inverse hyperbolic cosine."""

    ufunc = np.arccosh

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        excess = x - 1
        moderate = (excess + excess.sqrt() * (x + 1).sqrt()).apply(Log1p())
        return (x > _HUGE).where(x.log() + math.log(2), moderate)


@frozen
class Atanh(Unary):
    """The inverse hyperbolic tangent."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    ufunc = np.arctanh

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        size = abs(x)
        return _with_sign_of(x, 0.5 * (2 * size / (1 - size)).apply(Log1p()))


@frozen
class Erf(Unary):
    """The error function."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL | ir.Trait.BOUNDED

    def compute(self, x: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        wide = ir.widen(x)
        return erf(wide, room_for(wide, out)).astype(x.dtype, copy=False)


def _half_exp(x: ir.Term) -> ir.Term:
    """`exp(x) / 2`, computed so that it stays finite where `exp(x)` just overflows."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


def _with_sign_of(x: ir.Term, magnitude: ir.Term) -> ir.Term:
    return (x < 0).where(-magnitude, magnitude)
