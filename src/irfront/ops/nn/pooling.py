"""Pools, which reduce each window of each channel to one number."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, NotApplicable, printable, quote
from irfront.ops.kernels.arrays import allocate, along
from irfront.ops.kernels.sums import mean_over
from irfront.ops.type_rules.checks import require_dtype, require_min_rank, require_rank
from irfront.ops.windows.bases import LARGEST_ATTRIBUTE, Windowed, checked, kernel_axes
from irfront.ops.windows.geometry import Axis, Length, empty_window, require_real_taps

__all__ = [
    "AveragePool",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
]


@frozen(kw_only=True)
class Pool(Windowed):
    """A pool whose window is given by attributes."""

    family = ir.Family.REDUCTION

    kernel_shape: tuple[int, ...]
    ceil_mode: bool = False

    def canonical(self, x: ir.Value) -> ir.Op:
        return self._canonical_window(self._input_shape(x)[2:], self.kernel_shape)

    @property
    def _rounds_up(self) -> bool:
        return self.ceil_mode

    def _derived_fields(self, sizes: Sequence[Length], kernel: Sequence[Length]) -> dict[str, Any]:
        ceil_mode = self.ceil_mode and not self._pads_to_same
        return super()._derived_fields(sizes, kernel) | {"ceil_mode": ceil_mode}

    def _input_shape(self, x: ir.Value) -> ir.Shape:
        if not self.kernel_shape:
            raise Error("kernel_shape must not be empty")
        checked("kernel_shape", self.kernel_shape, len(self.kernel_shape))
        return require_rank(x, len(self.kernel_shape) + 2)

    def _pooled_shape(self, x: ir.Value, *, needs_real_taps: bool) -> ir.Shape:
        batch, channels, *sizes = self._input_shape(x)
        axes = self.axes(sizes, self.kernel_shape)
        if needs_real_taps:
            for index, axis in enumerate(axes, start=2):
                require_real_taps(axis, index)
        return (batch, channels, *[axis.count for axis in axes])

    def _axes_of(self, x: ir.Array) -> Sequence[Axis]:
        return kernel_axes(self, x.shape[2:], self.kernel_shape)


@frozen(kw_only=True)
class AveragePool(Pool):
    """The mean of each window.

    Integers give the exact mean, rounded to nearest with ties to even. What ceil_mode adds
    beyond the pads never counts in the divisor.
    """

    count_include_pad: bool = False

    def infer(self, x: ir.Value) -> ir.TensorType:
        dtype = require_dtype(x, ir.NUMBERS)
        return ir.TensorType(
            dtype, self._pooled_shape(x, needs_real_taps=not self.count_include_pad)
        )

    def compute(self, x: ir.Array) -> ir.Array:
        return window_means(x, self._axes_of(x), with_pads=self.count_include_pad)


@frozen(kw_only=True)
class MaxPool(Pool):
    """The maximum of each window, and its index in the flattened input.

    NaN propagates and padding never wins. The index is that of the first NaN, or else of the
    first maximum; `storage_order=1` makes only its spatial part column-major.
    """

    traits = ir.Trait.EXACT

    storage_order: Literal[0, 1] = 0

    def infer(self, x: ir.Value) -> tuple[ir.TensorType, ir.TensorType]:
        dtype, shape = require_dtype(x, ir.NUMBERS), self._pooled_shape(x, needs_real_taps=True)
        return ir.TensorType(dtype, shape), ir.TensorType(ir.INT64, shape)

    def compute(self, x: ir.Array, *, outputs: int = 1) -> ir.Array | tuple[ir.Array, ir.Array]:
        axes = self._axes_of(x)
        maxima = window_maxima(x, axes)
        return maxima if outputs < 2 else (maxima, window_argmax(x, axes, self._indices(x)))

    def _indices(self, x: ir.Array) -> ir.Array:
        area = math.prod(x.shape[2:])
        planes = np.arange(0, x.size, area, dtype=np.int64)
        order: Literal["C", "F"] = "F" if self.storage_order else "C"
        positions = np.arange(area, dtype=np.int64).reshape(x.shape[2:], order=order)
        indices: ir.Array = np.add.outer(planes.reshape(x.shape[:2]), positions)
        return indices

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen(kw_only=True)
class LpPool(Pool):
    """The p-norm of each window."""

    p: int = 2

    def infer(self, x: ir.Value) -> ir.TensorType:
        _require_norm(self.p)
        return ir.TensorType(
            require_dtype(x, ir.FLOATS), self._pooled_shape(x, needs_real_taps=False)
        )

    def compute(self, x: ir.Array) -> ir.Array:
        return window_norms(x, self._axes_of(x), self.p)


@frozen
class GlobalPool(ir.Op):
    """A pool whose one window covers all the spatial axes, none of which may be empty."""

    family = ir.Family.REDUCTION

    dtypes: ClassVar[Collection[ir.DType]] = ir.NUMBERS

    def infer(self, x: ir.Value) -> ir.TensorType:
        dtype, shape = require_dtype(x, self.dtypes), require_min_rank(x, 3)
        if shape is None:
            return ir.TensorType(dtype, None)
        for size in shape[2:]:
            symbolic.require_at_most(1, size, lambda: f"{quote(x.name)} has no positions to pool")
        return ir.TensorType(dtype, (*shape[:2], *[1] * (len(shape) - 2)))


@frozen
class GlobalAveragePool(GlobalPool):
    """The mean of each channel over all spatial axes.

    Integers give the exact mean, rounded to nearest with ties to even.
    """

    def compute(self, x: ir.Array) -> ir.Array:
        axes = _whole(x)
        if x.dtype in ir.INTEGERS:
            return window_means(x, axes)
        return mean_over(ir.widen(x), tuple(range(2, x.ndim))).astype(x.dtype, copy=False)

    def formula(self, x: ir.Term) -> ir.Term:
        return x.apply(AveragePool(kernel_shape=_whole_window(x)))


@frozen
class GlobalMaxPool(GlobalPool):
    """The maximum of each channel over all spatial axes.

    NaN propagates.
    """

    traits = ir.Trait.EXACT

    def compute(self, x: ir.Array) -> ir.Array:
        return window_maxima(x, _whole(x))

    def formula(self, x: ir.Term) -> ir.Term:
        return x.apply(MaxPool(kernel_shape=_whole_window(x)))

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen
class GlobalLpPool(GlobalPool):
    """The p-norm of each channel over all spatial axes."""

    dtypes: ClassVar[Collection[ir.DType]] = ir.FLOATS

    p: int = 2

    def infer(self, x: ir.Value) -> ir.TensorType:
        _require_norm(self.p)
        return super().infer(x)

    def formula(self, x: ir.Term) -> ir.Term:
        return x.apply(LpPool(kernel_shape=_whole_window(x), p=self.p))


def _whole(x: ir.Array) -> list[Axis]:
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise Error(f"an input of shape {list(x.shape)} has no positions to pool")
    return [Axis(size, size, stride=1, dilation=1, begin=0, end=0, count=1) for size in x.shape[2:]]


def _require_norm(p: int) -> None:
    if p < 1:
        raise Error(f"p must be 1 or more, not {p}")


def _whole_window(x: ir.Term) -> tuple[int, ...]:
    """The kernel shape that covers the spatial axes."""
    spatial = x.shape[2:]
    if not symbolic.is_static(spatial):
        raise NotApplicable(f"pin {_listed_symbols(spatial)} to get a window pool")
    if max(spatial) > LARGEST_ATTRIBUTE:
        raise NotApplicable(f"no kernel spans {max(spatial)} positions")
    return spatial


def _listed_symbols(sizes: ir.Shape) -> str:
    *others, last = dict.fromkeys(
        name for size in sizes for name in sorted(symbolic.symbols_of(size))
    )
    return printable(f"{', '.join(others)} and {last}" if others else last)


def _window_sums(x: ir.Array, axes: Sequence[Axis]) -> ir.Array:
    """The sum of each window's real taps."""
    return _fold(np.add, 0, x, axes)


