"""Finds the nodes that must not compute in half precision, and the values that are masks."""

import ml_dtypes

from irfront import ops
from irfront.ir.domain import is_a
from irfront.ir.dtypes import DType
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.traits import Family, Trait, family_of, traits_of
from irfront.ir.types import TensorType

_SUMS = (
    *(ops.ReduceSum, ops.ReduceSumSquare, ops.ReduceMean, ops.ReduceProd, ops.CumSum, ops.CumProd),
    *(ops.ReduceL1, ops.ReduceL2, ops.ReduceLogSum, ops.ReduceLogSumExp),
)
# Unlike LayerNormalization and its kin, these have no `stash_type` that asks for float32 inside.
_NORMALIZATIONS = (
    *(ops.InstanceNormalization, ops.LpNormalization, ops.MeanVarianceNormalization, ops.LRN),
)
_SOFTMAXES = (ops.Softmax, ops.LogSoftmax, ops.Attention)


def needing_precision(graph: Graph, narrowed: dict[DType, DType]) -> set[Node]:
    """The sums and normalisations of `graph`, with the arithmetic around them.

    Exporters write a normalisation as squares, a mean, an epsilon, a root and a division. Each step
    may leave the range of float16, so all stay wide until the result meets a narrow tensor again.
    """
    nodes: set[Node] = set()
    wide: set[Value] = set()
    for node in graph.nodes:
        floats = [value for value in node.inputs if _dtype(value) in narrowed]
        if is_a(node.op, *_NORMALIZATIONS):
            nodes.add(node)
        elif floats and is_a(node.op, *_SUMS):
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
        if is_a(node.op, ops.Attention):
            found.update(node.inputs[3:4])
        elif is_a(node.op, *_SOFTMAXES) or (
            not found.isdisjoint(node.outputs)
            and (_is_elementwise(node.op) or family_of(node.op) is Family.MOVEMENT)
        ):
            found.update(filter(None, node.inputs))
    return found


def _passes_on(op: Op) -> bool:
    moves = Trait.RESHAPE in traits_of(op) or is_a(op, ops.Expand)
    return moves or _is_elementwise(op)


def _is_elementwise(op: Op) -> bool:
    return Trait.ELEMENTWISE in traits_of(op)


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
