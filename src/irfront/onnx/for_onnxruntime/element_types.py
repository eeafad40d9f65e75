"""Rules for the integer types that ONNX Runtime has no kernel for, or multiplies inexactly.

Floats keep their types: a cast would change the result, and other runtimes may support them.
"""

from collections.abc import Mapping

import numpy as np

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import BOOL, FLOAT64, INT8, INT32, INT64, UINT8, DType
from irfront.ir.node import Node
from irfront.ir.op import Op
from irfront.onnx.exporter.rules import emit_retyped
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
