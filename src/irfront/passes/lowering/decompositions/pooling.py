"""Pools in terms of plainer pools, of convolutions, and of slices."""

import math

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.dtypes import INTEGERS
from irfront.ops.dsl.terms import Term
from irfront.ops.nn.pooling import Pool
from irfront.passes.driver.rules import formula
from irfront.passes.lowering.decompositions.decorators import respelling
from irfront.passes.lowering.global_pools import GLOBAL_POOL_RULES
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
    sum_by_mean,
)

global_pool_as_window, global_pool_as_reduction = GLOBAL_POOL_RULES

_POOLS = (ops.AveragePool, ops.MaxPool, ops.LpPool)


@formula(*_POOLS)
def unit_pool_as_slice(op: Pool, x: Term, *, outputs: int) -> Term | None:
    """A window of one element only picks positions."""
    axes = axes_of(op, x)
    if outputs > 1 or max(op.kernel_shape) > 1 or is_padded(op, axes):
        return None
    if strided := [(k, axis.stride) for k, axis in enumerate(axes, start=2) if axis.stride > 1]:
        indices, strides = zip(*strided, strict=True)
        starts, stops = [0] * len(strided), [2**63 - 1] * len(strided)
        x = x.apply(ops.Slice(), *map(x.sizes, (starts, stops, indices, strides)))
    return abs(x) if isinstance(op, ops.LpPool) else x


@respelling
@formula(*_POOLS)
def pool_without_ceil_mode(op: Pool, x: Term, *, outputs: int) -> list[Term] | None:
    return pool_rounding_down(op, x, outputs) if op.ceil_mode else None


@respelling
@formula(*_POOLS)
def pool_in_two_dimensions(op: Pool, x: Term, *, outputs: int) -> list[Term] | None:
    if x.rank != 3:
        return None
    return [y.squeeze(2) for y in x.unsqueeze(2).apply_many(in_two_dimensions(op), outputs=outputs)]


@respelling
@formula(*_POOLS)
def pool_without_padding(op: Pool, x: Term, *, outputs: int) -> Term | None:
    if not (any(op.pads or ()) or is_padded(op, axes_of(op, x))):
        return None
    return pool_after_pad(op, x, outputs)


@formula(ops.LpPool)
def lp_pool_as_mean(op: ops.LpPool, x: Term) -> Term:
    return norm(x, op.p, lambda powers: sum_by_mean(op, powers))


@formula(ops.AveragePool)
def average_pool_as_conv(op: ops.AveragePool, x: Term) -> Term:
    """A depthwise Conv whose weights are all the same."""
    channels, axes = x.shape[1], axes_of(op, x)
    if x.dtype in INTEGERS:
        raise NotApplicable("Conv takes no integers")
    if not isinstance(channels, int) or channels == 0:
        raise NotApplicable(f"a depthwise Conv cannot have {channels} groups")
    conv = ops.Conv(
        strides=op.strides, dilations=op.dilations, auto_pad=op.auto_pad, group=channels
    )
    weights = x.constant(1 / math.prod(op.kernel_shape)).expand((channels, 1, *op.kernel_shape))
    means = x.apply(with_pads(conv, floor_pads(op, axes)), weights)
    return with_true_divisors(means, op, x, axes)


@formula(*_POOLS)
def pool_as_slices(op: AnyPool, x: Term, *, outputs: int) -> list[Term]:
    return pool_by_slices(op, x, outputs)
