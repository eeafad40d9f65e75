"""Rules for the transcendental functions, good to a few units in the last place."""

import math

from irfront import ops
from irfront.ops.terms.term import Term
from irfront.passes.lowering.decompositions.decorators import wide_formula

_HUGE = 2.0**28
"""From here on, `sqrt(x * x + 1)` is `x` even in float64."""


@wide_formula(ops.Expm1)
def expm1(op: ops.Expm1, x: Term) -> Term:
    """Near 0, the rounding error of `u` cancels between `u - 1` and `log(u)`."""
    u = x.exp()
    less_one = u - 1
    near_zero = u.equals(1).where(x, less_one * (x / u.log()))
    return (abs(x) < 1).where(near_zero, less_one)


@wide_formula(ops.Log1p)
def log1p(op: ops.Log1p, x: Term) -> Term:
    """The rounding error of `u` cancels between `log(u)` and `u - 1`."""
    u = x + 1
    logarithm = u.log()
    near_zero = u.equals(1).where(x, logarithm * (x / (u - 1)))
    return (x < 1).where(near_zero, logarithm)


@wide_formula(ops.Tan)
def tan(op: ops.Tan, x: Term) -> Term:
    return x.apply(ops.Sin()) / x.apply(ops.Cos())


@wide_formula(ops.Asin)
def asin(op: ops.Asin, x: Term) -> Term:
    return (x / ((1 - x) * (1 + x)).sqrt()).apply(ops.Atan())


@wide_formula(ops.Acos)
def acos(op: ops.Acos, x: Term) -> Term:
    return 2 * ((1 - x) / (1 + x)).sqrt().apply(ops.Atan())


@wide_formula(ops.Sinh)
def sinh(op: ops.Sinh, x: Term) -> Term:
    e = x.apply(ops.Expm1())
    return (abs(x) < 1).where((e + e / (e + 1)) * 0.5, _half_exp(x) - _half_exp(-x))


@wide_formula(ops.Cosh)
def cosh(op: ops.Cosh, x: Term) -> Term:
    return _half_exp(x) + _half_exp(-x)


def _half_exp(x: Term) -> Term:
    """`exp(x) / 2`, computed so that it stays finite where `exp(x)` just overflows."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


@wide_formula(ops.Tanh)
def tanh_as_expm1(op: ops.Tanh, x: Term) -> Term:
    e = (abs(x) * -2).apply(ops.Expm1())
    return _with_sign_of(x, e / (-2 - e))


@wide_formula(ops.Tanh)
def tanh_as_sigmoid(op: ops.Tanh, x: Term) -> Term:
    """For targets without Where. Near 0, its relative error is large."""
    return 2 * (2 * x).apply(ops.Sigmoid()) - 1


@wide_formula(ops.Asinh)
def asinh(op: ops.Asinh, x: Term) -> Term:
    size, square = abs(x), x * x
    moderate = (size + square / (1 + (1 + square).sqrt())).apply(ops.Log1p())
    return _with_sign_of(x, (size > _HUGE).where(size.log() + math.log(2), moderate))


@wide_formula(ops.Acosh)
def acosh(op: ops.Acosh, x: Term) -> Term:
    excess = x - 1
    moderate = (excess + excess.sqrt() * (x + 1).sqrt()).apply(ops.Log1p())
    return (x > _HUGE).where(x.log() + math.log(2), moderate)


@wide_formula(ops.Atanh)
def atanh(op: ops.Atanh, x: Term) -> Term:
    size = abs(x)
    return _with_sign_of(x, 0.5 * (2 * size / (1 - size)).apply(ops.Log1p()))


def _with_sign_of(x: Term, magnitude: Term) -> Term:
    return (x < 0).where(-magnitude, magnitude)
