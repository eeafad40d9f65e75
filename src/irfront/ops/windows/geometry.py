"""Where the windows lie along one axis. It works on numbers and on symbolic sizes."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Length: TypeAlias = Any
"""An `int` in kernels; in type rules and rewrite rules it may also be a `Dim`."""

_STRADDLING_WINDOWS = 256
"""How many windows a type rule inspects one by one. Kernels check all of them."""


@frozen(cache_hash=True)
class Axis:
    """`count` windows over `size` positions, which are padded by `begin` and `end`.

    Tap `j` of window `o` reads position `o * stride - begin + j * dilation`. A tap is real if
    that position is in `range(size)`.
    """

    size: Length
    kernel: Length
    stride: int
    dilation: int
    begin: Length
    end: Length
    count: Length

    @property
    def extent(self) -> Length:
        """How many positions a window spans."""
        return extent_of(self.kernel, self.dilation)

    @property
    def span(self) -> Length:
        """How many positions all the windows span together."""
        return (self.count - 1) * self.stride + self.extent

    @property
    def overhang(self) -> Length:
        """How far the last window reaches past the input; negative if it stops short."""
        return self.span - self.begin - self.size

    def part(self, windows: slice) -> "Axis":
        """A run of these windows, over the same positions."""
        begin, count = self.begin - windows.start * self.stride, windows.stop - windows.start
        return self if count == self.count else evolve(self, begin=begin, count=count)

    def reads(self) -> ir.Array:
        """The position that each tap reads in each window, indexed `[tap, window]`."""
        starts = np.arange(self.count, dtype=np.int64) * self.stride - self.begin
        reads: ir.Array = starts + np.arange(self.kernel, dtype=np.int64)[:, None] * self.dilation
        return reads

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that is real in some windows, with those windows and the positions it reads."""
        tap = 0
        while tap < self.kernel:
            offset = tap * self.dilation - self.begin
            first = max(-(offset // self.stride), 0)
            last = min((self.size - 1 - offset) // self.stride, self.count - 1)
            if last < 0:
                return
            start, stop = offset + first * self.stride, offset + last * self.stride
            if first <= last:
                yield tap, slice(first, last + 1), slice(start, stop + 1, self.stride)
            # Skip the taps that lie in the padding for every window.
            tap += max(-(stop // self.dilation), 1)

    def positions(self, window: int) -> slice:
        """What the real taps of one window read."""
        start = window * self.stride - self.begin
        first = max(start, start % self.dilation)
        return slice(first, max(start + self.extent, 0), self.dilation)

    def tap_counts(self, *, with_pads: bool = False) -> ir.Array:
        """For each window, how many of its taps are real, or are real or in the padding."""
        low, high = (-self.begin, self.size + self.end) if with_pads else (0, self.size)
        starts = np.arange(self.count, dtype=np.int64) * self.stride - self.begin
        first = np.maximum(-((starts - low) // self.dilation), 0)
        last = np.minimum((high - 1 - starts) // self.dilation, self.kernel - 1)
        counts: ir.Array = np.maximum(last - first + 1, 0)
        return counts


def extent_of(kernel: Length, dilation: int) -> Length:
    """How many positions a dilated kernel spans."""
    return (kernel - 1) * dilation + 1


def same_total(size: Length, extent: Length, stride: int) -> Length:
    """The padding, perhaps negative, with which `ceil(size / stride)` windows fit exactly."""
    return extent - 1 - (size - 1) % stride


def split(total: Length, auto_pad: AutoPad) -> tuple[Length, Length]:
    """A total padding as its begin and end. Only SAME_UPPER puts the odd position at the end."""
    total = symbolic.maximum(total, 0)
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def end_for_ceil(end: Length, extent: Length, stride: int) -> Length:
    """The end padding with which rounding down gives the windows that ceil_mode gives with `end`.

    Rounding up adds `stride - 1`, but the last window is dropped if it starts past the input.
    """
    return symbolic.maximum(end - 1, symbolic.minimum(end + stride - 1, extent - 1))


def empty_window(index: int) -> str:
    """The error message for a window that lies wholly in the padding."""
    return f"a window along axis {index} holds nothing but padding"


def require_real_taps(axis: Axis, index: int) -> None:
    """Demand that each window has a real tap. The kernel's size must be a number."""
    problem = empty_window(index)
    symbolic.require_at_most(1, axis.size, problem)
    symbolic.require_at_most(axis.begin, axis.extent - 1, problem)
    if not symbolic.is_at_most(axis.end, axis.extent - 1):
        symbolic.require_at_most(axis.overhang, axis.extent - 1, problem)
    if axis.kernel == 1 or symbolic.is_at_most(axis.dilation, axis.size):
        return
    # A dilated window that starts in the padding may step right over a short input.
    for window in range(_STRADDLING_WINDOWS):
        start = window * axis.stride - axis.begin
        if symbolic.is_at_most(0, start) or symbolic.is_at_most(axis.count, window):
            return
        lands = axis.size - 1 - start % axis.dilation
        symbolic.require_at_most(0, symbolic.maximum(lands, window - axis.count, start), problem)
