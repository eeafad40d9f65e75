"""Reads a tensor between its elements: what the resampling kernels share."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from irfront.errors import Error
from irfront.ir.dtypes import BOOL, FLOAT64, INTEGERS, STRING, Array, DType, dtype_name
from irfront.ops.kernels.elements import zero_of

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]

RADIUS = {"linear": 1, "cubic": 2}
"""How far from a position each filter reaches."""

FAR = 2.0**30
"""Positions are clamped to this distance, which is outside any tensor and fits an integer."""

SNAP = 2.0**20
"""Blended integers snap to multiples of its inverse, so that noise cannot tip their rounding."""


class Taps(NamedTuple):
    """Along one axis, the elements to read and their weights. The first axis lists the taps."""

    indices: Array
    weights: Array


def require_blendable(dtype: DType, mode: Mode) -> None:
    """Only the nearest element can be taken from a tensor that holds no numbers."""
    if mode != "nearest" and dtype in (BOOL, STRING):
        raise Error(f"mode {mode!r} needs numbers, not {dtype_name(dtype)}")


def blends_in_float64(dtype: DType, mode: Mode) -> bool:
    """Whether elements of this type need float64 weights."""
    return mode != "nearest" and (dtype in INTEGERS or dtype in (FLOAT64, np.complex128))


def convertible_floats(dtype: DType) -> tuple[float, float]:
    """The least and the greatest float64 that convert to the integer type `dtype`."""
    limits = np.iinfo(dtype)
    return float(limits.min), float(math.floor(math.nextafter(limits.max + 1, 0)))


def restored(x: Array, dtype: DType, rounding: Callable[[Array], Array]) -> Array:
    """A blend as `dtype`. Integers are rounded, and stop at the ends of their range."""
    if dtype in INTEGERS:
        x = np.clip(rounding(np.rint(x * SNAP) / SNAP), *convertible_floats(dtype))
    return x.astype(dtype, copy=False)


def bounded(positions: Array) -> Array:
    """`positions` within `FAR`, where NaN counts as far before the start."""
    return np.asarray(np.fmin(np.fmax(positions, -FAR), FAR))


def taps_around(
    positions: Array, mode: Mode, *, cubic_a: float = -0.75, shrink: float = 1.0
) -> Taps:
    """The taps of a filter at each position, which may lie outside the tensor.

    A `shrink` below 1 widens the filter by its inverse; the weights then need normalising.
    """
    reach = math.ceil(positions.dtype.type(RADIUS[mode]) / positions.dtype.type(shrink))
    steps = np.arange(1 - reach, reach + 1).reshape(-1, *[1] * positions.ndim)
    floor = np.floor(positions)
    distance = np.abs(steps.astype(positions.dtype) - (positions - floor)) * shrink
    weights = np.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, cubic_a)
    return Taps(floor.astype(np.int64) + steps, weights)


def _cubic(distance: Array, a: float) -> Array:
    """Keys's cubic convolution filter, factored so that it is exactly 0 at whole distances."""
    inner = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    outer = a * (distance - 1) * np.square(distance - 2)
    return np.where(distance <= 1, inner, np.where(distance < 2, outer, 0))


class Pixels:
    """Images [batch, channels, ...] as a table with a row for each pixel, and zeros outside."""

    def __init__(self, images: Array) -> None:
        batch, channels, *self._sizes = images.shape
        # One more element on each axis stands for everything outside.
        shape = (batch, *[size + 1 for size in self._sizes])
        padded = np.full((*shape, channels), zero_of(images.dtype), images.dtype)
        padded[:, *map(slice, self._sizes)] = np.moveaxis(images, 1, -1)
        self._table = padded.reshape(math.prod(shape), channels)

    def at(self, indices: Sequence[Array]) -> Array:
        """[batch, points, channels], from the indices [batch, points] along each axis."""
        rows = np.arange(len(indices[0]))[:, None]
        for index, size in zip(indices, self._sizes, strict=True):
            rows = rows * (size + 1) + np.where((index >= 0) & (index < size), index, size)
        return self._table.take(rows, axis=0)

    def blend(self, taps: Sequence[Taps]) -> Array:
        """Like `at`, but the weighted sum over every combination of the axes' taps."""
        total = np.zeros((*taps[0].indices.shape[1:], self._table.shape[1]), self._table.dtype)
        for corner in itertools.product(*(zip(*axis, strict=True) for axis in taps)):
            indices, weights = zip(*corner, strict=True)
            values = self.at(indices)
            values *= reduce(np.multiply, weights)[..., None]
            total += values
        return total
