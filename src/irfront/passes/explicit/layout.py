"""Reshape, Slice and Pad, with every axis stated and nothing to infer or clamp."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.kernels.arrays import zero_of
from irfront.ops.tensor.slicing import first_index
from irfront.passes.explicit.sizes import attempt, reshaped, sizes_in, tensor_of
from irfront.passes.rewriter.rules import rule

_Steps: TypeAlias = Mapping[int, symbolic.Size]
"""The step along each axis that a Slice lists, in its order."""


class _Span(NamedTuple):
    """The elements that are taken along one axis."""

    start: symbolic.Size
    length: symbolic.Size
    step: symbolic.Size = 1


@rule(ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
def state_every_size(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Reshape(x[2, 3, 4], [0, -1]) -> Reshape(x, [2, 12])."""
    x, operand, shape = node.inputs[0], node.input(1), node.outputs[0].dims
    stated = operand and sizes_in(operand)
    if ir.is_a(node.op, ops.Reshape) and stated == shape:
        return None
    return reshaped(b, x, shape)


@rule(ops.Slice)
def slice_every_axis(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """x[:, -2:] -> x[0:n:1, m-2:m:1].

    A backward slice becomes a Gather, since only a negative end can stop it after element 0.
    """
    count = node.inputs[1].dims[0]
    if not isinstance(count, int):
        raise NotApplicable("its axes are known only at run time")
    strides = sizes_in(given) if (given := node.input(4)) else (1,) * count
    steps = dict(zip(listed_axes(node, count), strides, strict=True))
    if not all(symbolic.is_at_most(0, step) or symbolic.is_at_most(step, 0) for step in strides):
        raise NotApplicable("the sign of its step is known only at run time")
    with attempt(b):
        return _slice_by_formulas(b, node, steps)
    return _slice_by_nodes(b, node, steps)


def _slice_by_formulas(b: ir.Builder, node: ir.Node, steps: _Steps) -> ir.Value | None:
    x, shape = node.inputs[0], node.outputs[0].dims
    sizes_in(node.inputs[2])  # Ends from data stay, even if a later node requires the length.
    spans = [_Span(0, size) for size in x.dims]
    backward: dict[int, _Span] = {}
    for (axis, step), start in zip(steps.items(), sizes_in(node.inputs[1]), strict=True):
        size, length = x.dims[axis], shape[axis]
        if isinstance(step, int) and symbolic.is_at_most(length, 1):
            step = 1 if step > 0 else -1  # A huge step would overflow.
        if length == 0:
            spans[axis] = _Span(0, 0)
        elif symbolic.is_at_most(0, step):
            spans[axis] = _Span(first_index(start, size, size), length, step)
        else:
            backward[axis] = _Span(first_index(start, size, size - 1), length, step)
    if _slice_operands(spans) == [each and each.as_sizes() for each in node.inputs[1:]]:
        return None
    y = ir.Term(b, _sliced(b, x, spans))
    for axis, span in backward.items():
        y = y.gather(ir.Term(b, _descending(b, span)), axis)
    return y.value


def _slice_by_nodes(b: ir.Builder, node: ir.Node, steps: _Steps) -> ir.Value:
    """Clamps the bounds at run time, for those that depend on data."""
    x, *bounds = (ir.Term(b, value) for value in node.inputs[:3])
    starts, ends = [x.sizes([0])] * x.rank, [x.sizes([size]) for size in x.shape]
    strides: list[symbolic.Size] = [1] * x.rank
    backward = {}
    for k, (axis, step) in enumerate(steps.items()):
        size = ends[axis]
        given = (bound.cast(ir.INT64).gather([k]) for bound in bounds)
        start, end = (each - size * each.minimum(0).maximum(-1) for each in given)
        if symbolic.is_at_most(0, step):
            starts[axis], strides[axis] = start.maximum(0).minimum(size), step
            ends[axis] = end.maximum(starts[axis]).minimum(size)
        else:
            start, end = start.maximum(0).minimum(size - 1), end.maximum(-1).minimum(size - 1)
            backward[axis] = start.reshape(()).apply(ops.Range(), end.reshape(()), step)
    if len(backward) < len(steps):
        operands = ir.concat(starts), ir.concat(ends), x.sizes(range(x.rank)), x.sizes(strides)
        x = x.apply(ops.Slice(), *operands)
    for axis, indices in backward.items():
        x = x.gather(indices, axis)
    return x.value


@rule(ops.Pad)
def pad_every_axis(b: ir.Builder, node: ir.Node[ops.Pad]) -> ir.Value | None:
    """Pad(x, [-1, 2]) -> Pad(x[1:], [0, 2], 0)."""
    x, amounts, shape = node.inputs[0], sizes_in(node.inputs[1]), node.outputs[0].dims
    rank, axes = len(x.dims), listed_axes(node, len(amounts) // 2)
    spans = [_Span(0, size) for size in x.dims]
    pads: list[symbolic.Size] = [0] * (2 * rank)
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        if not (symbolic.is_at_most(0, before) and symbolic.is_at_most(0, after)):
            size, total = x.dims[axis], shape[axis]
            kept = _clamped(size + symbolic.minimum(before, 0) + symbolic.minimum(after, 0), size)
            spans[axis] = _Span(_clamped(-before, size), kept)
            before, after = _clamped(before, total), _clamped(after, total)
        pads[axis], pads[rank + axis] = before, after
    fill, cropped = fill_of(b, node), _sliced(b, x, spans)
    if (cropped, tuple(pads), fill, None) == (x, amounts, node.input(2), node.input(3)):
        return None
    if all(amount == 0 for amount in pads):
        return cropped
    return b.emit(node.op, cropped, ir.emit_sizes(b, pads, near=[x]), fill)


def fill_of(b: ir.Builder, node: ir.Node[ops.Pad]) -> ir.Value | None:
    """What a Pad fills with, at rank 0, if its mode is constant."""
    if node.op.mode != "constant":
        return None
    dtype = node.inputs[0].dtype
    return reshaped(b, node.input(2) or b.constant(zero_of(dtype), dtype), ())


def listed_axes(node: ir.Node, count: int) -> Sequence[int]:
    """The axes that the fourth input lists, or else the first `count`."""
    axes = sizes_in(given) if (given := node.input(3)) else range(count)
    if not symbolic.is_static(axes):
        raise NotApplicable("its axes are known only at run time")
    return [axis % len(node.inputs[0].dims) for axis in axes]


def _sliced(b: ir.Builder, x: ir.Value, spans: Sequence[_Span]) -> ir.Value:
    if all(span == (0, size, 1) for span, size in zip(spans, x.dims, strict=True)):
        return x
    operands = (ir.emit_sizes(b, sizes, near=[x]) for sizes in _slice_operands(spans))
    return b.emit(ops.Slice(), x, *operands)


def _slice_operands(spans: Sequence[_Span]) -> list[tuple[symbolic.Size, ...]]:
    """The starts, ends, axes and steps. Each end is just past the last element taken."""
    ends = (start + symbolic.maximum((length - 1) * step + 1, 0) for start, length, step in spans)
    return [
        tuple(span.start for span in spans),
        tuple(map(symbolic.simplified, ends)),
        tuple(range(len(spans))),
        tuple(span.step for span in spans),
    ]


def _descending(b: ir.Builder, span: _Span) -> ir.Value:
    """The indices of a span with a negative step."""
    start, length, step = span
    if isinstance(start, int) and isinstance(length, int) and isinstance(step, int):
        return b.constant(range(start, start + length * step, step), ir.INT64)
    start = symbolic.maximum(start, 0)  # It is -1 if the axis is empty.
    limit = symbolic.maximum(start + length * step, -1)
    return b.emit(ops.Range(), *(tensor_of(b, [size], ()) for size in (start, limit, step)))


def _clamped(size: symbolic.Size, high: symbolic.Size) -> symbolic.Size:
    return symbolic.simplified(symbolic.minimum(symbolic.maximum(size, 0), high))
