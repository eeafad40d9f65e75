"""Other decompositions of products, normalizations and recurrent layers."""

from attrs import evolve

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.dtypes import working_dtype
from irfront.ir.node import Node
from irfront.ir.term import Term
from irfront.ops.nn.linear_attention import linear_attention
from irfront.ops.nn.normalization import with_stored_statistics
from irfront.ops.nn.recurrent import Recurrent
from irfront.ops.nn.softmax import below_peak
from irfront.ops.terms.recurrent import layer
from irfront.passes.rewriter.rules import formula, if_operator_is_kept
from irfront.symbolic.dims import product

_LAYERS = (ops.RNN, ops.GRU, ops.LSTM)


@formula(ops.LinearAttention)
def unrolled_linear_attention(op: ops.LinearAttention, *operands: Term, outputs: int) -> list[Term]:
    """For targets without Loop."""
    return linear_attention(op, *operands, outputs=outputs, unroll=True)


@if_operator_is_kept
@formula(ops.MatMul)
def matmul_without_vectors(op: ops.MatMul, a: Term, b: Term) -> Term | None:
    """A vector becomes a row on the left, and a column on the right."""
    if a.rank > 1 and b.rank > 1:
        return None
    left = a.unsqueeze(0) if a.rank == 1 else a
    right = b.unsqueeze(1) if b.rank == 1 else b
    return (left @ right).squeeze(*[-2] * (left is not a), *[-1] * (right is not b))


@formula(ops.MatMul)
def matmul_as_gemm(op: ops.MatMul, a: Term, b: Term) -> Term:
    """One Gemm of matrices, with a batch on the left stacked into rows."""
    if b.rank > 2:
        raise NotApplicable("Gemm cannot take a batch of matrices on the right")
    rows = a.reshape([product(a.shape[:-1]), a.shape[-1]])
    columns = b.reshape([b.shape[0], product(b.shape[1:])])
    return rows.apply(ops.Gemm(), columns).reshape([*a.shape[:-1], *b.shape[1:]])


@formula(ops.BatchNormalization)
def batch_normalization_in_half(
    op: ops.BatchNormalization, x: Term, *parameters: Term
) -> Term | None:
    """For targets without Cast: Mul and Add in half precision."""
    if op.training_mode or x.dtype == working_dtype(x.dtype):
        return None
    return with_stored_statistics(x, parameters, op.epsilon)


@formula(*_LAYERS)
def time_first(op: Recurrent, x: Term, *operands: Term | None, outputs: int) -> list[Term] | None:
    """Transposes around a layer whose batch comes first."""
    if not op.layout:
        return None
    states = [state and state.transpose(1, 0, 2) for state in operands[4:6]]
    y, *finals = x.transpose(1, 0, 2).apply_many(
        evolve(op, layout=0), *operands[:4], *states, *operands[6:], outputs=outputs
    )
    return [y.transpose(2, 0, 1, 3), *(final.transpose(1, 0, 2) for final in finals)]


@formula(*_LAYERS)
def unrolled_layer(op: Recurrent, *operands: Term, node: Node) -> list[Term | None] | None:
    """For targets without Loop."""
    return None if op.layout else layer(op, node, *operands, unroll=True)


@formula(ops.LogSoftmax)
def shifted_log_softmax(op: ops.LogSoftmax, x: Term) -> Term:
    """For small targets. It cannot overflow, but rounds results within 1e-7 of 0 to 0."""
    shifted = below_peak(x, op.axis)
    return (shifted - shifted.exp().sum([op.axis], keepdims=True).log()).cast(x.dtype)
