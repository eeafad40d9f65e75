"""Convolutions and matrix products: exact sums of 8-bit products in int32.

A wider operand takes one product for each of its bytes. `weights`, where given, are the model's
own numbers for a constant second operand; they and their type give a closer bound on the error.
"""

from collections.abc import Sequence

import numpy as np
from attrs import asdict, evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.accelerator.integer import ConvTransposeInteger
from irfront.ops.terms.convolutions import as_conv
from irfront.passes.integer.digits import digits_of
from irfront.passes.integer.fixed_point import (
    INT32_MAX,
    ROOM,
    FixedPoint,
    limit_on,
    product_error,
    total,
)
from irfront.passes.integer.narrow_floats import is_narrow

_SPREAD = 4
"""A sum of independent rounding errors is taken to stay below `_SPREAD * sqrt(sum(bound**2))`.
For uniform errors, that is seven standard deviations."""


def convolution(op: ops.Conv, x: FixedPoint, w: FixedPoint, weights: ir.Array | None) -> FixedPoint:
    """Conv without its bias."""
    rank = w.codes.rank
    _require_quantized(x, w)
    _require_constant_along(w, range(1, rank))
    scale = w.scale.reshape(-1, *[1] * (rank - 2))
    y = _by_digits(as_conv(op, ops.ConvInteger), x, w, range(1, rank), scale, filters=True)
    return evolve(y, error=y.error + _error_of_sums(x, w, range(1, rank), weights))


def transposed_convolution(
    op: ops.ConvTranspose, x: FixedPoint, w: FixedPoint, weights: ir.Array | None
) -> FixedPoint:
    """ConvTranspose without its bias."""
    rank = x.codes.rank  # Declines an input of unknown rank, as ConvTransposeInteger needs one.
    _require_quantized(x, w)
    if op.pads is None:
        raise NotApplicable("its padding depends on a symbolic size")
    _require_constant_along(w, range(2, rank))
    scale = w.scale
    if scale.ndim:
        channels, filters = (symbolic.evaluate(size, {}) for size in w.codes.shape[:2])
        by_group = np.broadcast_to(scale, (channels, filters, *[1] * (rank - 2)))
        by_group = by_group.reshape(op.group, -1, filters)
        if np.any(by_group != by_group[:, :1]):
            raise NotApplicable("a scale varies along an axis that is summed")
        scale = by_group[:, 0].reshape(-1, *[1] * (rank - 2))
    integer, axes = ConvTransposeInteger(**asdict(op, recurse=False)), [0, *range(2, rank)]
    y = _by_digits(integer, x, w, axes, scale, filters=False)
    return evolve(y, error=y.error + _error_of_sums(x, w, axes, weights))


def matrix_product(a: FixedPoint, b: FixedPoint, weights: ir.Array | None = None) -> FixedPoint:
    """MatMul. The scales may vary along any axis that is not summed."""
    a, b, axis = a.within(ROOM), b.within(ROOM), -min(2, b.codes.rank)
    _require_constant_along(a, [-1])
    _require_constant_along(b, [axis])
    # The result lacks the axis that a vector would have had.
    rows = a.scale[..., 0] if b.codes.rank == 1 and a.scale.ndim else a.scale
    columns = b.scale[..., 0, :] if a.codes.rank == 1 and b.scale.ndim > 1 else b.scale
    left, filters = evolve(a, scale=1), b.codes.rank == 2
    y = _by_digits(ops.MatMulInteger(), left, b, [axis], columns, filters=filters).times(rows)
    return evolve(y, error=y.error + _error_of_sums(a, b, [axis], weights))


def _by_digits(
    op: ir.Op, x: FixedPoint, w: FixedPoint, axes: Sequence[int], scale: ir.Array, *, filters: bool
) -> FixedPoint:
    """`op`, which sums along `axes` of `w`. `scale` is that of `w`, shaped for the result.

    `filters` says whether `op` takes a zero point for each filter.
    """
    weights = digits_of(evolve(w, scale=1), one_zero_point=not filters)
    parts = [
        FixedPoint(
            a.codes.apply(op, b.codes, _zero_point(a), _zero_point(b)),
            a.scale * b.scale,
            0,
            _bound_of_sums(a, b, axes),
        )
        for a in digits_of(x)
        for b in weights
    ]
    return total(parts).times(scale)


def _bound_of_sums(x: FixedPoint, w: FixedPoint, axes: Sequence[int]) -> float:
    """How large the sums of products along `axes` of `w` can get. They must fit in int32."""
    if (data := w.codes.value.data) is not None:
        weights: ir.Array = np.abs(data.peek() - w.zero_point.astype(np.int16))
        bound = float(x.bound.max() * weights.sum(tuple(axes), ir.INT64).max(initial=0))
        if bound > INT32_MAX:
            raise NotApplicable("its sums may not fit in int32")
        return bound
    depth = symbolic.product(w.codes.shape[axis] for axis in axes)
    largest = max(x.bound.max() * w.bound.max(), 1)
    return float(largest * limit_on(depth, int(INT32_MAX // largest)))


def _error_of_sums(
    x: FixedPoint, w: FixedPoint, axes: Sequence[int], weights: ir.Array | None
) -> float:
    """How far the errors of the operands can move the sums of products along `axes` of `w`."""
    if weights is None or (data := w.codes.value.data) is None:
        error, depth = product_error(x, w), symbolic.product(w.codes.shape[axis] for axis in axes)
        return error and error * symbolic.bounds(depth).high
    is_noisy, weights = is_narrow(weights.dtype), weights.astype(ir.FLOAT64)
    deviations = weights - (data.peek() - w.zero_point.astype(ir.INT64)) * w.scale
    errors, summed = x.error * np.abs(weights) + x.magnitude * np.abs(deviations), tuple(axes)
    bound = errors.sum(summed)
    if is_noisy:  # Most of the model's own rounding errors cancel in a long sum.
        common = x.error * np.abs(weights.sum(summed)) + x.magnitude * abs(deviations.sum(summed))
        bound = np.minimum(bound, common + _SPREAD * np.sqrt((errors**2).sum(summed)))
    return float(bound.max(initial=0))


def _require_quantized(x: FixedPoint, w: FixedPoint) -> None:
    if any(each.codes.dtype.itemsize > 2 for each in (x, w)):
        raise NotApplicable("an integer convolution takes 8- or 16-bit operands")
    if x.scale.ndim or x.zero_point.ndim:
        raise NotApplicable("its input has a scale for each channel")


def _require_constant_along(x: FixedPoint, axes: Sequence[int]) -> None:
    for array in (x.scale, x.zero_point):
        if any(np.array(array, ndmin=x.codes.rank).shape[axis] != 1 for axis in axes):
            raise NotApplicable("a scale varies along an axis that is summed")


def _zero_point(x: FixedPoint) -> ir.Term | None:
    if not x.zero_point.any():
        return None
    return x.codes.constant(x.zero_point.ravel() if x.zero_point.ndim else x.zero_point)
