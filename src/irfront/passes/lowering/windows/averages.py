"""Average pools as convolutions and matrix products, and as exact sums of integers."""

import math
from typing import cast

import numpy as np

from irfront import ir, ops
from irfront.passes.lowering.windows.chains import (
    Chain,
    Chainable,
    keeps,
    keeps_pool,
    pool_windows,
)
from irfront.passes.lowering.windows.padding import axes_of
from irfront.passes.lowering.windows.stages import Window, reduce_unfolded
from irfront.passes.matching import producer

_MOST_WEIGHTS = 2**31


def depthwise_conv(op: Chainable, channels: int) -> ops.Conv:
    """A Conv with the windows of `op`, but for its pads."""
    return ops.Conv(
        strides=op.strides, dilations=op.dilations, auto_pad=op.auto_pad, group=channels
    )


def keeps_conv(b: ir.Builder, op: Chainable, type_: ir.TensorType) -> bool:
    """Whether the backend keeps the depthwise Conv that does the work of this pool."""
    trial, area = ir.Builder(), math.prod(op.kernel_shape)
    x = trial.input("x", type_)
    channels = x.dims[1]
    if x.dtype in ir.INTEGERS or not isinstance(channels, int):
        return False
    if not 0 < channels * area <= _MOST_WEIGHTS:
        return False
    weights = np.broadcast_to(x.dtype.type(1 / area), (channels, 1, *op.kernel_shape))
    return keeps(
        b, trial.emit(depthwise_conv(op, channels), x, trial.constant(ir.ArrayData(weights)))
    )


def mean_by_matmul(op: ops.AveragePool, x: ir.Term, *, may_copy: bool) -> ir.Term | None:
    """The product of a row of weights with the unfolded windows, axis by axis.

    A banded matrix would need no copies, but its zeros would turn infinities into NaN.
    """

    def mean(taps: ir.Term) -> ir.Term:
        count = cast(int, taps.shape[2])
        return taps.constant(1 / count).expand((1, count)) @ taps

    def reduce(x: ir.Term, windows: list[Window]) -> ir.Term:
        for index, window in enumerate(windows, start=2):
            if window != Window(1):
                x = reduce_unfolded(x, index, window, mean)
        return x

    overlaps = any(axis.count != 1 and axis.extent > axis.stride for axis in axes_of(op, x))
    if x.dtype in ir.INTEGERS or (overlaps and not may_copy):
        return None
    return pool_windows(op, x, reduce)


def sum_by_chain(op: ops.AveragePool, x: ir.Term) -> ir.Term | None:
    """The exact sum of each window of integers, if their range is known to leave room for it."""
    low, high = _range(x.value)

    def holds(dtype: ir.DType, factor: int) -> bool:
        limits = np.iinfo(dtype.name)
        return limits.min <= low * factor and high * factor <= limits.max

    # A stage scales its input by its area, and padding makes no axis four times as long.
    most = math.prod(4 * size for size in op.kernel_shape)
    if not holds(x.dtype, math.prod(op.kernel_shape)) or not holds(ir.INT64, most):
        return None
    chain = Chain(op, keeps_pool, may_copy=True, sums=True)
    sums = chain.apply(x if holds(x.dtype, most) else x.cast(ir.INT64))
    return sums and sums.cast(x.dtype)


def _range(value: ir.Value) -> tuple[int, int]:
    """Bounds on an integer tensor, which may have been widened and then centred."""
    limits, offset = np.iinfo(value.dtype), 0
    if (centring := producer(value, ops.Sub)) and (zero := centring.inputs[1].known) is not None:
        value, offset = (centring.inputs[0], zero.item()) if zero.size == 1 else (value, 0)
    if (widening := producer(value, ops.Cast)) and widening.inputs[0].dtype in ir.INTEGERS:
        narrow = np.iinfo(widening.inputs[0].dtype)
        if limits.min <= narrow.min - offset and narrow.max - offset <= limits.max:
            return narrow.min - offset, narrow.max - offset
    return limits.min, limits.max
