"""Does now what would come out the same in every run."""

from irfront.ir.builder import Builder
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.passes.rewriter.folding import fold, growth, is_dequantization, is_foldable
from irfront.passes.rewriter.rules import rule

_HARMLESS_GROWTH = 1024


@rule(Op)
def fold_constants(b: Builder, node: Node) -> list[Value | None] | None:
    """Not where the file would grow, as by a broadcast or a second copy of a shared weight.

    Quantised weights stay quantised however small, or backends would not match their patterns.
    """
    if not is_foldable(node) or is_dequantization(node):
        return None
    staying = [v.data for v in set(node.inputs) if v and v.data is not None and b.is_shared(v)]
    bloat = growth(node) + sum(data.nbytes for data in staying)
    is_small = all(value is None or value.known is not None for value in node.outputs)
    return fold(b, node) if is_small or bloat <= _HARMLESS_GROWTH else None
