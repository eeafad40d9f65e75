"""Operators on quantized tensors: each dequantizes, applies a standard operator and quantizes."""

import math
from typing import ClassVar

from attrs import frozen

from irfront import ir, ops
from irfront.errors import Error
from irfront.ops.kernels.conversion import BYTES
from irfront.ops.microsoft.base import Contrib, dims, scalar
from irfront.ops.type_rules.checks import normal_axis, require_dtype, same_dtype
from irfront.ops.windows.geometry import AutoPad

__all__ = [
    "DequantizeLinear",
    "QLinearAdd",
    "QLinearAveragePool",
    "QLinearConcat",
    "QLinearGlobalAveragePool",
    "QLinearLeakyRelu",
    "QLinearMul",
    "QLinearSigmoid",
    "QLinearSoftmax",
    "QLinearWhere",
    "QuantizeLinear",
]


def _dequantized(x: ir.Term, scale: ir.Term, zero_point: ir.Term | None) -> ir.Term:
    require_dtype(x.value, BYTES)
    return x.apply(ops.DequantizeLinear(), scalar(scale), zero_point and scalar(zero_point))


def _quantized(y: ir.Term, scale: ir.Term, zero_point: ir.Term | None, *, like: ir.Term) -> ir.Term:
    zero_point = scalar(zero_point) if zero_point else like.constant(0)
    same_dtype(like.value, zero_point.value)
    return y.apply(ops.QuantizeLinear(), scalar(scale), zero_point)


@frozen(kw_only=True)
class QuantizeLinear(Contrib):
    """The standard operator, with 16-bit and 4-bit codes at any opset."""

    family = ir.Family.CONVERSION
    traits = ir.Trait.DISCONTINUOUS | ir.Trait.CONVERSION

    axis: int | None = None

    def formula(self, x: ir.Term, scale: ir.Term, zero_point: ir.Term | None = None) -> ir.Term:
        return x.apply(self._as(ops.QuantizeLinear), scale, zero_point)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return self._as(ops.QuantizeLinear).quantized_operands(node)


@frozen(kw_only=True)
class DequantizeLinear(Contrib):
    """The standard operator, with 16-bit and 4-bit codes at any opset."""

    traits = ir.Trait.CONVERSION
    family = ir.Family.CONVERSION

    axis: int | None = None

    def formula(self, x: ir.Term, scale: ir.Term, zero_point: ir.Term | None = None) -> ir.Term:
        return x.apply(self._as(ops.DequantizeLinear), scale, zero_point)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return self._as(ops.DequantizeLinear).quantized_operands(node)


@frozen
class QLinearBinary(Contrib):
    """An elementwise function of two quantized tensors."""

    family = ir.Family.ELEMENTWISE
    _operator: ClassVar[type[ir.Op]]

    def formula(
        self,
        a: ir.Term,
        a_scale: ir.Term,
        a_zero_point: ir.Term | None,
        b: ir.Term,
        b_scale: ir.Term,
        b_zero_point: ir.Term | None,
        y_scale: ir.Term,
        y_zero_point: ir.Term | None = None,
    ) -> ir.Term:
        same_dtype(a.value, b.value)
        left, right = _dequantized(a, a_scale, a_zero_point), _dequantized(b, b_scale, b_zero_point)
        return _quantized(left.apply(self._operator(), right), y_scale, y_zero_point, like=a)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return [
            ir.Quantization.of_input(node, 0),
            ir.Quantization.of_input(node, 3),
            ir.Quantization.of_output(node, 6),
        ]


@frozen
class QLinearAdd(QLinearBinary):
    """The sum of quantized tensors."""

    _operator = ops.Add


@frozen
class QLinearMul(QLinearBinary):
    """The elementwise product of quantized tensors."""

    _operator = ops.Mul


@frozen
class QLinearUnary(Contrib):
    """A function of one quantized tensor. Subclasses give the function of its real values."""

    def _function(self, x: ir.Term) -> ir.Term:
        raise NotImplementedError

    def _output_scale(self, stated: ir.Term) -> ir.Term:
        return stated

    def formula(
        self,
        x: ir.Term,
        x_scale: ir.Term,
        x_zero_point: ir.Term | None,
        y_scale: ir.Term,
        y_zero_point: ir.Term | None = None,
    ) -> ir.Term:
        y = self._function(_dequantized(x, x_scale, x_zero_point))
        return _quantized(y, self._output_scale(y_scale), y_zero_point, like=x)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return [
            ir.Quantization.of_input(node, 0),
            ir.Quantization.of_output(node, 3),
        ]


