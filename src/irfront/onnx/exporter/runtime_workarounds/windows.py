"""Rewrites the windows that ONNX's checker or ONNX Runtime would refuse or misread."""

from attrs import evolve

from irfront import ops
from irfront.ir.dtypes import FLOAT32, FLOAT64, INT32, INTEGERS
from irfront.ops.nn.convolution import Convolution
from irfront.ops.nn.pooling import GlobalPool, Pool
from irfront.ops.terms.convolutions import per_channel
from irfront.ops.terms.term import Term
from irfront.ops.windows.bases import Windowed
from irfront.ops.windows.geometry import same_total
from irfront.passes.lowering.global_pools import reduced
from irfront.passes.lowering.windows.padding import axes_of, padded, with_pads
from irfront.passes.lowering.windows.pools import (
    AnyPool,
    pool_after_pad,
    pool_by_slices,
    pool_rounding_down,
)
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import ceil_div
from irfront.symbolic.facts import is_at_most, is_equal

_POOLS = (ops.AveragePool, ops.MaxPool, ops.LpPool)


@formula(*_POOLS, ops.Conv, ops.ConvTranspose, ops.ConvInteger, ops.QLinearConv)
def window_on_unknown_rank(op: Windowed, x: Term, *rest: Term, outputs: int) -> list[Term] | None:
    """The other rules need the rank. Where one of them may have work to do, state it."""
    may_need_rewrite = (
        op.auto_pad != "NOTSET"
        or (isinstance(op, Pool) and (x.dtype in INTEGERS or _has_wide_pads(op)))
        or (isinstance(op, ops.ConvTranspose) and _has_large_output_padding(op))
    )
    if x.value.shape is not None or not (may_need_rewrite and op.strides):
        return None
    ranked = x.apply(ops.Reshape(), x.sizes([0] * (2 + len(op.strides))))
    return ranked.apply_many(op, *rest, outputs=outputs)


@formula(ops.GlobalAveragePool, ops.GlobalMaxPool)
def integer_global_pool(op: GlobalPool, x: Term) -> Term | None:
    """ONNX's global pools take no integers."""
    return reduced(op, x) if x.dtype in INTEGERS else None


@formula(ops.AveragePool)
def integer_average_pool(op: ops.AveragePool, x: Term) -> list[Term] | None:
    """ONNX's AveragePool takes no integers, and a mean in floats is not exact."""
    if x.dtype not in INTEGERS:
        return None
    if all(a.kernel == a.extent == a.size and a.begin == a.end == 0 for a in axes_of(op, x)):
        return [reduced(ops.GlobalAveragePool(), x)]
    return pool_by_slices(op, x, 1)


@formula(ops.MaxPool)
def integer_max_pool(op: ops.MaxPool, x: Term, *, outputs: int) -> list[Term] | None:
    """ONNX's MaxPool takes only bytes, and ONNX Runtime finds no index for the lowest byte."""
    size = x.dtype.itemsize
    if x.dtype not in INTEGERS or size == outputs == 1:
        return None
    if size == 8:
        return pool_by_slices(op, x, outputs)
    maxima, *indices = x.cast(FLOAT32 if size < 4 else FLOAT64).apply_many(op, outputs=outputs)
    return [maxima.cast(x.dtype), *indices]


@formula(*_POOLS)
def pool_with_wide_pads(op: AnyPool, x: Term, *, outputs: int) -> list[Term] | None:
    """ONNX Runtime refuses pads as large as the kernel, and would fuse a Pad back in."""
    return pool_by_slices(op, x, outputs) if _has_wide_pads(op) else None


@formula(*_POOLS)
def pool_with_dropped_window(op: Pool, x: Term, *, outputs: int) -> list[Term] | None:
    """Before opset 22, shape inference keeps a last window that starts past the input."""
    if not op.ceil_mode or all(
        is_equal(a.count, ceil_div(a.begin + a.size + a.end - a.extent, a.stride) + 1)
        for a in axes_of(op, x)
    ):
        return None
    return pool_rounding_down(op, x, outputs)


@formula(*_POOLS)
def pool_with_unusual_same(op: AnyPool, x: Term, *, outputs: int) -> Term | list[Term] | None:
    """ONNX Runtime ignores dilations in SAME padding, and does not clamp a negative one."""
    if not _is_unusual_same(op, x):
        return None
    return pool_by_slices(op, x, outputs) if outputs > 1 else pool_after_pad(op, x, outputs)


@formula(ops.Conv, ops.ConvInteger, ops.QLinearConv)
def conv_with_unusual_same(op: Convolution, x: Term, *rest: Term) -> Term | None:
    """ONNX Runtime refuses dilations with SAME padding, and may crop where it is negative."""
    w = rest[2 if isinstance(op, ops.QLinearConv) else 0]
    if not _is_unusual_same(op, x, w):
        return None
    zero_point = rest[1] if x.dtype in INTEGERS and len(rest) > 1 else None
    x = padded(op, x, axes_of(op, x, w), zero_point and zero_point.reshape(()))
    return x.apply(with_pads(op, None), *rest)


@formula(ops.ConvInteger)
def conv_integer_per_filter(
    op: ops.ConvInteger,
    x: Term,
    w: Term,
    x_zero_point: Term | None = None,
    w_zero_point: Term | None = None,
) -> Term | None:
    """ONNX Runtime takes only one zero point for the weights."""
    if w_zero_point is None or w_zero_point.value.shape in ((), (1,)):
        return None
    offsets = x.apply(op, w.full(1), x_zero_point)
    return x.apply(op, w, x_zero_point) - offsets * per_channel(
        w_zero_point.cast(INT32), x.rank - 1
    )


@formula(ops.ConvTranspose)
def conv_transpose_with_output_padding(
    op: ops.ConvTranspose, x: Term, w: Term, bias: Term | None = None
) -> Term | None:
    """ONNX Runtime refuses an output padding from the stride on, also where `output_shape` implies
    it, and shape inference gives up on an `output_shape` that is smaller than the input.
    """
    if not _has_large_output_padding(op):
        return None
    axes = axes_of(op, x, w)
    # Further input positions that hold 0 lengthen the output without changing it.
    further = [ceil_div(max(axis.stride, axis.dilation) - 1, axis.stride) for axis in axes]
    whole = evolve(with_pads(op, None), output_padding=None, output_shape=None)
    y = x.pad([0] * x.rank, (0, 0, *further)).apply(whole, w, bias)
    for index, axis in enumerate(axes, start=2):
        y = y.slice(index, axis.begin, axis.begin + axis.size)
    return y


RULES = (
    window_on_unknown_rank,
    integer_global_pool,
    integer_average_pool,
    integer_max_pool,
    pool_with_wide_pads,
    pool_with_dropped_window,
    pool_with_unusual_same,
    conv_with_unusual_same,
    conv_integer_per_filter,
    conv_transpose_with_output_padding,
)


def _has_wide_pads(op: Pool) -> bool:
    return any(pad >= taps for pad, taps in zip(op.pads or (), op.kernel_shape * 2, strict=False))


def _has_large_output_padding(op: ops.ConvTranspose) -> bool:
    extras = zip(op.output_padding or (), op.strides or (), strict=False)
    return op.output_shape is not None or any(extra >= stride for extra, stride in extras)


def _is_unusual_same(op: Windowed, x: Term, w: Term | None = None) -> bool:
    return op.auto_pad.startswith("SAME") and not all(
        axis.dilation == 1 and is_at_most(0, same_total(axis.size, axis.extent, axis.stride))
        for axis in axes_of(op, x, w)
    )
