"""The error function and the normal distribution function.

SciPy takes one element at a time. For float32, polynomials over whole arrays are several times
faster. Each is a minimax fit of the relative error of the result.
"""

from collections.abc import Callable, Sequence

import numpy as np

from irfront import ir

_TILE_ELEMENTS = 2**15
"""The number of elements to process at once, so that temporaries stay in the cache."""

_ERF_IS_ONE = 4
_ATANH_OF_ERF = np.array(
    [5.421567e-9, 2.7577089e-8, -4.794616e-6, 8.4596635e-5, -6.148384e-4, -1.9528803e-4,
     0.10276987, 1.1283792], ir.FLOAT32
)  # fmt: skip
"""`atanh(erf(x)) / x` as a polynomial in `x**2`, up to `_ERF_IS_ONE`."""
_TAIL = np.array(
    [-441.71872, 840.2708, -586.6142, 157.16592, -12.427963, 9.639978, 3.0411937, 1.2019169,
     0.39886937], ir.FLOAT32
)  # fmt: skip
"""`normal_cdf(-x) * exp(x**2 / 2) / t` as a polynomial in `t = 1 / (x + 3)`, for `x >= 0`."""


def erf(x: ir.Array, out: ir.Array | None = None) -> ir.Array:
    """The error function, in a new array or in `out`. Its relative error in float32 is 3e-7."""
    if x.dtype == ir.FLOAT32:
        return _by_tiles(_erf, x, out)
    from scipy import special

    return np.asarray(special.erf(x, out=out))


def normal_cdf(x: ir.Array) -> ir.Array:
    """The standard normal distribution function. Its tail keeps its relative accuracy."""
    if x.dtype == ir.FLOAT32:
        return _by_tiles(_normal_cdf, x, None)
    from scipy import special

    return np.asarray(special.ndtr(x))


def _erf(x: ir.Array, out: ir.Array) -> None:
    x.clip(-_ERF_IS_ONE, _ERF_IS_ONE, out=out)
    out *= _polynomial(_ATANH_OF_ERF, np.square(out))
    np.tanh(out, out)


def _normal_cdf(x: ir.Array, out: ir.Array) -> None:
    t = np.abs(x)
    t += 3
    np.divide(1, t, t)
    tail = _polynomial(_TAIL, t)
    tail *= t
    np.square(x, t)
    t *= -0.5
    tail *= np.exp(t, t)
    np.greater(x, 0, t)
    t -= tail
    np.abs(t, out)


def _polynomial(coefficients: Sequence[float] | ir.Array, x: ir.Array) -> ir.Array:
    """Horner's rule, in one new array. The highest power comes first."""
    y: ir.Array = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        y += coefficient
        y *= x
    y += coefficients[-1]
    return y


def _by_tiles(
    function: Callable[[ir.Array, ir.Array], None], x: ir.Array, out: ir.Array | None
) -> ir.Array:
    y = np.empty(x.shape, x.dtype) if out is None or not out.flags.c_contiguous else out
    source, target = x.reshape(-1), y.reshape(-1)
    for start in range(0, x.size, _TILE_ELEMENTS):
        tile = slice(start, start + _TILE_ELEMENTS)
        function(source[tile], target[tile])
    return y
