"""What many kernels share: allocation, checked indices, subscripts and tiles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from irfront import ir, symbolic
from irfront.errors import Error

_MAX_ELEMENTS = 2**40


def require_room(shape: Sequence[int]) -> None:
    """Raise `Error` for a shape that no machine can hold, before NumPy raises its own."""
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise Error(f"a tensor of shape {list(shape)} is too large")


def allocate(shape: Sequence[int], dtype: ir.DType, fill: object = None) -> ir.Array:
    """A new array, uninitialized without `fill`."""
    require_room(shape)
    if fill is None:
        return np.empty(shape, dtype)
    return np.zeros(shape, dtype) if fill == 0 else np.full(shape, fill, dtype)


def zero_of(dtype: ir.DType) -> ir.Array:
    """The scalar that fills gaps: 0, false or the empty string."""
    return np.array("", ir.STRING) if dtype == ir.STRING else np.zeros((), dtype)


def require_indices(indices: ir.Array, size: symbolic.Size) -> None:
    """Each index must lie on an axis of `size`; a negative one counts from its end."""
    if indices.size == 1 and isinstance(size, int) and -size <= indices.item() < size:
        return  # A fast path: single indices are common, and `min` and `max` are slow.
    if indices.size:
        lowest, highest = int(indices.min()), int(indices.max())
        symbolic.require_at_most(highest + 1, size, lambda: out_of_range(highest, size))
        symbolic.require_at_most(-lowest, size, lambda: out_of_range(lowest, size))


def require_positions(indices: ir.Array | None, size: symbolic.Size) -> None:
    """Like `require_indices`, for indices that may not be known and may not be negative."""
    if indices is not None and indices.size:
        if indices.min() < 0:
            raise Error(out_of_range(indices.min(), size))
        require_indices(indices, size)


def first_outside(numbers: ir.Array, stop: int) -> Any:
    """The first of `numbers` that is negative or not below `stop`, or `None` if there is none."""
    outside = numbers[(numbers < 0) | (numbers >= stop)]
    return outside[0] if outside.size else None


def out_of_range(index: object, size: object) -> str:
    """The error message for an index that is out of range."""
    return f"the index {index} is out of range for an axis of size {size}"


def along(axis: int, index: slice | int) -> tuple[slice | int, ...]:
    """The subscript that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def box_at(starts: Sequence[int], sizes: Sequence[int]) -> tuple[Any, ...]:
    """The subscript of a box in the last axes."""
    return (..., *[slice(start, start + size) for start, size in zip(starts, sizes, strict=True)])


def tiles(shape: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `limit` elements that cover `shape`. Each is contiguous in memory."""
    cuts = []
    for size in reversed(shape):
        pieces = -(-size // max(limit, 1))
        edges = [size * piece // max(pieces, 1) for piece in range(pieces + 1)]
        cuts.append([slice(*pair) for pair in itertools.pairwise(edges)])
        limit //= max(size, 1)
    return itertools.product(*reversed(cuts))
