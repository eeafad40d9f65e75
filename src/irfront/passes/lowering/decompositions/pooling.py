"""Pools in terms of plainer pools, of convolutions, and of slices."""

import math

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.nn.pooling import Pool
from irfront.ops.windows.bases import LARGEST_ATTRIBUTE
from irfront.passes.lowering.windows.averages import (
    depthwise_conv,
    keeps_conv,
    mean_by_matmul,
    sum_by_chain,
)
from irfront.passes.lowering.windows.chains import Accepts, Chain, Chainable, keeps_pool
from irfront.passes.lowering.windows.padding import (
    axes_of,
    floor_pads,
    in_two_dimensions,
    is_padded,
    with_pads,
    with_true_divisors,
)
from irfront.passes.lowering.windows.pools import (
    AnyPool,
    norm,
    pool_after_pad,
    pool_by_slices,
    pool_rounding_down,
    rescaled,
    sum_by_mean,
)
from irfront.passes.matching import is_filled_with, producer, same_shape
from irfront.passes.rewriter.rules import formula, if_operator_is_kept

_POOLS = (ops.AveragePool, ops.MaxPool, ops.LpPool)


@formula(*_POOLS)
def unit_pool_as_slice(op: Pool, x: ir.Term, *, outputs: int) -> ir.Term | None:
    """A window of one element only picks positions."""
    axes = axes_of(op, x)
    if outputs > 1 or max(op.kernel_shape) > 1 or is_padded(op, axes):
        return None
    if strided := [(k, axis.stride) for k, axis in enumerate(axes, start=2) if axis.stride > 1]:
        indices, strides = zip(*strided, strict=True)
        starts, stops = [0] * len(strided), [2**63 - 1] * len(strided)
        x = x.apply(ops.Slice(), *map(x.sizes, (starts, stops, indices, strides)))
    return abs(x) if isinstance(op, ops.LpPool) else x


@if_operator_is_kept
@formula(*_POOLS)
def pool_without_ceil_mode(op: Pool, x: ir.Term, *, outputs: int) -> list[ir.Term] | None:
    return pool_rounding_down(op, x, outputs) if op.ceil_mode else None


@formula(ops.AveragePool)
def integer_window_sum_as_chain(op: ops.AveragePool, x: ir.Term) -> ir.Term | None:
    """The mean of integers times the kernel's area is their sum, as in a quantised pool."""
    scaling = producer(x.value, ops.Mul) if x.dtype in ir.INTEGERS else None
    if not scaling or not same_shape(scaling.inputs[0], x.value):
        return None
    if not is_filled_with(scaling.inputs[1], math.prod(op.kernel_shape)):
        return None
    if Chain(op, keeps_pool).accepts_unpadded(x):
        return None
    return sum_by_chain(op, ir.Term(x.b, scaling.inputs[0]))


@formula(ops.AveragePool, ops.MaxPool)
def pool_as_chain(op: Chainable, x: ir.Term, *, outputs: int) -> ir.Term | None:
    """Smaller pools, one after another."""
    return _chained(op, x, keeps_pool) if outputs == 1 else None


@if_operator_is_kept
@formula(*_POOLS)
def pool_in_two_dimensions(op: Pool, x: ir.Term, *, outputs: int) -> list[ir.Term] | None:
    if x.rank != 3:
        return None
    return [y.squeeze(2) for y in x.unsqueeze(2).apply_many(in_two_dimensions(op), outputs=outputs)]


@if_operator_is_kept
@formula(*_POOLS)
def pool_without_padding(op: Pool, x: ir.Term, *, outputs: int) -> ir.Term | None:
    if not (any(op.pads or ()) or is_padded(op, axes_of(op, x))):
        return None
    return pool_after_pad(op, x, outputs)


@formula(ops.LpPool)
def lp_pool_rescaled(op: ops.LpPool, x: ir.Term) -> ir.Term | None:
    """High powers soon leave the range of float32."""
    if op.p <= 2 or x.dtype == ir.FLOAT64:
        return None
    return rescaled(x, op.p, lambda scaled: scaled.apply(op))


@formula(ops.LpPool)
def lp_pool_as_mean(op: ops.LpPool, x: ir.Term) -> ir.Term:
    return norm(x, op.p, lambda powers: sum_by_mean(op, powers))


@formula(ops.AveragePool)
def average_pool_as_conv_chain(op: ops.AveragePool, x: ir.Term) -> ir.Term | None:
    """Smaller pools, each of which goes on to become a Conv."""
    return _chained(op, x, keeps_conv)


@formula(ops.AveragePool)
def average_pool_as_matmul(op: ops.AveragePool, x: ir.Term) -> ir.Term | None:
    """For windows that do not overlap, unless a single Conv will do."""
    if Chain(op, keeps_conv).accepts_unpadded(x):
        return None
    return mean_by_matmul(op, x, may_copy=False)


@formula(ops.AveragePool)
def average_pool_as_conv(op: ops.AveragePool, x: ir.Term) -> ir.Term:
    """A depthwise Conv whose weights are all the same."""
    channels, axes = x.shape[1], axes_of(op, x)
    if x.dtype in ir.INTEGERS:
        raise NotApplicable("Conv takes no integers")
    if not isinstance(channels, int) or channels == 0:
        raise NotApplicable(f"a depthwise Conv cannot have {channels} groups")
    weights = x.constant(1 / math.prod(op.kernel_shape)).expand((channels, 1, *op.kernel_shape))
    means = x.apply(with_pads(depthwise_conv(op, channels), floor_pads(op, axes)), weights)
    return with_true_divisors(means, op, x, axes)


@formula(*_POOLS)
def pool_as_slices(op: AnyPool, x: ir.Term, *, outputs: int) -> list[ir.Term]:
    return pool_by_slices(op, x, outputs)


@formula(ops.AveragePool, ops.MaxPool)
def pool_over_copies(op: Chainable, x: ir.Term, *, outputs: int) -> ir.Term | None:
    """The last resort for overlapping windows, as it takes a copy of the input for each tap."""
    pooled = _chained(op, x, keeps_pool, may_copy=True) if outputs == 1 else None
    if pooled or isinstance(op, ops.MaxPool):
        return pooled
    return _chained(op, x, keeps_conv, may_copy=True) or mean_by_matmul(op, x, may_copy=True)


@formula(ops.ReduceSum)
def integer_sum_as_pools(
    op: ops.ReduceSum, x: ir.Term, axes: ir.Term | None = None
) -> ir.Term | None:
    """The sum of widened integers over the spatial axes, as in a quantised global pool."""
    sizes = x.shape[2:] if x.dtype in ir.INTEGERS else ()
    if not sizes or op.known_axes(x.value, axes.value if axes else None) != tuple(range(2, x.rank)):
        return None
    if not symbolic.is_static(sizes) or not 0 < min(sizes) <= max(sizes) <= LARGEST_ATTRIBUTE:
        return None
    total = sum_by_chain(ops.AveragePool(kernel_shape=sizes), x)
    return total if total is None or op.keepdims else total.reshape(x.shape[:2])


def _chained(
    op: Chainable, x: ir.Term, accepts: Accepts, *, may_copy: bool = False
) -> ir.Term | None:
    """The chain for `op`, or `None` if it needs none or the backend keeps none."""
    chain = Chain(op, accepts, may_copy)
    return None if chain.accepts_unpadded(x) else chain.apply(x)
