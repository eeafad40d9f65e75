"""Matrix products and determinants."""

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.kernels.arrays import require_positions
from irfront.ops.kernels.products import matmul
from irfront.ops.type_rules.checks import (
    broadcast_shapes,
    require_broadcast_to,
    require_dtype,
    require_min_rank,
    require_rank,
    require_shape,
    same_dtype,
)

__all__ = ["Det", "Gemm", "GroupedMatMul", "MatMul"]


def product_shape(a: ir.Value, b: ir.Value) -> ir.Shape | None:
    """The shape of `a @ b`."""
    left, right = require_min_rank(a, 1), require_min_rank(b, 1)
    if left is None or right is None:
        return None
    _contract(a, left[-1], b, right[-2:][0])
    batch = broadcast_shapes(left[:-2], right[:-2]) or ()
    return (*batch, *left[-2:-1], *right[1:][-1:])


def _contract(a: ir.Value, columns: symbolic.Size, b: ir.Value, rows: symbolic.Size) -> None:
    symbolic.require_equal(
        columns,
        rows,
        lambda: f"{quote(a.name)} has {columns} columns, but {quote(b.name)} has {rows} rows",
    )


@frozen
class MatMul(ir.Op):
    """The matrix product, with NumPy's rules for vectors and for batches."""

    traits = ir.Trait.CONTRACTION | ir.Trait.MAY_OVERFLOW
    family = ir.Family.PRODUCT

    def infer(self, a: ir.Value, b: ir.Value) -> ir.TensorType:
        require_dtype(a, ir.WIDE_NUMBERS)
        return ir.TensorType(same_dtype(a, b), product_shape(a, b))

    def compute(self, a: ir.Array, b: ir.Array) -> ir.Array:
        return matmul(a, b)

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, node.inputs[0].dims[-1]))


@frozen
class Gemm(ir.Op):
    """`alpha * a @ b + beta * c` for a matrix `b`; `a` and `b` may be transposed first.

    As in BLAS, `c` is not read if `beta` is 0. Integers are exact if both factors are whole;
    otherwise the terms are scaled and added in float64, and the sum is rounded toward zero.
    """

    traits = ir.Trait.CONTRACTION | ir.Trait.MAY_OVERFLOW
    family = ir.Family.PRODUCT

    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def infer(self, a: ir.Value, b: ir.Value, c: ir.Value | None = None) -> ir.TensorType:
        require_dtype(a, ir.WIDE_NUMBERS)
        dtype = same_dtype(a, b, c)
        left = require_min_rank(a, 1)
        depth, columns = require_rank(b, 2)[:: -1 if self.transB else 1]
        if left is None:
            return ir.TensorType(dtype, None)
        if self.transA:
            left = (*left[:-2], *reversed(left[-2:]))
        _contract(a, left[-1], b, depth)
        shape = (*left[:-1], columns)
        require_broadcast_to(c, shape)
        return ir.TensorType(dtype, shape)

    def compute(self, a: ir.Array, b: ir.Array, c: ir.Array | None = None) -> ir.Array:
        left = a.mT if self.transA and a.ndim > 1 else a
        y = matmul(ir.widen(left), b.mT if self.transB else b)
        if y.dtype in ir.INTEGERS and not self.has_whole_factors:
            y = y.astype(ir.FLOAT64)
        if self.alpha != 1:
            y *= _factor(self.alpha, y)
        if c is not None and self.beta != 0:
            c = c.astype(y.dtype, copy=False)
            y += c if self.beta == 1 else c * _factor(self.beta, y)
        return y.astype(a.dtype, copy=False)

    def formula(self, a: ir.Term, b: ir.Term, c: ir.Term | None = None) -> ir.Term:
        """MatMul, with only those of Transpose, Mul and Add that change something."""
        dtype = a.dtype
        if (
            self.alpha != 1
        ):  # The factor may be what keeps a half-precision product from overflowing.
            a, b = a.widen(), b.widen()
        left = a.move_axis(-1, -2) if self.transA and a.rank > 1 else a
        y = left @ (b.transpose(1, 0) if self.transB else b)
        if dtype in ir.INTEGERS and not self.has_whole_factors:
            y = y.cast(ir.FLOAT64)
        y = _times(y, self.alpha)
        if c is not None and self.beta != 0:
            y += _times(c.cast(y.dtype), self.beta)
        return y.cast(dtype)

    @property
    def has_whole_factors(self) -> bool:
        """Whether `alpha` and `beta` are integers that int64 holds."""
        return all(x.is_integer() and abs(x) < 2**63 for x in (self.alpha, self.beta))

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product(
            (*node.outputs[0].dims, node.inputs[0].dims[0 if self.transA else -1])
        )