def window_maxima(x: ir.Array, axes: Sequence[Axis]) -> ir.Array:
    """The greatest of each window's real taps, or NaN if one of them is."""
    lowest, _ = ir.value_range(x.dtype)
    maxima = _fold(np.maximum, lowest, ir.widen(x), axes).astype(x.dtype, copy=False)
    for index, axis in enumerate(axes, start=2):
        _tap_counts(axis, index, with_pads=False)
    return maxima


def window_means(x: ir.Array, axes: Sequence[Axis], *, with_pads: bool = False) -> ir.Array:
    """The mean of each window. That of integers is exact, and rounds ties to even."""
    terms = _without_overflow(x, axes) if x.dtype in ir.INTEGERS else ir.widen(x)
    sums = _window_sums(terms, axes)
    per_axis = [_tap_counts(axis, index, with_pads) for index, axis in enumerate(axes, start=2)]
    counts = functools.reduce(np.multiply.outer, [each.astype(sums.dtype) for each in per_axis])
    if x.dtype not in ir.INTEGERS:
        sums /= counts
        return sums.astype(x.dtype, copy=False)
    floor = sums // counts
    rounds_up = 2 * (sums % counts) + floor % 2 > counts
    means: ir.Array = (floor + rounds_up.astype(sums.dtype)).astype(x.dtype)
    return means


def window_norms(x: ir.Array, axes: Sequence[Axis], p: int) -> ir.Array:
    """The p-norm of each window. The powers are float64, so that they seldom overflow."""
    powers = np.abs(x.astype(np.float64)) ** float(p)
    return (_window_sums(powers, axes) ** (1 / p)).astype(x.dtype)


def window_argmax(x: ir.Array, axes: Sequence[Axis], labels: ir.Array) -> ir.Array:
    """The label of each window's first NaN, or else of its first maximum, in row-major order."""
    x, lowest = ir.widen(x), ir.value_range(x.dtype)[0]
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


def _fold(combine: np.ufunc, identity: float, x: ir.Array, axes: Sequence[Axis]) -> ir.Array:
    if all(_covers_all(axis) for axis in axes):
        rows = x.reshape(*x.shape[:2], *[1] * (len(axes) - 1), math.prod(x.shape[2:]))
        whole: ir.Array = combine.reduce(rows, axis=-1, keepdims=True)
        return whole
    for index, axis in enumerate(axes, start=2):
        x = _fold_axis(combine, identity, x, axis, index)
    return x


def _fold_axis(combine: np.ufunc, identity: float, x: ir.Array, axis: Axis, index: int) -> ir.Array:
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


def _tap_counts(axis: Axis, index: int, with_pads: bool) -> ir.Array:
    counts = axis.tap_counts(with_pads=with_pads)
    if not counts.all():
        raise Error(empty_window(index))
    return counts


def _without_overflow(x: ir.Array, axes: Sequence[Axis]) -> ir.Array:
    """Integers in a type that holds any window's sum: int64, or failing that Python's own."""
    largest = max(-int(x.min(initial=0)), int(x.max(initial=1)))
    fits = largest * math.prod(axis.kernel for axis in axes) < 2**62
    return x.astype(ir.INT64 if fits else object)
