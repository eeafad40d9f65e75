"""A function of a tensor that is too wide for a table: a polynomial in each of 256 segments.

The segments cover the window in which the function bends. On either side, it is a straight line.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from attrs import evolve, frozen
from numpy.polynomial import chebyshev, polynomial

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.accelerator.arithmetic import mul_shift, shifted
from irfront.ops.accelerator.integer import Lookup
from irfront.passes.integer.fixed_point import FixedPoint, finest_step, total

Function: TypeAlias = Callable[[ir.Array], ir.Array]

_SEGMENTS = 256
_POSITIONS = 2**24
"""The window is resolved to this many positions."""


@frozen(eq=False)
class _Spline:
    low: float
    high: float
    slopes: tuple[float, float]
    """Of the lines before and after the window."""
    coefficients: ir.Array
    """[degree + 1, segments], for a variable that goes from -1 to 1 in each segment."""

    def __call__(self, x: ir.Array) -> ir.Array:
        at = (x.clip(self.low, self.high) - self.low) / (self.high - self.low) * _SEGMENTS
        index = np.minimum(at.astype(int), _SEGMENTS - 1)
        y = polynomial.polyval(2 * (at - index) - 1, self.coefficients[:, index], tensor=False)
        before, after = np.minimum(x - self.low, 0), np.maximum(x - self.high, 0)
        return np.asarray(y + self.slopes[0] * before + self.slopes[1] * after)

    def emit(self, x: FixedPoint) -> FixedPoint:
        step, half = (self.high - self.low) / _POSITIONS, _POSITIONS // _SEGMENTS // 2
        at = x.saturated(max(-self.low, self.high)).rescaled(step).codes
        # Count from the middle of segment 128, so that rounding gives an int8 index.
        first = -_POSITIONS // 2 - half
        at = (at + (first - round(self.low / step))).apply(
            ops.Clip(), first, first + _POSITIONS - 1
        )
        index = shifted(at, 16)
        fraction, index = at - index * 2**16, index.cast(ir.INT8)
        largest = np.abs(self.coefficients).sum(0).max()
        unit = finest_step(largest)
        tables = np.rint(self.coefficients / unit).astype(ir.INT32)
        y, *lower = (index.apply(Lookup(table)) for table in tables[::-1])
        for coefficient in lower:
            y = mul_shift(y, fraction, 15) + coefficient
        parts = [FixedPoint(y, unit, 0, np.ceil(largest / unit) + len(tables), unit * len(tables))]
        sides = (self.low, -math.inf, 0), (self.high, 0, math.inf)
        for slope, (edge, *limits) in zip(self.slopes, sides, strict=True):
            if slope:
                parts.append(x.plus(np.asarray(-edge)).clamped(*limits).times(slope))
        return total(parts)


@np.errstate(all="ignore")
def approximated(
    x: FixedPoint,
    function: Function,
    tolerance: float,
    limits: tuple[float, float] = (-math.inf, math.inf),
) -> FixedPoint:
    """`function(x)`, by polynomials of the lowest degree that meets `tolerance`, or else cubics.

    Results beyond `limits` are right only once they are clamped to those. The error is measured
    on a dense grid over all that `x` can hold.
    """
    reach = x.magnitude + x.error or 1.0
    side = np.union1d(np.geomspace(2.0**-40, 1, 2**13), np.linspace(0, 1, 2**12)) * reach
    low, before = _tail(function, -side, tolerance / 2, limits)
    high, after = _tail(function, side, tolerance / 2, limits)
    step = (max(high - low, np.abs(x.scale).max()) or 1.0) / _POSITIONS
    low = round(low / step) * step
    high = low + step * _POSITIONS
    points = np.concatenate([-side, side, np.linspace(low, high, 64 * _SEGMENTS + 1)])
    moved = points + np.array([[-1], [0], [1]]) * (x.error + 2 * step)
    wanted, splines = function(moved).clip(*limits), {}
    for degree in (1, 2, 3):
        nodes = chebyshev.chebpts1(degree + 1)
        at = low + (np.arange(_SEGMENTS) + (nodes[:, None] + 1) / 2) * (high - low) / _SEGMENTS
        coefficients = np.linalg.inv(polynomial.polyvander(nodes, degree)) @ function(at)
        spline = _Spline(low, high, (before, after), coefficients)
        error = float(np.abs(spline(points).clip(*limits) - wanted).max())
        if not (np.isfinite(coefficients).all() and math.isfinite(error)):
            raise NotApplicable("its function is not finite for every input")
        splines[error] = spline
        if error <= tolerance:
            break
    y = splines[min(splines)].emit(x)
    return evolve(y, error=y.error + 1.25 * min(splines))  # A margin for between the points.


def _tail(
    function: Function, points: ir.Array, tolerance: float, limits: tuple[float, float]
) -> tuple[float, float]:
    """From which of `points` on the function is a straight line, and the slope of that."""
    y = function(points)
    starts = {}
    for slope in (0.0, float((y[-1] - y[-2]) / (points[-1] - points[-2]))):
        line = y[-1] + slope * (points - points[-1])
        (bent,) = np.nonzero(~(np.abs(line.clip(*limits) - y.clip(*limits)) <= tolerance))
        starts[slope] = float(points[min(bent.max(initial=0) + 1, len(points) - 1)])
    # A slope costs nodes, so it has to make the window much narrower.
    slope = min(starts, key=lambda slope: abs(starts[slope]) * (4 if slope else 1))
    return starts[slope], slope
