"""Matrix products of quantized operands."""

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.ops.kernels.conversion import BYTES, FLOAT8S, convert, to_codes
from irfront.ops.kernels.products import exact_matmul, matmul
from irfront.ops.math.linear_algebra import product_shape
from irfront.ops.type_rules.checks import (
    require_broadcast_to,
    require_dtype,
    require_single,
    same_dtype,
)

__all__ = ["MatMulInteger", "QLinearMatMul"]


@frozen
class MatMulInteger(ir.Op):
    """The exact product of 8-bit matrices less their zero points.

    A zero point is one number, or one for each row of `a` or each column of `b`.
    """

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    def infer(
        self,
        a: ir.Value,
        b: ir.Value,
        a_zero_point: ir.Value | None = None,
        b_zero_point: ir.Value | None = None,
    ) -> ir.TensorType:
        for x, zero_point, summed in ((a, a_zero_point, -1), (b, b_zero_point, -2)):
            require_dtype(x, BYTES)
            same_dtype(x, zero_point)
            _check_parameter(zero_point, x, summed)
        return ir.TensorType(ir.INT32, product_shape(a, b))

    def compute(
        self,
        a: ir.Array,
        b: ir.Array,
        a_zero_point: ir.Array | None = None,
        b_zero_point: ir.Array | None = None,
    ) -> ir.Array:
        left = a if a_zero_point is None else _centered(a, _per_row(a_zero_point))
        right = b if b_zero_point is None else _centered(b, _per_column(b_zero_point))
        return exact_matmul(left, right, dtype=ir.INT32)

    def formula(
        self,
        a: ir.Term,
        b: ir.Term,
        a_zero_point: ir.Term | None = None,
        b_zero_point: ir.Term | None = None,
    ) -> ir.Term:
        return _centered_product(a, b, a_zero_point, b_zero_point, ir.INT32)

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, node.inputs[0].dims[-1]))


@frozen
class QLinearMatMul(ir.Op):
    """The product of quantized matrices, quantized again.

    As in ONNX Runtime, the exact sums are multiplied in float32 by one combined scale, and
    rounded before the zero point is added.
    """

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    def infer(
        self,
        a: ir.Value,
        a_scale: ir.Value,
        a_zero_point: ir.Value,
        b: ir.Value,
        b_scale: ir.Value,
        b_zero_point: ir.Value,
        y_scale: ir.Value,
        y_zero_point: ir.Value,
    ) -> ir.TensorType:
        require_dtype(a_scale, {ir.FLOAT16, ir.BFLOAT16, ir.FLOAT32})
        same_dtype(a_scale, b_scale, y_scale)
        for x, scale, zero_point, summed in (
            (a, a_scale, a_zero_point, -1),
            (b, b_scale, b_zero_point, -2),
        ):
            require_dtype(x, BYTES | FLOAT8S)
            same_dtype(x, zero_point)
            _check_parameter(scale, x, summed)
            _check_parameter(zero_point, x, summed)
        require_single(y_scale)
        require_single(y_zero_point)
        return ir.TensorType(require_dtype(y_zero_point, BYTES | FLOAT8S), product_shape(a, b))

    def compute(
        self,
        a: ir.Array,
        a_scale: ir.Array,
        a_zero_point: ir.Array,
        b: ir.Array,
        b_scale: ir.Array,
        b_zero_point: ir.Array,
        y_scale: ir.Array,
        y_zero_point: ir.Array,
    ) -> ir.Array:
        # Vectors act as matrices until the scales have been applied.
        left = _centered(a[None] if a.ndim == 1 else a, _per_row(a_zero_point))
        right = _centered(b[:, None] if b.ndim == 1 else b, _per_column(b_zero_point))
        if left.dtype in ir.INTEGERS and right.dtype in ir.INTEGERS:
            y = exact_matmul(left, right, dtype=ir.INT32).astype(ir.FLOAT32)
        else:
            y = matmul(left.astype(ir.FLOAT32), right.astype(ir.FLOAT32))
        y *= (
            _per_row(ir.widen(a_scale))
            * _per_column(ir.widen(b_scale))
            / ir.widen(y_scale).reshape(())
        )
        y = y.squeeze(tuple(axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1))
        return _saturated(y, y_zero_point.reshape(()))

    def formula(self, *operands: ir.Term) -> ir.Term:
        """The product less the zero points, rescaled and quantized."""
        a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point = operands
        left = a.unsqueeze(0) if a.value.shape and a.rank == 1 else a
        right = b.unsqueeze(1) if b.value.shape and b.rank == 1 else b
        a_scale, a_zero_point = (_per_column_term(one, a) for one in (a_scale, a_zero_point))
        b_scale, b_zero_point = (_per_column_term(one, b) for one in (b_scale, b_zero_point))
        if a.dtype in ir.INTEGERS and b.dtype in ir.INTEGERS:
            sums = left.apply(MatMulInteger(), right, a_zero_point, b_zero_point).cast(ir.FLOAT32)
        else:
            sums = _centered_product(left, right, a_zero_point, b_zero_point, ir.FLOAT32)
        y = sums * (
            _per_row_term(a_scale, left).widen() * b_scale.widen() / y_scale.widen().reshape(())
        )
        y = y.squeeze(*[-2] * (left is not a), *[-1] * (right is not b))
        return y.apply(ops.QuantizeLinear(), 1, y_zero_point.reshape(()))

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, node.inputs[0].dims[-1]))

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return [
            ir.Quantization.of_input(node, 0, axis=-2),
            ir.Quantization.of_input(node, 3, axis=-1),
            ir.Quantization.of_output(node, 6),
        ]


