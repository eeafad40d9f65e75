"""Takes a graph to the operators that an MLIR dialect has translations for."""

from collections.abc import Mapping, Sequence

from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import NotApplicable
from irfront.mlir.refusals import reason_for
from irfront.passes.explicit.make_explicit import explicit_where_known
from irfront.passes.lowering.keep import Condition, KeptOps
from irfront.passes.lowering.lowering import LoweringError, lower
from irfront.passes.rewriter.rules import Rule


def without_defaults(graph: ir.Graph) -> ir.Graph:
    """`graph` typed anew with its defaults as constants, which may settle more sizes."""
    if not graph.defaults:
        return graph
    b = ir.Builder(graph.name)
    inputs = [None if v.name in graph.defaults else b.input(v.name, v.type) for v in graph.inputs]
    return b.finish(b.inline(graph, *inputs))


def _relying(needs: Sequence[symbolic.Requirement]) -> tuple[symbolic.Requirement, ...]:
    """A module asserts every requirement, so the passes need not find out which they rely on."""
    return tuple(evolve(need, status=symbolic.Status.RELIED_ON) for need in needs)


def _explained(condition: Condition | bool, dialect: str) -> Condition | bool:
    """`condition` with a reason that speaks of the dialect, since the user did not set it."""
    if not callable(condition):
        return condition

    def test(node: ir.Node) -> bool:
        if not condition(node):
            raise NotApplicable(f"{dialect} has no counterpart of it in this form")
        return True

    return test


def lowered(
    graph: ir.Graph,
    dialect: str,
    keep: Mapping[type[ir.Op], Condition | bool],
    rules: Sequence[Rule],
) -> tuple[ir.Graph, dict[ir.Node, str]]:
    """`graph` lowered as far as it goes and made explicit, and why each remaining node is left."""
    keep = {cls: _explained(test, dialect) for cls, test in keep.items()}
    graph = evolve(
        graph, requirements=_relying(graph.requirements), assumptions=_relying(graph.assumptions)
    )
    try:
        return explicit_where_known(lower(graph, keep, rules)), {}
    except LoweringError as error:
        explicit, kept = explicit_where_known(error.graph), KeptOps(keep, graph)
        reasons = {node.name: given for node, given in error.remaining.items()}
    left = {n: reasons.get(n.name, "it does not lower") for n in explicit.walk() if n not in kept}
    return explicit, {
        node: given if type(node.op) in keep else reason_for(node.op, given, dialect)
        for node, given in left.items()
    }
