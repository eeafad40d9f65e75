"""Counts the multiply-accumulates of the operators that are made of dot products."""

from collections.abc import Callable
from typing import Any

from irfront.ir.node import Node
from irfront.ir.op import standard_name
from irfront.ops.support.typing.equations import read_equation
from irfront.symbolic.dims import Size, product


def count_macs(node: Node) -> Size:
    """The count by the operator's definition, with padding and masked positions included."""
    counter = _COUNTERS.get(standard_name(node.op))
    return counter(node) if counter else 0


def _matrix_product(node: Node) -> Size:
    depth = node.inputs[0].dims[0 if getattr(node.op, "transA", False) else -1]
    return product((*node.outputs[0].dims, depth))


def _convolution(node: Node) -> Size:
    weights = node.inputs[3 if node.op.op_type == "QLinearConv" else 1]
    return product((*node.outputs[0].dims, *weights.dims[1:]))


def _per_input_element(node: Node) -> Size:
    return product((*node.inputs[0].dims, *node.inputs[1].dims[1:]))


def _einsum(node: Node[Any]) -> Size:
    """As the operands are multiplied from left to right, each label summed once it is done with."""
    shapes = [value.dims for value in node.inputs]
    equation = read_equation(node.op.equation, list(map(len, shapes)))
    sizes = equation.sizes(shapes)
    total: Size = 0
    labels = set(equation.inputs[0])
    for position in range(1, len(shapes)):
        labels.update(equation.inputs[position])
        total += product(sizes[label] for label in labels)
        labels &= set(equation.output).union(*equation.inputs[position + 1 :])
    return total


def _recurrent(node: Node) -> Size:
    x, w, r = (value.dims for value in node.inputs[:3])
    return x[0] * x[1] * (product(w) + product(r))


def _attention(node: Node[Any]) -> Size:
    """Each element of the queries and of the result meets every key or value once."""
    queries, keys, past = node.inputs[0], node.inputs[1], node.input(4)
    length = keys.dims[-2] + (past.dims[-2] if past else 0)
    return (product(queries.dims) + product(node.outputs[0].dims)) * length


def _linear_attention(node: Node[Any]) -> Size:
    """Each step writes an outer product to the state and reads it with the queries."""
    queries, keys, values = (value.dims for value in node.inputs[:3])
    reads = 2 if "delta" in node.op.update_rule else 1
    width: Size = values[-1] // node.op.kv_num_heads
    return (product(queries) + product(keys) * reads) * width


_COUNTERS: dict[str, Callable[[Node], Size]] = {
    **dict.fromkeys(
        ("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul", "GroupedMatMul"), _matrix_product
    ),
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv", "DeformConv"), _convolution),
    **dict.fromkeys(("ConvTranspose", "CausalConvWithState"), _per_input_element),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    "Einsum": _einsum,
    "Attention": _attention,
    "LinearAttention": _linear_attention,
}
