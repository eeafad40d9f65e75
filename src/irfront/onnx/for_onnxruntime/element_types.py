"""Rules for the integer types that ONNX Runtime has no kernel for, or multiplies inexactly.

Floats keep their types: a cast would change the result, and other runtimes may support them.
"""

from collections.abc import Mapping

import numpy as np

from irfront import ir, ops
from irfront.onnx.exporter.rules import emit_retyped
from irfront.ops import accelerator, microsoft
from irfront.passes.rewriter.rules import Replacement, rule

_INT16, _UINT16, _UINT32, _UINT64 = map(np.dtype, ("int16", "uint16", "uint32", "uint64"))

_SHORT: dict[ir.DType, ir.DType] = {_INT16: ir.INT32, _UINT16: ir.INT32}
_ORDERED = _SHORT | {_UINT32: ir.INT64}
_AS_DOUBLES = dict.fromkeys((*_SHORT, ir.INT32, _UINT32), ir.FLOAT64)
# Signed and unsigned integers have the same bits in sums and products, and when only moved.
_WRAPPING: dict[ir.DType, ir.DType] = {_UINT32: ir.INT64, _UINT64: ir.INT64}

_SUBSTITUTES: Mapping[type[ir.Op], Mapping[ir.DType, ir.DType]] = {
    ops.Where: _SHORT | {ir.BOOL: ir.UINT8, _UINT64: ir.INT64},
    ops.Max: _SHORT,
    ops.Min: _SHORT,
    ops.Clip: _SHORT,
    ops.Pad: _SHORT,
    ops.DepthToSpace: _AS_DOUBLES,
    ops.SpaceToDepth: _AS_DOUBLES,
    ops.ArgMax: _ORDERED,
    ops.ArgMin: _ORDERED,
    ops.TopK: {_UINT16: ir.INT32, _UINT32: ir.INT64},
    ops.CumSum: _WRAPPING,
    ops.NonZero: dict.fromkeys((ir.FLOAT64, ir.INT8, *_SHORT, *_WRAPPING), ir.BOOL),
}


@rule(*_SUBSTITUTES)
def in_type_with_kernel(b: ir.Builder, node: ir.Node) -> Replacement:
    """Compute in a type that has a kernel and holds every value, and cast back."""
    conditions = int(isinstance(node.op, ops.Where))
    return emit_retyped(b, node, _SUBSTITUTES.get(type(node.op), {}), skip=conditions)


_WEIGHTS: Mapping[type[ir.Op], Mapping[int, int]] = {
    ops.ConvInteger: {1: 3},
    ops.MatMulInteger: {1: 3},
    ops.QLinearConv: {3: 5},
    ops.QLinearMatMul: {3: 5},
    accelerator.ChannelsLastConvInteger: {1: 3},
    accelerator.ChannelsLastConvTransposeInteger: {1: 3},
    accelerator.ChannelsLastQLinearConv: {3: 5},
    accelerator.ConvTransposeInteger: {1: 3},
    microsoft.DynamicQuantizeLSTM: {1: 9, 2: 11},
    microsoft.DynamicQuantizeMatMul: {1: 3},
    microsoft.MatMulIntegerToFloat: {1: 5},
    microsoft.QAttention: {1: 7},
    microsoft.QGemm: {3: 5},
}
"""For each product of bytes, the positions of its weights and of their zero points."""


@rule(*_WEIGHTS)
def unsigned_weights(b: ir.Builder, node: ir.Node) -> Replacement:
    """On x86 without VNNI, ONNX Runtime saturates sums of uint8 by int8 products in 16 bits.

    Weights and zero point both grow by 128, which leaves their difference as it is.
    """
    positions = _WEIGHTS.get(type(node.op), {})
    signed = {k: zero for k, zero in positions.items() if node.inputs[k].dtype == ir.INT8}
    if not signed or node.inputs[0].dtype == ir.INT8:  # A float input is quantized to uint8.
        return None
    inputs: list[ir.Slot] = [
        node.input(k) for k in range(max(len(node.inputs), *signed.values()) + 1)
    ]
    for position in (*signed, *signed.values()):
        old = inputs[position]
        inputs[position] = (
            (ir.Term(b, old).cast(ir.UINT8) + 128).value if old else b.constant(128, ir.UINT8)
        )
    return b.emit_many(node.op, *inputs, outputs=len(node.outputs))
