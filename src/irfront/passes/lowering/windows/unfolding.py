"""Reduces windows that do not factor, by laying out the taps of each along an axis of their own."""

from collections.abc import Callable

import numpy as np

from irfront.errors import NotApplicable
from irfront.ir.term import Term
from irfront.passes.lowering.windows.stages import Window
from irfront.symbolic.dims import Size, product
from irfront.symbolic.facts import is_at_most, simplified

_MOST_COPIES = 1024


def is_disjoint(x: Term, index: int, window: Window) -> bool:
    """Whether the windows along axis `index` can be unfolded without copying any element."""
    return window.fits(x.shape[index]) == 1 or window.extent <= window.stride


def reduce_unfolded(x: Term, index: int, window: Window, reduce: Callable[[Term], Term]) -> Term:
    """Pool along axis `index`. `reduce` gets a tensor with the taps along axis 2, and reduces that.

    Besides, this needs only Reshape, Slice and Pad, and Mul if the windows overlap.
    """
    before, after = x.shape[:index], x.shape[index + 1 :]
    count = window.fits(x.shape[index])
    if is_disjoint(x, index, window):
        period = window.extent if count == 1 else window.stride
        rows = _resized(x, index, count * period).reshape(
            (before[0], product(before[1:]) * count, period, product(after))
        )
        taps = _every(rows, 2, window.dilation, window.kernel)
    else:
        taps = _shifted_copies(x, index, window, count)
    return reduce(taps).reshape((*before, count, *after))


def _shifted_copies(x: Term, index: int, window: Window, count: Size) -> Term:
    """A copy of `x` for each tap. Reading them back in longer rows shifts each against the last."""
    if window.kernel > _MOST_COPIES:
        raise NotApplicable(f"it would take {window.kernel} copies of its input")
    outer = (x.shape[0], product(x.shape[1:index]))
    size, inner = x.shape[index], product(x.shape[index + 1 :])
    copies = x.reshape((*outer, 1, size * inner)) * np.ones((window.kernel, 1))
    longer = size + window.dilation
    joined = _resized(
        copies.reshape((*outer, window.kernel * size, inner)), 2, window.kernel * longer
    )
    rows = joined.reshape((outer[0], outer[1] * window.kernel, longer, inner))
    return _every(rows, 2, window.stride, count).reshape((*outer, window.kernel, count * inner))


def _resized(x: Term, index: int, size: Size) -> Term:
    """`x` cut or padded at the end of an axis."""
    excess = simplified(x.shape[index] - size)
    if is_at_most(0, excess):
        return _every(x, index, 1, size)
    return x.pad([0] * x.rank, [-excess if axis == index else 0 for axis in range(x.rank)])


def _every(x: Term, index: int, step: int, count: Size) -> Term:
    """The first `count` positions that lie `step` apart along an axis."""
    if step == 1 and simplified(x.shape[index] - count) == 0:
        return x
    return x.slice(index, 0, (count - 1) * step + 1, step)
