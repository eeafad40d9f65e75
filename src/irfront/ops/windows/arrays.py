"""Allocation, and the tiles in which big operations work."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from irfront.errors import Error
from irfront.ir.dtypes import Array, DType

_TOO_MANY_ELEMENTS = 2**48


def allocate(shape: Sequence[int], dtype: DType, fill: object = None) -> Array:
    """A new array, uninitialised without `fill`. Attributes can ask for absurd sizes."""
    if math.prod(filter(None, shape)) >= _TOO_MANY_ELEMENTS:
        raise Error(f"it needs an array of shape {list(shape)}, which no memory holds")
    if fill is None:
        return np.empty(shape, dtype)
    return np.zeros(shape, dtype) if fill == 0 else np.full(shape, fill, dtype)


def along(axis: int, index: slice | int) -> tuple[slice | int, ...]:
    """The subscript that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def box_at(starts: Sequence[int], sizes: Sequence[int]) -> tuple[Any, ...]:
    """The subscript of a box in the last axes."""
    return (..., *[slice(start, start + size) for start, size in zip(starts, sizes, strict=True)])


def tiles(shape: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `limit` elements that cover `shape`, each one run in row-major order."""
    cuts = []
    for size in reversed(shape):
        pieces = -(-size // max(limit, 1))
        edges = [size * piece // max(pieces, 1) for piece in range(pieces + 1)]
        cuts.append([slice(*pair) for pair in itertools.pairwise(edges)])
        limit //= max(size, 1)
    return itertools.product(*reversed(cuts))
