"""Runs operators in another integer type where ONNX Runtime has no kernel for their own.

Only what stays exact is here. Floats keep their types, which other runtimes may well support.
"""

from collections.abc import Mapping

import numpy as np

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import BOOL, FLOAT64, INT8, INT32, INT64, UINT8, DType
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import Replacement, rule

_INT16, _UINT16, _UINT32, _UINT64 = map(np.dtype, ("int16", "uint16", "uint32", "uint64"))

_SHORT: dict[DType, DType] = {_INT16: INT32, _UINT16: INT32}
_ORDERED = _SHORT | {_UINT32: INT64}
_AS_DOUBLES = dict.fromkeys((*_SHORT, INT32, _UINT32), FLOAT64)
# Signed and unsigned integers have the same bits in sums and products, and when only moved.
_WRAPPING: dict[DType, DType] = {_UINT32: INT64, _UINT64: INT64}

_SUBSTITUTES: Mapping[type[Op], Mapping[DType, DType]] = {
    ops.Where: _SHORT | {BOOL: UINT8, _UINT64: INT64},
    ops.Max: _SHORT,
    ops.Min: _SHORT,
    ops.Clip: _SHORT,
    ops.Pad: _SHORT,
    ops.DepthToSpace: _AS_DOUBLES,
    ops.SpaceToDepth: _AS_DOUBLES,
    ops.ArgMax: _ORDERED,
    ops.ArgMin: _ORDERED,
    ops.TopK: {_UINT16: INT32, _UINT32: INT64},
    ops.CumSum: _WRAPPING,
    ops.NonZero: dict.fromkeys((FLOAT64, INT8, *_SHORT, *_WRAPPING), BOOL),
}


@rule(*_SUBSTITUTES)
def in_type_with_kernel(b: Builder, node: Node) -> Replacement:
    """The node between casts."""
    conditions = int(isinstance(node.op, ops.Where))
    return emit_retyped(b, node, _SUBSTITUTES.get(type(node.op), {}), skip=conditions)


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
