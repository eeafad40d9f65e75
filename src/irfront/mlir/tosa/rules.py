"""The decompositions that TOSA needs beyond those of `lower`."""

import math

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.mlir.tosa.function import MAX_KERNEL
from irfront.mlir.tosa.translations.products import is_one_constant
from irfront.mlir.tosa.translator import constant_of
from irfront.ops.kernels.conversion import BYTES
from irfront.ops.terms.convolutions import per_channel
from irfront.passes.lowering.global_pools import global_pool_as_reduction
from irfront.passes.lowering.windows.padding import axes_of, divisors, floor_pads
from irfront.passes.lowering.windows.slices import sum_by_slices
from irfront.passes.matching import producer
from irfront.passes.rewriter.rules import formula

_MOST_CONVOLVED_TAPS = 256


@formula(ops.ConvInteger, ops.MatMulInteger)
def without_weight_zero_points(
    op: ir.Op, x: ir.Term, w: ir.Term, x_zero: ir.Term | None = None, zero: ir.Term | None = None
) -> ir.Term | None:
    """x * (w - zero) -> x * w - (x * 1) * zero. TOSA takes one constant as a zero point."""
    if zero is None or is_one_constant(zero.value):
        return None
    if isinstance(op, ops.ConvInteger):
        zero, shape = per_channel(zero, x.rank - 1), w.shape if op.group > 1 else (1, *w.shape[1:])
    else:
        shape = (w.shape[-2], 1) if w.rank > 1 else w.shape
    sums = x.apply(op, w.constant(1).expand(shape), x_zero)
    return x.apply(op, w, x_zero) - sums * zero.cast(ir.INT32)


@formula(ops.ConvInteger, ops.MatMulInteger)
def without_input_zero_points(
    op: ir.Op, x: ir.Term, w: ir.Term, zero: ir.Term | None = None, w_zero: ir.Term | None = None
) -> ir.Term | None:
    """(x - zero) * w -> x * w - (1 * w) * zero."""
    if zero is None or is_one_constant(zero.value):
        return None
    if isinstance(op, ops.ConvInteger):
        zero, shape = zero.reshape(()), (1, *x.shape[1:])
    else:
        zero = zero.unsqueeze(1) if zero.rank == 1 and zero.shape != (1,) else zero
        shape = (1, x.shape[-1]) if x.rank > 1 else x.shape
    sums = x.constant(1).expand(shape).apply(op, w, None, w_zero)
    return x.apply(op, w, None, w_zero) - sums * zero.cast(ir.INT32)


@formula(ops.AveragePool)
def integer_mean_from_sums(op: ops.AveragePool, x: ir.Term) -> ir.Term | None:
    """AVG_POOL2D takes no int32, and rounds ties its own way.

    `to_integer` multiplies the codes by a factor first. That is applied last here, so that the
    sums stay small.
    """
    if x.dtype not in ir.INTEGERS or not symbolic.is_static(x.shape):
        return None
    codes, factor = _before(ops.Mul, x) or (x, 1)
    sums, counts = _window_sums(op, codes), divisors(op, x, axes_of(op, x))
    if counts.known is not None and np.all(counts.known == factor):
        return sums.cast(x.dtype)
    rest = sums % counts
    means, (narrow, zero) = ((sums - rest) / counts).cast(ir.INT32), _before_widening(codes)
    if narrow.dtype in ir.INTEGERS and narrow.dtype.itemsize <= 2:
        # This changes no mean. Without it, their bound is the largest sum over the least count.
        low, high = ir.value_range(narrow.dtype)
        means = means.maximum(min(low - zero, 0)).minimum(max(high - zero, 0))
    whole = means * factor
    whole += rest.cast(ir.INT32) * (factor / counts).cast(ir.INT32)
    rest *= factor % counts
    whole += (rest / counts).cast(ir.INT32)
    rounds_up = rest % counts * 2 + (whole % 2).cast(ir.INT64) > counts
    return (whole + rounds_up.cast(ir.INT32)).cast(x.dtype)


def _window_sums(op: ops.AveragePool, x: ir.Term) -> ir.Term:
    """In int64. If `x` was widened from bytes, a depthwise convolution adds those."""
    codes, zero = _before_widening(x)
    is_small = math.prod(op.kernel_shape) <= _MOST_CONVOLVED_TAPS
    is_small &= all(axis.kernel * axis.dilation <= MAX_KERNEL for axis in axes_of(op, x))
    if codes.dtype in BYTES and is_small and x.rank <= 4:
        low, high = ir.value_range(codes.dtype)
        if low <= zero <= high:
            channels = symbolic.evaluate(x.shape[1], {})
            pads = tuple(symbolic.evaluate(pad, {}) for pad in floor_pads(op, axes_of(op, x)))
            conv = ops.ConvInteger(
                strides=op.strides, dilations=op.dilations, pads=pads, group=channels
            )
            ones = codes.constant(np.ones((channels, 1, *op.kernel_shape)), ir.INT8)
            return codes.apply(conv, ones, zero).cast(ir.INT64)
    return sum_by_slices(op, x.cast(ir.INT64))


def _before_widening(x: ir.Term) -> tuple[ir.Term, int]:
    """The codes and the zero point whose difference is `x`."""
    wide, zero = _before(ops.Sub, x) or (x, 0)
    codes, _ = _before(ops.Cast, wide) or (wide, 0)
    return codes, zero


def _before(cls: type[ir.Op], x: ir.Term) -> tuple[ir.Term, int] | None:
    """If an int32 `x` is the result of `cls`, perhaps transposed: its operand, and its number."""
    if transpose := producer(x.value, ops.Transpose):
        found = _before(cls, ir.Term(x.b, transpose.inputs[0]))
        return found and (found[0].apply(transpose.op), found[1])
    node = producer(x.value, cls)
    if x.dtype != ir.INT32 or not node or node.inputs[0].shape != x.shape:
        return None
    number = constant_of(node.inputs[1]) if len(node.inputs) > 1 else np.ones(())
    if number is None or number.size != 1 or (cls is ops.Mul and number.item() < 1):
        return None
    return ir.Term(x.b, node.inputs[0]), int(number.item())


@formula(ops.CumSum)
def running_sum_by_doubling(op: ops.CumSum, x: ir.Term, axis: ir.Term) -> ir.Term | None:
    """Add the tensor to itself, moved along by 1, 2, 4 and so on."""
    if axis.known is None:
        raise NotApplicable("its axis is known only at run time")
    index = axis.known.item() % x.rank
    if not isinstance(length := x.shape[index], int):
        return None

    def moved(y: ir.Term, places: int) -> ir.Term:
        amounts, none = [places * (k == index) for k in range(x.rank)], [0] * x.rank
        if op.reverse:
            return y.pad(none, amounts).slice(index, places, None)
        return y.pad(amounts, none).slice(index, 0, length)

    def summed(y: ir.Term) -> ir.Term:
        y = moved(y, 1) if op.exclusive else y
        for power in range(max(length - 1, 0).bit_length()):
            y += moved(y, 2**power)
        return y

    if x.dtype != ir.INT32:
        return summed(x.widen()).cast(x.dtype)
    # The sum of a stretch may overflow where no running sum does, so add the last two bits apart.
    last = x.apply(ops.BitwiseAnd(), 3)
    low = summed(last)
    return (summed((x - last) / 4) + low / 4) * 4 + low.apply(ops.BitwiseAnd(), 3)


RULES = (
    global_pool_as_reduction,
    without_weight_zero_points,
    without_input_zero_points,
    integer_mean_from_sums,
    running_sum_by_doubling,
)
