"""Finds the real numbers that the integers of a quantised graph stand for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve

from irfront import ops
from irfront.debugging.observation import Items
from irfront.ir.domain import is_a
from irfront.ir.dtypes import FLOAT32, Array
from irfront.ir.formulas import expansion
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Slot, Value
from irfront.ir.op import Op
from irfront.ir.types import TensorType
from irfront.ops.bases import Movement
from irfront.ops.kernels.conversion import BYTES

Decoder: TypeAlias = Callable[[Array], Array]


class Decoders:
    """For each quantised value of one graph, the function from its codes to real numbers."""

    def __init__(self, graph: Graph) -> None:
        self._of: dict[Value, Decoder] = {}
        self._per_tensor: set[Value] = set()
        self._round_trips: dict[Value, Node] = {}
        self._read_ahead(graph)

    def observe(self, node: Node, items: Items) -> None:
        """Learn the scale of a node's output, which may have been computed in this run."""
        codes, source = node.outputs[0], node.input(0)
        if is_a(node.op, ops.DynamicQuantizeLinear) and len(node.outputs) == 3:
            self._learn(codes, node.op, *map(items.get, node.outputs[1:]))
        elif parameters := _output_parameters(node):
            self._learn(codes, node.op, *(items.get(v, v and v.known) for v in parameters))
        elif source is not None and source in self._per_tensor and _moves_codes(node):
            self._of.setdefault(codes, self._of[source])
            self._per_tensor.add(codes)

    def get(self, value: Value) -> Decoder | None:
        """The decoder of `value`, if it is known to be quantised."""
        return self._of.get(value)

    def as_used(self, value: Value, array: Array) -> Array:
        """A float that only a quantiser reads, as that rounds and clips it."""
        if (node := self._round_trips.get(value)) is None:
            return array
        parameters = _constants(node.inputs[1:])
        return _decoder(node.op, *parameters)(node.op.compute(array, *parameters))

    def _learn(self, codes: Value, op: Op, scale: Any, zero_point: Array | None = None) -> None:
        self._of[codes] = _decoder(op, scale, zero_point)
        if scale.size == 1:
            self._per_tensor.add(codes)

    def _read_ahead(self, graph: Graph) -> None:
        """Learn the scales that are constant, from the nodes that read the codes."""
        for node in graph.nodes:
            op = node.op
            for body in [expansion(node)] if op.is_composite else op.bodies.values():
                self._read_ahead(body)
            if is_a(op, ops.QLinearConv, ops.QLinearMatMul):
                op = ops.DequantizeLinear(axis=0 if is_a(op, ops.QLinearConv) else -1)
                x, *parameters = node.inputs[3:6]
            elif is_a(op, ops.QuantizeLinear, ops.DequantizeLinear):
                x, *parameters = node.inputs
            else:
                continue
            if any(each is not None and each.data is None for each in parameters):
                continue
            if is_a(op, ops.DequantizeLinear):
                self._learn(x, op, *_constants(parameters))
            elif x not in graph.outputs and all(n.op == op for n in graph.users(x)):
                self._round_trips[x] = node


def _decoder(op: Op, scale: Any, zero_point: Array | None = None) -> Decoder:
    dequantize = ops.DequantizeLinear(output_dtype=FLOAT32)
    if isinstance(op, ops.QuantizeLinear | ops.DequantizeLinear):
        dequantize = evolve(dequantize, axis=op.axis, block_size=op.block_size)
    return lambda codes: np.asarray(dequantize.compute(codes, scale, zero_point))


def _output_parameters(node: Node) -> tuple[Slot, ...]:
    """The scale and the zero point of the first output, among the node's inputs."""
    if is_a(node.op, ops.QuantizeLinear):
        return node.inputs[1:]
    if is_a(node.op, ops.QLinearConv, ops.QLinearMatMul):
        return node.inputs[6:8]
    if node.op.is_composite and getattr(node.outputs[0].type, "dtype", None) in BYTES:
        last = expansion(node).outputs[0].producer
        parameters = _output_parameters(last) if last else ()
        if all(
            each is None or (each.known is not None and each.known.size == 1) for each in parameters
        ):
            return parameters
    return ()


def _moves_codes(node: Node) -> bool:
    """Whether the output holds codes of the first input, and of no other."""
    return is_a(node.op, ops.MaxPool, Movement) and isinstance(node.outputs[0].type, TensorType)


def _constants(values: Sequence[Slot]) -> list[Any]:
    return [None if value is None else value.constant for value in values]
