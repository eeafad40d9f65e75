"""Shortens chains of nodes that only move elements around."""

from itertools import chain
from typing import Any

import numpy as np

from irfront import ir, ops, symbolic
from irfront.passes.matching import is_reshape, producer, reshape_to, same_shape
from irfront.passes.rewriter.rules import only_if, rule

_MOST_PARTS = 64


def keeps_order(node: ir.Node[Any]) -> bool:
    """Whether the output holds the elements of the first input in the same order."""
    if not ir.is_a(node.op, ops.Transpose):
        return is_reshape(node)
    shape, perm = node.inputs[0].shape, node.op.perm
    if shape is None or perm is None:
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


@rule(ops.Transpose)
def merge_transposes(b: ir.Builder, node: ir.Node[ops.Transpose]) -> ir.Value | None:
    x, perm = node.inputs[0], node.op.perm
    if perm is None or not (producer(x, ops.Transpose) or list(perm) == sorted(perm)):
        return None
    return transposed(b, x, perm)


@only_if(keeps_order)
@rule(ir.Op)
def merge_reshapes(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    x, result = node.inputs[0], node.outputs[0]
    if same_shape(x, result):
        return x
    if x.producer is None or not keeps_order(x.producer):
        return None
    source: ir.Value = x.producer.inputs[0]
    if same_shape(source, result):
        return source
    if isinstance(node.op, ops.Unsqueeze) and (axes := _inserted_axes(source.dims, result.dims)):
        return b.emit(ops.Unsqueeze(), source, b.constant(axes, ir.INT64))
    literal = None if result.shape is None else ir.reshape_literal(source.shape, result.shape)
    if literal is not None:
        return b.emit(ops.Reshape(), source, b.constant(literal, ir.INT64))
    if isinstance(node.op, ops.Reshape) and (node.op.allowzero or _has_no_zero(node.inputs[1])):
        return b.emit(node.op, source, node.inputs[1])
    return None


@rule(ops.Reshape)
def transpose_without_merging(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Reshape(Transpose(Reshape(x))) -> Transpose(x), if it splits the axes that were merged."""
    transpose = producer(node.inputs[0], ops.Transpose)
    merge = producer(transpose.inputs[0], ops.Reshape) if transpose else None
    if not (transpose and merge) or b.is_shared(node.inputs[0]):
        return None
    source = merge.inputs[0]
    groups = _merged_axes(source.dims, merge.outputs[0].dims)
    if groups is None:
        return None
    perm = tuple(chain.from_iterable(groups[axis] for axis in transpose.op.perm or ()))
    if tuple(source.dims[axis] for axis in perm) != node.outputs[0].shape:
        return None
    return transposed(b, source, perm)


@rule(ops.Reshape)
def gemm_without_flattening(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Reshape(Gemm(Reshape(x), w, bias)) -> x @ w + bias, if only leading axes were merged."""
    gemm = producer(node.inputs[0], ops.Gemm)
    merge = reshape_to(gemm.inputs[0]) if gemm else None
    if not (gemm and merge) or ir.as_built_in(gemm.op) != ops.Gemm() or b.is_shared(node.inputs[0]):
        return None
    x, weights, bias = merge.inputs[0], gemm.inputs[1], gemm.input(2)
    rows, columns = weights.dims
    if x.dims[-1:] != (rows,) or node.outputs[0].dims != (*x.dims[:-1], columns):
        return None
    if bias is not None and len(bias.dims) > 1:
        return None
    product = b.emit(ops.MatMul(), x, weights)
    return product if bias is None else b.emit(ops.Add(), product, bias)


@rule(ops.Reshape)
def reshape_by_constant(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Replace a computed shape by a constant that uses 0 and -1."""
    x, shape = node.inputs
    literal = None if shape.data else ir.reshape_literal(x.shape, node.outputs[0].dims)
    return None if literal is None else b.emit(ops.Reshape(), x, b.constant(literal, ir.INT64))


@rule(ops.Concat)
def merge_concats(b: ir.Builder, node: ir.Node[ops.Concat]) -> ir.Value | None:
    parts: list[ir.Value] = []
    for part in node.inputs:
        inner = producer(part, ops.Concat)
        parts += inner.inputs if inner and inner.op == node.op and not b.is_shared(part) else [part]
    return b.emit(node.op, *parts) if len(node.inputs) < len(parts) <= _MOST_PARTS else None


@rule(ops.Slice)
def merge_slices(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Slice(Slice(x)) -> Slice(x), if they slice different axes."""
    inner = producer(node.inputs[0], ops.Slice)
    if inner is None or b.is_shared(node.inputs[0]):
        return None
    first, second = _slice_operands(inner), _slice_operands(node)
    if first is None or second is None or set(first[2]) & set(second[2]):
        return None
    operands = [b.constant(one + other, ir.INT64) for one, other in zip(first, second, strict=True)]
    return b.emit(node.op, inner.inputs[0], *operands)


def reshaped(x: ir.Term, shape: ir.Shape) -> ir.Term:
    """`x` in `shape`, with constant operands if possible."""
    if axes := _inserted_axes(x.shape, shape):
        return x.unsqueeze(*axes)
    if axes := _inserted_axes(shape, x.shape):
        return x.squeeze(*axes)
    if x.shape == shape or ir.reshape_literal(x.shape, shape) is not None:
        return x.reshape(shape)
    # To read the sizes from `x` would give it a second user, which keeps rules from applying.
    return x.reshape(ir.Term(x.b, ir.emit_sizes(x.b, shape)))


def transposed(b: ir.Builder, x: ir.Value, perm: tuple[int, ...]) -> ir.Value:
    """`x` transposed, by at most one node together with the Transposes that compute it."""
    while inner := producer(x, ops.Transpose):
        first = inner.op.perm or range(len(perm))[::-1]
        x, perm = inner.inputs[0], tuple(first[axis] for axis in perm)
    return x if list(perm) == sorted(perm) else b.emit(ops.Transpose(perm=perm), x)


def _inserted_axes(source: ir.Shape, target: ir.Shape) -> list[int]:
    """Where `target` has extra axes of size 1, if that is its only difference from `source`."""
    axes: list[int] = []
    for axis, size in enumerate(target):
        if source[axis - len(axes) :][:1] != (size,):
            axes.append(axis)
    fits = len(target) - len(axes) == len(source) and all(target[axis] == 1 for axis in axes)
    return axes if fits else []


def _has_no_zero(shape: ir.Value) -> bool:
    entries = ir.contents_of(shape)
    return entries is not None and all(
        entry == -1 or (isinstance(entry, int | symbolic.Dim) and symbolic.is_at_most(1, entry))
        for entry in entries
    )


def _merged_axes(source: ir.Shape, merged: ir.Shape) -> list[range] | None:
    """For each axis of `merged`, the neighbouring axes of `source` that it is made of."""
    groups, end = [], 0
    for size in merged:
        start = end
        length: symbolic.Size = 1
        while end < len(source) and (end == start or not symbolic.is_equal(length, size)):
            length, end = length * source[end], end + 1
        if not symbolic.is_equal(length, size):
            return None
        groups.append(range(start, end))
    return groups if end == len(source) else None


def _slice_operands(node: ir.Node) -> list[list[int]] | None:
    """The starts, ends, axes and steps of a Slice, if they are all known."""
    operands = [node.input(position) for position in range(1, 5)]
    if any(value is not None and value.known is None for value in operands):
        return None
    starts, ends, axes, steps = (np.asarray(v.known if v else []).tolist() for v in operands)
    axes = [axis % len(node.inputs[0].dims) for axis in axes or range(len(starts))]
    return [starts, ends, axes, steps or [1] * len(starts)]
