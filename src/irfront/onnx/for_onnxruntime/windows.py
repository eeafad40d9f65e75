"""Rules for the pools and convolutions that ONNX Runtime refuses or misreads."""

from irfront import ir, ops, symbolic
from irfront.onnx.composites import max_pool_in_floats, with_known_rank
from irfront.onnx.exporter.checker import conv_transpose_by_slices
from irfront.ops.nn.convolution import Convolution
from irfront.ops.nn.pooling import Pool
from irfront.ops.terms.convolutions import per_channel
from irfront.ops.windows.bases import Windowed
from irfront.ops.windows.geometry import same_total
from irfront.passes.lowering.windows.padding import axes_of, padded, with_pads
from irfront.passes.lowering.windows.pools import (
    AnyPool,
    pool_after_pad,
    pool_by_slices,
)
from irfront.passes.rewriter.rules import formula

_POOLS = (ops.AveragePool, ops.MaxPool, ops.LpPool)


@formula(*_POOLS, ops.Conv, ops.ConvTranspose, ops.ConvInteger, ops.QLinearConv)
def window_on_unknown_rank(
    op: Windowed, x: ir.Term, *rest: ir.Term, outputs: int
) -> list[ir.Term] | None:
    """Make the rank known if one of the following rules, which need it, may apply."""
    may_need_rewrite = (
        op.auto_pad != "NOTSET"
        or (isinstance(op, Pool) and _has_wide_pads(op))
        or (isinstance(op, ops.ConvTranspose) and _has_large_output_padding(op))
    )
    if x.value.shape is not None or not (may_need_rewrite and op.strides):
        return None
    return with_known_rank(op, x).apply_many(op, *rest, outputs=outputs)


@formula(ops.MaxPool)
def indices_of_bytes(op: ops.MaxPool, x: ir.Term, *, outputs: int) -> list[ir.Term] | None:
    """ONNX Runtime finds no index for the lowest byte."""
    return max_pool_in_floats(op, x, outputs) if x.dtype in ir.INTEGERS and outputs > 1 else None


@formula(*_POOLS)
def pool_with_wide_pads(op: AnyPool, x: ir.Term, *, outputs: int) -> list[ir.Term] | None:
    """ONNX Runtime refuses pads as large as the kernel, and would fuse a Pad back in."""
    return pool_by_slices(op, x, outputs) if _has_wide_pads(op) else None


@formula(*_POOLS)
def pool_with_unusual_same(
    op: AnyPool, x: ir.Term, *, outputs: int
) -> ir.Term | list[ir.Term] | None:
    """ONNX Runtime ignores dilations in SAME padding, and does not clamp a negative one."""
    if not _is_unusual_same(op, x):
        return None
    return pool_by_slices(op, x, outputs) if outputs > 1 else pool_after_pad(op, x, outputs)


@formula(ops.Conv, ops.ConvInteger, ops.QLinearConv)
def conv_with_unusual_same(op: Convolution, x: ir.Term, *rest: ir.Term) -> ir.Term | None:
    """ONNX Runtime refuses dilations with SAME padding, and may crop where it is negative."""
    w = rest[2 if isinstance(op, ops.QLinearConv) else 0]
    if not _is_unusual_same(op, x, w):
        return None
    zero_point = rest[1] if x.dtype in ir.INTEGERS and len(rest) > 1 else None
    x = padded(op, x, axes_of(op, x, w), zero_point and zero_point.reshape(()))
    return x.apply(with_pads(op, None), *rest)


@formula(ops.ConvInteger)
def conv_integer_per_filter(
    op: ops.ConvInteger,
    x: ir.Term,
    w: ir.Term,
    x_zero_point: ir.Term | None = None,
    w_zero_point: ir.Term | None = None,
) -> ir.Term | None:
    """ONNX Runtime takes only one zero point for the weights."""
    if w_zero_point is None or w_zero_point.value.shape in ((), (1,)):
        return None
    offsets = x.apply(op, w.full(1), x_zero_point)
    return x.apply(op, w, x_zero_point) - offsets * per_channel(
        w_zero_point.cast(ir.INT32), x.rank - 1
    )


@formula(ops.ConvTranspose)
def conv_transpose_with_output_padding(
    op: ops.ConvTranspose, x: ir.Term, w: ir.Term, bias: ir.Term | None = None
) -> ir.Term | None:
    """ONNX Runtime refuses an output padding from the stride on, even an implied one."""
    return conv_transpose_by_slices(op, x, w, bias) if _has_large_output_padding(op) else None


def _has_wide_pads(op: Pool) -> bool:
    return any(pad >= taps for pad, taps in zip(op.pads or (), op.kernel_shape * 2, strict=False))


def _has_large_output_padding(op: ops.ConvTranspose) -> bool:
    extras = zip(op.output_padding or (), op.strides or (), strict=False)
    return op.output_shape is not None or any(extra >= stride for extra, stride in extras)


def _is_unusual_same(op: Windowed, x: ir.Term, w: ir.Term | None = None) -> bool:
    return op.auto_pad.startswith("SAME") and not all(
        axis.dilation == 1
        and symbolic.is_at_most(0, same_total(axis.size, axis.extent, axis.stride))
        for axis in axes_of(op, x, w)
    )
