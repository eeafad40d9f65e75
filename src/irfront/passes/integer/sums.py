"""Convolutions, matrix products and averages: exact sums in int32."""

import math
from collections.abc import Sequence

import numpy as np
from attrs import asdict, evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.accelerator.integer import ConvTransposeInteger
from irfront.ops.kernels.conversion import BYTES
from irfront.ops.terms.convolutions import as_conv
from irfront.passes.integer.fixed_point import INT32_MAX, ROOM, FixedPoint
from irfront.passes.lowering.windows.padding import axes_of, counts_every_tap, is_padded, trimmed


def convolution(op: ops.Conv, x: FixedPoint, w: FixedPoint) -> FixedPoint:
    """Conv without its bias."""
    rank = w.codes.rank
    if x.scale.ndim or x.zero_point.ndim:
        raise NotApplicable("its input has a scale for each channel")
    bound = _bound_of_sums(x, w, range(1, rank))
    zero_points = _zero_point(x), _zero_point(w)
    sums = x.codes.apply(as_conv(op, ops.ConvInteger), w.codes, *zero_points)
    return FixedPoint(sums, x.scale * w.scale.reshape(-1, *[1] * (rank - 2)), 0, bound)


def transposed_convolution(op: ops.ConvTranspose, x: FixedPoint, w: FixedPoint) -> FixedPoint:
    """ConvTranspose without its bias. The groups share their scales."""
    rank = x.codes.rank  # Declines an input of unknown rank, as ConvTransposeInteger needs one.
    if x.scale.ndim or x.zero_point.ndim or w.zero_point.ndim:
        raise NotApplicable("only its weights can have a scale for each channel")
    if op.pads is None:
        raise NotApplicable("its padding depends on a symbolic size")
    bound = _bound_of_sums(x, w, [0, *range(2, rank)])
    integer = ConvTransposeInteger(**asdict(op, recurse=False))
    sums = x.codes.apply(integer, w.codes, _zero_point(x), _zero_point(w))
    filters = np.tile(w.scale.ravel(), op.group)
    return FixedPoint(sums, x.scale * filters.reshape(-1, *[1] * (rank - 2)), 0, bound)


def matrix_product(a: FixedPoint, b: FixedPoint) -> FixedPoint:
    """MatMul. The scales may vary along the rows of `a` and the columns of `b`."""
    _require_constant_along(a, [-1])
    has_vector = min(a.codes.rank, b.codes.rank) < 2
    if a.zero_point.ndim or (b.zero_point.ndim and b.codes.rank != 2):
        raise NotApplicable("only the columns of a matrix can have zero points of their own")
    if has_vector and (a.scale.ndim or b.scale.ndim):
        raise NotApplicable("a product with a vector needs one scale for each operand")
    bound = _bound_of_sums(a, b, [-min(2, b.codes.rank)])
    sums = a.codes.apply(ops.MatMulInteger(), b.codes, _zero_point(a), _zero_point(b))
    return FixedPoint(sums, a.scale * b.scale, 0, bound)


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
    count = symbolic.maximum(symbolic.product(x.codes.shape[axis] for axis in axes), 1)
    if isinstance(count, int):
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


def _bound_of_sums(x: FixedPoint, w: FixedPoint, axes: Sequence[int]) -> float:
    """How large the sums of products along `axes` of `w` can get. They must fit in int32."""
    if x.error or w.error or not {x.codes.dtype, w.codes.dtype} <= BYTES:
        raise NotApplicable("integer products take 8-bit operands")
    _require_constant_along(w, axes)
    if (data := w.codes.value.data) is not None:
        weights: ir.Array = np.abs(data.peek() - w.zero_point.astype(np.int16))
        bound = float(x.bound.max() * weights.sum(tuple(axes), ir.INT64).max(initial=0))
        if bound > INT32_MAX:
            raise NotApplicable("its sums may not fit in int32")
        return bound
    depth, largest = (
        symbolic.product(w.codes.shape[axis] for axis in axes),
        x.bound.max() * w.bound.max(),
    )
    most = int(INT32_MAX // largest)
    if symbolic.is_at_most(depth, most) is False:
        raise NotApplicable("its sums may not fit in int32")
    symbolic.require_at_most(depth, most, "longer sums may not fit in int32")
    return float(largest * (depth if isinstance(depth, int) else most))


def _require_constant_along(x: FixedPoint, axes: Sequence[int]) -> None:
    for array in (x.scale, x.zero_point):
        if any(np.array(array, ndmin=x.codes.rank).shape[axis] != 1 for axis in axes):
            raise NotApplicable("a scale varies along an axis that is summed")


def _zero_point(x: FixedPoint) -> ir.Term | None:
    if not x.zero_point.any():
        return None
    return x.codes.constant(x.zero_point.ravel() if x.zero_point.ndim else x.zero_point)
