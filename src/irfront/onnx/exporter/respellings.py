"""Rules for nodes that an older opset lacks, which a few cheap nodes can replace."""

from attrs import evolve

from irfront import ops
from irfront.ops.dsl.terms import Term, concat
from irfront.passes.driver.rules import formula
from irfront.symbolic.dims import ceil_div, maximum, minimum


@formula(ops.Shape)
def shape_then_slice(op: ops.Shape, x: Term) -> Term | None:
    """Shape has no `start` and `end` before opset 15."""
    return None if op == ops.Shape() else x.shape_term().slice(0, op.start, op.end)


@formula(ops.Split)
def split_by_sizes(op: ops.Split, x: Term, *_: Term, outputs: int) -> list[Term] | None:
    """Split has no `num_outputs`, which allows a shorter last part, before opset 18."""
    if op.num_outputs is None:
        return None
    size = x.shape[op.axis]
    part = ceil_div(size, op.num_outputs)
    sizes = [minimum(part, maximum(size - part * k, 0)) for k in range(op.num_outputs)]
    return x.apply_many(ops.Split(axis=op.axis), x.sizes(sizes), outputs=outputs)


@formula(ops.Pad)
def pad_on_all_axes(
    op: ops.Pad, x: Term, pads: Term, fill: Term | None = None, axes: Term | None = None
) -> Term | None:
    """Pad has no `axes` before opset 18."""
    if axes is None:
        return None
    return x.apply(op, _spread(pads, axes, x.sizes([0] * 2 * x.rank), x.rank), fill)


@formula(ops.Resize)
def resize_on_all_axes(
    op: ops.Resize,
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
) -> Term | None:
    """Resize has no `axes` before opset 18."""
    if op.axes is None or op.keep_aspect_ratio_policy != "stretch":
        return None
    axes, rank = x.sizes([axis % x.rank for axis in op.axes]), x.rank
    return x.apply(
        evolve(op, axes=None),
        roi and _spread(roi, axes, roi.constant([0] * rank + [1] * rank), rank),
        scales and _spread(scales, axes, scales.constant([1] * rank), rank),
        sizes and _spread(sizes, axes, x.sizes(x.shape), rank),
    )


def _spread(entries: Term, axes: Term, whole: Term, rank: int) -> Term:
    """`whole`, which has one or two entries for each axis, with `entries` for those of `axes`."""
    is_paired = whole.shape != (rank,)
    if entries.known is not None and axes.known is not None and whole.known is not None:
        table = whole.known.reshape(-1, rank).copy()
        table[:, axes.known] = entries.known.reshape(len(table), -1)
        return whole.constant(table.ravel())
    positions = axes % rank
    positions = concat([positions, positions + rank]) if is_paired else positions
    return whole.apply(ops.ScatterElements(), positions, entries)


RESPELLINGS = (shape_then_slice, split_by_sizes, pad_on_all_axes, resize_on_all_axes)
"""These cost so little that the default opset does not rise to avoid them."""
