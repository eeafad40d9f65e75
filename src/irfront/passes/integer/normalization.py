"""Softmax and the normalizations: fits a `FixedPoint` to their integer operators."""

import math
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.accelerator import normalization as integer
from irfront.passes.integer.fixed_point import ROOM, FixedPoint, limit_on, total
from irfront.passes.integer.piecewise import approximated


def softmax(x: FixedPoint, axis: int, longest: int = 2**15) -> FixedPoint:
    """Softmax along `axis`. If its size is symbolic, it is required to be at most `longest`."""
    size = x.codes.shape[axis]
    count = max(limit_on(size, integer.MOST_ELEMENTS if isinstance(size, int) else longest), 1)
    x = x.per_tensor().within(ROOM)
    scale = float(x.scale.clip(2.0**-100, 2.0**100))  # Beyond these, the result stays the same.
    op = integer.IntegerSoftmax(axis=axis, scale=scale, max_length=count)
    # The operator holds its scale in float32.
    drift = x.error + min(x.magnitude, integer.CUTOFF) * abs(op.scale / scale - 1)
    # Logits that are off by `drift` move at most this much probability.
    error = integer.softmax_error(op, x.codes.dtype) + math.tanh(drift / 2)
    one = 2**integer.SOFTMAX_BITS
    return FixedPoint(_as_operand(x).apply(op), 1 / one, 0, one + one // 1024, error)


def log_softmax(x: FixedPoint, axis: int, tolerance: float) -> FixedPoint:
    """`x - max(x) + log(max(softmax(x)))`. That logarithm is between `-log(size)` and 0."""
    if not isinstance(size := x.codes.shape[axis], int) or not size:
        raise NotApplicable("the size of its axis must be a positive number")
    x = x.per_tensor().within(ROOM // 2)
    codes, shares = x.codes.cast(ir.INT32), softmax(evolve(x, error=0), axis)
    below = FixedPoint(codes - codes.max(axis, keepdims=True), x.scale, 0, 2 * x.bound, 2 * x.error)
    top = shares.moved(lambda y: y.max(axis, keepdims=True)).plus(np.asarray(-1 / size))
    return total([below, approximated(top, lambda p: np.log(p.clip(0) + 1 / size), tolerance)])


def normalized(op: ops.LayerNormalization | ops.RMSNormalization, x: FixedPoint) -> FixedPoint:
    """The result of `op` before its scale and its bias."""
    axes: Sequence[int] = range(op.axis, x.codes.rank)
    if (count := integer.normalized_count(x.codes, axes)) is None:
        raise NotApplicable(integer.COUNT_LIMIT)
    if not 0 <= op.epsilon < math.inf:
        raise NotApplicable("its epsilon is negative or not finite")
    x, floor, largest = x.per_tensor().within(ROOM), math.sqrt(op.epsilon), math.sqrt(count)
    if floor > ROOM * x.scale:
        x = x.rescaled(floor / ROOM)
    is_layer = isinstance(op, ops.LayerNormalization)
    cls = integer.IntegerLayerNormalization if is_layer else integer.IntegerRMSNormalization
    new = cls(axes=tuple(axes), epsilon=(floor / float(x.scale)) ** 2)
    codes = x.centred() if x.zero_point and not is_layer else _as_operand(x)
    # The operator holds its epsilon in float32.
    error = integer.normalization_error(new, count, float(x.bound)) + largest * 2.0**-25
    one = 2**integer.NORMALIZED_BITS
    bound = math.ceil((largest * 1.01 + error) * one)
    if x.error:
        error += x.error * (1 + is_layer) * (1 + largest) / floor if floor else math.inf
    return FixedPoint(codes.apply(new), 1 / one, 0, bound, error)


def _as_operand(x: FixedPoint) -> ir.Term:
    """Codes near enough to 0, for an operator that does not depend on their zero point."""
    return x.centred() if x.codes.dtype == ir.INT32 else x.codes
