"""Convolutions and pools."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irfront import ir, ops, symbolic
from irfront.mlir.stablehlo.tensor import Tensor
from irfront.mlir.stablehlo.translations.elementwise import divide
from irfront.mlir.stablehlo.translations.products import FULL_PRECISION
from irfront.mlir.stablehlo.translator import Call, translation
from irfront.mlir.syntax import integers, literal
from irfront.ops.nn.convolution import Convolution
from irfront.ops.nn.pooling import Pool
from irfront.ops.windows.geometry import Axis


class Window(NamedTuple):
    """How a window slides along one axis. `spacing` is the dilation of the input."""

    size: symbolic.Size = 1
    low: symbolic.Size = 0
    high: symbolic.Size = 0
    stride: int = 1
    dilation: int = 1
    spacing: int = 1


def _with_static_pads(
    x: Tensor, fill: Tensor, windows: Sequence[Window]
) -> tuple[Tensor, Sequence[Window]]:
    """Pads are attributes, so symbolic ones are applied beforehand."""
    lows, highs = (
        [symbolic.simplified(w.low) for w in windows],
        [symbolic.simplified(w.high) for w in windows],
    )
    if symbolic.is_static(lows + highs):
        return x, [w._replace(low=a, high=b) for w, a, b in zip(windows, lows, highs, strict=True)]
    whole = [0] * (x.rank - len(windows))
    padded = x.pad(fill, whole + lows, whole + highs, whole + [w.spacing - 1 for w in windows])
    return padded, [window._replace(low=0, high=0, spacing=1) for window in windows]


def _padding(windows: Sequence[Window]) -> str:
    return literal(np.array([(window.low, window.high) for window in windows], ir.INT64))


def reduce_window(x: Tensor, name: str, windows: Sequence[Window], shape: ir.Shape) -> Tensor:
    """The binary operation `name` over each window. The padding is neutral."""
    x, windows = _with_static_pads(x, x.neutral(name), windows)
    return x.apply(
        "reduce_window",
        x.neutral(name),
        shape=shape,
        regions=[x.combiner(name)],
        window_dimensions=integers(window.size for window in windows),
        window_strides=integers(window.stride for window in windows),
        window_dilations=integers(window.dilation for window in windows),
        padding=_padding(windows),
    )


def _pool_window(op: Pool, axis: Axis) -> Window:
    high = symbolic.maximum(axis.overhang, 0) if op.ceil_mode else axis.end
    return Window(axis.kernel, axis.begin, high, axis.stride, axis.dilation)


def _pooled(call: Call[Pool], x: Tensor, name: str) -> Tensor:
    axes = call.op.axes(x.shape[2:], call.op.kernel_shape)
    windows = [Window(), Window(), *(_pool_window(call.op, axis) for axis in axes)]
    return reduce_window(x, name, windows, call.shape)


@translation(ops.MaxPool, when=lambda node: len(node.outputs) == 1)
def max_pool(call: Call[ops.MaxPool], x: Tensor) -> Tensor:
    return _pooled(call, x, "maximum")


@translation(ops.AveragePool, when=lambda node: node.inputs[0].dtype in ir.FLOATS)
def average_pool(call: Call[ops.AveragePool], x: Tensor) -> Tensor:
    """The divisor is the product, over the axes, of the taps that count."""
    op, sums = call.op, _pooled(call, x.widen(), "add")
    divisors = sums.scalar(1).expand(sums.shape[2:])
    for index, axis in enumerate(op.axes(x.shape[2:], op.kernel_shape)):
        window, length = _pool_window(op, axis), axis.size
        if op.count_include_pad:
            length += axis.begin + axis.end
            window = window._replace(low=0, high=symbolic.maximum(window.high - axis.end, 0))
        if symbolic.simplified(window.low) == symbolic.simplified(window.high) == 0:
            divisors *= axis.kernel
        else:
            taps = reduce_window(sums.scalar(1).expand((length,)), "add", [window], (axis.count,))
            divisors *= taps.expand(divisors.shape, [index])
    return divide(call, sums, divisors.expand(sums.shape)).cast(x.dtype)


def _convolve(
    call: Call[Convolution], x: Tensor, w: Tensor, bias: Tensor | None, windows: Sequence[Window]
) -> Tensor:
    x, windows = _with_static_pads(x, x.scalar(0), windows)
    spatial = ", ".join(map(str, range(len(windows))))
    layout = f"#stablehlo.conv<[b, f, {spatial}]x[o, i, {spatial}]->[b, f, {spatial}]>"
    y = x.apply(
        "convolution",
        w,
        dtype=ir.working_dtype(x.dtype),
        shape=call.shape,
        dimension_numbers=layout,
        window_strides=integers(window.stride for window in windows),
        padding=_padding(windows),
        lhs_dilation=integers(window.spacing for window in windows),
        rhs_dilation=integers(window.dilation for window in windows),
        feature_group_count=call.op.group,
        batch_group_count=1,
        precision_config=FULL_PRECISION,
    )
    return (y if bias is None else y + bias.widen().expand(y.shape, [1])).cast(x.dtype)


@translation(ops.Conv)
def conv(call: Call[Convolution], x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    axes = call.op.axes(x.shape[2:], w.shape[2:])
    windows = [Window(a.kernel, a.begin, a.end, a.stride, a.dilation) for a in axes]
    return _convolve(call, x, w, bias, windows)


@translation(ops.ConvInteger)
def conv_integer(
    call: Call[ops.ConvInteger],
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
) -> Tensor:
    return conv(call, _centred(x, x_zero_point), _centred(w, w_zero_point))


def _centred(codes: Tensor, zero_point: Tensor | None) -> Tensor:
    """`codes` less a zero point, of which there is one, or one for each filter."""
    wide = codes.cast(ir.INT32)
    if zero_point is None:
        return wide
    return wide - zero_point.cast(ir.INT32).expand(wide.shape, range(zero_point.rank))


@translation(ops.ConvTranspose)
def conv_transpose(
    call: Call[ops.ConvTranspose], x: Tensor, w: Tensor, bias: Tensor | None = None
) -> Tensor:
    """A convolution with mirrored weights, over the input spaced out by the strides."""
    windows = []
    for axis in call.op.axes(x.shape[2:], w.shape[2:]):
        if axis.stride > 1 and not symbolic.is_at_most(1, axis.count):
            call.function.require(symbolic.Requirement(1, "<=", axis.count, call.node.label))
        low, high = axis.extent - 1 - axis.begin, axis.extent - 1 - axis.overhang
        windows.append(Window(axis.kernel, low, high, 1, axis.dilation, axis.stride))
    groups, (channels, filters, *kernel) = call.op.group, w.shape
    grouped = w.reshape((groups, channels // groups, filters, *kernel))
    swapped = grouped.transpose([0, 2, 1, *range(3, grouped.rank)])
    w = swapped.reshape((groups * filters, channels // groups, *kernel))
    return _convolve(call, x, w.reverse(range(2, w.rank)), bias, windows)
