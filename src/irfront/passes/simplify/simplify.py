"""`simplify`: rounds of rules, around one pass that rebuilds the shape computations."""

from irfront import ir
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.rewriter.folding import Folding, folding_rule
from irfront.passes.rewriter.rewriting import Rewriter
from irfront.passes.rewriter.rules import RuleIndex, rules_in
from irfront.passes.simplify import layout, no_ops, weights
from irfront.passes.simplify.cse import CommonSubexpressions
from irfront.passes.simplify.shape_computations import ShapeComputations
from irfront.passes.simplify.transposes import sink_transposes

_RULES = RuleIndex(
    (if_as_taken_branch, folding_rule(Folding.SIMPLIFY), *rules_in(no_ops, layout, weights))
)


@ir.collector_paused()
def simplify(graph: ir.Graph) -> ir.Graph:
    """A graph that computes the same with fewer nodes, and with the same inputs and outputs.

    It folds constants where the file does not grow by it, replaces shape computations by what the
    types say, merges duplicates and chains, drops no-ops and dead nodes, cancels Transposes, and
    moves per-channel arithmetic into convolutions. Quantized weights stay quantized. Results may
    change by rounding, and in the sign of a zero.
    """
    simpler = Rewriter(graph, _RULES, CommonSubexpressions).run()
    if any(v and v.contents is not None for node in simpler.walk() for v in node.outputs):
        simpler = Rewriter(simpler, RuleIndex(()), ShapeComputations, CommonSubexpressions).run()
    simpler = sink_transposes(simpler)
    # A value that has lost its other users may let more rules apply.
    while _size(simpler) < _size(graph):
        graph, simpler = simpler, Rewriter(simpler, _RULES, CommonSubexpressions).run()
    return simpler


def _size(graph: ir.Graph) -> int:
    return sum(1 for _ in graph.walk())
