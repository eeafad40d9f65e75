"""The pass that applies every fusion."""

from irfront import ir
from irfront.passes.fusion import attention, formulas, group_normalization, rotary
from irfront.passes.rewriter.remarks import draft
from irfront.passes.rewriter.rewriting import rewrite
from irfront.passes.rewriter.rules import rules_in

_RULES = rules_in(formulas, group_normalization, rotary, attention)


def fuse(graph: ir.Graph) -> ir.Graph:
    """A graph with single nodes for the operators that an exporter wrote out step by step.

    These are Attention, RotaryEmbedding, LayerNormalization, GroupNormalization, RMSNormalization,
    Gelu, Swish and HardSwish. A formula is left as it is if something else uses a value inside it.
    """
    with draft() as remarks:
        fused = rewrite(graph, _RULES)
        # The inner nodes of a formula are near misses until its last node is reached.
        left = set(fused.walk() if remarks else ())
        remarks[:] = [remark for remark in remarks if remark.applied or remark.node in left]
    return fused
