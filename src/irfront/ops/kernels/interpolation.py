"""Reads a tensor between its elements: what the resampling kernels share."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from irfront import ir
from irfront.errors import Error
from irfront.ops.kernels.arrays import zero_of
from irfront.ops.kernels.conversion import as_floats

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]

RADIUS = {"linear": 1, "cubic": 2}
"""How far from a position each filter reaches."""

FAR = 2.0**30
"""Positions are clamped to this distance, which is outside any tensor and fits an integer."""

SNAP = 2.0**20
"""Blends of integers are first rounded to multiples of `1 / SNAP`, to remove float noise."""

_TILE = 2**16
"""About how many output elements to work on at a time."""

_MOST_COPIES = 4
"""Up to this factor, strided copies repeat the last axis faster than a gather does."""


class Taps(NamedTuple):
    """Along one axis, the elements to read and their weights. The first axis lists the taps."""

    indices: ir.Array
    weights: ir.Array


def require_blendable(dtype: ir.DType, mode: Mode) -> None:
    """Only the nearest element can be taken from a tensor that holds no numbers."""
    if mode != "nearest" and dtype in (ir.BOOL, ir.STRING):
        raise Error(f"mode {mode!r} needs numbers, not {ir.dtype_name(dtype)}")


def blends_in_float64(dtype: ir.DType, mode: Mode) -> bool:
    """Whether elements of this type need float64 weights."""
    return mode != "nearest" and (dtype in ir.INTEGERS or dtype in (ir.FLOAT64, np.complex128))


def convertible_floats(dtype: ir.DType) -> tuple[float, float]:
    """The least and the greatest float64 that convert to the integer type `dtype`."""
    limits = np.iinfo(dtype)
    return float(limits.min), float(math.floor(math.nextafter(limits.max + 1, 0)))


def restored(x: ir.Array, dtype: ir.DType, rounding: Callable[[ir.Array], ir.Array]) -> ir.Array:
    """A blend as `dtype`. Integers are rounded, and stop at the ends of their range."""
    if dtype in ir.INTEGERS:
        x = np.clip(rounding(np.rint(x * SNAP) / SNAP), *convertible_floats(dtype))
    return x.astype(dtype, copy=False)


def bounded(positions: ir.Array) -> ir.Array:
    """`positions` within `FAR`, where NaN counts as far before the start."""
    return np.asarray(np.fmin(np.fmax(positions, -FAR), FAR))


def taps_around(
    positions: ir.Array, mode: Mode, *, cubic_a: float = -0.75, shrink: float = 1.0
) -> Taps:
    """The taps of a filter at each position, which may lie outside the tensor.

    A `shrink` below 1 widens the filter by its inverse; the weights then need normalizing.
    """
    reach = math.ceil(positions.dtype.type(RADIUS[mode]) / positions.dtype.type(shrink))
    steps = np.arange(1 - reach, reach + 1).reshape(-1, *[1] * positions.ndim)
    floor = np.floor(positions)
    distance = np.abs(steps.astype(positions.dtype) - (positions - floor)) * shrink
    weights = np.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, cubic_a)
    return Taps(floor.astype(np.int64) + steps, weights)


def _cubic(distance: ir.Array, a: float) -> ir.Array:
    """Keys's cubic convolution filter, factored so that it is exactly 0 at whole distances."""
    inner = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    outer = a * (distance - 1) * np.square(distance - 2)
    return np.where(distance <= 1, inner, np.where(distance < 2, outer, 0))


class Pixels:
    """Images [batch, channels, ...] as a table with a row for each pixel, and zeros outside."""

    def __init__(self, images: ir.Array) -> None:
        batch, channels, *self._sizes = images.shape
        # One more element on each axis stands for everything outside.
        shape = (batch, *[size + 1 for size in self._sizes])
        padded = np.full((*shape, channels), zero_of(images.dtype), images.dtype)
        padded[:, *map(slice, self._sizes)] = np.moveaxis(images, 1, -1)
        self._table = padded.reshape(math.prod(shape), channels)

    def at(self, indices: Sequence[ir.Array]) -> ir.Array:
        """[batch, points, channels], from the indices [batch, points] along each axis."""
        rows = np.arange(len(indices[0]))[:, None]
        for index, size in zip(indices, self._sizes, strict=True):
            rows = rows * (size + 1) + np.where((index >= 0) & (index < size), index, size)
        return self._table.take(rows, axis=0)

    def blend(self, taps: Sequence[Taps]) -> ir.Array:
        """Like `at`, but the weighted sum over every combination of the axes' taps."""
        total = np.zeros((*taps[0].indices.shape[1:], self._table.shape[1]), self._table.dtype)
        for corner in itertools.product(*(zip(*axis, strict=True) for axis in taps)):
            indices, weights = zip(*corner, strict=True)
            values = self.at(indices)
            values *= reduce(np.multiply, weights)[..., None]
            total += values
        return total


def pick(x: ir.Array, y: ir.Array, indices: Mapping[int, ir.Array]) -> None:
    """Fill `y` with the elements of `x` at the `indices` of each axis, clamped to that axis."""
    steps = [(axis - x.ndim, at, _copies(x.shape[axis], at)) for axis, at in indices.items()]
    for tile, out in _tiles(x, y, indices):
        for position, (axis, at, copies) in enumerate(steps, start=1):
            shape = list(tile.shape)
            shape[axis] = len(at)
            picked = out if position == len(steps) else np.empty(shape, x.dtype)
            if axis == -1 and copies:
                for copy in range(copies):
                    picked[..., copy::copies] = tile
            else:
                tile.take(at, axis, out=picked, mode="clip")
            tile = picked


def blend(x: ir.Array, y: ir.Array, taps: Mapping[int, Taps]) -> None:
    """Fill `y` with the weighted sums of the `taps` of each axis."""
    for tile, out in _tiles(x, y, taps):
        tile = as_floats(tile)
        for axis, axis_taps in taps.items():
            tile = _blend_along(tile, axis - x.ndim, axis_taps)
        out[...] = restored(tile, y.dtype, np.rint)


def _tiles(x: ir.Array, y: ir.Array, axes: Iterable[int]) -> Iterator[tuple[ir.Array, ir.Array]]:
    """Matching parts of `x` and `y`, cut along the merged axes that come before all of `axes`."""
    first = min(axes)
    x, y = x.reshape(-1, *x.shape[first:]), y.reshape(-1, *y.shape[first:])
    count = max(1, _TILE // y[0].size)
    for start in range(0, len(x), count):
        yield x[start : start + count], y[start : start + count]


def _copies(length: int, indices: ir.Array) -> int:
    """How often `indices` repeat every element in turn, or 0 if they do not, or too often."""
    copies = len(indices) // length
    fits = copies <= _MOST_COPIES and np.array_equal(indices, np.arange(length).repeat(copies))
    return copies if fits else 0


def _blend_along(x: ir.Array, axis: int, taps: Taps) -> ir.Array:
    """The weighted sum of the taps along an axis that is counted from the back."""
    weights = taps.weights.reshape(*taps.weights.shape, *[1] * (-1 - axis))
    total: ir.Array = x.take(taps.indices[0], axis, mode="clip")
    total *= weights[0]
    term = np.empty_like(total)
    for indices, weight in zip(taps.indices[1:], weights[1:], strict=True):
        x.take(indices, axis, out=term, mode="clip")
        term *= weight
        total += term
    return total
