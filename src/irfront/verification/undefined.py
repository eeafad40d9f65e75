"""Finds the feeds on which a graph has no one right result, so that another may give anything."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from irfront import ir, ops
from irfront.errors import RunError
from irfront.interpreter import Kernel
from irfront.passes.masks import is_outweighed, may_mask_scores
from irfront.verification.run import Run, Trial, needed_nodes
from irfront.verification.tolerance import fits, is_float_tensor

_Test: TypeAlias = Callable[[ir.Node, list[Any]], bool]


def has_undefined_step(graph: ir.Graph, trial: Trial) -> bool:
    """Whether a node of `graph` gets operands for which its result means nothing."""
    nodes = list(needed_nodes(graph))
    tests: dict[ir.Node, _Test] = dict.fromkeys(filter(_is_quantizer, nodes), _gets_nan)
    if trial.is_generated:
        tests |= dict.fromkeys(filter(_can_overflow, nodes), _overflows)
    if trial.is_extreme:
        tests |= dict.fromkeys(may_mask_scores(nodes), is_outweighed)

    def evaluate(node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        if node in tests and tests[node](node, arguments):
            raise RunError("the result is undefined")
        return kernel(arguments)

    try:
        if tests:
            Run(graph, trial, evaluate=evaluate).finish()
    except RunError:
        return True
    return False


def _is_quantizer(node: ir.Node) -> bool:
    results = (each.codes for each in node.op.quantized_operands(node))
    to_integers = any(codes in node.outputs and ir.is_integer(codes.dtype) for codes in results)
    return to_integers and is_float_tensor(node.inputs[0])


def _gets_nan(_: ir.Node, arguments: list[Any]) -> bool:
    return bool(np.isnan(arguments[0]).any())


def _overflows(node: ir.Node, arguments: list[Any]) -> bool:
    """Whether an int32 or int64 overflows, or a float is cast to an integer that cannot hold it."""
    return not fits(_unbounded_result(node, arguments), node.outputs[0].dtype)


def _can_overflow(node: ir.Node) -> bool:
    if ir.is_a(node.op, ops.Cast, ops.CastLike):
        return ir.is_float(node.inputs[0].dtype) and ir.is_integer(node.outputs[0].dtype)
    output, may_overflow = node.outputs[0], ir.Trait.MAY_OVERFLOW in node.op.traits
    return may_overflow and output.dtype in ir.INDICES and output.as_sizes() is None


def _unbounded_result(node: ir.Node, arguments: list[Any]) -> ir.Array:
    """The result of `node` if its integer type had no limits."""
    first: ir.Array = arguments[0]
    if ir.is_float(first.dtype):
        return first
    wide = [
        a if a is None or node.op.input_role(k) is ir.InputRole.AXES else a.astype(float)
        for k, a in enumerate(arguments)
    ]
    result: ir.Array = ir.call_kernel(node.op, wide)[0]
    return result
