"""Drops nodes that change nothing, and pairs that undo each other."""

import numpy as np

from irfront import ir, ops, symbolic
from irfront.ops.bases import Binary
from irfront.passes.matching import is_filled_with, producer, same_shape
from irfront.passes.rewriter.rules import rule

_NEUTRAL: dict[type[ir.Op], tuple[int, tuple[int, ...]]] = {
    ops.Add: (0, (0, 1)),
    ops.Sub: (0, (1,)),
    ops.Mul: (1, (0, 1)),
    ops.Div: (1, (1,)),
    ops.Pow: (1, (1,)),
    ops.And: (1, (0, 1)),
    ops.Or: (0, (0, 1)),
}
"""Each operator's neutral element, and the positions in which it is neutral."""


@rule(ops.Identity, ops.Concat, ops.Sum, ops.Mean, ops.Max, ops.Min)
def drop_node_of_one_operand(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    return node.inputs[0] if len(node.inputs) == 1 else None


@rule(ops.Dropout)
def drop_idle_dropout(b: ir.Builder, node: ir.Node) -> list[ir.Value] | None:
    x, training = node.inputs[0], node.input(2)
    if training is not None and not is_filled_with(training, 0):
        return None
    if len(node.outputs) == 1:
        return [x]
    return [x, b.emit(ops.Expand(), b.constant(True), b.emit(ops.Shape(), x))]


@rule(*_NEUTRAL)
def drop_neutral_operand(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    neutral, positions = _NEUTRAL[ir.built_in_class(node.op)]
    for position in positions:
        other: ir.Value = node.inputs[1 - position]
        if is_filled_with(node.inputs[position], neutral) and same_shape(other, node.outputs[0]):
            return other
    return None


@rule(ops.Neg, ops.Not)
def drop_double_negation(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    inner = producer(node.inputs[0], ir.built_in_class(node.op))
    return inner.inputs[0] if inner else None


@rule(ops.Relu, ops.Abs, ops.Floor, ops.Ceil, ops.Round)
def drop_repetition(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    return node.inputs[0] if producer(node.inputs[0], ir.built_in_class(node.op)) else None


@rule(ops.Where)
def drop_decided_choice(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    condition, if_true, if_false = node.inputs
    for truth, chosen in ((1, if_true), (0, if_false)):
        if is_filled_with(condition, truth) and same_shape(chosen, node.outputs[0]):
            return chosen
    return None


@rule(ops.Expand, ops.Tile, ops.Split)
def drop_copy_of_same_shape(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    x: ir.Value = node.inputs[0]
    return x if len(node.outputs) == 1 and same_shape(x, node.outputs[0]) else None


@rule(ops.Slice)
def drop_whole_slice(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    x, steps = node.inputs[0], node.input(4)
    forwards = steps is None or (steps.known is not None and bool(np.all(steps.known > 0)))
    return x if forwards and same_shape(x, node.outputs[0]) else None


@rule(ops.Pad)
def drop_empty_padding(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    return node.inputs[0] if is_filled_with(node.inputs[1], 0) else None


@rule(ops.Concat)
def drop_empty_parts(b: ir.Builder, node: ir.Node[ops.Concat]) -> ir.Value | None:
    parts = [part for part in node.inputs if part.dims[node.op.axis] != 0] or node.inputs[:1]
    return b.emit(node.op, *parts) if len(parts) < len(node.inputs) else None


@rule(Binary, ops.Where)
def drop_needless_expand(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Expand(x) + y -> x + y, if broadcasting gives the same shape."""
    for position, operand in enumerate(node.inputs):
        if expand := producer(operand, ops.Expand):
            inputs = [*node.inputs[:position], expand.inputs[0], *node.inputs[position + 1 :]]
            if _broadcasts_to([value.dims for value in inputs], node.outputs[0].dims):
                return b.emit(node.op, *inputs)
    return None


@rule(ops.CastLike)
def cast_by_name(b: ir.Builder, node: ir.Node[ops.CastLike]) -> ir.Value:
    op = ops.Cast(
        to=node.outputs[0].dtype, saturate=node.op.saturate, round_mode=node.op.round_mode
    )
    return b.emit(op, node.inputs[0])


@rule(ops.Cast)
def drop_idle_cast(b: ir.Builder, node: ir.Node[ops.Cast]) -> ir.Value | None:
    x: ir.Value = node.inputs[0]
    # A cast to a narrow float saturates infinities even from that very type.
    if x.dtype == node.op.to and (x.dtype in ir.FLOATS | ir.INTEGERS or x.dtype.kind in "bO"):
        return x
    inner = producer(x, ops.Cast)
    if (
        inner
        and node.op.to in ir.FLOATS | ir.INTEGERS
        and _is_exact(inner.inputs[0].dtype, x.dtype)
    ):
        source: ir.Value = inner.inputs[0]
        if source.dtype == node.op.to:
            return source
        # Out of range, a float and an integer need not give the same integer.
        if node.op.to in ir.FLOATS or (source.dtype in ir.FLOATS) == (x.dtype in ir.FLOATS):
            return b.emit(node.op, source)
    return None


def _is_exact(source: ir.DType, target: ir.DType) -> bool:
    """Whether `target` holds every value of `source`."""
    if source not in ir.FLOATS | ir.INTEGERS | {ir.BOOL} or target not in ir.FLOATS | ir.INTEGERS:
        return False
    if source == ir.BOOL:
        return True
    if target in ir.FLOATS:
        return target.itemsize > source.itemsize
    return source in ir.INTEGERS and bool(np.can_cast(source, target))


def _broadcasts_to(shapes: list[ir.Shape], target: ir.Shape) -> bool:
    if max(map(len, shapes)) != len(target):
        return False
    return all(
        size == 1 or any(len(shape) >= k and symbolic.is_equal(shape[-k], size) for shape in shapes)
        for k, size in enumerate(reversed(target), 1)
    )
