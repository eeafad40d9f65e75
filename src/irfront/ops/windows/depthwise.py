"""Depthwise convolutions of images, as products with banded matrices.

Along the height, a column of a filter is a banded matrix that multiplies the image where it lies.
The products of all columns are then added, each shifted by its column. This multiplies many
zeros, which BLAS does in less time than NumPy takes to copy the windows.
"""

import math
from functools import lru_cache

import numpy as np
from attrs import evolve

from irfront.ir.data import read_only
from irfront.ir.dtypes import Array, DType
from irfront.ops.windows.geometry import Axis

_BAND_ROWS = 12
"""About how many rows a band reads. More make more zeros, and fewer more calls of BLAS."""
_MOST_EXTENT = 32
_MOST_PIXELS = 2**20
_TILE_ELEMENTS = 2**19


def suits_bands(down: Axis, across: Axis) -> bool:
    """Whether the filters are small, and each window is centred on a column of the image."""
    return bool(
        max(down.extent, across.extent) <= _MOST_EXTENT
        and max(down.stride, across.stride) <= 2
        and max(down.size, down.count) * across.size <= _MOST_PIXELS
        and (across.count - 1) * across.stride < across.size
        and 0 <= across.begin < across.extent <= across.size
        and 0 <= down.begin < down.extent
        and down.overhang < down.extent
    )


def correlate_by_bands(x: Array, w: Array, down: Axis, across: Axis) -> Array | None:
    """The result for images `x`, or `None` if a zero of a band may have met an infinity or NaN."""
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
    step = min(max(_TILE_ELEMENTS // (across.kernel * down.count * width), 1), channels)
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
def _band_of_each_tap(axis: Axis, dtype: DType) -> Array:
    """For each tap a flattened matrix of windows by positions, which is 1 where the tap reads."""
    bands = axis.reads()[..., None] == np.arange(axis.size)
    return read_only(bands.reshape(axis.kernel, -1).astype(dtype))


def _shifted_views(shape: tuple[int, ...], across: Axis, dtype: DType) -> tuple[Array, Array]:
    """Room for a product for each tap, and a matrix whose rows are these, shifted by their tap."""
    taps, length = across.kernel, math.prod(shape)
    pitch = length + across.extent
    memory = np.empty(taps * (pitch + across.dilation) + across.begin, dtype)
    rows = memory[across.begin : across.begin + taps * pitch].reshape(taps, pitch)
    memory[: across.begin] = memory[across.begin + taps * pitch :] = rows[:, length:] = 0
    shifted = memory[: taps * (pitch + across.dilation)].reshape(taps, -1)
    return rows[:, :length].reshape(taps, *shape), shifted[:, :length]


def _clear_edges(products: Array, across: Axis) -> None:
    """A shift moves one edge of each row into the next row, where it stands for the padding."""
    for tap, product in enumerate(products):
        shift = tap * across.dilation - across.begin
        for column in range(min(shift, 0), max(shift, 0)):
            product[..., column] = 0
