"""Splits a long window along one axis into a first stage and a remainder.

A window that does not factor is unfolded instead: its taps are laid out along a new axis.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from irfront import ir, symbolic
from irfront.errors import NotApplicable

_MOST_COPIES = 1024

_LARGEST_KERNEL = 128
"""The search for the backend's limit starts here."""


class Window(NamedTuple):
    """Unpadded windows along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    is_global: bool = False
    """Whether there is one window, which spans the axis. Its stride is then free to choose."""

    @property
    def extent(self) -> int:
        """How many positions a window spans."""
        return (self.kernel - 1) * self.dilation + 1

    def fits(self, size: symbolic.Size) -> symbolic.Size:
        """How many windows fit into `size` positions."""
        return symbolic.simplified((size - self.extent) // self.stride + 1)


class Split(NamedTuple):
    """Pooling with `first` and then with `rest` reads what the original window read."""

    first: Window
    rest: Window
    padding: int = 0
    """How many positions must be added at the end of the axis beforehand."""


def candidate_splits(windows: Sequence[Window], *, overlap: bool) -> Iterator[tuple[Split, ...]]:
    """The ways to begin a chain, each with a split for every axis, with the largest kernels first.

    With `overlap`, an element may be read twice, which does not change a maximum.
    """
    longest = max(max(window.kernel, window.stride) for window in windows)
    limits = range(min(longest, _LARGEST_KERNEL), 1, -1)
    for strided in (True, False):
        for limit in limits:
            yield tuple(
                _split(window, limit, limit if strided else 1, overlap) for window in windows
            )
    if all(window.is_global for window in windows):
        # For backends whose kernels must be square, or as long as their strides.
        for limit in limits:
            yield tuple(_tiled(window.kernel, limit, limit) for window in windows)


def _split(window: Window, limit: int, stride_limit: int, overlap: bool) -> Split:
    kernel, stride, dilation, is_global = window
    if kernel <= limit:
        step = max(_divisors(stride, stride_limit))
        return Split(Window(kernel, step, dilation), Window(1, stride // step, 1, is_global))
    if overlap:
        return _overlapping(window, limit, stride_limit if dilation == 1 else 1)
    if is_global:
        tile = _tile_size(kernel, limit)
        return _tiled(kernel, tile, min(tile, stride_limit))
    # Sliding windows cannot be padded one by one, so the kernel has to factor.
    tile = max(_divisors(kernel, limit), key=lambda size: (size > 1 and stride % size == 0, size))
    step = math.gcd(tile, stride) if dilation == 1 and stride_limit > 1 else 1
    rest = Window(kernel // tile, stride // step, dilation * tile // step)
    return Split(Window(tile, step, dilation), rest)


def _overlapping(window: Window, limit: int, stride_limit: int) -> Split:
    """Windows of `size` taps, `gap` taps apart, of which the fewest cover the kernel exactly."""
    kernel, stride, dilation, is_global = window
    splits = []
    for gap in range(limit, 0, -1):
        size = limit - (limit - kernel) % gap
        step = 1 if gap > stride_limit else gap if is_global else math.gcd(gap, stride)
        # A gap that is not the stride needs a dilation or a Slice, which only a long chain repays.
        if size >= gap and (step == gap or kernel > 8 * limit):
            count = (kernel - size) // gap + 1
            rest = Window(count, max(stride // step, 1), dilation * gap // step, is_global)
            splits.append(Split(Window(size, step, dilation), rest))
    return min(splits, key=lambda split: split.rest.kernel)


def _tiled(size: int, tile: int, step: int) -> Split:
    """A whole axis in tiles, of which the last is filled up with padding."""
    count = -(-size // tile)
    return Split(Window(tile, step), Window(count, 1, tile // step, True), count * tile - size)


def _tile_size(size: int, limit: int) -> int:
    """A tile that needs no padding now or later, or else the least of the shortest chains."""
    rest = size
    while (factor := max(_divisors(rest, limit))) > 1:
        rest //= factor
    if rest == 1:
        return max(_divisors(size, limit))
    reach = 1
    while reach * limit < size:
        reach *= limit
    return min(range(limit, max(-(-size // reach), 2) - 1, -1), key=lambda tile: -size % tile)


def _divisors(number: int, limit: int) -> list[int]:
    return [each for each in range(1, min(number, limit) + 1) if number % each == 0]


def is_disjoint(x: ir.Term, index: int, window: Window) -> bool:
    """Whether the windows along axis `index` can be unfolded without copying any element."""
    return window.fits(x.shape[index]) == 1 or window.extent <= window.stride


def reduce_unfolded(
    x: ir.Term, index: int, window: Window, reduce: Callable[[ir.Term], ir.Term]
) -> ir.Term:
    """Pool along axis `index`. `reduce` gets a tensor with the taps along axis 2, and reduces that.

    Besides, this needs only Reshape, Slice and Pad, and Mul if the windows overlap.
    """
    before, after = x.shape[:index], x.shape[index + 1 :]
    count = window.fits(x.shape[index])
    if is_disjoint(x, index, window):
        period = window.extent if count == 1 else window.stride
        rows = _resized(x, index, count * period).reshape(
            (before[0], symbolic.product(before[1:]) * count, period, symbolic.product(after))
        )
        taps = _every(rows, 2, window.dilation, window.kernel)
    else:
        taps = _shifted_copies(x, index, window, count)
    return reduce(taps).reshape((*before, count, *after))


def _shifted_copies(x: ir.Term, index: int, window: Window, count: symbolic.Size) -> ir.Term:
    """A copy of `x` for each tap. Reading them back in longer rows shifts each against the last."""
    if window.kernel > _MOST_COPIES:
        raise NotApplicable(f"it would take {window.kernel} copies of its input")
    outer = (x.shape[0], symbolic.product(x.shape[1:index]))
    size, inner = x.shape[index], symbolic.product(x.shape[index + 1 :])
    copies = x.reshape((*outer, 1, size * inner)) * np.ones((window.kernel, 1))
    longer = size + window.dilation
    joined = _resized(
        copies.reshape((*outer, window.kernel * size, inner)), 2, window.kernel * longer
    )
    rows = joined.reshape((outer[0], outer[1] * window.kernel, longer, inner))
    return _every(rows, 2, window.stride, count).reshape((*outer, window.kernel, count * inner))


def _resized(x: ir.Term, index: int, size: symbolic.Size) -> ir.Term:
    """`x` cut or padded at the end of an axis."""
    excess = symbolic.simplified(x.shape[index] - size)
    if symbolic.is_at_most(0, excess):
        return _every(x, index, 1, size)
    return x.pad([0] * x.rank, [-excess if axis == index else 0 for axis in range(x.rank)])


def _every(x: ir.Term, index: int, step: int, count: symbolic.Size) -> ir.Term:
    """The first `count` positions that lie `step` apart along an axis."""
    if step == 1 and symbolic.simplified(x.shape[index] - count) == 0:
        return x
    return x.slice(index, 0, (count - 1) * step + 1, step)
