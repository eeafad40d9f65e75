"""`make_explicit`: writes out what ONNX leaves to the reader of a node."""

from contextlib import suppress

from irfront import ir, ops
from irfront.errors import Error, NotApplicable
from irfront.ops.opaque import guessed_values
from irfront.passes.explicit import broadcasting, indices, layout, run_time
from irfront.passes.explicit.sizes import SizesOnce
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import RuleIndex, rules_in

_RULES = RuleIndex(rules_in(broadcasting, indices, layout))
_FALLBACKS = RuleIndex(rules_in(run_time))


def make_explicit(graph: ir.Graph) -> ir.Graph:
    """A graph that computes the same, and leaves a backend nothing to work out.

    Only Expand broadcasts. Axes and indices count from 0, and an index out of range is still an
    error. Slice, Pad, Reshape and Expand state every axis, with nothing to clamp or infer. Each
    size is computed once, by nodes for which `computes_sizes` is true.

    It adds only operators of `CORE`. It raises `Error` for nodes that cannot be made explicit,
    as when data decide a rank, or the axes of a Slice.
    """
    reasons: dict[ir.Node, str] = {}
    explicit = Rewriter(graph, _RULES, SizesOnce, lambda b: _Thorough(b, reasons)).run()
    guessed = guessed_values(explicit)
    for node in explicit.walk():
        if not (isinstance(node.op, ops.Opaque) or guessed.isdisjoint(node.inputs)):
            reasons[node] = "the type of its input is only a guess: declare it"
    if left := [(node, reasons[node]) for node in explicit.walk() if node in reasons]:
        heading = f"{len(left)} node(s) cannot be made explicit"
        raise Error("\n  ".join([heading, *ir.format_reasons(left)]))
    return explicit


def explicit_where_known(graph: ir.Graph) -> ir.Graph:
    """`make_explicit` for a writer that checks each node itself. What data decide stays."""
    return Rewriter(graph, _RULES, SizesOnce).run()


class _Thorough(Extension):
    """Tries the fallbacks on a node whose rule declines, and notes why it still remains."""

    def __init__(self, b: Rewriter, reasons: dict[ir.Node, str]) -> None:
        super().__init__(b)
        self._reasons = reasons

    def place(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        reason = None
        for rule in _RULES.for_op(node.op):
            try:
                if replacement := self.b.attempt(rule, node):
                    return replacement
            except NotApplicable as refusal:
                reason = str(refusal)
        if reason is not None:
            for rule in _FALLBACKS.for_op(node.op):
                with suppress(NotApplicable):
                    if replacement := self.b.attempt(rule, node):
                        return replacement
            self._reasons[node] = reason
        return self.b.keep(node)
