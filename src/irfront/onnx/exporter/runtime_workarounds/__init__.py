"""Rules for nodes that ONNX's checker or ONNX Runtime would refuse or misread."""

from typing import Any, NoReturn

from irfront.errors import NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.onnx.exporter.runtime_workarounds import (
    attention,
    contrib,
    control,
    einsum,
    element_types,
    operand_ranks,
    shape_inference,
    windows,
)
from irfront.passes.lowering.decompositions.recurrent import time_first
from irfront.passes.rewriter.rewriting import rewrite
from irfront.passes.rewriter.rules import RuleIndex
from irfront.symbolic.dims import SizeOverflow
from irfront.symbolic.facts import using

_RULES = RuleIndex(
    (
        *attention.RULES,
        *contrib.RULES,
        *control.RULES,
        einsum.explicit_einsum,
        element_types.in_type_with_kernel,
        *shape_inference.RULES,
        *operand_ranks.RULES,
        time_first,  # ONNX Runtime refuses recurrent layers whose batch comes first.
        *windows.RULES,
    )
)


def apply_workarounds(graph: Graph) -> Graph:
    """`graph` rewritten by these rules, or itself if none of them applies."""
    dry_run = _DryRun(graph)
    if any(dry_run.would_rewrite(node) for node in graph.walk() if _RULES.for_op(node.op)):
        return rewrite(graph, _RULES.rules)
    return graph


class _Emitted(Exception):
    """A rule emitted a node."""


class _DryRun(Builder):
    """Stops a rule at its first node, which costs far less than rebuilding the graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.facts.assume(graph.constraints)

    def would_rewrite(self, node: Node) -> bool:
        with using(self.facts):
            for rule in _RULES.for_op(node.op):
                try:
                    if rule(self, node) is not None:
                        return True
                except (NotApplicable, SizeOverflow):
                    continue
                except _Emitted:
                    return True
        return False

    def emit_many(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Emitted

    carrier_of = inline = emit_many
