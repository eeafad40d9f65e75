"""Adds the inputs and outputs that ONNX Runtime's operators need, but call optional."""

from irfront.ir.builder import Builder
from irfront.ir.node import Node
from irfront.ir.op import Op, signature
from irfront.ops import microsoft
from irfront.ops.microsoft.qlinear import QLinearBinary, QLinearUnary
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import Replacement, formula, rule

_SEPARATE_CACHES = microsoft.MultiHeadAttention, microsoft.GroupQueryAttention


@formula(QLinearUnary, QLinearBinary)
def explicit_zero_points(op: Op, x: Term, *others: Term | None) -> Term | None:
    """Without them, ONNX Runtime refuses the node or crashes."""
    missing = len(signature(type(op)).inputs) - 1 - len(others)
    if not missing and all(others):
        return None
    return x.apply(op, *(0 if each is None else each for each in (*others, *[None] * missing)))


@rule(microsoft.Attention, microsoft.QAttention, *_SEPARATE_CACHES)
def whole_present_cache(b: Builder, node: Node) -> Replacement:
    """Without all of it, ONNX Runtime refuses the node or ignores the past."""
    count, past = (3, "past_key") if isinstance(node.op, _SEPARATE_CACHES) else (2, "past")
    presents = (*node.outputs, None, None)[1:count]
    is_needed = any(presents) or node.input(signature(type(node.op)).inputs.index(past))
    if all(presents) or not is_needed:
        return None
    return b.emit_many(node.op, *node.inputs, outputs=max(len(node.outputs), count))


RULES = (explicit_zero_points, whole_present_cache)
