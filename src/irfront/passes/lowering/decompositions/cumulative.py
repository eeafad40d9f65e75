"""Running totals as a scan, or as one reduction for each prefix."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOAT64, INT64
from irfront.ir.types import TensorType
from irfront.ops.math.cumulative import Cumulative
from irfront.ops.terms.idioms import flipped, volume
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import product
from irfront.symbolic.facts import is_at_most

Running = Cumulative | ops.LogCumSumExp

_REDUCTIONS = {
    "CumSum": (ops.ReduceSum, 0.0),
    "CumProd": (ops.ReduceProd, 1.0),
    "LogCumSumExp": (ops.ReduceLogSumExp, -np.inf),
}
"""For each running total, the matching reduction and what that gives for no elements."""

_SHORT = 32
"""Up to this length, reducing each prefix anew is better than a loop."""


def _along_middle(x: Term, axis: Term, total: Callable[[Term], Term]) -> Term:
    """Apply `total` to `x` as a tensor of rank 3 whose middle axis is the one to run along."""
    if axis.known is not None and x.value.shape is not None:
        k = axis.known.item() % x.rank
        cube = x.reshape([product(x.shape[:k]), x.shape[k], product(x.shape[k + 1 :])])
        return total(cube.widen()).cast(x.dtype).reshape(x.shape)
    shape = x.shape_term()
    rank = shape.shape_term()
    middle = axis.cast(INT64).reshape([1]) % rank
    edges = (x.sizes([0]), middle, middle + 1, rank)
    parts = [shape.apply(ops.Slice(), start, stop) for start, stop in pairwise(edges)]
    cube = x.reshape(concat([volume(part) for part in parts]))
    return total(cube.widen()).cast(x.dtype).reshape(shape)


def _settings(op: Running, x: Term, operands: Sequence[Term]) -> tuple[Term, bool, bool]:
    """The axis, `exclusive` and `reverse`."""
    if isinstance(op, Cumulative):
        return operands[0], op.exclusive, op.reverse
    return x.size(op.axis), False, False


@formula(ops.CumProd, ops.LogCumSumExp, ops.CumSum)
def running_total_as_scan(op: Running, x: Term, *operands: Term) -> Term:
    """A step for each element along the axis."""
    reduction, neutral = _REDUCTIONS[op.op_type]
    axis, exclusive, reverse = _settings(op, x, operands)

    def scan(cube: Term) -> Term:
        before, length, after = cube.shape
        if is_at_most(length, _SHORT):
            raise NotApplicable("its axis is too short for a loop")
        # In float32, small terms would be lost in rounding once the running total is large.
        items = cube.cast(FLOAT64) if isinstance(op, ops.LogCumSumExp) else cube
        body = Builder("running_total", parent=x.b)
        slab = TensorType(items.dtype, (before, after))
        total, item = (Term(body, body.input(body.names.fresh(n), slab)) for n in ("total", "item"))
        updated = concat([total.unsqueeze(0), item.unsqueeze(0)]).reduce(reduction, [0])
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
        if is_at_most(1, length):
            return start.apply_many(step, items, outputs=2)[1]
        # Runtimes disagree on the shape of an empty scan, so this takes at least one step.
        padded = concat([items, start.unsqueeze(1)], axis=1)
        return start.apply_many(step, padded, outputs=2)[1].slice(1, None, -1)

    return _along_middle(x, axis, scan)


@formula(ops.CumProd, ops.LogCumSumExp, ops.CumSum)
def running_total_by_prefixes(op: Running, x: Term, *operands: Term) -> Term:
    """No loop, but memory that grows with the square of the axis' length."""
    reduction, neutral = _REDUCTIONS[op.op_type]
    axis, exclusive, reverse = _settings(op, x, operands)

    def prefixes(cube: Term) -> Term:
        if reverse:
            cube = flipped(cube, 1)
        positions = cube.arange(cube.shape[1]).unsqueeze(1)
        ends = positions if exclusive else positions + 1
        inside = positions < ends.unsqueeze(1)
        totals = inside.where(cube.unsqueeze(1), neutral).reduce(reduction, [2])
        return flipped(totals, 1) if reverse else totals

    return _along_middle(x, axis, prefixes)
