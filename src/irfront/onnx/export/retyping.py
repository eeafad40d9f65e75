"""Runs a node in other element types than its own."""

from collections.abc import Mapping

from irfront.ir.builder import Builder
from irfront.ir.dtypes import DType
from irfront.ir.node import Node, Value
from irfront.passes.terms import Term


def emit_retyped(
    b: Builder, node: Node, others: Mapping[DType, DType], *, skip: int = 0
) -> list[Value | None] | None:
    """`node` between casts, if an input but the first `skip` has an element type in `others`."""
    kept, operands = node.inputs[:skip], node.inputs[skip:]
    if not any(value and value.dtype in others for value in operands):
        return None
    cast = [v and Term(b, v).cast(others.get(v.dtype, v.dtype)).value for v in operands]
    results = b.emit_many(node.op, *kept, *cast, outputs=len(node.outputs))
    pairs = zip(node.outputs, results, strict=True)
    return [old and Term(b, new).cast(old.dtype).value for old, new in pairs]
