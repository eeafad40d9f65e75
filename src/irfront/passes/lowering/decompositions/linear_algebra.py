"""All matrix products through MatMul, and MatMul through Gemm."""

import numpy as np

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, INTEGERS, DType
from irfront.ops.terms.term import Term
from irfront.passes.lowering.decompositions.decorators import if_operator_is_kept
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import product


def _times(x: Term, factor: float) -> Term:
    if factor == 1:
        return x
    # A negative factor wraps in an unsigned type, as the product does.
    return x * (np.array(int(factor)).astype(x.dtype) if x.dtype in INTEGERS else factor)


@formula(ops.Gemm)
def gemm_as_matmul(op: ops.Gemm, a: Term, b: Term, c: Term | None = None) -> Term:
    """MatMul, with only those of Transpose, Mul and Add that change something."""
    dtype = a.dtype
    if op.alpha != 1:  # The factor may be what keeps a half-precision product from overflowing.
        a, b = a.widen(), b.widen()
    left = a.move_axis(-1, -2) if op.transA and a.rank > 1 else a
    y = left @ (b.transpose(1, 0) if op.transB else b)
    if dtype in INTEGERS and not op.has_whole_factors:
        y = y.cast(FLOAT64)
    y = _times(y, op.alpha)
    if c is not None and op.beta != 0:
        y += _times(c.cast(y.dtype), op.beta)
    return y.cast(dtype)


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


@formula(ops.GroupedMatMul)
def products_with_all_groups(
    op: ops.GroupedMatMul, x: Term, weights: Term, indices: Term, bias: Term | None = None
) -> Term:
    """Multiplies by every group and then selects: gathering matrices would take far more memory."""
    products = x @ (weights.transpose(0, 2, 1) if op.transB else weights)
    groups, rows, columns = products.shape
    positions = indices.cast(INT64) * rows + x.arange(rows).unsqueeze(1)
    y = products.reshape([groups * rows, columns]).gather(positions)
    return y if bias is None else y + bias.gather(indices)


def _per_column(parameter: Term, x: Term) -> Term:
    """A scale or zero point of `x`, shaped to broadcast against it."""
    return parameter if parameter.rank == 0 or x.rank > 1 else parameter.reshape(())


def _per_row(parameter: Term, x: Term) -> Term:
    parameter = _per_column(parameter, x)
    return parameter.unsqueeze(1) if parameter.rank == 1 else parameter


def _centred_product(
    a: Term, b: Term, a_zero_point: Term | None, b_zero_point: Term | None, dtype: DType
) -> Term:
    left, right = a.cast(dtype), b.cast(dtype)
    if a_zero_point is not None:
        left -= _per_row(a_zero_point, a).cast(dtype)
    if b_zero_point is not None:
        right -= _per_column(b_zero_point, b).cast(dtype)
    return left @ right


@formula(ops.MatMulInteger)
def product_in_int32(
    op: ops.MatMulInteger,
    a: Term,
    b: Term,
    a_zero_point: Term | None = None,
    b_zero_point: Term | None = None,
) -> Term:
    """MatMul of the operands less their zero points."""
    return _centred_product(a, b, a_zero_point, b_zero_point, INT32)


@formula(ops.QLinearMatMul)
def requantized_product(op: ops.QLinearMatMul, *operands: Term) -> Term:
    """The product less the zero points, rescaled and quantised."""
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point = operands
    left = a.unsqueeze(0) if a.value.shape and a.rank == 1 else a
    right = b.unsqueeze(1) if b.value.shape and b.rank == 1 else b
    a_scale, a_zero_point = (_per_column(one, a) for one in (a_scale, a_zero_point))
    b_scale, b_zero_point = (_per_column(one, b) for one in (b_scale, b_zero_point))
    if a.dtype in INTEGERS and b.dtype in INTEGERS:
        sums = left.apply(ops.MatMulInteger(), right, a_zero_point, b_zero_point).cast(FLOAT32)
    else:
        sums = _centred_product(left, right, a_zero_point, b_zero_point, FLOAT32)
    y = sums * (_per_row(a_scale, left).widen() * b_scale.widen() / y_scale.widen().reshape(()))
    y = y.squeeze(*[-2] * (left is not a), *[-1] * (right is not b))
    return y.apply(ops.QuantizeLinear(), 1, y_zero_point.reshape(()))