def _check_parameter(parameter: ir.Value | None, x: ir.Value, summed: int) -> None:
    """A scale or zero point of `x` may vary along all but its `summed` axis, -1 or -2."""
    if parameter is None or x.shape is None:
        return
    shape = list(x.shape)
    if len(shape) < 2:
        require_single(parameter)
    elif len(parameter.shape or ()) == 1:
        require_broadcast_to(parameter, (shape[-2 if summed == -1 else -1],))
    else:
        shape[summed] = 1
        require_broadcast_to(parameter, tuple(shape))


def _per_column(parameter: ir.Array) -> ir.Array:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _per_row(parameter: ir.Array) -> ir.Array:
    return _per_column(parameter[:, None] if parameter.ndim == 1 else parameter)


def _centered(x: ir.Array, zero_point: ir.Array) -> ir.Array:
    if x.dtype not in ir.INTEGERS:
        return np.asarray(ir.widen(x) - ir.widen(zero_point))
    return np.subtract(x, zero_point, dtype=np.int16) if zero_point.any() else x


def _saturated(y: ir.Array, zero_point: ir.Array) -> ir.Array:
    if zero_point.dtype not in ir.INTEGERS:
        return convert(np.asarray(y + ir.widen(zero_point)), zero_point.dtype)
    return to_codes(y, zero_point.astype(ir.FLOAT32), zero_point.dtype)


def _per_column_term(parameter: ir.Term, x: ir.Term) -> ir.Term:
    """A scale or zero point of `x`, shaped to broadcast against it."""
    return parameter if parameter.rank == 0 or x.rank > 1 else parameter.reshape(())


def _per_row_term(parameter: ir.Term, x: ir.Term) -> ir.Term:
    parameter = _per_column_term(parameter, x)
    return parameter.unsqueeze(1) if parameter.rank == 1 else parameter


def _centered_product(
    a: ir.Term,
    b: ir.Term,
    a_zero_point: ir.Term | None,
    b_zero_point: ir.Term | None,
    dtype: ir.DType,
) -> ir.Term:
    left, right = a.cast(dtype), b.cast(dtype)
    if a_zero_point is not None:
        left -= _per_row_term(a_zero_point, a).cast(dtype)
    if b_zero_point is not None:
        right -= _per_column_term(b_zero_point, b).cast(dtype)
    return left @ right
