"""Finds the nodes that must not compute in half precision, and the values that are masks."""

import ml_dtypes

from irfront import ops
from irfront.ir.domain import is_a
from irfront.ir.dtypes import DType
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.traits import InputRole, Trait
from irfront.ir.types import TensorType


def needing_precision(graph: Graph, narrowed: dict[DType, DType]) -> set[Node]:
    """The sums and normalizations of `graph`, with the arithmetic around them.

    Exporters write a normalization as squares, a mean, an epsilon, a root and a division. Each step
    may leave the range of float16, so all stay wide until the result meets a narrow tensor again.
    """
    nodes: set[Node] = set()
    wide: set[Value] = set()
    for node in graph.nodes:
        floats = [value for value in node.inputs if _dtype(value) in narrowed]
        if (Trait.NORMALIZATION | Trait.ACCUMULATION) in node.op.traits:
            nodes.add(node)
        elif floats and Trait.ACCUMULATION in node.op.traits:
            nodes.update([node, *filter(_grows_fast, filter(None, [floats[0].producer]))])
            wide.update(node.outputs)
        elif _passes_on(node.op):
            is_tiny = any(_vanishes(value, narrowed[value.dtype]) for value in floats)
            if is_tiny or not wide.isdisjoint(floats):
                nodes.add(node)
                if is_tiny or all(v in wide or _is_constant(v) for v in floats):
                    wide.update(filter(None, node.outputs))
    return nodes


def leading_to_softmax(graph: Graph) -> set[Value]:
    """The values that reach a softmax through nothing but elementwise operators and moves."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        op = node.op
        passes_on = op.traits & (Trait.ELEMENTWISE | Trait.MOVEMENT)
        if passes_on and not found.isdisjoint(node.outputs):
            found.update(filter(None, node.inputs))
        found.update(v for k, v in enumerate(node.inputs) if op.input_role(k) is InputRole.LOGITS)
    return found


def _passes_on(op: Op) -> bool:
    return bool(op.traits & (Trait.RESHAPE | Trait.ELEMENTWISE)) or is_a(op, ops.Expand)


def _grows_fast(node: Node) -> bool:
    is_square = is_a(node.op, ops.Mul) and node.inputs[0] is node.inputs[1]
    return is_square or is_a(node.op, ops.Pow, ops.Exp)


def _vanishes(value: Value, dtype: DType) -> bool:
    """Whether `value` is a number, such as an epsilon, that is too small to hold in `dtype`."""
    if value.known is None or value.known.size != 1:
        return False
    return bool(0 < abs(value.known.item()) < float(ml_dtypes.finfo(dtype).smallest_normal))


def _is_constant(value: Value) -> bool:
    return value.data is not None or value.known is not None or value.contents is not None


def _dtype(value: Value | None) -> DType | None:
    return value.dtype if value and isinstance(value.type, TensorType) else None
