"""Counts axes and indices from 0."""

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.math.cumulative import Cumulative
from irfront.ops.math.reductions import Reduction
from irfront.passes.explicit.sizes import attempt, tensor_of
from irfront.passes.matching import is_filled_with, producer
from irfront.passes.rewriter.rules import rule

_LONGEST_PROOF = 64
"""How many values are looked at to show that indices are not negative."""


@rule(Reduction)
def list_reduced_axes(b: ir.Builder, node: ir.Node[Reduction]) -> ir.Value | None:
    """ReduceSum(x[2, 3]) -> ReduceSum(x, [0, 1])."""
    x, given = node.inputs[0], node.input(1)
    axes = node.op.known_axes(x, given)
    if given is not None and given.known is None and given.shape != (0,):
        return _with_operand(b, node, 1, _from_front(b, given, (len(x.dims),)))
    if axes is None:
        raise NotApplicable("its axes are known only at run time")
    if given and given.shape == (len(axes),) and given.as_sizes() == axes:
        return None
    return b.emit(node.op, x, b.constant(axes, ir.INT64))


@rule(Cumulative, ops.DFT)
def count_axis_from_front(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    position = 2 if ir.is_a(node.op, ops.DFT) else 1
    axis = node.input(position) or b.constant(-2, ir.INT64)
    return _with_operand(b, node, position, _from_front(b, axis, (len(node.inputs[0].dims),)))


@rule(ir.Op)
def count_attribute_from_front(b: ir.Builder, node: ir.Node) -> tuple[ir.Slot, ...] | None:
    """Only ONNX Runtime's operators still have a negative axis when the rank is known."""
    axes = {name: getattr(node.op, name, None) for name in ("axis", "gather_axis", "quantize_axis")}
    negative = {name: axis for name, axis in axes.items() if isinstance(axis, int) and axis < 0}
    if not negative or isinstance(node.op, ops.Opaque):
        return None
    if not ir.built_in_class(node.op).__module__.startswith(ops.microsoft.__name__):
        if all(x.shape is not None for x in node.inputs if x and isinstance(x.type, ir.TensorType)):
            return None  # A user's operator, whose axis may mean anything.
        raise NotApplicable("the rank of its input is unknown")
    rank = len((node.outputs[0] if "axis" in negative else node.inputs[0]).dims)
    op = evolve(node.op, **{name: axis + rank for name, axis in negative.items()})
    return b.emit_many(op, *node.inputs, outputs=["" if y else None for y in node.outputs])


@rule(ir.Op)
def count_indices_from_front(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Gather(x[5], -1) -> Gather(x, 4)."""
    takes_indices = type(node.op).index_bounds is not ir.Op.index_bounds
    if not takes_indices or ir.Trait.MOVEMENT not in node.op.traits:
        return None
    if not (sizes := node.op.index_bounds(node)):
        if 0 in node.inputs[1].dims or _is_never_negative(node.inputs[1]):
            return None
        raise NotApplicable("the axes that it indexes are known only at run time")
    return _with_operand(b, node, 1, _from_front(b, node.inputs[1], sizes))


def _with_operand(b: ir.Builder, node: ir.Node, position: int, new: ir.Value) -> ir.Value | None:
    if new is node.input(position):
        return None
    operands = [node.input(k) for k in range(position)]
    return b.emit(node.op, *operands, new, *node.inputs[position + 1 :])


def _from_front(b: ir.Builder, indices: ir.Value, sizes: ir.Shape) -> ir.Value:
    """`indices` with the size of their axis added to the negative ones.

    One that is still negative becomes that size, so it stays out of range. Several `sizes` go
    with the last axis of `indices`.
    """
    if _is_never_negative(indices):
        return indices
    fits = symbolic.is_static(sizes) and max(sizes) <= np.iinfo(indices.dtype).max
    if fits and indices.data is not None:
        given, ends = indices.data.peek(), np.array(sizes, indices.dtype).squeeze()
        return b.constant(np.where(given < -ends, ends, given + ends * (given < 0)), indices.dtype)
    if (entries := indices.as_sizes()) is not None:
        with attempt(b):
            moved = [_position(index, sizes[k % len(sizes)]) for k, index in enumerate(entries)]
            return tensor_of(b, moved, indices.dims)
    index = ir.Term(b, indices).cast(indices.dtype if fits else ir.INT64)
    shape = (len(sizes),) if len(sizes) > 1 else ()
    end = ir.Term(b, tensor_of(b, sizes, shape, index.dtype))
    index = (index < 0).where(index + end, index)
    return (index < 0).where(end, index).value


def _position(index: symbolic.Size, size: symbolic.Size) -> symbolic.Size:
    index += size * _is_negative(index)
    return symbolic.maximum(index + (size - index) * _is_negative(index), 0)


def _is_negative(size: symbolic.Size) -> symbolic.Size:
    return symbolic.simplified(symbolic.minimum(symbolic.maximum(-size, 0), 1))


def _is_never_negative(indices: ir.Value) -> bool:
    values = [indices]
    for value in values:
        sources = _sign_sources(value)
        if sources is None or len(values) > _LONGEST_PROOF:
            return False
        values += [source for source in sources if source not in values]
    return True


def _sign_sources(value: ir.Value) -> list[ir.Value] | None:
    """Values of which one has to be negative for `value` to be, or `None` if none are known."""
    if value.dtype.kind in "bu":
        return []
    if (sizes := value.as_sizes()) is not None:
        return [] if all(symbolic.is_at_most(0, size) for size in sizes) else None
    if value.data is not None:
        return [] if value.data.peek().min(initial=0) >= 0 else None
    if (node := value.producer) is None:
        return None
    op, inputs = node.op, node.inputs
    if ir.is_a(op, ops.ArgMax, ops.ArgMin, ops.NonZero):
        return []
    if ir.is_a(op, ops.TopK) and value is not node.outputs[0]:
        return []
    if ir.is_a(op, ops.Cast):
        return [inputs[0]] if np.can_cast(inputs[0].dtype, value.dtype) else None
    if ir.is_a(op, ops.Range):
        start, limit, step = inputs
        stops_at_zero = any(symbolic.is_at_most(-1, size) for size in limit.as_sizes() or ())
        return [start] if stops_at_zero else [start, step]
    less = producer(inputs[0], ops.Less) if ir.is_a(op, ops.Where) else None
    if less and less.inputs[0] is inputs[2] and is_filled_with(less.inputs[1], 0):
        return [inputs[1]]  # Where(i < 0, n, i)
    if value is node.outputs[0] and (copied := op.copied_inputs(node)):
        return [source for position in copied if (source := node.input(position))]
    return None
