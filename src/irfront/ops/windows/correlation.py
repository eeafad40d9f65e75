"""Convolutions as matrix products, a cache-sized tile of windows at a time."""

import itertools
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from irfront.ir.dtypes import Array
from irfront.ops.windows.arrays import allocate, box_at, tiles
from irfront.ops.windows.geometry import Axis

MOST_SPATIAL_AXES = 30
"""A view of all windows has two axes for each of them, and NumPy allows 64."""
TILE_ELEMENTS = 2**18
"""A tile of this many elements stays in the cache between its copy and its product."""
TILE_WINDOWS = 512
"""BLAS repacks the weights for each tile, which pays only with about this many windows."""
_FEW_FILTERS = 8
"""With so few filters in a group, copying the windows takes longer than multiplying them."""


def correlate(x: Array, w: Array, axes: Sequence[Axis], groups: int) -> Array:
    """Each filter's dot product with each window of `x`, whose padding is 0."""
    batch, filters, counts = len(x), len(w), [axis.count for axis in axes]
    if not (x.size and w.size and all(counts)):
        return allocate((batch, filters, *counts), x.dtype, 0)
    weights = w.reshape(groups, filters // groups, -1)
    if all(a.kernel == a.stride == 1 and a.count == a.size for a in axes):
        y = _multiply(weights, x.reshape(batch, groups, w.shape[1], -1))
        return y.reshape(batch, filters, *counts)
    # If the windows wrap around from row to row, each tap is one long run, which copies faster.
    wrap = filters <= _FEW_FILTERS * groups and len(axes) > 1 and all(map(_wraps_cheaply, axes))
    y = _multiply_windows(weights, _windows(x, axes, groups, wrap=wrap), len(axes))
    if wrap:
        y = np.ascontiguousarray(y[box_at([0] * len(axes), counts)])
    return y.reshape(batch, filters, *counts)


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
        columns = _multiply(weights[group], tile.reshape(*tile.shape[:3], -1))
        columns = columns.reshape(*tile.shape[:2], *w.shape[1:], *tile.shape[3:])
        add_windows(results[images, group], columns, list(map(_part, axes, box)))
    return y


def add_windows(image: Array, columns: Array, axes: Sequence[Axis]) -> None:
    """Add `columns[..., *tap, *window]` to the position of `image` that this tap reads."""
    for per_axis in itertools.product(*[axis.taps() for axis in axes]):
        tap, windows, positions = zip(*per_axis, strict=True)
        target = image[..., *positions]
        target += columns[..., *tap, *windows]


def _multiply_windows(weights: Array, windows: Array, rank: int) -> Array:
    """The products `[image, group, filter, *window]`. Only one tile of windows is ever copied."""
    (groups, filters, depth), batch, counts = weights.shape, len(windows), windows.shape[-rank:]
    y = allocate((batch, groups, filters, *counts), windows.dtype)
    limit = _windows_per_tile(depth)
    scratch = np.empty(min(limit * depth, windows.size), windows.dtype)
    for images, group, *box in tiles((batch, groups, *counts), limit):
        tile, target = (
            windows[images, group, *[slice(None)] * (1 + rank), *box],
            y[images, group, :, *box],
        )
        columns = scratch[: tile.size].reshape(tile.shape)
        columns[...] = tile
        matrices = columns.reshape(*tile.shape[:2], depth, -1)
        _multiply(weights[group], matrices, out=target.reshape(*target.shape[:3], -1))
    return y


def _multiply(a: Array, b: Array, out: Array | None = None) -> Array:
    """`a @ b`, which NumPy is slow at where it is an outer product."""
    product: Array = (np.multiply if a.shape[-1] == 1 else np.matmul)(a, b, out=out)
    return product


def _wraps_cheaply(axis: Axis) -> bool:
    return bool(axis.stride == 1 and 2 * (axis.extent - 1) <= axis.count)


def _windows_per_tile(depth: int) -> int:
    return max(TILE_ELEMENTS // depth, min(TILE_WINDOWS, 16 * TILE_ELEMENTS // depth), 1)


def _part(axis: Axis, windows: slice) -> Axis:
    begin = axis.begin - windows.start * axis.stride
    return evolve(axis, begin=begin, count=windows.stop - windows.start)


def _windows(x: Array, axes: Sequence[Axis], groups: int, *, wrap: bool) -> Array:
    """A view of the padded `x` that is indexed `[image, group, channel, *tap, *window]`.

    With `wrap`, a window starts at every position of each row, and the last ones are garbage.
    """
    sizes = [max(axis.begin + axis.size, axis.span) for axis in axes]
    counts = [axis.count for axis in axes]
    if wrap:
        sizes[0], counts[1:] = sizes[0] + 1, sizes[1:]
    if tuple(sizes) == x.shape[2:]:
        padded = np.ascontiguousarray(x)
    else:
        padded = allocate((*x.shape[:2], *sizes), x.dtype, 0)
        padded[box_at([axis.begin for axis in axes], x.shape[2:])] = x
    grouped = padded.reshape(len(x), groups, -1, *sizes)
    steps = list(zip(axes, grouped.strides[3:], strict=True))
    shape = (*grouped.shape[:3], *[axis.kernel for axis in axes], *counts)
    strides = [step * min(axis.dilation, axis.extent) for axis, step in steps]
    strides += [step * min(axis.stride, axis.span) for axis, step in steps]
    return np.ndarray(shape, x.dtype, padded, strides=(*grouped.strides[:3], *strides))
