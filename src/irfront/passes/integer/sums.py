"""Sums, averages and blends of neighbors, in int32."""

import math
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.accelerator.arithmetic import LONGEST_AXIS, fine_mean
from irfront.passes.integer.fixed_point import ROOM, FixedPoint, finest_step, product, total
from irfront.passes.lowering.windows.padding import axes_of, counts_every_tap, is_padded, trimmed

_MOST_TAPS = 32


def summed(x: FixedPoint, axes: Sequence[int], *, keepdims: bool) -> FixedPoint:
    """The sum over axes whose sizes are numbers."""
    sizes = [x.codes.shape[axis] for axis in axes]
    if not symbolic.is_static(sizes):
        raise NotApplicable("a sum over symbolic sizes may not fit in int32")
    count = math.prod(sizes)
    x = x.per_tensor().within(ROOM // max(count, 1))
    sums = x.codes.cast(ir.INT32).sum(axes, keepdims=keepdims)
    return FixedPoint(sums, x.scale, x.zero_point * count, x.bound * count, x.error * count)


def mean(x: FixedPoint, axes: Sequence[int], *, keepdims: bool) -> FixedPoint:
    """A sum whose scale holds the divisor, or a division in int64 if that is symbolic."""
    sizes = [x.codes.shape[axis] for axis in axes]
    count = symbolic.maximum(symbolic.product(sizes), 1)
    if isinstance(count, int):
        loses_digits = count > 16 and x.per_tensor().bound * count > ROOM
        if loses_digits and all(symbolic.is_at_most(size, LONGEST_AXIS) for size in sizes):
            x = x.rescaled(finest_step(x.magnitude))
            means, slack = fine_mean(x.codes, axes), 2 * len(axes)
            codes, error = means if keepdims else means.squeeze(*axes), x.error + slack * x.scale
            return FixedPoint(codes, x.scale, 0, x.bound + slack, float(error))
        return summed(x, axes, keepdims=keepdims).times(1 / count)
    x = x.per_tensor().within(ROOM)
    factor, sums = _headroom(x), x.centred().cast(ir.INT64).sum(axes, keepdims=keepdims)
    step = float(x.scale) / factor
    return FixedPoint(
        (sums * factor / count).cast(ir.INT32), step, 0, x.bound * factor, x.error + step
    )


def average_pool(op: ops.AveragePool, x: FixedPoint) -> FixedPoint:
    """The mean of codes that are first multiplied by the divisor, which makes it their sum.

    If windows have different divisors, a large power of two keeps the fraction instead.
    """
    op = trimmed(op, x.codes)
    axes, area = axes_of(op, x.codes), math.prod(op.kernel_shape)
    if x.codes.shape[2:] == op.kernel_shape and not is_padded(op, axes):
        return mean(x, range(2, x.codes.rank), keepdims=True)
    is_sum = all(counts_every_tap(op, axis) for axis in axes)
    x = x.per_tensor().within(ROOM // area)
    if op.count_include_pad and is_padded(op, axes):
        x = evolve(x, codes=x.centred(), zero_point=0)
    factor = area if is_sum else _headroom(x)
    means, step = (x.codes.cast(ir.INT32) * factor).apply(op), float(x.scale) / factor
    error = x.error + (0 if is_sum else step)
    return FixedPoint(means, step, x.zero_point * factor, x.bound * factor, error)


def _headroom(x: FixedPoint) -> int:
    """The largest power of two by which the codes can be multiplied."""
    return 1 << ((ROOM // max(int(x.bound), 1)).bit_length() - 1)


def resized(node: ir.Node[ops.Resize], x: FixedPoint) -> FixedPoint:
    """A linear or cubic Resize: along each axis in turn, a weighted sum of Gathers."""
    op, before, after = node.op, node.inputs[0].dims, node.outputs[0].dims
    if op.crops:
        raise NotApplicable("it crops")
    if any(a != b and not symbolic.is_static((a, b)) for a, b in zip(before, after, strict=True)):
        raise NotApplicable("a size that it changes is symbolic")
    before, after = (tuple(n if isinstance(n, int) else 1 for n in s) for s in (before, after))
    scales, sizes = node.input(2), node.input(3)
    operands: tuple[ir.Array | None, ...]
    if scales and scales.known is not None and scales.known.size:
        operands = None, scales.known, None
    elif sizes and (sizes.known is not None or op.keep_aspect_ratio_policy == "stretch"):
        asked = np.take(after, op.resized_axes(len(after)))
        operands = None, None, asked if sizes.known is None else sizes.known
    else:
        raise NotApplicable("its scales are not constant")
    if 0 in before + after:
        raise NotApplicable("it is empty")
    x = x.per_tensor()
    for axis, (indices, weights) in op.taps(before, *operands).items():
        if len(indices) > _MOST_TAPS or not isinstance(x.codes.shape[axis], int):
            raise NotApplicable(f"it may blend more than {_MOST_TAPS} elements along an axis")
        weights = weights.astype(float).reshape(*weights.shape, *[1] * (len(before) - axis - 1))
        # Few bits hold the weights of a factor such as 2, and then the result is exact.
        bits = next((k for k in range(28) if not np.any(weights * 2**k % 1)), 28)
        error = 0.0 if bits < 28 else 2.0**-29
        x, parts = evolve(x, codes=x.centred(), zero_point=0), []
        for index, weight in zip(indices, np.rint(weights * 2**bits), strict=True):
            factor = FixedPoint(x.codes.constant(weight), 2.0**-bits, 0, abs(weight).max(), error)
            parts.append(product(evolve(x, codes=x.codes.gather(index, axis)), factor))
        x = total(parts).per_tensor()
    return x
