"""Records whether a pass may have relied on what type inference assumed of sizes."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import heappop, heappush

from irfront import ir, symbolic
from irfront.errors import Error


def settle_assumptions(facts: symbolic.Facts, old: ir.Graph, new_nodes: Sequence[ir.Node]) -> None:
    """Update the status of each assumption in `facts`, after a pass made `new_nodes` of `old`."""
    assumed = [need for need in facts.requirements if need.status is symbolic.Status.ASSUMED]
    if not assumed:
        return
    old_nodes = ir.nodes_needed_for(old.outputs, old.nodes)
    if _size_nodes(old_nodes, assumed) != _size_nodes(new_nodes, assumed):
        inputs: dict[str, list[ir.Value]] = {}
        for value in old.inputs:
            for symbol in ir.symbols_in(value.type):
                inputs.setdefault(symbol, []).append(value)
        steps = {node: step for step, node in enumerate(old_nodes)}
        facts.rely_on_assumptions({n for n in assumed if _fails_without(old, n, inputs, steps)})


def _size_nodes(nodes: Iterable[ir.Node], assumed: Sequence[symbolic.Requirement]) -> list[object]:
    """A summary of the nodes that compute sizes, are given sizes, or caused an assumption.

    A pass that leaves all of these as they are has made no use of the assumptions.
    """
    causes = {need.reason for need in assumed}
    summary: list[object] = []
    for node in nodes:
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if node.label in causes or any(map(_holds_sizes, values)):
            summary.append((ir.as_built_in(node.op).op_type, [value.name for value in values]))
        for body in node.op.bodies.values():
            summary += _size_nodes(body.nodes, assumed)
    return summary


def _holds_sizes(value: ir.Value) -> bool:
    return value.contents is not None or (value.known is not None and value.dtype == ir.INT64)


def _fails_without(
    graph: ir.Graph,
    need: symbolic.Requirement,
    inputs: Mapping[str, Sequence[ir.Value]],
    steps: Mapping[ir.Node, int],
) -> bool:
    """Whether `need` only keeps a symbol from being 0, and some node fails if it is."""
    symbol = need.right.name if isinstance(need.right, symbolic.Dim) else None
    if (need.left, need.relation) != (1, "<=") or symbol is None or symbol not in inputs:
        return False
    inliner = ir.Inliner(ir.Builder())
    pending: list[tuple[int, ir.Node]] = []
    seen: set[ir.Node] = set()

    def revisit_users(value: ir.Value) -> None:
        for user in graph.users(value):
            if user in steps and user not in seen:
                seen.add(user)
                heappush(pending, (steps[user], user))

    for value in inputs[symbol]:
        type_ = ir.map_sizes(value.type, lambda size: symbolic.substitute(size, {symbol: 0}))
        inliner.values[value] = inliner.b.input(value.name, type_)
        revisit_users(value)
    while pending:  # Only the nodes that the symbol reaches are typed again.
        _, node = heappop(pending)
        for operand in filter(None, node.inputs):
            if not inliner.b.is_operand(inliner.operand(operand)):
                inliner.b.adopt_input(operand)
        try:
            inliner.nodes([node])
        except Error:
            return not node.op.bodies  # A subgraph may never run.
        for old in filter(None, node.outputs):
            new = inliner.values[old]
            if new.type != old.type or _holds_sizes(old) or new.known is not None:
                revisit_users(old)
    return False
