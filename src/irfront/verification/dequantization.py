"""Finds the real numbers that the integers ("codes") of a quantized graph stand for."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from irfront import ir, ops
from irfront.verification.run import Event

Decoder: TypeAlias = Callable[[ir.Array], ir.Array]


class Decoders:
    """For each quantized value of one graph, the function from its codes to real numbers.

    Constant scales are read from the graph. Computed ones are learned by observing a run.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self._decoders: dict[ir.Value, Decoder] = {}
        self._per_tensor: set[ir.Value] = set()
        self._quantizers: dict[ir.Value, ir.Node] = {}
        """For each float value that is only ever quantized, the node that does it."""
        self._read_constant_scales(graph)

    def observe(self, event: Event) -> None:
        """Learn the scales of a node's outputs."""
        if (node := event.node) is None:
            return
        items = dict(zip(node.inputs, event.arguments, strict=True)) | event.results
        for each in node.op.quantized_operands(node):
            if each.codes in event.results:
                self._learn(each, items)
        copied = [node.input(position) for position in node.op.copied_inputs(node)]
        if copied and (source := copied[0]) in self._per_tensor and set(copied) <= {source, None}:
            self._decoders.setdefault(node.outputs[0], self._decoders[source])
            self._per_tensor.add(node.outputs[0])

    def get(self, value: ir.Value) -> Decoder | None:
        """The decoder of `value`, if it is known to be quantized."""
        return self._decoders.get(value)

    def as_used(self, value: ir.Value, array: ir.Array) -> ir.Array:
        """`array`, quantized and dequantized again if `value` is read only by a quantizer."""
        if (node := self._quantizers.get(value)) is None:
            return array
        parameters = [each and each.constant for each in node.inputs[1:]]
        return self._decoders[node.outputs[0]](node.op.compute(array, *parameters))

    def _read_constant_scales(self, graph: ir.Graph) -> None:
        for node in graph.nodes:
            for body in node.op.bodies.values():
                self._read_constant_scales(body)
            for each in node.op.quantized_operands(node):
                parameters = [value for value in (each.scale, each.zero_point) if value]
                if all(value.data is not None for value in parameters):
                    self._learn(each, {value: value.constant for value in parameters})
                    if ir.is_a(node.op, ops.QuantizeLinear) and _is_only_use(graph, node):
                        self._quantizers[node.inputs[0]] = node

    def _learn(self, of: ir.Quantization, items: Mapping[ir.Value, Any]) -> None:
        scale = items[of.scale]
        zero_point = items[of.zero_point] if of.zero_point else None
        if scale.ndim > 1 and scale.size > 1 and not of.block_size:
            return  # Batched products may have such scales, but DequantizeLinear cannot apply them.
        op = ops.DequantizeLinear(axis=of.axis, block_size=of.block_size, output_dtype=ir.FLOAT32)
        self._decoders[of.codes] = lambda codes: np.asarray(op.compute(codes, scale, zero_point))
        if scale.size == 1:
            self._per_tensor.add(of.codes)


def _is_only_use(graph: ir.Graph, node: ir.Node) -> bool:
    """Whether only operators like that of `node` read its first input."""
    x = node.inputs[0]
    return x not in graph.outputs and all(user.op == node.op for user in graph.users(x))
