"""Linear quantization: for a whole tensor, along an axis, or in blocks."""

from typing import TypeAlias

import numpy as np
from attrs import evolve, frozen

from irfront import ops
from irfront.errors import Error, quote
from irfront.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INTEGERS,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    UINT8,
    Array,
    DType,
    dtype_name,
    is_integer,
    value_range,
    widen,
)
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.traits import Family, InputRole, Quantization, Trait
from irfront.ir.types import MAX_RANK, Shape, TensorType
from irfront.ops.kernels.conversion import E8M0, convert, to_codes
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_shape,
    require_single,
    same_dtype,
    with_size,
)
from irfront.symbolic.dims import ceil_div
from irfront.symbolic.facts import is_equal, require_broadcast, require_equal

__all__ = ["DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"]

_Operand: TypeAlias = Value | Term | Array

_REALS = FLOATS - {FLOAT64}
_CODES = (
    NARROW_INTEGERS | NARROW_FLOATS - {E8M0} | {dtype for dtype in INTEGERS if dtype.itemsize <= 2}
)


@frozen(kw_only=True)
class _Linear(Op):
    """Has a scale and a zero point for the tensor, for each index of `axis`, or for each block."""

    traits = Trait.CONVERSION
    input_roles = {"scale": InputRole.SCALE}
    family = Family.CONVERSION

    axis: int = 1
    block_size: int = 0
    output_dtype: DType | None = None

    def canonical(self, x: Value, scale: Value, zero_point: Value | None = None) -> "_Linear":
        axis = self.axis
        if not self.block_size and scale.shape in ((), (1,)):
            axis = 1  # The axis is not used.
        elif x.shape is not None and -len(x.shape) <= axis < 0:
            axis += len(x.shape)
        is_implied = self.output_dtype == self._implied_dtype(scale.dtype, zero_point)
        return evolve(self, axis=axis, output_dtype=None if is_implied else self.output_dtype)

    def _implied_dtype(self, scale: DType, zero_point: _Operand | None) -> DType:
        """The output's element type if `output_dtype` is not given."""
        raise NotImplementedError

    def _dtype(self, scale: DType, zero_point: _Operand | None) -> DType:
        given = self.output_dtype
        return self._implied_dtype(scale, zero_point) if given is None else given

    def _check_shapes(self, x: Value, *parameters: Value | None) -> None:
        if self.block_size < 0:
            raise Error(f"block_size must not be negative, but is {self.block_size}")
        for parameter in parameters:
            if parameter is not None and parameter.shape is not None:
                self._check_shape(x.shape, parameter)

    def _check_shape(self, shape: Shape | None, parameter: Value) -> None:
        if not self.block_size and len(parameter.dims) > 1:
            raise Error(f"{quote(parameter.name)} must have rank 0 or 1 without a block_size")
        if shape is None:
            if not -MAX_RANK <= self.axis < MAX_RANK:
                require_single(parameter)
            return
        if self.block_size:
            axis = normal_axis(self.axis, len(shape))
            require_shape(parameter, with_size(shape, axis, ceil_div(shape[axis], self.block_size)))
        elif parameter.dims and not is_equal(parameter.dims[0], 1):
            if not -len(shape) <= self.axis < len(shape):
                require_single(parameter)
                return
            size = shape[self.axis]
            problem = (
                f"{quote(parameter.name)} must have 1 or {size} elements, for axis {self.axis}"
            )
            require_equal(require_broadcast(size, parameter.dims[0], problem), size, problem)

    def _spread(self, parameter: Array, shape: tuple[int, ...]) -> Array:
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

    traits = Trait.DISCONTINUOUS | Trait.CONVERSION

    saturate: bool = True
    precision: DType | None = None

    def _implied_dtype(self, scale: DType, zero_point: _Operand | None) -> DType:
        return UINT8 if zero_point is None else zero_point.dtype

    def quotient_dtype(self, scale: DType) -> DType:
        """The element type of the division, given that of the scale."""
        if self.precision is not None:
            return self.precision
        return scale if scale in FLOATS else FLOAT32

    def infer(self, x: Value, scale: Value, zero_point: Value | None = None) -> TensorType:
        require_dtype(x, _REALS | {INT32})
        require_dtype(scale, _REALS | {INT32, E8M0})
        dtype = self._dtype(scale.dtype, zero_point)
        if dtype not in _CODES:
            raise Error(f"it cannot quantize to {dtype_name(dtype)}")
        if zero_point is not None:
            require_dtype(zero_point, [dtype])
        if self.quotient_dtype(scale.dtype) not in FLOATS:
            raise Error("precision must be a floating-point type of 16 bits or more")
        self._check_shapes(x, scale, zero_point)
        return TensorType(dtype, x.shape)

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        precision, dtype = self.quotient_dtype(scale.dtype), self._dtype(scale.dtype, zero_point)
        divisor = self._spread(convert(scale, precision), x.shape)
        y = widen(np.asarray(convert(x, precision) / divisor))
        offset = None if zero_point is None else self._spread(convert(zero_point, y.dtype), x.shape)
        if is_integer(dtype):
            return to_codes(y, offset, dtype)
        # Subtracting the negative keeps -0.0, which adding a zero point of 0 would not.
        return convert(y if offset is None else y - (0 - offset), dtype, saturate=self.saturate)

    def formula(self, x: Term, scale: Term, zero_point: Term | None = None) -> Term:
        dtype, precision = self._dtype(scale.dtype, zero_point), self.quotient_dtype(scale.dtype)
        y = (x.cast(precision) / _spread(self, scale.cast(precision), x)).widen()
        offset = None if zero_point is None else _spread(self, zero_point.cast(y.dtype), x)
        if not is_integer(dtype):
            # Subtracting the negative keeps -0.0, which adding a zero point of 0 would not.
            y = y if offset is None else y - (0 - offset)
            return y.apply(ops.Cast(dtype, saturate=self.saturate))
        y = y.apply(ops.Round())
        codes = y if offset is None else y + offset
        return codes.apply(ops.Clip(), *value_range(dtype)).cast(dtype)

    def quantized_operands(self, node: Node) -> list[Quantization]:
        scale, zero_point = node.inputs[1], node.input(2)
        return [Quantization(node.outputs[0], scale, zero_point, self.axis, self.block_size)]


