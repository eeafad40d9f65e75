"""Decompositions of some modes of the operators that move or make elements."""

from attrs import asdict

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.terms.idioms import clamp
from irfront.ops.type_rules.operands import vector_entries
from irfront.passes.rewriter.rules import formula


@formula(ops.ScatterElements)
def scatter_mean_as_sums(
    op: ops.ScatterElements, x: ir.Term, indices: ir.Term, updates: ir.Term
) -> ir.Term | None:
    if op.reduction != "mean":
        return None
    add = ops.ScatterElements(op.axis, "add")
    wide = (
        ir.FLOAT64 if x.dtype not in ir.INTEGERS else x.dtype if x.dtype.itemsize == 8 else ir.INT64
    )
    base, terms = x.cast(wide), updates.cast(wide)
    counts = base.full(1).apply(add, indices, terms.full(1))
    shares = counts.apply(ops.GatherElements(op.axis), indices)
    # Dividing first keeps the sums from overflowing.
    mean = (base / counts).apply(add, indices, terms / shares)
    if wide != ir.FLOAT64:
        rest = (base - base / counts * counts).apply(add, indices, terms - terms / shares * shares)
        mean += (rest - rest % counts) / counts
    return mean.cast(x.dtype)


@formula(ops.RandomUniformLike, ops.RandomNormalLike)
def random_of_fixed_shape(op: ops.RandomUniformLike | ops.RandomNormalLike, x: ir.Term) -> ir.Term:
    """The shape becomes an attribute."""
    if not symbolic.is_static(x.shape):
        raise NotApplicable("its shape is not constant: pin the sizes")
    cls = ops.RandomUniform if isinstance(op, ops.RandomUniformLike) else ops.RandomNormal
    return ir.Term(x.b, x.b.emit(cls(shape=x.shape, **asdict(op))))


@formula(ops.Pad)
def pad_as_gather(
    op: ops.Pad, x: ir.Term, pads: ir.Term, fill: ir.Term | None = None, axes: ir.Term | None = None
) -> ir.Term | None:
    if op.mode == "constant":
        return None
    if axes is not None and axes.known is None:
        raise NotApplicable("its axes are known only at run time")
    chosen = range(x.rank) if axes is None or axes.known is None else axes.known.tolist()
    amounts = vector_entries(pads.value, longest=2 * ir.MAX_RANK)
    for k, axis in enumerate(chosen):
        if amounts and amounts[k] == amounts[k + len(chosen)] == 0:
            continue
        before, after, size = pads.gather(k), pads.gather(k + len(chosen)), x.size(x.shape[axis])
        first = (0 - before).maximum(0)
        last = size + (after.minimum(0) - first - 1)
        offsets = x.arange(size + (before + after)) - before.maximum(0)
        x = x.gather(_fold_into(offsets, last, op.mode) + first, axis)
    return x


def _fold_into(offsets: ir.Term, last: ir.Term, mode: str) -> ir.Term:
    """The index from 0 to `last` that each offset reads under this padding mode."""
    if mode == "edge":
        return clamp(offsets, 0, last)
    if mode == "wrap":
        return offsets % (last + 1).maximum(1)
    return last - abs(offsets % (2 * last).maximum(1) - last)
