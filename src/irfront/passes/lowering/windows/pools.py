"""Pools in terms of plainer pools."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.nn.pooling import Pool
from irfront.passes.lowering.windows.padding import (
    axes_of,
    floor_pads,
    lowest,
    padded,
    trimmed,
    with_pads,
    with_true_divisors,
)
from irfront.passes.lowering.windows.slices import max_by_slices, mean_by_slices, sum_by_slices

AnyPool: TypeAlias = ops.AveragePool | ops.MaxPool | ops.LpPool

_ROOM = 96
"""Powers up to 2**96 leave float32 room for their sum."""


def pool_rounding_down(op: Pool, x: ir.Term, outputs: int) -> list[ir.Term]:
    """The pool without ceil_mode, padded at the end as far as its last window reaches."""
    op = trimmed(op, x)
    axes = axes_of(op, x)
    pads = floor_pads(op, axes)
    if isinstance(op, ops.AveragePool) and op.count_include_pad:
        if any(op.pads or ()):
            return [with_true_divisors(x.apply(with_pads(op, pads)), op, x, axes)]
        op = evolve(op, count_include_pad=False)
    return x.apply_many(with_pads(op, pads), outputs=outputs)


def pool_after_pad(op: Pool, x: ir.Term, outputs: int) -> ir.Term:
    """The pool as Pad and a pool that neither pads nor rounds up."""
    if outputs > 1:
        raise NotApplicable("its indices count positions of the unpadded input")
    axes = axes_of(op, x)
    fill = lowest(x.dtype) if isinstance(op, ops.MaxPool) else None
    y = padded(op, x, axes, fill).apply(with_pads(op, None))
    return with_true_divisors(y, op, x, axes) if isinstance(op, ops.AveragePool) else y


def pool_by_slices(op: AnyPool, x: ir.Term, outputs: int) -> list[ir.Term]:
    """The pool as strided slices and elementwise operators."""
    if isinstance(op, ops.MaxPool):
        return max_by_slices(op, x, outputs)
    if isinstance(op, ops.LpPool):
        return [norm(x, op.p, lambda powers: sum_by_slices(op, powers))]
    return [mean_by_slices(op, x)]


def sum_by_mean(op: Pool, x: ir.Term) -> ir.Term:
    """The sum of each of the pool's windows, through an AveragePool that counts every tap."""
    mean = ops.AveragePool(
        kernel_shape=op.kernel_shape,
        strides=op.strides,
        dilations=op.dilations,
        auto_pad=op.auto_pad,
        count_include_pad=True,
    )
    means = x.apply(with_pads(mean, floor_pads(op, axes_of(op, x))))
    return means * float(math.prod(op.kernel_shape))


def rescaled(x: ir.Term, p: float, norms: Callable[[ir.Term], ir.Term]) -> ir.Term:
    """`norms(x)`, with each channel first scaled so that its p-th powers fit in float32."""
    wide, limits = x.widen(), np.finfo(ir.FLOAT32)
    magnitudes = abs(wide)
    finite = (magnitudes < np.inf).where(magnitudes, 0)
    peak = finite.reduce(ops.ReduceMax, range(2, x.rank), keepdims=True).maximum(limits.tiny)
    scale = peak / peak.maximum(1).minimum(2 ** (_ROOM / p))
    return (norms(wide / scale) * scale).cast(x.dtype)


def norm(x: ir.Term, p: float, total: Callable[[ir.Term], ir.Term]) -> ir.Term:
    """The p-norms of the groups of elements that `total` sums."""
    wide = x.widen()
    if p == 1:
        return total(abs(wide)).cast(x.dtype)
    if p == 2:
        return total(wide * wide).sqrt().cast(x.dtype)
    return (total(abs(wide) ** float(p)) ** (1 / p)).cast(x.dtype)