def _factor(factor: float, y: ir.Array) -> ir.Array:
    """`factor` in the type of `y`; a negative one wraps if that is unsigned."""
    return np.array(int(factor) if y.dtype in ir.INTEGERS else factor).astype(y.dtype)


@frozen
class GroupedMatMul(ir.Op):
    """Multiplies each row by the weight matrices that its indices select, as in expert layers."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    transB: bool = False

    def infer(
        self, x: ir.Value, weights: ir.Value, indices: ir.Value, bias: ir.Value | None = None
    ) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        require_dtype(indices, ir.INDICES)
        rows, depth = require_rank(x, 2)
        groups, *matrix = require_rank(weights, 3)
        other_depth, columns = matrix[:: -1 if self.transB else 1]
        _contract(x, depth, weights, other_depth)
        index_rows, selections = require_rank(indices, 2)
        rows = symbolic.require_equal(
            rows, index_rows, "the indices must have a row for each row of x"
        )
        require_shape(bias, (groups, columns))
        require_positions(indices.known, groups)
        return ir.TensorType(same_dtype(x, weights, bias), (rows, selections, columns))

    def compute(
        self, x: ir.Array, weights: ir.Array, indices: ir.Array, bias: ir.Array | None = None
    ) -> ir.Array:
        matrices = weights.swapaxes(1, 2) if self.transB else weights
        y = np.empty((*indices.shape, matrices.shape[2]), x.dtype)
        for group in np.unique(indices):
            if not 0 <= group < len(matrices):
                raise Error(f"the index {group} is out of range for {len(matrices)} groups")
            rows, selections = np.nonzero(indices == group)
            product = matmul(ir.widen(x[rows]), matrices[group])
            if bias is not None:
                product += ir.widen(bias[group])
            y[rows, selections] = product
        return y

    def formula(
        self, x: ir.Term, weights: ir.Term, indices: ir.Term, bias: ir.Term | None = None
    ) -> ir.Term:
        """Multiplies by every group and then selects, in less memory than gathering takes."""
        products = x @ (weights.transpose(0, 2, 1) if self.transB else weights)
        groups, rows, columns = products.shape
        positions = indices.cast(ir.INT64) * rows + x.arange(rows).unsqueeze(1)
        y = products.reshape([groups * rows, columns]).gather(positions)
        return y if bias is None else y + bias.gather(indices)

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, node.inputs[0].dims[-1]))


@frozen
class Det(ir.Op):
    """The determinant of each square matrix in the last two axes."""

    family = ir.Family.PRODUCT

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        shape = require_min_rank(x, 2)
        if shape is None:
            return ir.TensorType(x.dtype, None)
        symbolic.require_equal(shape[-2], shape[-1], "the matrices must be square")
        return ir.TensorType(x.dtype, shape[:-2])

    def compute(self, x: ir.Array) -> ir.Array:
        return np.asarray(np.linalg.det(ir.widen(x))).astype(x.dtype, copy=False)


def _times(x: ir.Term, factor: float) -> ir.Term:
    if factor == 1:
        return x
    # A negative factor wraps in an unsigned type, as the product does.
    return x * (np.array(int(factor)).astype(x.dtype) if x.dtype in ir.INTEGERS else factor)
