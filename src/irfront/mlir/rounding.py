"""Where the last bit of a float matters."""

from irfront import ir, ops


def rounded_values(graph: ir.Graph, is_body: bool = False) -> set[ir.Value]:
    """The values whose last bit matters, since a Floor, a comparison or the like follows.

    The operands and results of subgraphs are assumed to be such values. The search stops at
    matrix products, whose last bits differ between compilers anyway.
    """
    found = set(graph.outputs if is_body else ())
    for node in reversed(graph.nodes):
        op = node.op
        truncates = ir.is_a(op, ops.Cast) and not ir.is_float(node.outputs[0].dtype)
        passes_on = ir.Trait.CONTRACTION not in op.traits and not found.isdisjoint(node.outputs)
        if truncates or passes_on or op.bodies or ir.Trait.DISCONTINUOUS in op.traits:
            found.update(node.inputs)
    return found
