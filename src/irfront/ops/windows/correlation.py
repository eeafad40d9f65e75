"""Convolutions as matrix products, a cache-sized tile of windows at a time."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from attrs import evolve
from numpy.lib.stride_tricks import as_strided

from irfront import ir
from irfront.ops.kernels.arrays import allocate, box_at, tiles
from irfront.ops.windows.geometry import Axis

MOST_SPATIAL_AXES = 30
"""A view of all windows has two axes for each of them, and NumPy allows 64."""
TILE_ELEMENTS = 2**19
"""A tile of this many elements stays in the cache between its copy and its product."""
TILE_WINDOWS = 512
"""BLAS repacks the weights for each tile, which pays only with about this many windows."""
_FEW_FILTERS = 8
"""With so few filters in a group, copying the windows takes longer than multiplying them."""
_SHORT_ROW = 16
"""For rows up to this length, NumPy's overhead for each row exceeds the copy."""
_FEW_ELEMENTS = 2**14
"""Up to this many elements, gathering them by index is faster than setting up tiles."""
_LANES = 8
"""The number of windows that BLAS processes at once. A partial set is slower than a full one."""

_BAND_ROWS = 12
"""About how many rows a band reads. More rows multiply more zeros; fewer need more BLAS calls."""
_MOST_EXTENT = 32
_MOST_PIXELS = 2**20
_BAND_TILE_ELEMENTS = 2**18
"""The products of all taps are written and read again at once, so they must fit a core's cache."""


