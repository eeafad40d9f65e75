"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import numpy as np
from attrs import frozen

from irfront.ir.dtypes import Array, widen
from irfront.ir.traits import Trait
from irfront.ops.elementwise import Unary, room_for
from irfront.ops.kernels.gaussian import erf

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

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.expm1


@frozen
class Log(Unary):
    """The natural logarithm."""

    ufunc = np.log


@frozen
class Log1p(Unary):
    """`log(1 + x)`, accurate near 0."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.log1p


@frozen
class Sin(Unary):
    """The sine of an angle in radians."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.sin


@frozen
class Cos(Unary):
    """The cosine of an angle in radians."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.cos


@frozen
class Tan(Unary):
    """The tangent of an angle in radians."""

    ufunc = np.tan


@frozen
class Asin(Unary):
    """The inverse sine."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.arcsin


@frozen
class Acos(Unary):
    """The inverse cosine."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.arccos


@frozen
class Atan(Unary):
    """The inverse tangent."""

    ufunc = np.arctan


@frozen
class Sinh(Unary):
    """The hyperbolic sine."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.sinh


@frozen
class Cosh(Unary):
    """The hyperbolic cosine."""

    ufunc = np.cosh


@frozen
class Tanh(Unary):
    """The hyperbolic tangent."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.tanh


@frozen
class Asinh(Unary):
    """The inverse hyperbolic sine."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.arcsinh


@frozen
class Acosh(Unary):
    """The inverse hyperbolic cosine."""

    ufunc = np.arccosh


@frozen
class Atanh(Unary):
    """The inverse hyperbolic tangent."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL
    ufunc = np.arctanh


@frozen
class Erf(Unary):
    """The error function."""

    traits = Trait.ELEMENTWISE | Trait.MAY_CANCEL

    def compute(self, x: Array, *, out: Array | None = None) -> Array:
        wide = widen(x)
        return erf(wide, room_for(wide, out)).astype(x.dtype, copy=False)
