"""Reductions, running totals and rankings."""

from typing import Any

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.mlir.stablehlo.tensor import Tensor
from irfront.mlir.stablehlo.translations.windows import Window, reduce_window
from irfront.mlir.stablehlo.translator import Call, translation
from irfront.ops.math.cumulative import Cumulative
from irfront.ops.math.reductions import Reduction

_COMBINERS: dict[type[ir.Op], str] = {
    ops.ReduceSum: "add",
    ops.ReduceProd: "multiply",
    ops.ReduceMax: "maximum",
    ops.ReduceMin: "minimum",
    ops.CumSum: "add",
    ops.CumProd: "multiply",
    ops.ArgMax: "maximum",
    ops.ArgMin: "minimum",
}


@translation(ops.ReduceSum, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin)
def reduction(call: Call[Reduction], x: Tensor, _: Tensor | None = None) -> Tensor:
    axes = call.op.known_axes(*call.node.inputs)
    if axes is None:
        raise NotApplicable("its axes are known only at run time")
    return x.widen().reduce(_COMBINERS[type(call.op)], axes).cast(x.dtype).reshape(call.shape)


@translation(ops.ArgMax, ops.ArgMin)
def arg_reduction(call: Call[ops.ArgMax | ops.ArgMin], x: Tensor) -> Tensor:
    """The first or last position that holds the extreme, which is NaN if any element is."""
    axis = call.op.axis
    others = [other for other in range(x.rank) if other != axis]
    extreme = x.reduce(_COMBINERS[type(call.op)], [axis])
    is_hit = x.equals(extreme.expand(x.shape, others))
    if x.dtype in ir.FLOATS:
        is_hit |= x.is_nan()
    choice = "maximum" if call.op.select_last_index else "minimum"
    positions = call.function.iota(x.shape, axis)
    hits = is_hit.where(positions, positions.neutral(choice))
    call.require_at_most(symbolic.minimum(symbolic.product(call.shape), 1), x.shape[axis])
    return hits.reduce(choice, [axis]).reshape(call.shape)


@translation(ops.TopK)
def top_k(call: Call[ops.TopK], x: Tensor, k: Tensor) -> list[Tensor]:
    """A stable sort in which NaN is the greatest."""

    def precedes(a: Tensor, b: Tensor, *_: Tensor) -> Tensor:
        low, high = (b, a) if call.op.largest else (a, b)
        return (
            (low < high) | (high.is_nan() & low.equals(low)) if x.dtype in ir.FLOATS else low < high
        )

    function, axis = call.function, call.op.axis
    if call.reads_data(1):
        call.check_sizes(k, [call.shape[axis]])
    operands = [x, function.iota(x.shape, axis)]
    order = function.region([(x.dtype, ())] * 2 + [(ir.INT64, ())] * 2, precedes)
    types = [operand.type for operand in operands]
    ranked = function.emit("sort", operands, types, order, dimension=axis, is_stable="true")
    return [y.slice(call.shape) for y in ranked]


def _has_fixed_length(node: ir.Node[Any]) -> bool:
    """The size of a window must be a number."""
    x, axis = node.inputs
    return symbolic.is_static(x.dims if axis.known is None else [x.dims[axis.known.item()]])


@translation(ops.CumSum, ops.CumProd, when=_has_fixed_length)
def running_total(call: Call[Cumulative], x: Tensor, axis: Tensor) -> Tensor:
    known = call.node.inputs[1].known
    if known is not None:
        return _total_along(call.op, x, known.item())
    axis = axis.reshape(())
    y = _total_along(call.op, x, 0)
    for other in range(1, x.rank):
        y = axis.equals(other).where(_total_along(call.op, x, other), y)
    call.function.check(axis < x.rank)
    return y


def _total_along(op: Cumulative, x: Tensor, axis: int) -> Tensor:
    """Each window is as long as the axis, and reaches into the padding."""
    length = x.shape[axis]
    if length == 0:
        return x
    name, wide = _COMBINERS[type(op)], x.widen()
    if op.exclusive:
        shift = [(-1 if op.reverse else 1) * (other == axis) for other in range(x.rank)]
        wide = wide.pad(wide.neutral(name), shift, [-amount for amount in shift])
    pads = (0, length - 1) if op.reverse else (length - 1, 0)
    windows = [Window(length, *pads) if other == axis else Window() for other in range(x.rank)]
    return reduce_window(wide, name, windows, x.shape).cast(x.dtype)
