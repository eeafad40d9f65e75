"""Matrix products and determinants."""

import numpy as np
from attrs import frozen

from irfront.errors import Error, quote
from irfront.ir.dtypes import FLOAT64, FLOATS, INDICES, INT64, INTEGERS, WIDE_NUMBERS, Array, widen
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.traits import Family, Trait
from irfront.ir.types import Shape, TensorType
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
from irfront.symbolic.dims import Size, product
from irfront.symbolic.facts import require_equal

__all__ = ["Det", "Gemm", "GroupedMatMul", "MatMul"]


def product_shape(a: Value, b: Value) -> Shape | None:
    """The shape of `a @ b`."""
    left, right = require_min_rank(a, 1), require_min_rank(b, 1)
    if left is None or right is None:
        return None
    _contract(a, left[-1], b, right[-2:][0])
    batch = broadcast_shapes(left[:-2], right[:-2]) or ()
    return (*batch, *left[-2:-1], *right[1:][-1:])


def _contract(a: Value, columns: Size, b: Value, rows: Size) -> None:
    require_equal(
        columns,
        rows,
        lambda: f"{quote(a.name)} has {columns} columns, but {quote(b.name)} has {rows} rows",
    )


@frozen
class MatMul(Op):
    """The matrix product, with NumPy's rules for vectors and for batches."""

    traits = Trait.CONTRACTION | Trait.MAY_OVERFLOW
    family = Family.PRODUCT

    def infer(self, a: Value, b: Value) -> TensorType:
        require_dtype(a, WIDE_NUMBERS)
        return TensorType(same_dtype(a, b), product_shape(a, b))

    def compute(self, a: Array, b: Array) -> Array:
        return matmul(a, b)

    def macs(self, node: Node) -> Size:
        return product((*node.outputs[0].dims, node.inputs[0].dims[-1]))


@frozen
class Gemm(Op):
    """`alpha * a @ b + beta * c` for a matrix `b`; `a` and `b` may be transposed first.

    As in BLAS, `c` is not read if `beta` is 0. Integers are exact if both factors are whole;
    otherwise the terms are scaled and added in float64, and the sum is rounded toward zero.
    """

    traits = Trait.CONTRACTION | Trait.MAY_OVERFLOW
    family = Family.PRODUCT

    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def infer(self, a: Value, b: Value, c: Value | None = None) -> TensorType:
        require_dtype(a, WIDE_NUMBERS)
        dtype = same_dtype(a, b, c)
        left = require_min_rank(a, 1)
        depth, columns = require_rank(b, 2)[:: -1 if self.transB else 1]
        if left is None:
            return TensorType(dtype, None)
        if self.transA:
            left = (*left[:-2], *reversed(left[-2:]))
        _contract(a, left[-1], b, depth)
        shape = (*left[:-1], columns)
        require_broadcast_to(c, shape)
        return TensorType(dtype, shape)

    def compute(self, a: Array, b: Array, c: Array | None = None) -> Array:
        left = a.mT if self.transA and a.ndim > 1 else a
        y = matmul(widen(left), b.mT if self.transB else b)
        if y.dtype in INTEGERS and not self.has_whole_factors:
            y = y.astype(FLOAT64)
        if self.alpha != 1:
            y *= _factor(self.alpha, y)
        if c is not None and self.beta != 0:
            c = c.astype(y.dtype, copy=False)
            y += c if self.beta == 1 else c * _factor(self.beta, y)
        return y.astype(a.dtype, copy=False)

    def formula(self, a: Term, b: Term, c: Term | None = None) -> Term:
        """MatMul, with only those of Transpose, Mul and Add that change something."""
        dtype = a.dtype
        if (
            self.alpha != 1
        ):  # The factor may be what keeps a half-precision product from overflowing.
            a, b = a.widen(), b.widen()
        left = a.move_axis(-1, -2) if self.transA and a.rank > 1 else a
        y = left @ (b.transpose(1, 0) if self.transB else b)
        if dtype in INTEGERS and not self.has_whole_factors:
            y = y.cast(FLOAT64)
        y = _times(y, self.alpha)
        if c is not None and self.beta != 0:
            y += _times(c.cast(y.dtype), self.beta)
        return y.cast(dtype)

    @property
    def has_whole_factors(self) -> bool:
        """Whether `alpha` and `beta` are integers that int64 holds."""
        return all(x.is_integer() and abs(x) < 2**63 for x in (self.alpha, self.beta))

    def macs(self, node: Node) -> Size:
        return product((*node.outputs[0].dims, node.inputs[0].dims[0 if self.transA else -1]))


def _factor(factor: float, y: Array) -> Array:
    """`factor` in the type of `y`; a negative one wraps if that is unsigned."""
    return np.array(int(factor) if y.dtype in INTEGERS else factor).astype(y.dtype)


@frozen
class GroupedMatMul(Op):
    """Multiplies each row by the weight matrices that its indices select, as in expert layers."""

    traits = Trait.CONTRACTION
    family = Family.PRODUCT

    transB: bool = False

    def infer(
        self, x: Value, weights: Value, indices: Value, bias: Value | None = None
    ) -> TensorType:
        require_dtype(x, FLOATS)
        require_dtype(indices, INDICES)
        rows, depth = require_rank(x, 2)
        groups, *matrix = require_rank(weights, 3)
        other_depth, columns = matrix[:: -1 if self.transB else 1]
        _contract(x, depth, weights, other_depth)
        index_rows, selections = require_rank(indices, 2)
        rows = require_equal(rows, index_rows, "the indices must have a row for each row of x")
        require_shape(bias, (groups, columns))
        require_positions(indices.known, groups)
        return TensorType(same_dtype(x, weights, bias), (rows, selections, columns))

    def compute(self, x: Array, weights: Array, indices: Array, bias: Array | None = None) -> Array:
        matrices = weights.swapaxes(1, 2) if self.transB else weights
        y = np.empty((*indices.shape, matrices.shape[2]), x.dtype)
        for group in np.unique(indices):
            if not 0 <= group < len(matrices):
                raise Error(f"the index {group} is out of range for {len(matrices)} groups")
            rows, selections = np.nonzero(indices == group)
            product = matmul(widen(x[rows]), matrices[group])
            if bias is not None:
                product += widen(bias[group])
            y[rows, selections] = product
        return y

    def formula(self, x: Term, weights: Term, indices: Term, bias: Term | None = None) -> Term:
        """Multiplies by every group and then selects, in less memory than gathering takes."""
        products = x @ (weights.transpose(0, 2, 1) if self.transB else weights)
        groups, rows, columns = products.shape
        positions = indices.cast(INT64) * rows + x.arange(rows).unsqueeze(1)
        y = products.reshape([groups * rows, columns]).gather(positions)
        return y if bias is None else y + bias.gather(indices)

    def macs(self, node: Node) -> Size:
        return product((*node.outputs[0].dims, node.inputs[0].dims[-1]))


@frozen
class Det(Op):
    """The determinant of each square matrix in the last two axes."""

    family = Family.PRODUCT

    def infer(self, x: Value) -> TensorType:
        require_dtype(x, FLOATS)
        shape = require_min_rank(x, 2)
        if shape is None:
            return TensorType(x.dtype, None)
        require_equal(shape[-2], shape[-1], "the matrices must be square")
        return TensorType(x.dtype, shape[:-2])

    def compute(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(widen(x))).astype(x.dtype, copy=False)


def _times(x: Term, factor: float) -> Term:
    if factor == 1:
        return x
    # A negative factor wraps in an unsigned type, as the product does.
    return x * (np.array(int(factor)).astype(x.dtype) if x.dtype in INTEGERS else factor)
