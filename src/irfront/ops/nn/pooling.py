"""Pools, which reduce each window of each channel to one number."""

import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from attrs import frozen

from irfront.errors import Error, NotApplicable, printable, quote
from irfront.ir.dtypes import FLOATS, INT64, INTEGERS, NUMBERS, Array, DType, widen
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.traits import Family, Trait
from irfront.ir.types import Shape, TensorType
from irfront.ops.kernels.sums import mean_over
from irfront.ops.type_rules.checks import require_dtype, require_min_rank, require_rank
from irfront.ops.windows.bases import LARGEST_ATTRIBUTE, Windowed, checked, kernel_axes
from irfront.ops.windows.folding import (
    window_argmax,
    window_maxima,
    window_means,
    window_norms,
)
from irfront.ops.windows.geometry import Axis, Length, require_real_taps
from irfront.symbolic.dims import is_static, symbols_of
from irfront.symbolic.facts import require_at_most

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

    family = Family.REDUCTION

    kernel_shape: tuple[int, ...]
    ceil_mode: bool = False

    def canonical(self, x: Value) -> Op:
        return self._canonical_window(self._input_shape(x)[2:], self.kernel_shape)

    @property
    def _rounds_up(self) -> bool:
        return self.ceil_mode

    def _derived_fields(self, sizes: Sequence[Length], kernel: Sequence[Length]) -> dict[str, Any]:
        ceil_mode = self.ceil_mode and not self._pads_to_same
        return super()._derived_fields(sizes, kernel) | {"ceil_mode": ceil_mode}

    def _input_shape(self, x: Value) -> Shape:
        if not self.kernel_shape:
            raise Error("kernel_shape must not be empty")
        checked("kernel_shape", self.kernel_shape, len(self.kernel_shape))
        return require_rank(x, len(self.kernel_shape) + 2)

    def _pooled_shape(self, x: Value, *, needs_real_taps: bool) -> Shape:
        batch, channels, *sizes = self._input_shape(x)
        axes = self.axes(sizes, self.kernel_shape)
        if needs_real_taps:
            for index, axis in enumerate(axes, start=2):
                require_real_taps(axis, index)
        return (batch, channels, *[axis.count for axis in axes])

    def _axes_of(self, x: Array) -> Sequence[Axis]:
        return kernel_axes(self, x.shape[2:], self.kernel_shape)


@frozen(kw_only=True)
class AveragePool(Pool):
    """The mean of each window.

    Integers give the exact mean, rounded to nearest with ties to even. What ceil_mode adds
    beyond the pads never counts in the divisor.
    """

    count_include_pad: bool = False

    def infer(self, x: Value) -> TensorType:
        dtype = require_dtype(x, NUMBERS)
        return TensorType(dtype, self._pooled_shape(x, needs_real_taps=not self.count_include_pad))

    def compute(self, x: Array) -> Array:
        return window_means(x, self._axes_of(x), with_pads=self.count_include_pad)


@frozen(kw_only=True)
class MaxPool(Pool):
    """The maximum of each window, and its index in the flattened input.

    NaN propagates and padding never wins. The index is that of the first NaN, or else of the
    first maximum; `storage_order=1` makes only its spatial part column-major.
    """

    traits = Trait.EXACT

    storage_order: Literal[0, 1] = 0

    def infer(self, x: Value) -> tuple[TensorType, TensorType]:
        dtype, shape = require_dtype(x, NUMBERS), self._pooled_shape(x, needs_real_taps=True)
        return TensorType(dtype, shape), TensorType(INT64, shape)

    def compute(self, x: Array, *, outputs: int = 1) -> Array | tuple[Array, Array]:
        axes = self._axes_of(x)
        maxima = window_maxima(x, axes)
        return maxima if outputs < 2 else (maxima, window_argmax(x, axes, self._indices(x)))

    def _indices(self, x: Array) -> Array:
        area = math.prod(x.shape[2:])
        planes = np.arange(0, x.size, area, dtype=np.int64)
        order: Literal["C", "F"] = "F" if self.storage_order else "C"
        positions = np.arange(area, dtype=np.int64).reshape(x.shape[2:], order=order)
        indices: Array = np.add.outer(planes.reshape(x.shape[:2]), positions)
        return indices

    def copied_inputs(self, node: Node) -> Sequence[int]:
        return (0,)


