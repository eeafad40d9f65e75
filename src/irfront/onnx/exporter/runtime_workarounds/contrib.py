"""Adds the inputs that ONNX Runtime's own operators need, though their schemas say optional."""

from irfront.ir.op import Op, signature
from irfront.ops.dsl.terms import Term
from irfront.ops.microsoft.qlinear import QLinearBinary, QLinearUnary
from irfront.passes.driver.rules import formula


@formula(QLinearUnary, QLinearBinary)
def explicit_zero_points(op: Op, x: Term, *others: Term | None) -> Term | None:
    """Without them, ONNX Runtime refuses the node or crashes."""
    missing = len(signature(type(op)).inputs) - 1 - len(others)
    if not missing and all(others):
        return None
    return x.apply(op, *(0 if each is None else each for each in (*others, *[None] * missing)))
