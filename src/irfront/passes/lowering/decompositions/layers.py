"""Other decompositions of products, normalizations and recurrent layers."""

from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.nn.linear_attention import linear_attention
from irfront.ops.nn.normalization import with_stored_statistics
from irfront.ops.nn.recurrent import Recurrent
from irfront.ops.nn.softmax import below_peak
from irfront.ops.terms.recurrent import layer
from irfront.passes.matching import producer
from irfront.passes.rewriter.rules import formula, if_operator_is_kept

_LAYERS = (ops.RNN, ops.GRU, ops.LSTM)


@formula(ops.LinearAttention)
def unrolled_linear_attention(
    op: ops.LinearAttention, *operands: ir.Term, outputs: int
) -> list[ir.Term]:
    """For targets without Loop."""
    return linear_attention(op, *operands, outputs=outputs, unroll=True)


@formula(ops.microsoft.MoE, ops.microsoft.QMoE)
def mixture_of_all_experts(op: Any, *operands: ir.Term) -> ir.Term:
    """For targets without Loop or NonZero. Every expert computes every token."""
    y: ir.Term = op.formula(*operands, dense=True)
    return y


@if_operator_is_kept
@formula(ops.MatMul)
def matmul_without_vectors(op: ops.MatMul, a: ir.Term, b: ir.Term) -> ir.Term | None:
    """A vector becomes a row on the left, and a column on the right."""
    if a.rank > 1 and b.rank > 1:
        return None
    left = a.unsqueeze(0) if a.rank == 1 else a
    right = b.unsqueeze(1) if b.rank == 1 else b
    return (left @ right).squeeze(*[-2] * (left is not a), *[-1] * (right is not b))


@formula(ops.MatMul)
def matmul_as_gemm(op: ops.MatMul, a: ir.Term, b: ir.Term) -> ir.Term:
    """One Gemm of matrices, with a batch on the left stacked into rows."""
    if b.rank > 2:
        raise NotApplicable("Gemm cannot take a batch of matrices on the right")
    rows = a.reshape([symbolic.product(a.shape[:-1]), a.shape[-1]])
    columns = b.reshape([b.shape[0], symbolic.product(b.shape[1:])])
    return rows.apply(ops.Gemm(), columns).reshape([*a.shape[:-1], *b.shape[1:]])


@formula(ops.MatMul)
def matmul_as_conv(op: ops.MatMul, a: ir.Term, b: ir.Term) -> ir.Term | None:
    """A product with a weight on the right is a 1x1 Conv, on an image of one pixel for each row."""
    if a.dtype not in ir.FLOATS or not _is_weight(b.value) or b.rank > 2 or 0 in b.shape:
        return None
    depth, width = b.shape[0], symbolic.product(b.shape[1:])
    pixels = a.reshape([symbolic.product(a.shape[:-1]), depth, 1, 1])
    filters = b.reshape([depth, width]).transpose(1, 0).reshape([width, depth, 1, 1])
    return pixels.apply(ops.Conv(), filters).reshape([*a.shape[:-1], *b.shape[1:]])


@formula(ops.MatMul)
def matmul_from_left_as_conv(op: ops.MatMul, a: ir.Term, b: ir.Term) -> ir.Term | None:
    """A weight on the left mixes the rows of each matrix, as a 1x1 Conv mixes channels."""
    if a.dtype not in ir.FLOATS or not _is_weight(a.value) or a.rank != 2 or 0 in a.shape:
        return None
    if b.rank < 2 or not symbolic.is_at_most(1, b.shape[-1]):
        return None
    *batch, depth, length = b.shape
    images = b.reshape([symbolic.product(batch), depth, length, 1])
    y = images.apply(ops.Conv(), a.reshape([*a.shape, 1, 1]))
    return y.reshape([*batch, a.shape[0], length])


def _is_weight(value: ir.Value) -> bool:
    """Whether `value` is a constant, perhaps dequantized or transposed."""
    while node := producer(value, ops.DequantizeLinear, ops.Transpose, ops.Cast, ops.Identity):
        value = node.inputs[0]
    return value.data is not None


@formula(ops.BatchNormalization)
def batch_normalization_in_half(
    op: ops.BatchNormalization, x: ir.Term, *parameters: ir.Term
) -> ir.Term | None:
    """For targets without Cast: Mul and Add in half precision."""
    if op.training_mode or x.dtype == ir.working_dtype(x.dtype):
        return None
    constants = [term.value.data for term in parameters if term.value.data is not None]
    if len(constants) < len(parameters):
        return None
    scale, bias, mean, variance = (data.peek().astype(float) for data in constants)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + op.epsilon)
        if not np.isfinite(np.array([factor, bias - mean * factor]).astype(x.dtype)).all():
            raise NotApplicable(f"its factor or offset does not fit in {ir.dtype_name(x.dtype)}")
    return with_stored_statistics(x, parameters, op.epsilon)


@formula(*_LAYERS)
def time_first(
    op: Recurrent, x: ir.Term, *operands: ir.Term | None, outputs: int
) -> list[ir.Term] | None:
    """Transposes around a layer whose batch comes first."""
    if not op.layout:
        return None
    states = [state and state.transpose(1, 0, 2) for state in operands[4:6]]
    y, *finals = x.transpose(1, 0, 2).apply_many(
        evolve(op, layout=0), *operands[:4], *states, *operands[6:], outputs=outputs
    )
    return [y.transpose(2, 0, 1, 3), *(final.transpose(1, 0, 2) for final in finals)]


@formula(*_LAYERS)
def unrolled_layer(op: Recurrent, *operands: ir.Term, node: ir.Node) -> list[ir.Term | None] | None:
    """For targets without Loop."""
    return None if op.layout else layer(op, node, *operands, unroll=True)


@formula(ops.LogSoftmax)
def shifted_log_softmax(op: ops.LogSoftmax, x: ir.Term) -> ir.Term:
    """For small targets. It cannot overflow, but rounds results within 1e-7 of 0 to 0."""
    shifted = below_peak(x, op.axis)
    return (shifted - shifted.exp().sum([op.axis], keepdims=True).log()).cast(x.dtype)
