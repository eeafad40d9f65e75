"""The tiles in which big operations work, and subscripts for them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any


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
