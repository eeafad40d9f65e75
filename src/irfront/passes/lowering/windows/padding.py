"""Equivalent forms of a window: without padding or ceil_mode, or with one more axis."""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.nn.pooling import Pool
from irfront.ops.windows.bases import Windowed
from irfront.ops.windows.geometry import Axis, Length, end_for_ceil

WindowedT = TypeVar("WindowedT", bound=Windowed)
PoolT = TypeVar("PoolT", bound=Pool)

_UNIT_AXIS = {
    "kernel_shape": 1,
    "strides": 1,
    "dilations": 1,
    "output_padding": 0,
    "output_shape": 1,
}


def axes_of(op: Windowed, x: ir.Term, w: ir.Term | None = None) -> list[Axis]:
    """The geometry of a pool over `x`, or of a convolution with the weights `w`."""
    kernel = op.kernel_shape or (w.shape[2:] if w else ())
    return op.axes(x.shape[2:], kernel)


def trimmed(op: PoolT, x: ir.Term) -> PoolT:
    """`op` with kernels no longer than the padded input, which ceil_mode lets them exceed."""
    kernel = []
    for axis in axes_of(op, x):
        room = axis.begin + axis.size + axis.end
        is_plain = op.ceil_mode and isinstance(room, int) and axis.dilation == 1
        kernel.append(min(axis.kernel, room) if is_plain else axis.kernel)
    return evolve(op, kernel_shape=tuple(kernel))


def floor_pads(op: Windowed, axes: Sequence[Axis]) -> tuple[symbolic.Size, ...]:
    """The pads, in ONNX's order, that give the same windows without ceil_mode."""
    rounds_up = isinstance(op, Pool) and op.ceil_mode
    ends = [_end_without_ceil(axis) if rounds_up else axis.end for axis in axes]
    return tuple(map(symbolic.simplified, [axis.begin for axis in axes] + ends))


def is_padded(op: Windowed, axes: Sequence[Axis]) -> bool:
    """Whether the op pads its input, or may round up beyond it."""
    return any(pad != 0 for pad in floor_pads(op, axes))


def padded(
    op: Windowed, x: ir.Term, axes: Sequence[Axis], fill: ir.Term | np.generic | None = None
) -> ir.Term:
    """`x` with the padding that its windows read, which holds `fill` or zeros."""
    if not is_padded(op, axes):
        return x
    pads = floor_pads(op, axes)
    return x.pad((0, 0, *pads[: len(axes)]), (0, 0, *pads[len(axes) :]), fill)


def with_pads(op: WindowedT, pads: Sequence[symbolic.Size] | None) -> WindowedT:
    """`op` with these explicit pads, or with none, and without ceil_mode.

    Only SAME padding can be symbolic, and then it stays as it is.
    """
    if pads is not None and not symbolic.is_static(pads):
        return op
    changes: dict[str, Any] = {"ceil_mode": False} if isinstance(op, Pool) else {}
    return evolve(op, pads=pads, auto_pad="NOTSET", **changes)


def in_two_dimensions(op: WindowedT) -> WindowedT:
    """A 1-D `op` for an input that has an axis of size 1 put before its spatial one."""
    changes: dict[str, Any] = {
        name: (entry, *entries)
        for name, entry in _UNIT_AXIS.items()
        if (entries := getattr(op, name, None))
    }
    return evolve(op, pads=op.pads and (0, op.pads[0], 0, op.pads[1]), **changes)


def lowest(dtype: ir.DType) -> np.generic:
    """The padding that changes no maximum."""
    scalar: np.generic = dtype.type(ir.value_range(dtype)[0])
    return scalar


def divisors(op: ops.AveragePool, x: ir.Term, axes: Sequence[Axis]) -> ir.Term:
    """For each window, how many of its taps the mean counts, as int64."""
    factors = []
    for index, axis in enumerate(axes):
        if counts_every_tap(op, axis):
            factors.append(x.size(axis.kernel))
            continue
        starts = x.arange(axis.count) * axis.stride
        if op.count_include_pad:
            counts = _taps_before(axis.begin + axis.size + axis.end, starts, axis)
        else:
            skipped = _taps_before(axis.begin, starts, axis)
            counts = _taps_before(axis.begin + axis.size, starts, axis) - skipped
        factors.append(counts.unsqueeze(*range(1, len(axes) - index)))
    return reduce(mul, factors)


def with_true_divisors(
    means: ir.Term, op: ops.AveragePool, x: ir.Term, axes: Sequence[Axis]
) -> ir.Term:
    """The result of `op` on `x`, given means that counted every tap of the kernel."""
    if all(counts_every_tap(op, axis) for axis in axes):
        return means
    if x.dtype in ir.INTEGERS:
        raise NotApplicable("correcting its divisors for the padding would round integers twice")
    wide = ir.working_dtype(x.dtype)
    factors = float(np.prod(op.kernel_shape, dtype=float)) / divisors(op, x, axes).cast(wide)
    return means * factors.cast(means.dtype)


def _end_without_ceil(axis: Axis) -> Length:
    if symbolic.is_equal(
        (axis.begin + axis.size + axis.end - axis.extent) // axis.stride + 1, axis.count
    ):
        return axis.end
    if isinstance(overhang := symbolic.simplified(axis.overhang), int):
        return max(overhang, 0)
    return end_for_ceil(axis.end, axis.extent, axis.stride)


def counts_every_tap(op: ops.AveragePool, axis: Axis) -> bool:
    """Whether each window along `axis` is divided by the whole kernel."""
    if op.count_include_pad:
        return not op.ceil_mode or bool(symbolic.is_at_most(axis.overhang, axis.end))
    return bool(symbolic.is_equal(axis.begin, 0) and symbolic.is_at_most(axis.overhang, 0))


def _taps_before(limit: symbolic.Size, starts: ir.Term, axis: Axis) -> ir.Term:
    """How many taps of each window lie before the position `limit` of the padded input."""
    room = (starts.size(limit) - starts).maximum(0)
    taps = room if axis.dilation == 1 else (room + (axis.dilation - 1)) / axis.dilation
    return taps.minimum(axis.kernel)
