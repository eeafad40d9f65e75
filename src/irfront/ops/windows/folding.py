"""Reduces each window to one number. Sums and maxima separate, so it goes axis by axis."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from irfront.errors import Error
from irfront.ir.dtypes import INT64, INTEGERS, Array, value_range, widen
from irfront.ops.kernels.allocation import allocate
from irfront.ops.windows.arrays import along
from irfront.ops.windows.geometry import Axis, empty_window


def _window_sums(x: Array, axes: Sequence[Axis]) -> Array:
    """The sum of each window's real taps."""
    return _fold(np.add, 0, x, axes)


def window_maxima(x: Array, axes: Sequence[Axis]) -> Array:
    """The greatest of each window's real taps, or NaN if one of them is."""
    lowest, _ = value_range(x.dtype)
    maxima = _fold(np.maximum, lowest, widen(x), axes).astype(x.dtype, copy=False)
    for index, axis in enumerate(axes, start=2):
        _tap_counts(axis, index, with_pads=False)
    return maxima


def window_means(x: Array, axes: Sequence[Axis], *, with_pads: bool = False) -> Array:
    """The mean of each window. That of integers is exact, and rounds ties to even."""
    terms = _without_overflow(x, axes) if x.dtype in INTEGERS else widen(x)
    sums = _window_sums(terms, axes)
    per_axis = [_tap_counts(axis, index, with_pads) for index, axis in enumerate(axes, start=2)]
    counts = functools.reduce(np.multiply.outer, [each.astype(sums.dtype) for each in per_axis])
    if x.dtype not in INTEGERS:
        sums /= counts
        return sums.astype(x.dtype, copy=False)
    floor = sums // counts
    rounds_up = 2 * (sums % counts) + floor % 2 > counts
    means: Array = (floor + rounds_up.astype(sums.dtype)).astype(x.dtype)
    return means


def window_norms(x: Array, axes: Sequence[Axis], p: int) -> Array:
    """The p-norm of each window. The powers are float64, so that they seldom overflow."""
    powers = np.abs(x.astype(np.float64)) ** float(p)
    return (_window_sums(powers, axes) ** (1 / p)).astype(x.dtype)


def window_argmax(x: Array, axes: Sequence[Axis], labels: Array) -> Array:
    """The label of each window's first NaN, or else of its first maximum, in row-major order."""
    x, lowest = widen(x), value_range(x.dtype)[0]
    for index, axis in reversed(list(enumerate(axes, start=2))):
        maxima = _fold_axis(np.maximum, lowest, x, axis, index)
        chosen = np.empty(maxima.shape, labels.dtype)
        # Earlier taps overwrite later ones. A NaN always wins, as the maximum is NaN then.
        for _, windows, positions in reversed(list(axis.taps())):
            target, source = along(index, windows), along(index, positions)
            wins = (x[source] == maxima[target]) | np.isnan(x[source])
            np.copyto(chosen[target], labels[source], where=wins)
        x, labels = maxima, chosen
    return labels


def _fold(combine: np.ufunc, identity: float, x: Array, axes: Sequence[Axis]) -> Array:
    if all(_covers_all(axis) for axis in axes):
        rows = x.reshape(*x.shape[:2], *[1] * (len(axes) - 1), math.prod(x.shape[2:]))
        whole: Array = combine.reduce(rows, axis=-1, keepdims=True)
        return whole
    for index, axis in enumerate(axes, start=2):
        x = _fold_axis(combine, identity, x, axis, index)
    return x


def _fold_axis(combine: np.ufunc, identity: float, x: Array, axis: Axis, index: int) -> Array:
    y = allocate((*x.shape[:index], axis.count, *x.shape[index + 1 :]), x.dtype)
    if axis.kernel > 4 * axis.count:  # few long windows
        for window in range(axis.count):
            taps = x[along(index, axis.positions(window))]
            combine.reduce(taps, index, out=y[along(index, window)], initial=identity)
        return y
    pairs = [(y[along(index, to)], x[along(index, source)]) for _, to, source in axis.taps()]
    # Starting from two taps that are real in every window saves two passes over `y`.
    pairs.sort(key=lambda pair: pair[0].shape)
    if len(pairs) > 1 and pairs[-2][0].shape == y.shape:
        combine(pairs.pop()[1], pairs.pop()[1], out=y)
    else:
        y[...] = identity
    for partial, tap in pairs:
        combine(partial, tap, out=partial)
    return y


def _covers_all(axis: Axis) -> bool:
    return bool(axis.count == axis.dilation == 1 and 0 < axis.size <= axis.kernel - axis.begin)


def _tap_counts(axis: Axis, index: int, with_pads: bool) -> Array:
    counts = axis.tap_counts(with_pads=with_pads)
    if not counts.all():
        raise Error(empty_window(index))
    return counts


def _without_overflow(x: Array, axes: Sequence[Axis]) -> Array:
    """Integers in a type that holds any window's sum: int64, or failing that Python's own."""
    largest = max(-int(x.min(initial=0)), int(x.max(initial=1)))
    fits = largest * math.prod(axis.kernel for axis in axes) < 2**62
    return x.astype(INT64 if fits else object)
