"""Linear quantization: for a whole tensor, along an axis, or in blocks."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.kernels.conversion import E8M0, convert, to_codes
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_shape,
    require_single,
    same_dtype,
    with_size,
)

__all__ = ["DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"]

_Operand: TypeAlias = ir.Value | ir.Term | ir.Array

_REALS = ir.FLOATS - {ir.FLOAT64}
_CODES = (
    ir.NARROW_INTEGERS
    | ir.NARROW_FLOATS - {E8M0}
    | {dtype for dtype in ir.INTEGERS if dtype.itemsize <= 2}
)


@frozen(kw_only=True)
class _Linear(ir.Op):
    """Has a scale and a zero point for the tensor, for each index of `axis`, or for each block."""

    traits = ir.Trait.CONVERSION
    input_roles = {"scale": ir.InputRole.SCALE}
    family = ir.Family.CONVERSION

    axis: int = 1
    block_size: int = 0
    output_dtype: ir.DType | None = None

    def canonical(
        self, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None = None
    ) -> "_Linear":
        axis = self.axis
        is_single = all(each.shape in ((), (1,)) for each in (scale, zero_point) if each)
        if not self.block_size and is_single:
            axis = 1  # The axis is not used.
        elif x.shape is not None and -len(x.shape) <= axis < 0:
            axis += len(x.shape)
        is_implied = self.output_dtype == self._implied_dtype(scale.dtype, zero_point)
        return evolve(self, axis=axis, output_dtype=None if is_implied else self.output_dtype)

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return range(len(node.inputs)) if self.block_size else (0,)

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        # With one scale for all, `axis` need not exist.
        return evolve(self, axis=perm.index(self.axis)) if self.axis in perm else self, operands

    def _implied_dtype(self, scale: ir.DType, zero_point: _Operand | None) -> ir.DType:
        """The output's element type if `output_dtype` is not given."""
        raise NotImplementedError

    def _dtype(self, scale: ir.DType, zero_point: _Operand | None) -> ir.DType:
        given = self.output_dtype
        return self._implied_dtype(scale, zero_point) if given is None else given

    def _check_shapes(self, x: ir.Value, *parameters: ir.Value | None) -> None:
        if self.block_size < 0:
            raise Error(f"block_size must not be negative, but is {self.block_size}")
        for parameter in parameters:
            if parameter is not None and parameter.shape is not None:
                self._check_shape(x.shape, parameter)

    def _check_shape(self, shape: ir.Shape | None, parameter: ir.Value) -> None:
        if not self.block_size and len(parameter.dims) > 1:
            raise Error(f"{quote(parameter.name)} must have rank 0 or 1 without a block_size")
        if shape is None:
            if not -ir.MAX_RANK <= self.axis < ir.MAX_RANK:
                require_single(parameter)
            return
        if self.block_size:
            axis = normal_axis(self.axis, len(shape))
            require_shape(
                parameter, with_size(shape, axis, symbolic.ceil_div(shape[axis], self.block_size))
            )
        elif parameter.dims and not symbolic.is_equal(parameter.dims[0], 1):
            if not -len(shape) <= self.axis < len(shape):
                require_single(parameter)
                return
            size = shape[self.axis]
            problem = (
                f"{quote(parameter.name)} must have 1 or {size} elements, for axis {self.axis}"
            )
            symbolic.require_equal(
                symbolic.require_broadcast(size, parameter.dims[0], problem), size, problem
            )

    def _spread(self, parameter: ir.Array, shape: tuple[int, ...]) -> ir.Array:
        """A scale or zero point in a form that broadcasts to `shape`."""
        if parameter.size == 1:
            return parameter.reshape(())
        axis = normal_axis(self.axis, len(shape))
        if self.block_size:
            return parameter.take(np.arange(shape[axis]) // self.block_size, axis)
        return parameter.reshape(shape[axis], *[1] * (len(shape) - axis - 1))


@frozen(kw_only=True)
class QuantizeLinear(_Linear):
    """`x / scale + zero_point` in a narrow type. Integers round the quotient half to even.

    The quotient has the type `precision`, by default that of the scale, or float32 if that is no
    ordinary float. ONNX Runtime always divides in float32, and ignores a float's zero point.
    """

    traits = ir.Trait.DISCONTINUOUS | ir.Trait.CONVERSION

    saturate: bool = True
    precision: ir.DType | None = None

    def _implied_dtype(self, scale: ir.DType, zero_point: _Operand | None) -> ir.DType:
        return ir.UINT8 if zero_point is None else zero_point.dtype

    def quotient_dtype(self, scale: ir.DType) -> ir.DType:
        """The element type of the division, given that of the scale."""
        if self.precision is not None:
            return self.precision
        return scale if scale in ir.FLOATS else ir.FLOAT32

    def infer(
        self, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None = None
    ) -> ir.TensorType:
        require_dtype(x, _REALS | {ir.INT32})
        require_dtype(scale, _REALS | {ir.INT32, E8M0})
        dtype = self._dtype(scale.dtype, zero_point)
        if dtype not in _CODES:
            raise Error(f"it cannot quantize to {ir.dtype_name(dtype)}")
        if zero_point is not None:
            require_dtype(zero_point, [dtype])
        if self.quotient_dtype(scale.dtype) not in ir.FLOATS:
            raise Error("precision must be a floating-point type of 16 bits or more")
        self._check_shapes(x, scale, zero_point)
        return ir.TensorType(dtype, x.shape)

    def compute(self, x: ir.Array, scale: ir.Array, zero_point: ir.Array | None = None) -> ir.Array:
        precision, dtype = self.quotient_dtype(scale.dtype), self._dtype(scale.dtype, zero_point)
        divisor = self._spread(convert(scale, precision), x.shape)
        y = ir.widen(np.asarray(convert(x, precision) / divisor))
        offset = None if zero_point is None else self._spread(convert(zero_point, y.dtype), x.shape)
        if ir.is_integer(dtype):
            return to_codes(y, offset, dtype)
        # Subtracting the negative keeps -0.0, which adding a zero point of 0 would not.
        return convert(y if offset is None else y - (0 - offset), dtype, saturate=self.saturate)

    def formula(self, x: ir.Term, scale: ir.Term, zero_point: ir.Term | None = None) -> ir.Term:
        dtype, precision = self._dtype(scale.dtype, zero_point), self.quotient_dtype(scale.dtype)
        y = (x.cast(precision) / _spread(self, scale.cast(precision), x)).widen()
        offset = None if zero_point is None else _spread(self, zero_point.cast(y.dtype), x)
        if not ir.is_integer(dtype):
            # Subtracting the negative keeps -0.0, which adding a zero point of 0 would not.
            y = y if offset is None else y - (0 - offset)
            return y.apply(ops.Cast(dtype, saturate=self.saturate))
        y = y.apply(ops.Round())
        codes = y if offset is None else y + offset
        return codes.apply(ops.Clip(), *ir.value_range(dtype)).cast(dtype)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        scale, zero_point = node.inputs[1], node.input(2)
        return [ir.Quantization(node.outputs[0], scale, zero_point, self.axis, self.block_size)]


@frozen(kw_only=True)
class DequantizeLinear(_Linear):
    """`(x - zero_point) * scale`, computed in float32 and rounded once."""

    def _implied_dtype(self, scale: ir.DType, zero_point: _Operand | None) -> ir.DType:
        return scale

    def infer(
        self, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None = None
    ) -> ir.TensorType:
        require_dtype(x, _CODES | {ir.INT32})
        same_dtype(x, zero_point)
        dtype = self._dtype(require_dtype(scale, _REALS | {E8M0}), zero_point)
        if dtype not in _REALS:
            raise Error(f"output_dtype must be f32, f16 or bf16, not {ir.dtype_name(dtype)}")
        self._check_shapes(x, scale, zero_point)
        return ir.TensorType(dtype, x.shape)

    def compute(self, x: ir.Array, scale: ir.Array, zero_point: ir.Array | None = None) -> ir.Array:
        y = x.astype(ir.FLOAT32)
        if zero_point is not None:
            y -= self._spread(zero_point.astype(ir.FLOAT32), x.shape)
        y *= self._spread(ir.widen(scale), x.shape)
        return y.astype(self._dtype(scale.dtype, zero_point), copy=False)

    def formula(self, x: ir.Term, scale: ir.Term, zero_point: ir.Term | None = None) -> ir.Term:
        y = x.cast(ir.FLOAT32)
        if zero_point is not None:
            y = y - _spread(self, zero_point.cast(ir.FLOAT32), x)
        return (y * _spread(self, scale.widen(), x)).cast(self._dtype(scale.dtype, zero_point))

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        codes, scale = node.inputs[:2]
        return [ir.Quantization(codes, scale, node.input(2), self.axis, self.block_size)]


@frozen
class DynamicQuantizeLinear(ir.Op):
    """`x` as uint8, with the scale and the zero point that cover its elements and 0."""

    traits = ir.Trait.DISCONTINUOUS | ir.Trait.CONVERSION
    family = ir.Family.CONVERSION

    def infer(self, x: ir.Value) -> tuple[ir.TensorType, ...]:
        require_dtype(x, [ir.FLOAT32])
        return (
            ir.TensorType(ir.UINT8, x.shape),
            ir.TensorType(ir.FLOAT32, ()),
            ir.TensorType(ir.UINT8, ()),
        )

    def compute(self, x: ir.Array) -> tuple[ir.Array, ...]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.asarray(1 if low == high else (high - low) / 255, ir.FLOAT32)
        zero_point = to_codes(np.asarray(-low / scale), None, ir.UINT8)
        y = to_codes(np.asarray(x / scale), zero_point.astype(ir.FLOAT32), ir.UINT8)
        return y, scale, zero_point

    def formula(self, x: ir.Term, *, outputs: int) -> list[ir.Term]:
        low = x.apply(ops.ReduceMin(keepdims=False)).minimum(0)
        high = x.apply(ops.ReduceMax(keepdims=False)).maximum(0)
        scale = low.equals(high).where(1, (high - low) / 255)
        zero_point = (-low / scale).apply(ops.Round()).apply(ops.Clip(), 0, 255).cast(ir.UINT8)
        return [x.apply(QuantizeLinear(), scale, zero_point), scale, zero_point][:outputs]

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        if len(node.outputs) < 3 or not all(node.outputs):
            return []
        codes, scale, zero_point = node.outputs
        return [ir.Quantization(codes, scale, zero_point)]

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


def _spread(op: QuantizeLinear | DequantizeLinear, parameter: ir.Term, x: ir.Term) -> ir.Term:
    """A scale or zero point in a form that broadcasts to `x`."""
    if op.block_size:
        return parameter.gather(x.arange(x.shape[op.axis]) / op.block_size, op.axis)
    if parameter.shape in ((), (1,)) or not 0 <= op.axis < x.rank:
        return parameter.reshape(())
    return parameter.unsqueeze(*range(1, x.rank - op.axis))