@frozen(kw_only=True)
class DequantizeLinear(_Linear):
    """`(x - zero_point) * scale`, computed in float32 and rounded once."""

    def _implied_dtype(self, scale: DType, zero_point: _Operand | None) -> DType:
        return scale

    def infer(self, x: Value, scale: Value, zero_point: Value | None = None) -> TensorType:
        require_dtype(x, _CODES | {INT32})
        same_dtype(x, zero_point)
        dtype = self._dtype(require_dtype(scale, _REALS | {E8M0}), zero_point)
        if dtype not in _REALS:
            raise Error(f"output_dtype must be f32, f16 or bf16, not {dtype_name(dtype)}")
        self._check_shapes(x, scale, zero_point)
        return TensorType(dtype, x.shape)

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        y = x.astype(FLOAT32)
        if zero_point is not None:
            y -= self._spread(zero_point.astype(FLOAT32), x.shape)
        y *= self._spread(widen(scale), x.shape)
        return y.astype(self._dtype(scale.dtype, zero_point), copy=False)

    def formula(self, x: Term, scale: Term, zero_point: Term | None = None) -> Term:
        y = x.cast(FLOAT32)
        if zero_point is not None:
            y = y - _spread(self, zero_point.cast(FLOAT32), x)
        return (y * _spread(self, scale.widen(), x)).cast(self._dtype(scale.dtype, zero_point))

    def quantized_operands(self, node: Node) -> list[Quantization]:
        codes, scale = node.inputs[:2]
        return [Quantization(codes, scale, node.input(2), self.axis, self.block_size)]


@frozen
class DynamicQuantizeLinear(Op):
    """`x` as uint8, with the scale and the zero point that cover its elements and 0."""

    traits = Trait.DISCONTINUOUS | Trait.CONVERSION
    family = Family.CONVERSION

    def infer(self, x: Value) -> tuple[TensorType, ...]:
        require_dtype(x, [FLOAT32])
        return TensorType(UINT8, x.shape), TensorType(FLOAT32, ()), TensorType(UINT8, ())

    def compute(self, x: Array) -> tuple[Array, ...]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.asarray(1 if low == high else (high - low) / 255, FLOAT32)
        zero_point = to_codes(np.asarray(-low / scale), None, UINT8)
        y = to_codes(np.asarray(x / scale), zero_point.astype(FLOAT32), UINT8)
        return y, scale, zero_point

    def formula(self, x: Term, *, outputs: int) -> list[Term]:
        low = x.apply(ops.ReduceMin(keepdims=False)).minimum(0)
        high = x.apply(ops.ReduceMax(keepdims=False)).maximum(0)
        scale = low.equals(high).where(1, (high - low) / 255)
        zero_point = (-low / scale).apply(ops.Round()).apply(ops.Clip(), 0, 255).cast(UINT8)
        return [x.apply(QuantizeLinear(), scale, zero_point), scale, zero_point][:outputs]

    def quantized_operands(self, node: Node) -> list[Quantization]:
        if len(node.outputs) < 3 or not all(node.outputs):
            return []
        codes, scale, zero_point = node.outputs
        return [Quantization(codes, scale, zero_point)]


def _spread(op: QuantizeLinear | DequantizeLinear, parameter: Term, x: Term) -> Term:
    """A scale or zero point in a form that broadcasts to `x`."""
    if op.block_size:
        return parameter.gather(x.arange(x.shape[op.axis]) / op.block_size, op.axis)
    if parameter.shape in ((), (1,)) or not 0 <= op.axis < x.rank:
        return parameter.reshape(())
    return parameter.unsqueeze(*range(1, x.rank - op.axis))
