"""`make_explicit`: writes out what ONNX leaves to the reader of a node."""

from irfront import ir
from irfront.passes.explicit import broadcasting, indices, layout
from irfront.passes.explicit.sizes import SizesOnce
from irfront.passes.rewriter.rewriting import Rewriter
from irfront.passes.rewriter.rules import RuleIndex, rules_in

_RULES = RuleIndex(rules_in(broadcasting, indices, layout))


def make_explicit(graph: ir.Graph) -> ir.Graph:
    """A graph that computes the same, and leaves a backend nothing to work out.

    Only Expand broadcasts. Axes and indices count from 0, and an index out of range is still an
    error. Slice, Pad, Reshape and Expand state every axis, with nothing to clamp or infer. Each
    size is computed once, by nodes for which `computes_sizes` is true.

    It adds only operators of `CORE`. A node stays as it is if data decide a rank, its axes, or
    the sizes of a Pad, Reshape or Expand.
    """
    return Rewriter(graph, _RULES, SizesOnce).run()
