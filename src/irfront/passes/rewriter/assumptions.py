"""Records whether a pass may have relied on what type inference assumed of sizes."""

from collections.abc import Iterable, Sequence

from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.dtypes import INT64
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.inlining import Inliner
from irfront.ir.node import Node, Value
from irfront.ir.op_names import as_built_in
from irfront.ir.types import map_sizes
from irfront.symbolic.dims import Dim, substitute
from irfront.symbolic.facts import Facts
from irfront.symbolic.requirements import Requirement, Status


def settle_assumptions(facts: Facts, old: Graph, new_nodes: Sequence[Node]) -> None:
    """Update the status of each assumption in `facts`, after a pass made `new_nodes` of `old`."""
    assumed = [need for need in facts.requirements if need.status is Status.ASSUMED]
    if not assumed:
        return
    old_nodes = nodes_needed_for(old.outputs, old.nodes)
    if _size_nodes(old_nodes, assumed) != _size_nodes(new_nodes, assumed):
        facts.rely_on_assumptions([need for need in assumed if _fails_without(old, need)])


def _size_nodes(nodes: Iterable[Node], assumed: Sequence[Requirement]) -> list[object]:
    """A summary of the nodes that compute sizes, are given sizes, or caused an assumption.

    A pass that leaves all of these as they are has made no use of the assumptions.
    """
    causes = {need.reason for need in assumed}
    summary: list[object] = []
    for node in nodes:
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if node.label in causes or any(map(_holds_sizes, values)):
            summary.append((as_built_in(node.op).op_type, [value.name for value in values]))
        for body in node.op.bodies.values():
            summary += _size_nodes(body.nodes, assumed)
    return summary


def _holds_sizes(value: Value) -> bool:
    return value.contents is not None or (value.known is not None and value.dtype == INT64)


def _fails_without(graph: Graph, need: Requirement) -> bool:
    """Whether `need` only keeps a symbol from being 0, and some node fails if it is."""
    symbol = need.right.name if isinstance(need.right, Dim) else None
    if (need.left, need.relation) != (1, "<=") or symbol is None or symbol not in graph.symbols:
        return False
    inliner = Inliner(Builder())
    for value in graph.inputs:
        type_ = map_sizes(value.type, lambda size: substitute(size, {symbol: 0}))
        inliner.values[value] = inliner.b.input(value.name, type_)
    for node in nodes_needed_for(graph.outputs, graph.nodes):
        try:
            inliner.nodes([node])
        except Error:
            return not node.op.bodies  # A subgraph may never run.
    return False
