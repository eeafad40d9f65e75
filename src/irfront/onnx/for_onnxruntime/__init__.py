"""The pass that `for_onnxruntime=True` adds to an export.

It rewrites, exactly, the valid nodes that ONNX Runtime refuses or computes wrongly.
"""

from irfront import ir, ops
from irfront.onnx.exporter.rules import apply_rules
from irfront.onnx.for_onnxruntime import element_types, operands, windows
from irfront.passes.lowering.decompositions.layers import time_first
from irfront.passes.rewriter.rewriting import Extension
from irfront.passes.rewriter.rules import Rule, RuleIndex, formula_rule, rules_in

# `time_first` is here because ONNX Runtime refuses recurrent layers whose batch comes first.
RULES = (*rules_in(element_types, operands, windows), time_first)
_LAST_OPSET_WITH_SWISH = 24


def rules_for_opset(graph: ir.Graph, opset: int) -> tuple[Rule, ...]:
    """The further rules that `graph` needs at `opset`, where ONNX Runtime may lack Swish."""
    classes = ops.Swish, ops.SwiGLU
    is_needed = opset > _LAST_OPSET_WITH_SWISH and any(map(graph.find, classes))
    return tuple(map(formula_rule, classes)) if is_needed else ()


def with_exact_products(graph: ir.Graph) -> ir.Graph:
    """`graph` with the weights of its integer products converted ahead of time.

    This has to come before composites become functions, which cannot hold weights.
    """
    return apply_rules(graph, RuleIndex(element_types.unsigned_weights), _Folding)


class _Folding(Extension):
    def place(self, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        return self.b.fold_for_rule(node)
