"""`simplify`: rounds of rules, around one pass that rebuilds the shape computations."""

from collections.abc import Iterable

from irfront import ir
from irfront.errors import UnknownNameError
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.rewriter.folding import Folding, folding_rule
from irfront.passes.rewriter.remarks import Remark, draft
from irfront.passes.rewriter.rewriting import Rewriter
from irfront.passes.rewriter.rules import RuleIndex, rules_in
from irfront.passes.simplify import layout, no_ops, transposes, weights
from irfront.passes.simplify.cse import MERGE_DUPLICATES, CommonSubexpressions
from irfront.passes.simplify.shape_computations import SIZES_FROM_SHAPES, ShapeComputations

_RULES = (if_as_taken_branch, folding_rule(Folding.SIMPLIFY), *rules_in(no_ops, layout, weights))
_NAMES = sorted(
    {rule.name for rule in (*_RULES, *rules_in(transposes))}
    | {MERGE_DUPLICATES, SIZES_FROM_SHAPES, "sink_transposes"}
)


@ir.collector_paused()
def simplify(graph: ir.Graph, *, skip: Iterable[str] = ()) -> ir.Graph:
    """A graph that computes the same with fewer nodes, and with the same inputs and outputs.

    It folds constants where the file does not grow by it, replaces shape computations by what the
    types say, merges duplicates and chains, drops no-ops and dead nodes, cancels Transposes, and
    moves per-channel arithmetic into convolutions. Quantized weights stay quantized. Results may
    change by rounding, and in the sign of a zero. `skip` names rules to leave out, as `remarks`
    shows them.
    """
    rules = RuleIndex(_RULES, rule_names(skip))
    with draft() as remarks:
        simpler = Rewriter(graph, rules, CommonSubexpressions).run()
        values = (value for node in simpler.walk() for value in node.outputs if value)
        if SIZES_FROM_SHAPES not in rules.skip and any(v.contents is not None for v in values):
            none = RuleIndex((), rules.skip)
            simpler = Rewriter(simpler, none, ShapeComputations, CommonSubexpressions).run()
        simpler = transposes.sink_transposes(simpler, skip=rules.skip)
        # A value that has lost its other users may let more rules apply.
        while _size(simpler) < _size(graph):
            graph, simpler = simpler, Rewriter(simpler, rules, CommonSubexpressions).run()
        remarks[:] = _without_outdated(remarks)
    return simpler


def rule_names(names: Iterable[str]) -> list[str]:
    """`names`, each of which must be that of a rule of `simplify`."""
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    for name in listed:
        if name not in _NAMES:
            choices = f"the rules are {', '.join(_NAMES)}"
            raise UnknownNameError("rule of simplify", name, _NAMES, remark=choices)
    return listed


def _without_outdated(remarks: list[Remark]) -> list[Remark]:
    """Each round asks again, so a refusal counts only if it was the rule's last word on a node."""
    last = {(remark.node.name, remark.rule): remark for remark in remarks}
    return [r for r in remarks if r.applied or last[r.node.name, r.rule] is r]


def _size(graph: ir.Graph) -> int:
    return sum(1 for _ in graph.walk())
