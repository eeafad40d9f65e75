"""Reductions, which TOSA does along one axis at a time."""

import numpy as np

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir.tosa.function import storage_of
from irfront.mlir.tosa.tensor import PROPAGATE, Tensor, replaced
from irfront.mlir.tosa.translator import Call, translation
from irfront.ops.math.reductions import Reduction

_LONGEST_SUM = 1024
"""TOSA may add floats one by one, and the error grows with their number."""


def _axes(call: Call[Reduction], x: Tensor) -> list[int]:
    """Those that have something to reduce, the innermost first."""
    axes = call.op.known_axes(*call.node.inputs)
    if axes is None:
        raise NotApplicable("its axes are known only at run time")
    return [axis for axis in reversed(x.order) if axis in axes and x.shape[axis] != 1]


@translation(ops.ReduceSum)
def reduce_sum(call: Call[Reduction], x: Tensor, _: Tensor | None = None) -> Tensor:
    y = x.widen()
    for axis in _axes(call, x):
        while y.dtype in ir.FLOATS and y.shape[axis] > _LONGEST_SUM:
            y = y.pad_axis(axis, 0, -y.shape[axis] % _LONGEST_SUM)
            y = y.grouped(axis, _LONGEST_SUM).along("reduce_sum", 2, 1).ungrouped(y, axis)
        y = y.along("reduce_sum", axis, 1).within(*(n * y.shape[axis] for n in y.bounds))
    return y.cast(x.dtype).reshape(call.shape)


@translation(ops.ReduceProd, when=lambda node: node.outputs[0].dtype in ir.FLOATS)
def reduce_product(call: Call[Reduction], x: Tensor, _: Tensor | None = None) -> Tensor:
    y = x.widen()
    for axis in _axes(call, x):
        y = y.along("reduce_product", axis, 1)
    return y.cast(x.dtype).reshape(call.shape)


@translation(ops.ReduceMax, ops.ReduceMin)
def reduce_extreme(call: Call[Reduction], x: Tensor, _: Tensor | None = None) -> Tensor:
    for axis in _axes(call, x):
        x = _extreme(x, axis, is_maximum=isinstance(call.op, ops.ReduceMax))
    return x.reshape(call.shape)


def _extreme(x: Tensor, axis: int, *, is_maximum: bool) -> Tensor:
    if x.dtype == ir.BOOL:
        return x.along("reduce_any" if is_maximum else "reduce_all", axis, 1)
    return x.along("reduce_max" if is_maximum else "reduce_min", axis, 1, nan_mode=PROPAGATE)


@translation(ops.ArgMax, ops.ArgMin)
def arg_extreme(call: Call[ops.ArgMax | ops.ArgMin], x: Tensor) -> Tensor:
    """The first or last position that holds the extreme, which is NaN if any element is."""
    axis, is_maximum, is_last = (
        call.op.axis,
        isinstance(call.op, ops.ArgMax),
        call.op.select_last_index,
    )
    length = x.shape[axis]
    if is_maximum and not is_last and storage_of(x.dtype) == ir.INT8:
        rest = (*x.shape[:axis], *x.shape[axis + 1 :])
        attributes = {"axis": f"{axis} : i32", "nan_mode": PROPAGATE}
        y = x.result("argmax", [x.ref()], rest, range(len(rest)), ir.INT32, **attributes)
    else:
        is_hit = x.equals(_extreme(x, axis, is_maximum=is_maximum))
        is_hit = is_hit | ~x.equals(x) if x.dtype in ir.FLOATS else is_hit
        positions = x.like(
            np.arange(length).reshape(replaced([1] * x.rank, axis, length)), ir.INT32
        )
        y = _extreme(is_hit.where(positions, 0 if is_last else length), axis, is_maximum=is_last)
    return y.within(0, length - 1).cast(call.dtype).reshape(call.shape)