@frozen(kw_only=True)
class LpPool(Pool):
    """The p-norm of each window."""

    p: int = 2

    def infer(self, x: Value) -> TensorType:
        _require_norm(self.p)
        return TensorType(require_dtype(x, FLOATS), self._pooled_shape(x, needs_real_taps=False))

    def compute(self, x: Array) -> Array:
        return window_norms(x, self._axes_of(x), self.p)


@frozen
class GlobalPool(Op):
    """A pool whose one window covers all the spatial axes, none of which may be empty."""

    family = Family.REDUCTION

    dtypes: ClassVar[Collection[DType]] = NUMBERS

    def infer(self, x: Value) -> TensorType:
        dtype, shape = require_dtype(x, self.dtypes), require_min_rank(x, 3)
        if shape is None:
            return TensorType(dtype, None)
        for size in shape[2:]:
            require_at_most(1, size, lambda: f"{quote(x.name)} has no positions to pool")
        return TensorType(dtype, (*shape[:2], *[1] * (len(shape) - 2)))


@frozen
class GlobalAveragePool(GlobalPool):
    """The mean of each channel over all spatial axes.

    Integers give the exact mean, rounded to nearest with ties to even.
    """

    def compute(self, x: Array) -> Array:
        axes = _whole(x)
        if x.dtype in INTEGERS:
            return window_means(x, axes)
        return mean_over(widen(x), tuple(range(2, x.ndim))).astype(x.dtype, copy=False)

    def formula(self, x: Term) -> Term:
        return x.apply(AveragePool(kernel_shape=_whole_window(x)))


@frozen
class GlobalMaxPool(GlobalPool):
    """The maximum of each channel over all spatial axes.

    NaN propagates.
    """

    traits = Trait.EXACT

    def compute(self, x: Array) -> Array:
        return window_maxima(x, _whole(x))

    def formula(self, x: Term) -> Term:
        return x.apply(MaxPool(kernel_shape=_whole_window(x)))

    def copied_inputs(self, node: Node) -> Sequence[int]:
        return (0,)


@frozen
class GlobalLpPool(GlobalPool):
    """The p-norm of each channel over all spatial axes."""

    dtypes: ClassVar[Collection[DType]] = FLOATS

    p: int = 2

    def infer(self, x: Value) -> TensorType:
        _require_norm(self.p)
        return super().infer(x)

    def compute(self, x: Array) -> Array:
        return window_norms(x, _whole(x), self.p)

    def formula(self, x: Term) -> Term:
        return x.apply(LpPool(kernel_shape=_whole_window(x), p=self.p))


def _whole(x: Array) -> list[Axis]:
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise Error(f"an input of shape {list(x.shape)} has no positions to pool")
    return [Axis(size, size, stride=1, dilation=1, begin=0, end=0, count=1) for size in x.shape[2:]]


def _require_norm(p: int) -> None:
    if p < 1:
        raise Error(f"p must be 1 or more, not {p}")


def _whole_window(x: Term) -> tuple[int, ...]:
    """The kernel shape that covers the spatial axes."""
    spatial = x.shape[2:]
    if not is_static(spatial):
        raise NotApplicable(f"pin {_listed_symbols(spatial)} to get a window pool")
    if max(spatial) > LARGEST_ATTRIBUTE:
        raise NotApplicable(f"no kernel spans {max(spatial)} positions")
    return spatial


def _listed_symbols(sizes: Shape) -> str:
    *others, last = dict.fromkeys(name for size in sizes for name in sorted(symbols_of(size)))
    return printable(f"{', '.join(others)} and {last}" if others else last)
