"""Finds runs whose result ONNX leaves open, so that another graph need not repeat it."""

from typing import Any

from irfront.errors import RunError
from irfront.interpreter.hooks import Kernel
from irfront.ir.domain import standard_name
from irfront.ir.dtypes import INDICES, Array, is_float, is_integer
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.ir.op import call_kernel
from irfront.verification.comparison import fits
from irfront.verification.runs import needed_nodes
from irfront.verification.trial import Trial

_CAN_OVERFLOW = frozenset(
    """
    Abs Add CumProd CumSum Einsum Gemm MatMul Mul Neg Pow PRelu ReduceL1 ReduceL2 ReduceLogSum
    ReduceMean ReduceProd ReduceSum ReduceSumSquare Sub
    """.split()
)


def relies_on_undefined_behavior(graph: Graph, trial: Trial) -> bool:
    """Whether an int32 or int64 overflows, or a float is cast to an integer that cannot hold it."""
    suspects = set(filter(_is_suspect, needed_nodes(graph)))

    def evaluate(node: Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        if node in suspects and not fits(_true_result(node, arguments), node.outputs[0].dtype):
            raise RunError("the result is undefined")
        return kernel(arguments)

    try:
        if suspects:
            trial.start(graph, evaluate=evaluate).finish()
    except RunError:
        return True
    return False


def _is_suspect(node: Node) -> bool:
    name = standard_name(node.op)
    if name in ("Cast", "CastLike"):
        return is_float(node.inputs[0].dtype) and is_integer(node.outputs[0].dtype)
    output = node.outputs[0]
    return name in _CAN_OVERFLOW and output.dtype in INDICES and output.as_sizes() is None


def _true_result(node: Node, arguments: list[Any]) -> Array:
    first: Array = arguments[0]
    if is_float(first.dtype):
        return first
    # The other operands of a reduction are its axes.
    count = 1 if node.op.op_type.startswith(("Reduce", "Cum")) else len(arguments)
    wide = [a.astype(float) if k < count and a is not None else a for k, a in enumerate(arguments)]
    result: Array = call_kernel(node.op, wide)[0]
    return result
