"""`to_integer(convert_io=True)`: codes in place of float inputs and outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from irfront import ir, ops
from irfront.passes.editing.interface import convertible, quantizing, with_interface, with_scales
from irfront.passes.matching import producer


def with_codes_in(graph: ir.Graph) -> ir.Graph:
    """`graph` with a DequantizeLinear for each input that is only ever quantized in one way."""
    scales, inputs = {}, {}
    for value in convertible(graph)[0]:
        first, *others = list(_quantizations(graph, value)) or [None]
        if first and all(pair and all(map(_is_same, pair, first)) for pair in others):
            scales[value.name], type_ = first, ir.TensorType(first[1].dtype, value.shape)
            inputs[value.name] = type_, quantizing(ops.DequantizeLinear, *first)
    return with_scales(with_interface(graph, inputs, {}), scales)


def with_codes_out(graph: ir.Graph) -> ir.Graph:
    """`graph` without the DequantizeLinear of each output."""
    scales = {}
    for value in convertible(graph)[1]:
        source = value
        while move := _move(source):
            source = move.inputs[0]
        node = producer(source, ops.DequantizeLinear)
        if node and (pair := _scale_and_zero_point(node, is_moved=source is not value)):
            scales[value.name] = pair
    return with_scales(with_interface(graph, {}, dict.fromkeys(scales, _codes)), scales)


def _move(value: ir.Value) -> ir.Node | None:
    """The node that gives `value`, if it only rearranges a tensor."""
    node = value.producer
    return node if node and ir.Trait.RESHAPE in node.op.traits else producer(value, ops.Transpose)


def _codes(y: ir.Term) -> ir.Term:
    moves, value = [], y.value
    while move := _move(value):
        moves.append(move)
        value = move.inputs[0]
    codes = value.producer.inputs[0]  # type: ignore[union-attr]
    for move in reversed(moves):
        codes = y.b.emit(move.op, codes, *move.inputs[1:])
    return ir.Term(y.b, codes)


def _quantizations(graph: ir.Graph, value: ir.Value) -> Iterator[tuple[ir.Array, ir.Array] | None]:
    """How each reader quantizes `value`, or `None` for one that needs it in float."""
    pending, seen = [(value, False)], set[ir.Value]()
    while pending:
        value, is_moved = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        if value in graph.outputs:
            yield None
        for node in graph.users(value):
            positions = {k for k, operand in enumerate(node.inputs) if operand is value}
            if _only_copies(node, positions, value.dtype):  # That commutes with quantizing.
                pending += ((result, True) for result in node.outputs)
            elif ir.is_a(node.op, ops.QuantizeLinear) and node.inputs[1].dtype == value.dtype:
                yield _scale_and_zero_point(node, is_moved=is_moved)
            elif any(node.op.input_role(k) is not ir.InputRole.SHAPE for k in positions):
                yield None


def _only_copies(node: ir.Node, positions: set[int], dtype: ir.DType) -> bool:
    if not positions <= set(node.op.copied_inputs(node)):
        return False
    return all(result and result.dtype == dtype for result in node.outputs)


def _scale_and_zero_point(
    node: ir.Node[Any], *, is_moved: bool
) -> tuple[ir.Array, ir.Array] | None:
    """Those of a quantizer, shaped to broadcast. Only scalars also hold for a moved tensor."""
    (each,) = node.op.quantized_operands(node)
    scale, codes = each.scale.constant, each.codes
    if scale is None or each.block_size or codes.dtype not in ir.INTEGERS or np.any(scale <= 0):
        return None
    zero_point = each.zero_point.constant if each.zero_point else np.zeros_like(scale, codes.dtype)
    if zero_point is None or (scale.size > 1 and (is_moved or codes.shape is None)):
        return None
    axes = range(len(codes.dims) if scale.size > 1 else 0)
    shape = [-1 if axis == each.axis else 1 for axis in axes]
    return scale.reshape(shape), np.resize(zero_point, scale.size).reshape(shape)


def _is_same(a: ir.Array, b: ir.Array) -> bool:
    return a.dtype == b.dtype and np.array_equal(a, b)
