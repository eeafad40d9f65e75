"""Convolutions as matrix products, a cache-sized tile of windows at a time."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from irfront.ir.dtypes import Array
from irfront.ops.windows.arrays import allocate, tiles
from irfront.ops.windows.geometry import Axis

TILE_ELEMENTS = 2**16
"""A tile of this many elements stays in the cache between its copy and its product."""
TILE_WINDOWS = 512
"""BLAS repacks the weights for each tile, which pays only with about this many windows."""


def correlate(x: Array, w: Array, axes: Sequence[Axis], groups: int) -> Array:
    """Each filter's dot product with each window of `x`, whose padding is 0."""
    batch, filters, counts = len(x), len(w), [axis.count for axis in axes]
    y = allocate((batch, filters, *counts), x.dtype, None if x.size and w.size else 0)
    if not (x.size and w.size and y.size):
        return y
    depth = w[0].size
    weights = w.reshape(groups, filters // groups, depth)
    if all(axis.kernel == axis.stride == 1 and axis.count == axis.size for axis in axes):
        rows = y.reshape(batch, groups, filters // groups, -1)
        np.matmul(weights, x.reshape(batch, groups, depth, -1), out=rows)
        return y
    windows = _windows(x, axes, groups)
    results = y.reshape(batch, groups, filters // groups, *counts)
    limit = min(_windows_per_tile(depth), batch * groups * math.prod(counts))
    scratch = np.empty(limit * depth, x.dtype)
    for images, group, *box in tiles((batch, groups, *counts), limit):
        tile = windows[images, group, ..., *box]
        columns = scratch[: tile.size].reshape(tile.shape)
        columns[...] = tile
        target = results[images, group, :, *box]
        np.matmul(
            weights[group],
            columns.reshape(*tile.shape[:2], depth, -1),
            out=target.reshape(*target.shape[:3], -1),
        )
    return y


def correlate_transposed(x: Array, w: Array, axes: Sequence[Axis], groups: int) -> Array:
    """The adjoint of `correlate`: each position of `x` adds its weighted filters to a window."""
    batch, filters, sizes = len(x), w.shape[1], [axis.size for axis in axes]
    y = allocate((batch, groups * filters, *sizes), x.dtype, 0)
    if not (x.size and w.size):
        return y
    weights = w.reshape(groups, len(w) // groups, -1).swapaxes(1, 2)
    sources = x.reshape(batch, groups, -1, *x.shape[2:])
    results = y.reshape(batch, groups, filters, *sizes)
    limit = _windows_per_tile(w[0].size)
    for images, group, *box in tiles((batch, groups, *x.shape[2:]), limit):
        tile = sources[images, group, :, *box]
        columns = np.matmul(weights[group], tile.reshape(*tile.shape[:3], -1))
        columns = columns.reshape(*tile.shape[:2], *w.shape[1:], *tile.shape[3:])
        add_windows(results[images, group], columns, list(map(_part, axes, box)))
    return y


def add_windows(image: Array, columns: Array, axes: Sequence[Axis]) -> None:
    """Add `columns[..., *tap, *window]` to the position of `image` that this tap reads."""
    for per_axis in itertools.product(*[axis.taps() for axis in axes]):
        tap, windows, positions = zip(*per_axis, strict=True)
        target = image[..., *positions]
        target += columns[..., *tap, *windows]


def _windows_per_tile(depth: int) -> int:
    return max(TILE_ELEMENTS // depth, min(TILE_WINDOWS, 64 * TILE_ELEMENTS // depth), 1)


def _part(axis: Axis, windows: slice) -> Axis:
    begin = axis.begin - windows.start * axis.stride
    return evolve(axis, begin=begin, count=windows.stop - windows.start)


def _windows(x: Array, axes: Sequence[Axis], groups: int) -> Array:
    """A view of the padded `x` that is indexed `[image, group, channel, *tap, *window]`."""
    sizes = [max(axis.begin + axis.size, axis.span) for axis in axes]
    if tuple(sizes) == x.shape[2:]:
        padded = np.ascontiguousarray(x)
    else:
        padded = allocate((*x.shape[:2], *sizes), x.dtype, 0)
        padded[..., *[slice(axis.begin, axis.begin + axis.size) for axis in axes]] = x
    grouped = padded.reshape(len(x), groups, -1, *sizes)
    steps = list(zip(axes, grouped.strides[3:], strict=True))
    shape = [axis.kernel for axis in axes] + [axis.count for axis in axes]
    strides = [step * min(axis.dilation, axis.extent) for axis, step in steps]
    strides += [step * min(axis.stride, axis.span) for axis, step in steps]
    return np.ndarray(
        (*grouped.shape[:3], *shape), x.dtype, padded, strides=(*grouped.strides[:3], *strides)
    )
