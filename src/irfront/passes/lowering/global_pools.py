"""Turns the global pools into window pools, or into reductions where sizes are symbolic."""

import numpy as np

from irfront import ir, ops, symbolic
from irfront.ops.nn.pooling import GlobalPool
from irfront.ops.windows.bases import LARGEST_ATTRIBUTE
from irfront.passes.lowering.windows.integer_means import exact_mean
from irfront.passes.lowering.windows.pools import norm, rescaled
from irfront.passes.rewriter.rules import formula, formula_rule

_GLOBAL_POOLS = (ops.GlobalAveragePool, ops.GlobalMaxPool, ops.GlobalLpPool)


@formula(*_GLOBAL_POOLS)
def global_pool_as_reduction(op: GlobalPool, x: ir.Term) -> ir.Term:
    """A reduction over the spatial axes, whatever their sizes and their number."""
    return reduced(op, x)


@formula(ops.microsoft.QLinearGlobalAveragePool)
def quantized_global_pool(
    op: ops.microsoft.QLinearGlobalAveragePool, *operands: ir.Term
) -> ir.Term:
    """The quantized window pool, or else its formula, whose float pool becomes a reduction."""
    x, *parameters = operands
    spatial = (x.value.shape or ())[slice(1, -1) if op.channels_last else slice(2, None)]
    # ONNX Runtime's window pool has at most three spatial axes.
    if not (
        symbolic.is_static(spatial) and 0 < len(spatial) <= 3 and max(spatial) <= LARGEST_ATTRIBUTE
    ):
        return op.formula(*operands)
    pool = ops.microsoft.QLinearAveragePool(kernel_shape=spatial, channels_last=op.channels_last)
    return x.apply(pool, *parameters)


PLAIN_RULES = (*map(formula_rule, _GLOBAL_POOLS), global_pool_as_reduction, quantized_global_pool)
"""What `lower` applies when it is given no operators to keep."""


def reduced(op: GlobalPool, x: ir.Term) -> ir.Term:
    """The result of `op` on `x`, through reductions."""
    axes = _spatial_axes(x)

    def total(terms: ir.Term) -> ir.Term:
        return terms.sum(axes, keepdims=True)

    if isinstance(op, ops.GlobalMaxPool):
        return _maximum(x, axes)
    if isinstance(op, ops.GlobalLpPool):
        if op.p > 2 and x.dtype != np.float64 and x.value.shape is not None:
            return rescaled(x, op.p, lambda scaled: norm(scaled, op.p, total))
        return norm(x, op.p, total)
    if x.dtype in ir.INTEGERS:
        # ReduceMean would truncate. Short digits stay exact even where ReduceSum adds in float64.
        return exact_mean(x, total, _area(x), digit_bits=16)
    return x.reduce(ops.ReduceMean, axes, keepdims=True)


def _maximum(x: ir.Term, axes: ir.Term) -> ir.Term:
    """ReduceMax, in a type for which ONNX and its runtimes have it."""
    if x.dtype == np.uint64:
        # Adding 2 ** 63 wraps around, and turns the unsigned order into the signed one.
        return _maximum((x + 2**63).cast(ir.INT64), axes).cast(x.dtype) + 2**63
    wide = x.cast(ir.INT64) if x.dtype in (np.int16, np.uint16, np.uint32) else x
    return wide.reduce(ops.ReduceMax, axes, keepdims=True).cast(x.dtype)


def _spatial_axes(x: ir.Term) -> ir.Term:
    if x.value.shape is not None:
        return x.sizes(range(2, x.rank))
    return x.arange(x.shape_term().shape_term().reshape(())).slice(0, 2, None)


def _area(x: ir.Term) -> ir.Term:
    if x.value.shape is not None:
        return x.size(symbolic.product(x.shape[2:]))
    return x.apply(ops.Shape(start=2)).reduce(ops.ReduceProd, [0])
