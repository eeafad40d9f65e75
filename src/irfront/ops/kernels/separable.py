"""Resamples a tensor one axis after another, in tiles that stay in the cache."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from irfront.ir.dtypes import Array
from irfront.ops.kernels.conversion import as_floats
from irfront.ops.kernels.interpolation import Taps, restored

_TILE = 2**16
"""About how many output elements to work on at a time."""

_MOST_COPIES = 4
"""Up to this factor, strided copies repeat the last axis faster than a gather does."""


def pick(x: Array, y: Array, indices: Mapping[int, Array]) -> None:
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


def blend(x: Array, y: Array, taps: Mapping[int, Taps]) -> None:
    """Fill `y` with the weighted sums of the `taps` of each axis."""
    for tile, out in _tiles(x, y, taps):
        tile = as_floats(tile)
        for axis, axis_taps in taps.items():
            tile = _blend_along(tile, axis - x.ndim, axis_taps)
        out[...] = restored(tile, y.dtype, np.rint)


def _tiles(x: Array, y: Array, axes: Iterable[int]) -> Iterator[tuple[Array, Array]]:
    """Matching parts of `x` and `y`, cut along the merged axes that come before all of `axes`."""
    first = min(axes)
    x, y = x.reshape(-1, *x.shape[first:]), y.reshape(-1, *y.shape[first:])
    count = max(1, _TILE // y[0].size)
    for start in range(0, len(x), count):
        yield x[start : start + count], y[start : start + count]


def _copies(length: int, indices: Array) -> int:
    """How often `indices` repeat every element in turn, or 0 if they do not, or too often."""
    copies = len(indices) // length
    fits = copies <= _MOST_COPIES and np.array_equal(indices, np.arange(length).repeat(copies))
    return copies if fits else 0


def _blend_along(x: Array, axis: int, taps: Taps) -> Array:
    """The weighted sum of the taps along an axis that is counted from the back."""
    weights = taps.weights.reshape(*taps.weights.shape, *[1] * (-1 - axis))
    total: Array = x.take(taps.indices[0], axis, mode="clip")
    total *= weights[0]
    term = np.empty_like(total)
    for indices, weight in zip(taps.indices[1:], weights[1:], strict=True):
        x.take(indices, axis, out=term, mode="clip")
        term *= weight
        total += term
    return total
