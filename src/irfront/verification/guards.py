"""Finds the nodes with which a graph guards against NaN and infinity."""

import numpy as np

from irfront import ir, ops


def is_guard(node: ir.Node) -> bool:
    """Whether `node` tests for NaN or infinity, which shows that its graph expects them."""
    if ir.is_a(node.op, ops.IsNaN, ops.IsInf):
        return not clears_masked_rows(node)
    if ir.Trait.COMPARISON not in node.op.traits or node.outputs[0].dtype != ir.BOOL:
        return False
    known = (value.known for value in node.inputs if value.known is not None)
    return ir.is_float(node.inputs[0].dtype) and (
        node.inputs[0] is node.inputs[-1] or any(np.isinf(each).any() for each in known)
    )


def clears_masked_rows(node: ir.Node) -> bool:
    """Whether `node` looks for the NaN that Softmax gives for a row that is all masked.

    Masks lead there, and Attention has the same step built in.
    """
    source = node.inputs[0].producer if ir.is_a(node.op, ops.IsNaN) else None
    return source is not None and ir.is_a(source.op, ops.Softmax)


def guarding_nodes(graph: ir.Graph) -> list[ir.Node]:
    """The tests for NaN and infinity, the nodes that act on them, and those that rely on that."""
    found = list(filter(is_guard, ir.nodes_needed_for(graph.outputs, graph.nodes)))
    for node in found:
        flags = (v for v in node.outputs if v and ir.element_type(v.type) == ir.BOOL)
        found += [user for flag in flags for user in graph.users(flag) if user not in found]
    guarded = (value for node in found for value in node.outputs if value)
    return [*found, *(user for value in guarded for user in graph.users(value))]
