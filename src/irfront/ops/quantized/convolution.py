"""Convolutions of 8-bit integers, whose sums are exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.kernels.conversion import BYTES, to_codes
from irfront.ops.nn.convolution import Convolution
from irfront.ops.terms.convolutions import as_conv, per_channel
from irfront.ops.terms.idioms import clamp
from irfront.ops.type_rules.checks import (
    require_broadcast_to,
    require_dtype,
    require_single,
    same_dtype,
)
from irfront.ops.windows.correlation import correlate

__all__ = ["ConvInteger", "QLinearConv"]


@frozen(kw_only=True)
class IntegerConvolution(Convolution):
    """A convolution of integers less their zero points. The padding is the input's zero point."""

    def _require_operands(
        self, x: ir.Value, w: ir.Value, x_zero_point: ir.Value | None, w_zero_point: ir.Value | None
    ) -> None:
        for operand, zero_point in ((x, x_zero_point), (w, w_zero_point)):
            require_dtype(operand, BYTES)
            same_dtype(operand, zero_point)
        require_single(x_zero_point)
        _require_per_filter(w_zero_point, w)

    def _sums(
        self, x: ir.Array, w: ir.Array, x_zero_point: ir.Array | None, w_zero_point: ir.Array | None
    ) -> ir.Array:
        """The int32 sums. They go through BLAS, in a float type that holds every partial sum."""
        axes = self._axes_of(x, w)
        image, weights = _centered(x, x_zero_point), _centered(w, w_zero_point)
        heaviest = np.abs(weights).sum(tuple(range(1, w.ndim)), ir.FLOAT64).max(initial=0)
        if heaviest * 255 <= 2**24:
            return correlate(image, weights, axes, self.group).astype(ir.INT32)
        sums = correlate(image.astype(ir.FLOAT64), weights.astype(ir.FLOAT64), axes, self.group)
        return sums.astype(ir.INT64).astype(ir.INT32)


@frozen(kw_only=True)
class ConvInteger(IntegerConvolution):
    """Conv on 8-bit integers less their zero points, with int32 sums that wrap around."""

    def infer(
        self,
        x: ir.Value,
        w: ir.Value,
        x_zero_point: ir.Value | None = None,
        w_zero_point: ir.Value | None = None,
    ) -> ir.TensorType:
        self._require_operands(x, w, x_zero_point, w_zero_point)
        return self._convolved(ir.INT32, x, w, None)

    def compute(
        self,
        x: ir.Array,
        w: ir.Array,
        x_zero_point: ir.Array | None = None,
        w_zero_point: ir.Array | None = None,
    ) -> ir.Array:
        return self._sums(x, w, x_zero_point, w_zero_point)

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, *node.inputs[1].dims[1:]))


@frozen(kw_only=True)
class QLinearConv(IntegerConvolution):
    """Conv from quantized operands to a quantized result.

    The exact sums are scaled in float32 and rounded with ties to even. The zero point is added
    after rounding.
    """

    def image_and_weights(self, inputs: Sequence[Any]) -> tuple[ir.Value, ir.Value]:
        return inputs[0], inputs[3]

    def infer(
        self,
        x: ir.Value,
        x_scale: ir.Value,
        x_zero_point: ir.Value,
        w: ir.Value,
        w_scale: ir.Value,
        w_zero_point: ir.Value,
        y_scale: ir.Value,
        y_zero_point: ir.Value,
        bias: ir.Value | None = None,
    ) -> ir.TensorType:
        self._require_operands(x, w, x_zero_point, w_zero_point)
        for scale in (x_scale, w_scale, y_scale):
            require_dtype(scale, (ir.FLOAT32,))
        for single in (x_scale, y_scale, y_zero_point):
            require_single(single)
        _require_per_filter(w_scale, w)
        if bias is not None:
            require_dtype(bias, (ir.INT32,))
        return self._convolved(require_dtype(y_zero_point, BYTES), x, w, bias)

    def compute(
        self,
        x: ir.Array,
        x_scale: ir.Array,
        x_zero_point: ir.Array,
        w: ir.Array,
        w_scale: ir.Array,
        w_zero_point: ir.Array,
        y_scale: ir.Array,
        y_zero_point: ir.Array,
        bias: ir.Array | None = None,
    ) -> ir.Array:
        sums = self._sums(x, w, x_zero_point, w_zero_point)
        if bias is not None:
            sums += _column(bias, x.ndim - 1)
        y = sums.astype(ir.FLOAT32)
        y *= _column(x_scale * w_scale / y_scale, x.ndim - 1)
        return to_codes(y, y_zero_point.astype(ir.FLOAT32).reshape(()), y_zero_point.dtype)

    def formula(self, *inputs: ir.Term) -> ir.Term:
        x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, *bias = inputs
        sums = x.apply(as_conv(self, ConvInteger), w, x_zero_point, w_zero_point)
        if bias:
            sums = sums + per_channel(bias[0], x.rank - 1)
        scale = per_channel(x_scale * w_scale / y_scale, x.rank - 1)
        y = (sums.cast(ir.FLOAT32) * scale).apply(ops.Round()) + y_zero_point.reshape(()).cast(
            ir.FLOAT32
        )
        limits = np.iinfo(y_zero_point.dtype)
        return clamp(y, limits.min, limits.max).cast(y_zero_point.dtype)

    def macs(self, node: ir.Node) -> symbolic.Size:
        return symbolic.product((*node.outputs[0].dims, *node.inputs[3].dims[1:]))

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return [
            ir.Quantization.of_input(node, 0),
            ir.Quantization.of_input(node, 3, axis=0),
            ir.Quantization.of_output(node, 6),
        ]


def _require_per_filter(parameter: ir.Value | None, w: ir.Value) -> None:
    if parameter is not None and len(parameter.shape or ()) > 1:
        raise Error(f"{quote(parameter.name)} must be a scalar or have one entry for each filter")
    require_broadcast_to(parameter, w.shape and w.shape[:1])


def _column(x: ir.Array, rank: int) -> ir.Array:
    """The entries of `x` along the first of `rank` axes."""
    return x.reshape(x.size, *[1] * (rank - 1))


def _centered(x: ir.Array, zero_point: ir.Array | None) -> ir.Array:
    centered = x.astype(ir.FLOAT32)
    if zero_point is not None:
        centered -= _column(zero_point, x.ndim).astype(ir.FLOAT32)
    return centered
