"""Reductions and running totals through pools, products and scans."""

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.math.cumulative import Cumulative, along_middle
from irfront.ops.math.reductions import Reduction, reduce_like, reduced_axes, reduced_count
from irfront.ops.terms.idioms import in_reverse_order
from irfront.passes.rewriter.rules import formula, if_operator_is_kept

_SHORT = 32
"""Up to this length, reducing each prefix anew is better than a loop."""
_REPEATABLE = (ops.ReduceSum, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin, ops.ReduceL1)
"""Reducing their own partial results gives the whole result."""
_REPEATABLE_ON_FLOATS = (ops.ReduceMean, ops.ReduceL2, ops.ReduceLogSumExp)


@formula(ops.CumProd, ops.LogCumSumExp, ops.CumSum)
def running_total_as_scan(
    op: Cumulative | ops.LogCumSumExp, x: ir.Term, *operands: ir.Term
) -> ir.Term:
    """A step for each element along the axis."""
    reduction, neutral, axis, exclusive, reverse = op.running_total(x, *operands)

    def scan(cube: ir.Term) -> ir.Term:
        before, length, after = cube.shape
        if symbolic.is_at_most(length, _SHORT):
            raise NotApplicable("its axis is too short for a loop")
        # In float32, small terms would be lost in rounding once the running total is large.
        items = cube.cast(ir.FLOAT64) if isinstance(op, ops.LogCumSumExp) else cube
        body = ir.Builder("running_total", parent=x.b)
        slab = ir.TensorType(items.dtype, (before, after))
        total, item = (
            ir.Term(body, body.input(body.names.fresh(n), slab)) for n in ("total", "item")
        )
        updated = ir.concat([total.unsqueeze(0), item.unsqueeze(0)]).reduce(reduction, [0])
        reported = (total if exclusive else updated).apply(ops.Identity())
        step = ops.Scan(
            body=body.finish([updated.value, reported.value]),
            num_scan_inputs=1,
            scan_input_axes=(1,),
            scan_input_directions=(reverse,),
            scan_output_axes=(1,),
            scan_output_directions=(reverse,),
        )
        start = items.constant(neutral).expand([before, after])
        if symbolic.is_at_most(1, length):
            return start.apply_many(step, items, outputs=2)[1]
        # Runtimes disagree on the shape of an empty scan, so this takes at least one step.
        padded = ir.concat([items, start.unsqueeze(1)], axis=1)
        return start.apply_many(step, padded, outputs=2)[1].slice(1, None, -1)

    return along_middle(x, axis, scan)


@if_operator_is_kept
@formula(*_REPEATABLE, *_REPEATABLE_ON_FLOATS)
def reduction_by_axes(op: Reduction, x: ir.Term, axes: ir.Term | None = None) -> ir.Term | None:
    """One axis at a time, from the last."""
    reduced = reduced_axes(op, x, axes) or ()
    if len(reduced) < 2 or not (x.dtype in ir.FLOATS or ir.is_a(op, *_REPEATABLE)):
        return None
    # In half precision, a partial sum or product may overflow where the whole does not.
    y = x.widen() if ir.is_a(op, ops.ReduceSum, ops.ReduceProd) else x
    for axis in reversed(reduced):
        y = y.apply(op, y.sizes([axis]))
    return y.cast(x.dtype)


@if_operator_is_kept
@formula(Reduction)
def reduction_keeping_axes(
    op: Reduction, x: ir.Term, axes: ir.Term | None = None
) -> ir.Term | None:
    """For targets whose reductions keep the rank."""
    reduced = reduced_axes(op, x, axes)
    if op.keepdims or reduced is None:
        return None
    return reduce_like(type(op), op, x, axes, keepdims=True).squeeze(*reduced)


@formula(ops.ReduceMean, ops.ReduceMax)
def spatial_reduction_as_pool(op: Reduction, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
    """A reduction over all axes but the first two is a global pool."""
    spatial = tuple(range(2, x.rank))
    if not spatial or reduced_axes(op, x, axes) != spatial or x.dtype not in ir.FLOATS:
        raise NotApplicable("only a reduction of floats over all spatial axes is a pool")
    if not all(symbolic.is_at_most(1, size) for size in x.shape[2:]):
        raise NotApplicable("a pool cannot take spatial sizes that may be 0: pin them")
    is_mean = isinstance(op, ops.ReduceMean)
    pooled = x.apply(ops.GlobalAveragePool() if is_mean else ops.GlobalMaxPool())
    return pooled if op.keepdims else pooled.reshape(x.shape[:2])


@formula(ops.ReduceMax)
def max_as_min(op: ops.ReduceMax, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
    return in_reverse_order(reduce_like(ops.ReduceMin, op, in_reverse_order(x), axes))


@formula(ops.ReduceSum)
def sum_as_product(op: ops.ReduceSum, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
    """The product with a column of ones."""
    summed = reduced_axes(op, x, axes)
    if summed is None:
        raise NotApplicable("its axes are not known")
    if not summed:
        return x
    kept = [axis for axis in range(x.rank) if axis not in summed]
    count = symbolic.product(x.shape[axis] for axis in summed)
    rows = x.transpose(*kept, *summed).reshape([*(x.shape[axis] for axis in kept), count])
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    total = rows @ x.constant(1).expand([count, 1])
    return total.reshape(shape if op.keepdims else [shape[axis] for axis in kept])


@formula(ops.ReduceSum)
def sum_as_mean(op: ops.ReduceSum, x: ir.Term, axes: ir.Term | None = None) -> ir.Term:
    """The mean, times the count."""
    summed = reduced_axes(op, x, axes)
    if x.dtype not in ir.FLOATS or summed is None:
        raise NotApplicable("only a sum of floats over known axes follows from the mean")
    if not all(symbolic.is_at_most(1, x.shape[axis]) for axis in summed):
        raise NotApplicable("a mean cannot give the sum over sizes that may be 0: pin them")
    mean = reduce_like(ops.ReduceMean, op, x.widen(), axes)
    return (mean * reduced_count(op, x, axes, mean)).cast(x.dtype)