def correlate(x: ir.Array, w: ir.Array, axes: Sequence[Axis], groups: int) -> ir.Array:
    """Each filter's dot product with each window of `x`, whose padding is 0."""
    batch, filters = len(x), len(w)
    counts, reads, is_pointwise = _survey(tuple(axes))
    if not (x.size and w.size and reads):
        return allocate((batch, filters, *counts), x.dtype, 0)
    weights = w.reshape(groups, filters // groups, -1)
    if is_pointwise or batch * x.shape[1] * reads <= _FEW_ELEMENTS:
        windows = x if is_pointwise else _picked_windows(x, axes)
        y = _multiply(weights, windows.reshape(batch, groups, weights.shape[2], -1))
        return y.reshape(batch, filters, *counts)
    if filters == groups == x.shape[1] and (fast := _depthwise(x, w, axes)) is not None:
        return fast
    has_few_filters = 2 * filters <= x.shape[1] and math.prod(counts) >= TILE_WINDOWS
    if has_few_filters and all(map(_suits_adjoint, axes)):
        return _correlate_by_adjoint(x, w, axes, groups)
    sources = x.reshape(batch, groups, -1, *x.shape[2:])
    return _multiply_windows(weights, sources, axes).reshape(batch, filters, *counts)


def correlate_transposed(x: ir.Array, w: ir.Array, axes: Sequence[Axis], groups: int) -> ir.Array:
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
        add_windows(results[images, group], columns, list(map(Axis.part, axes, box)))
    return y


def add_windows(image: ir.Array, columns: ir.Array, axes: Sequence[Axis]) -> None:
    """Add `columns[..., *tap, *window]` to the position of `image` that this tap reads."""
    for per_axis in itertools.product(*[axis.taps() for axis in axes]):
        tap, windows, positions = zip(*per_axis, strict=True)
        target = image[..., *positions]
        target += columns[..., *tap, *windows]


@lru_cache(maxsize=1024)
def _survey(axes: tuple[Axis, ...]) -> tuple[tuple[int, ...], int, bool]:
    """The counts of windows, the taps of all windows, and whether each reads only its own place."""
    reads = math.prod([axis.kernel * axis.count for axis in axes])
    is_pointwise = all(a.kernel == a.stride == 1 and a.count == a.size for a in axes)
    return tuple([axis.count for axis in axes]), reads, is_pointwise


def _multiply_windows(weights: ir.Array, x: ir.Array, axes: Sequence[Axis]) -> ir.Array:
    """The products `[image, group, filter, *window]`. Only one tile is ever padded and copied."""
    (groups, filters, depth), counts = weights.shape, [axis.count for axis in axes]
    y = allocate((len(x), groups, filters, *counts), x.dtype)
    # If the windows wrap around from row to row, each tap is one long run, which copies faster.
    wrap = filters <= _FEW_FILTERS and len(axes) > 1 and all(map(_wraps_cheaply, axes))
    for images, group, *box in tiles((len(x), groups, *counts), _windows_per_tile(depth)):
        windows = _windows(x[images, group], list(map(Axis.part, axes, box)), wrap=wrap)
        columns = np.ascontiguousarray(windows).reshape(*windows.shape[:2], depth, -1)
        target = y[images, group, :, *box]
        if wrap:
            product = _multiply(weights[group], columns)
            product = product.reshape(*target.shape[:3], *windows.shape[-len(axes) :])
            target[...] = product[box_at([0] * len(axes), target.shape[3:])]
        else:
            _multiply(weights[group], columns, out=target.reshape(*target.shape[:3], -1))
        del windows, columns  # The next tile then gets the same memory, which is in the cache.
    return y


def _correlate_by_adjoint(x: ir.Array, w: ir.Array, axes: Sequence[Axis], groups: int) -> ir.Array:
    """With few filters, adding up each tap's products moves less than copying the windows."""
    by_channel = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    flipped = np.flip(by_channel, tuple(range(3, by_channel.ndim)))
    mirrored = [evolve(a, size=a.count, count=a.size, begin=a.extent - 1 - a.begin) for a in axes]
    return correlate_transposed(x, flipped.reshape(-1, *flipped.shape[2:]), mirrored, groups)


def _picked_windows(x: ir.Array, axes: Sequence[Axis]) -> ir.Array:
    """The windows, with a row for each channel of each image, in the order `[*tap, *window]`."""
    indices, padding = _window_indices(tuple(axes))
    windows = x.reshape(len(x) * x.shape[1], -1).take(indices, 1)
    if padding.size:
        windows[:, padding] = 0
    return windows


@lru_cache(maxsize=256)
def _window_indices(axes: tuple[Axis, ...]) -> tuple[ir.Array, ir.Array]:
    """What each tap of each window reads of a flattened channel, and which are in the padding."""
    indices, is_real = np.zeros((1, 1), np.intp), np.ones((1, 1), bool)
    for axis in axes:
        reads = axis.reads()[:, None]
        shape = len(indices) * axis.kernel, -1
        indices = (indices[:, None, :, None] * axis.size + reads).reshape(shape)
        is_real = (is_real[:, None, :, None] & (reads >= 0) & (reads < axis.size)).reshape(shape)
    return ir.read_only((indices * is_real).ravel()), ir.read_only(np.flatnonzero(~is_real))


def _depthwise(x: ir.Array, w: ir.Array, axes: Sequence[Axis]) -> ir.Array | None:
    """The result of a depthwise convolution, or `None` if no special method is faster."""
    row = axes[-1].count
    if len(axes) == 2 and row > _SHORT_ROW // 2 and suits_bands(*axes):
        return correlate_by_bands(x, w, *axes)
    if len(axes) <= 3 and row <= min(_SHORT_ROW, len(w) // 4):
        return _depthwise_across_channels(x, w, axes)
    return None


def _depthwise_across_channels(x: ir.Array, w: ir.Array, axes: Sequence[Axis]) -> ir.Array:
    """With the channels last in memory, NumPy's inner loops are long even if the rows are short."""
    rank, counts = len(axes), [axis.count for axis in axes]
    y = allocate((*x.shape[:2], *counts), x.dtype)
    weights = np.asfortranarray(w[:, 0])
    taps, places = "ijk"[:rank], "xyz"[:rank]
    for images, *box in tiles((len(x), *counts), TILE_ELEMENTS // len(w)):
        parts = list(map(Axis.part, axes, box))
        padded = allocate((len(x[images]), *[part.span for part in parts], len(w)), x.dtype, 0)
        padded = padded.transpose(0, -1, *range(1, rank + 1))
        real, position = _real_part(x[images], parts)
        padded[position] = real
        windows = _slide(padded, parts, [part.count for part in parts])
        y[images, :, *box] = np.einsum(f"nc{taps}{places},c{taps}->nc{places}", windows, weights)
    return y


def _multiply(a: ir.Array, b: ir.Array, out: ir.Array | None = None) -> ir.Array:
    """`a @ b`, by whichever way is fastest for the shapes."""
    count = b.shape[-1]
    missing = -count % _LANES
    if 0 < missing < _LANES // 2 and count < 8 * _LANES and a.shape[-2] >= count * 4:
        whole = allocate((*b.shape[:-1], count + missing), b.dtype, 0)
        whole[..., :count] = b
        product: ir.Array = np.positive((a @ whole)[..., :count], out=out)  # a copy
    else:
        product = (np.multiply if a.shape[-1] == 1 else np.matmul)(a, b, out=out)
    return product


def _suits_adjoint(axis: Axis) -> bool:
    return bool(axis.stride == 1 and axis.size <= 2 * axis.count)


def _wraps_cheaply(axis: Axis) -> bool:
    return bool(axis.stride == 1 and 2 * (axis.extent - 1) <= axis.count)


def _windows_per_tile(depth: int) -> int:
    return max(TILE_ELEMENTS // depth, min(TILE_WINDOWS, 8 * TILE_ELEMENTS // depth), 1)


def _windows(x: ir.Array, axes: Sequence[Axis], *, wrap: bool) -> ir.Array:
    """The windows over the last axes of `x`, indexed `[..., *tap, *window]`.

    With `wrap`, a window starts at every position of each row, and the last ones are garbage.
    """
    sizes, counts = [axis.span for axis in axes], [axis.count for axis in axes]
    if wrap:
        sizes[0], counts[1:] = sizes[0] + 1, sizes[1:]
    real, position = _real_part(x, axes)
    shape = (*x.shape[: -len(axes)], *sizes)
    if real.shape == shape:
        return _slide(real, axes, counts)
    padded = allocate(shape, x.dtype, 0)
    padded[position] = real
    return _slide(padded, axes, counts)


def _real_part(x: ir.Array, axes: Sequence[Axis]) -> tuple[ir.Array, tuple[Any, ...]]:
    """What the windows span of `x`, and where that lies within their span."""
    starts = [max(-axis.begin, 0) for axis in axes]
    real = x[box_at(starts, [max(axis.span - max(axis.begin, 0), 0) for axis in axes])]
    return real, box_at([max(axis.begin, 0) for axis in axes], real.shape[-len(axes) :])


def _slide(padded: ir.Array, axes: Sequence[Axis], counts: Sequence[int]) -> ir.Array:
    """A view of the windows over an array that holds their whole span."""
    outer = padded.ndim - len(axes)
    steps = list(zip(axes, padded.strides[outer:], strict=True))
    shape = (*padded.shape[:outer], *[axis.kernel for axis in axes], *counts)
    strides = [step * min(axis.dilation, axis.extent) for axis, step in steps]
    strides += [step * min(axis.stride, axis.span) for axis, step in steps]
    return as_strided(padded, shape, (*padded.strides[:outer], *strides))


def suits_bands(down: Axis, across: Axis) -> bool:
    """Whether the filters are small, and each window is centered on a column of the image."""
    return bool(
        max(down.extent, across.extent) <= _MOST_EXTENT
        and max(down.stride, across.stride) <= 2
        and max(down.size, down.count) * across.size <= _MOST_PIXELS
        and (across.count - 1) * across.stride < across.size
        and 0 <= across.begin < across.extent <= across.size
        and 0 <= down.begin < down.extent
        and down.overhang < down.extent
    )


def correlate_by_bands(x: ir.Array, w: ir.Array, down: Axis, across: Axis) -> ir.Array | None:
    """A depthwise convolution of images, as products with banded matrices.

    Along the height, each column of a filter is a banded matrix that multiplies the image. The
    products are then added, each shifted by its column. BLAS multiplies the many zeros in less time
    than NumPy takes to copy the windows. Gives `None` if a zero may have met an infinity or NaN.
    """
    batch, channels, _, width = x.shape
    y = np.empty((batch, channels, down.count, across.count), x.dtype)
    blocks = _blocks(down)
    columns = w[:, 0].transpose(2, 0, 1).reshape(-1, down.kernel)
    bands = {
        part: (columns @ _band_of_each_tap(part, w.dtype)).reshape(
            across.kernel, channels, part.count, part.size
        )
        for part in {part for _, _, part in blocks}
    }
    step = min(max(_BAND_TILE_ELEMENTS // (across.kernel * down.count * width), 1), channels)
    products, shifted = _shifted_views((step, down.count, width), across, x.dtype)
    ones = np.ones(across.kernel, x.dtype)
    for image, result in zip(np.ascontiguousarray(x), y, strict=True):
        for start in range(0, channels, step):
            tile = slice(start, start + step)
            source, target = image[tile], result[tile]
            for rows, reads, part in blocks:
                np.matmul(bands[part][:, tile], source[:, reads], products[:, : len(source), rows])
            _clear_edges(products, across)
            terms = shifted[:, : len(source) * down.count * width]
            if across.count == width:
                sums = np.matmul(ones, terms, target.reshape(-1))
            else:
                sums = ones @ terms
                wide = sums.reshape(-1, down.count, width)
                target[...] = wide[..., :: across.stride][..., : across.count]
            if np.isnan(sums.dot(sums)):
                return None
    return y


@lru_cache(maxsize=256)
def _blocks(down: Axis) -> list[tuple[slice, slice, Axis]]:
    """For each band: the rows that it gives, the rows that it reads, and its windows over those."""
    blocks = []
    height = math.ceil(down.count / math.ceil(down.count * down.stride / _BAND_ROWS))
    for start in range(0, down.count, height):
        rows = slice(start, min(start + height, down.count))
        part = down.part(rows)
        first, stop = max(-part.begin, 0), min(part.span - part.begin, down.size)
        within = evolve(part, size=stop - first, begin=part.begin + first, end=0)
        blocks.append((rows, slice(first, stop), within))
    return blocks


@lru_cache(maxsize=256)
def _band_of_each_tap(axis: Axis, dtype: ir.DType) -> ir.Array:
    """For each tap a flattened matrix of windows by positions, which is 1 where the tap reads."""
    bands = axis.reads()[..., None] == np.arange(axis.size)
    return ir.read_only(bands.reshape(axis.kernel, -1).astype(dtype))


def _shifted_views(
    shape: tuple[int, ...], across: Axis, dtype: ir.DType
) -> tuple[ir.Array, ir.Array]:
    """Room for a product for each tap, and a matrix whose rows are these, shifted by their tap."""
    taps, length = across.kernel, math.prod(shape)
    pitch = length + across.extent
    memory = np.empty(taps * (pitch + across.dilation) + across.begin, dtype)
    rows = memory[across.begin : across.begin + taps * pitch].reshape(taps, pitch)
    memory[: across.begin] = memory[across.begin + taps * pitch :] = rows[:, length:] = 0
    shifted = memory[: taps * (pitch + across.dilation)].reshape(taps, -1)
    return rows[:, :length].reshape(taps, *shape), shifted[:, :length]


def _clear_edges(products: ir.Array, across: Axis) -> None:
    """A shift moves one edge of each row into the next row, where it stands for the padding."""
    for tap, product in enumerate(products):
        shift = tap * across.dilation - across.begin
        for column in range(min(shift, 0), max(shift, 0)):
            product[..., column] = 0