@frozen
class QLinearSigmoid(QLinearUnary):
    """Sigmoid of a quantized tensor."""

    family = ir.Family.ACTIVATION

    def _function(self, x: ir.Term) -> ir.Term:
        return x.apply(ops.Sigmoid())


@frozen(kw_only=True)
class QLinearLeakyRelu(QLinearUnary):
    """LeakyRelu of a quantized tensor."""

    family = ir.Family.ACTIVATION

    alpha: float = 0.01

    def _function(self, x: ir.Term) -> ir.Term:
        return x.apply(self._as(ops.LeakyRelu))


@frozen(kw_only=True)
class QLinearSoftmax(QLinearUnary):
    """Softmax of a quantized tensor. With an `opset` below 13, it spans all axes from `axis` on.

    As in ONNX Runtime, the probabilities are multiplied by `1 / y_scale` rounded down.
    """

    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    axis: int = -1
    opset: int

    def _function(self, x: ir.Term) -> ir.Term:
        if self.opset >= 13:
            return x.apply(self._as(ops.Softmax))
        axis = normal_axis(self.axis, x.rank)
        rows = x.reshape([*x.shape[:axis], math.prod(x.shape[axis:])])
        return rows.apply(ops.Softmax(axis=axis)).reshape(x.shape)

    def _output_scale(self, stated: ir.Term) -> ir.Term:
        return 1 / (1 / stated).floor()


@frozen(kw_only=True)
class _Pool(QLinearUnary):
    family = ir.Family.REDUCTION

    channels_last: bool = False

    def _pool(self, x: ir.Term) -> ir.Term:
        raise NotImplementedError

    def _function(self, x: ir.Term) -> ir.Term:
        if not self.channels_last:
            return self._pool(x)
        normal_axis(2, x.rank)
        return self._pool(x.move_axis(-1, 1)).move_axis(1, -1)


@frozen(kw_only=True)
class QLinearAveragePool(_Pool):
    """AveragePool of a quantized tensor.

    As in ONNX Runtime, `count_include_pad` also counts what `ceil_mode` adds beyond the pads.
    """

    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False
    count_include_pad: bool = False
    kernel_shape: tuple[int, ...]
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def _pool(self, x: ir.Term) -> ir.Term:
        pool = self._as(ops.AveragePool)
        if not (self.ceil_mode and self.count_include_pad):
            return x.apply(pool)
        axes = pool.axes(dims(x, len(self.kernel_shape) + 2)[2:], self.kernel_shape)
        ends = [axis.span - axis.size - axis.begin for axis in axes]
        padded = x.pad([0, 0, *(axis.begin for axis in axes)], [0, 0, *ends])
        return padded.apply(ops.AveragePool(kernel_shape=self.kernel_shape, strides=self.strides))


@frozen(kw_only=True)
class QLinearGlobalAveragePool(_Pool):
    """GlobalAveragePool of a quantized tensor."""

    def _pool(self, x: ir.Term) -> ir.Term:
        return x.apply(ops.GlobalAveragePool())


@frozen(kw_only=True)
class QLinearConcat(Contrib):
    """Quantized tensors joined along `axis`. Each is followed by its scale and its zero point."""

    family = ir.Family.MOVEMENT

    axis: int

    def formula(self, y_scale: ir.Term, y_zero_point: ir.Term, *operands: ir.Term) -> ir.Term:
        if not operands or len(operands) % 3:
            raise Error("each tensor must be followed by its scale and its zero point")
        same_dtype(*(x.value for x in operands[::3]))
        parts = [_dequantized(*operands[k : k + 3]) for k in range(0, len(operands), 3)]
        return _quantized(ir.concat(parts, self.axis), y_scale, y_zero_point, like=operands[0])

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        parts = [ir.Quantization.of_input(node, k) for k in range(2, len(node.inputs), 3)]
        return [*parts, ir.Quantization.of_output(node, 0)]


@frozen
class QLinearWhere(Contrib):
    """The elements of quantized `a` where the condition holds, and those of `b` elsewhere."""

    family = ir.Family.ELEMENTWISE

    def formula(
        self,
        condition: ir.Term,
        a: ir.Term,
        a_scale: ir.Term,
        a_zero_point: ir.Term,
        b: ir.Term,
        b_scale: ir.Term,
        b_zero_point: ir.Term,
        y_scale: ir.Term,
        y_zero_point: ir.Term,
    ) -> ir.Term:
        same_dtype(a.value, b.value)
        left, right = _dequantized(a, a_scale, a_zero_point), _dequantized(b, b_scale, b_zero_point)
        return _quantized(condition.where(left, right), y_scale, y_zero_point, like=a)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return [
            ir.Quantization.of_input(node, 1),
            ir.Quantization.of_input(node, 4),
            ir.Quantization.of_output(node, 7),
        ]
